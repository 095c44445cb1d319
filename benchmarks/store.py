"""A stand-in for S3 on loopback: HEAD and ranged GET, answered late. It takes little CPU from what is measured."""

import asyncio
import os
import re
import threading
import time
from pathlib import Path

_RANGE = re.compile(rb"\r\nrange: bytes=(\d+)-(\d+)", re.IGNORECASE)


class Store:
    """Each folder in `root` is a bucket. It checks no signature."""

    def __init__(self, root: Path, delay: float) -> None:
        self._root, self._delay = root, delay
        self._requests: list[tuple[str, int, int]] = []
        loop = asyncio.new_event_loop()
        self._server = loop.run_until_complete(asyncio.start_server(self._serve, "127.0.0.1", 0, backlog=1024))
        threading.Thread(target=loop.run_forever, daemon=True).start()

    def url(self) -> str:
        return f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    def requests(self) -> list[tuple[str, int, int]]:
        """The path, offset and bytes of each request since the last call."""
        requests, self._requests = self._requests, []
        return requests

    def cpu_seconds(self) -> float:
        return time.process_time()

    def _answer(self, request: bytes) -> bytes:
        method, target, _ = request.decode().split(" ", 2)
        if ".." in target or not os.path.isfile(path := f"{self._root}{target}"):
            self._requests.append((target, 0, 0))
            return b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n"
        size, wanted = os.path.getsize(path), _RANGE.search(request)
        first, stop = (int(wanted[1]), min(int(wanted[2]) + 1, size)) if wanted else (0, size)
        with open(path, "rb", buffering=0) as file:
            data = os.pread(file.fileno(), stop - first, first) if method == "GET" else b""
        self._requests.append((target, first, len(data)))
        status = f"206 Partial Content\r\nContent-Range: bytes {first}-{stop - 1}/{size}" if wanted else "200 OK"
        return f'HTTP/1.1 {status}\r\nETag: "{size}"\r\nContent-Length: {stop - first}\r\n\r\n'.encode() + data

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while True:
                request = await reader.readuntil(b"\r\n\r\n")
                await asyncio.sleep(self._delay)
                writer.write(self._answer(request))
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        finally:
            writer.close()
