"""NumPy's own file format, as plain numbers only."""

import io
import math
import tokenize
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from reelpack.errors import InputError

MAGIC = npy_format.MAGIC_PREFIX


def header(dtype: np.dtype, shape: tuple[int, ...]) -> bytes:
    buffer = io.BytesIO()
    description = {"descr": npy_format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    npy_format.write_array_header_2_0(buffer, description)
    return buffer.getvalue()


def load(file: IO[bytes], most_bytes: int) -> np.ndarray:
    """The array in a seekable file. It never unpickles, and checks the size claimed before allocating it."""
    try:
        old = npy_format.read_magic(file) == (1, 0)
        shape, _, dtype = (npy_format.read_array_header_1_0 if old else npy_format.read_array_header_2_0)(file)
        if dtype.kind not in "biufc":
            raise ValueError(f"it holds {dtype}, not numbers")
        if (size := math.prod(shape) * dtype.itemsize) > most_bytes:
            raise ValueError(f"it claims {size} bytes, and at most {most_bytes} are possible or allowed")
        file.seek(0)
        return npy_format.read_array(file, allow_pickle=False)
    except (ValueError, EOFError, SyntaxError, tokenize.TokenError) as error:
        raise InputError(f"not a usable NPY array ({error})") from error
