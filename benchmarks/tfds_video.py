"""TensorFlow Datasets' `Video`, with its defaults. This module runs in that peer's own Python."""

import os

from benchmarks.timing import cpu_seconds


class TfdsVideo:
    def __init__(self) -> None:
        # Keep it from looking for Google's cloud.
        os.environ.update(NO_GCE_CHECK="true", TF_CPP_MIN_LOG_LEVEL="3")
        import tensorflow_datasets as tfds

        tfds.core.utils.gcs_utils._is_gcs_disabled = True
        self._feature = tfds.features.Video(shape=(None, None, None, 3))

    def cost(self, path: str) -> float:
        """CPU seconds to encode, with the ffmpeg program that it starts. Nothing is written to a dataset."""
        return cpu_seconds(lambda: self._feature.encode_example(path))
