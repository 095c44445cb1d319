"""Objects in S3 or a compatible store."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

import pyarrow as pa
from pyarrow import fs
from pyarrow._dataset import IpcFileFormat

from reelpack.errors import DeniedError, Error, NotFoundError, StorageError
from reelpack.storage import s3_clients
from reelpack.storage.base import Stat, version_of
from reelpack.storage.remote import RemotePath

# Arrow reports every failure as a plain OSError, so only its text tells them apart. boto3's text has the same codes.
_CODE = re.compile(r"AWS Error (.*?) during|An error occurred \((\w+)\)|(Unable to locate credentials)")
_MISSING = re.compile("nosuch|notfound|404")
_DENIED = re.compile("denied|forbidden|accesskey|signature|token|credentials|40[13]")
_CONFLICTS = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey")
_ANY_FORMAT = IpcFileFormat()


def _stat(info: fs.FileInfo) -> Stat:
    return Stat(info.size or 0, (info.mtime_ns or 0) / 1e9, info.type == fs.FileType.Directory)


def _boto_code(error: BaseException | None) -> str | None:
    return getattr(error, "response", {}).get("Error", {}).get("Code")


class S3Path(RemotePath):
    @property
    def _object(self) -> str:
        return self.path.removeprefix("s3://")

    @property
    def _reader(self) -> fs.S3FileSystem:
        return s3_clients.reader(self._object.partition("/")[0])

    @property
    def _address(self) -> dict[str, str]:
        bucket, _, key = self._object.partition("/")
        return {"Bucket": bucket, "Key": key}

    @contextmanager
    def _failing(self) -> Iterator[None]:
        try:
            yield
        except Error:
            raise
        except Exception as error:
            if not isinstance(error, OSError | pa.ArrowException) and not type(error).__module__.startswith("boto"):
                raise
            match = _CODE.search(str(error))
            code = "".join(filter(None, match.groups())).replace("_", "").lower() if match else ""
            if isinstance(error, FileNotFoundError) or _MISSING.search(code):
                raise NotFoundError(f"{self}: no such {'bucket' if 'bucket' in code else 'object'}") from error
            if _DENIED.search(code):
                raise DeniedError(
                    f"{self}: access denied; check the AWS credentials and the bucket's policy ({error})"
                ) from error
            raise StorageError(f"{self}: the request failed; check the endpoint and the network ({error})") from error

    def stat(self) -> Stat | None:
        with self._failing():
            info = self._reader.get_file_info(self._object)
        return None if info.type == fs.FileType.NotFound else _stat(info)

    def _list(self, recursive: bool) -> dict[str, Stat]:
        with self._failing():
            found = self._reader.get_file_info(fs.FileSelector(self._object, allow_not_found=True, recursive=recursive))
        return {info.path[len(self._object) + 1 :]: _stat(info) for info in found}

    def children(self) -> dict[str, Stat]:
        return self._list(recursive=False)

    def walk(self) -> Iterator[tuple[str, Stat]]:
        return (
            (name, stat) for name, stat in self._list(True).items() if not stat.is_folder and "/." not in f"/{name}"
        )

    def read_bytes(self) -> bytes:
        with self._failing(), self._reader.open_input_file(self._object) as file:
            return file.read()

    def read_range(self, offset: int, size: int) -> bytes:
        with self._failing():
            # Opening a file costs a HEAD request, unless it is opened as a fragment whose size is given.
            fragment = _ANY_FORMAT.make_fragment(self._object, self._reader, file_size=offset + size)
            try:
                return fragment.open().read_at(size, offset) if size else b""
            except OSError as error:
                if re.search("AWS Error.*(InvalidRange|HTTP status 416)", str(error)):
                    return b""
                raise

    @contextmanager
    def create(self) -> Iterator[BinaryIO]:
        with self._failing():
            client = s3_clients.writer()
        yield (buffer := io.BytesIO())
        buffer.seek(0)
        with self._failing():
            if buffer.getbuffer().nbytes < 1 << 30:  # In one request, a killed writer leaves no pieces to pay for.
                client.put_object(**self._address, Body=buffer)
            else:
                client.upload_fileobj(buffer, **self._address)

    def delete(self) -> None:
        with self._failing():
            s3_clients.writer().delete_object(**self._address)

    def swap(self, data: bytes, token: str | None) -> bool:
        condition: dict[str, Any] = {"IfNoneMatch": "*"}
        try:
            with self._failing():
                client = s3_clients.writer()
                if token is not None:
                    current = client.get_object(**self._address)
                    if version_of(current["Body"].read()) != token:
                        return False
                    condition = {"IfMatch": current["ETag"]}
                client.put_object(**self._address, Body=data, **condition)
                return True
        except StorageError as error:
            if _boto_code(error.__cause__) not in _CONFLICTS:
                raise
        # If the answer to our request was lost, its retry has run into our own write.
        with suppress(NotFoundError):
            return self.read_range(0, len(data) + 1) == data
        return False
