"""NumPy's own file formats, as plain numbers only."""

import io
import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from reelpack.errors import InputError
from reelpack.options import listing

MAGIC = npy_format.MAGIC_PREFIX


class NotOneArrayError(InputError):
    """An NPZ holds several arrays, or none."""


def header(dtype: np.dtype, shape: tuple[int, ...]) -> bytes:
    buffer = io.BytesIO()
    description = {"descr": npy_format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    npy_format.write_array_header_2_0(buffer, description)
    return buffer.getvalue()


@contextmanager
def _usable() -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, SyntaxError, tokenize.TokenError) as error:
        raise InputError(f"not a usable NPY array ({error})") from error


def describe(file: IO[bytes], most_bytes: int) -> tuple[tuple[int, ...], np.dtype]:
    """The shape and dtype that a file's header claims, if they are numbers that fit in `most_bytes`."""
    with _usable():
        old = npy_format.read_magic(file) == (1, 0)
        shape, _, dtype = (npy_format.read_array_header_1_0 if old else npy_format.read_array_header_2_0)(file)
        if dtype.kind not in "biufc":
            raise ValueError(f"it holds {dtype}, not numbers")
        if min(shape, default=0) < 0:
            raise ValueError(f"it claims the shape {shape}")
        if (size := math.prod(shape) * dtype.itemsize) > most_bytes:
            raise ValueError(f"it claims {size} bytes, and at most {most_bytes} are possible or allowed")
    return shape, dtype


def load(file: IO[bytes], most_bytes: int) -> np.ndarray:
    """The array in a seekable file. It never unpickles, and checks the size claimed before allocating it."""
    describe(file, most_bytes)
    file.seek(0)
    with _usable():
        return npy_format.read_array(file, allow_pickle=False)


@contextmanager
def only_array(data: bytes) -> Iterator[tuple[IO[bytes], int]]:
    """The one NPY file in an NPZ, or a bare NPY, with its size in bytes."""
    if data.startswith(MAGIC):
        yield io.BytesIO(data), len(data)
        return
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = archive.infolist()
            if len(members) != 1:
                raise NotOneArrayError(f"the NPZ must hold one array, but holds {listing(archive.namelist())}")
            # zipfile sets no bound on what one read of bzip2 or LZMA expands to. NumPy writes neither.
            if members[0].compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise InputError("the NPZ is compressed in a way that NumPy never writes; save it with np.savez")
            with archive.open(members[0]) as file:
                yield file, members[0].file_size
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OverflowError) as error:
        raise InputError(f"the NPZ is damaged ({error})") from error


def encode_npz(array: np.ndarray) -> bytes:
    """The file of `np.savez_compressed`, at a level that is faster to write. Lower ones are slower to read."""
    buffer = io.BytesIO()
    with (
        zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=4) as archive,
        archive.open("arr_0.npy", "w", force_zip64=True) as file,
    ):
        npy_format.write_array(file, array, allow_pickle=False)
    return buffer.getvalue()
