"""TensorFlow, TensorFlow Datasets and OpenCV as outside judges. They live in an environment of their own."""

import os
import subprocess
from pathlib import Path

import pytest

_PYTHON = os.environ.get("REELPACK_TENSORFLOW_PYTHON")
_SOURCE = Path(__file__).resolve().parent.parent / "src"

needs_tensorflow = pytest.mark.skipif(
    not _PYTHON, reason="needs REELPACK_TENSORFLOW_PYTHON: a Python with TensorFlow, its Datasets and OpenCV 4.10"
)

# Left alone, TensorFlow Datasets asks Google Cloud Storage about every builder.
_OFFLINE = "from tensorflow_datasets.core.utils import gcs_utils as _gcs; _gcs._is_gcs_disabled = True; del _gcs\n"


def run_in_tensorflow(script_text, *arguments):
    """Run a script there, with `arguments` as `sys.argv[1:]`, and return what it printed.

    TensorFlow starts slowly, so give one script many cases.
    """
    environment = {
        **os.environ,
        "PYTHONPATH": str(_SOURCE),
        "NO_GCE_CHECK": "true",
        "TF_CPP_MIN_LOG_LEVEL": "2",
        "OPENCV_IO_ENABLE_OPENEXR": "1",
    }
    script = (_OFFLINE if "tensorflow_datasets" in script_text else "") + script_text
    command = [_PYTHON, "-c", script, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900, env=environment)
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout
