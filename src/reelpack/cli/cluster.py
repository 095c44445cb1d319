"""`reelpack pack --cluster`."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager

from reelpack.errors import StorageError, import_extra


@contextmanager
def executor_at(address: str | None) -> Iterator[Executor | None]:
    """The executor of the Dask scheduler at `address`; None for no address."""
    if address is None:
        yield None
        return
    distributed = import_extra("distributed", "dask")
    try:
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise StorageError(f"{address}: no Dask scheduler answers there ({error})") from error
    with client:
        yield client.get_executor(pure=False)
