"""Web servers on loopback: one for a folder of files, and a proxy that counts requests and spoils some."""

import http.client
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path))
        fault = self.server.fault(self)
        if isinstance(fault, int):
            fault = (fault, {500: "InternalError", 503: "SlowDown", 403: "AccessDenied"}[fault])
        if isinstance(fault, tuple):
            return self.answer(fault[0], {}, f"<Error><Code>{fault[1]}</Code><Message>no</Message></Error>".encode())
        if fault != "drop":
            status, headers, data = self.server.respond(self, body)
            if callable(fault):
                fault()
            elif fault in (None, "cut"):
                self.answer(status, headers, data, cut=fault == "cut")
        self.close_connection |= fault is not None

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET

    def answer(self, status, headers, data, cut=False):
        self.send_response_only(status)
        for name, value in ({"Content-Length": len(data)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data[: len(data) // 2] if cut else data)


class _Server(ThreadingHTTPServer):
    """`requests` has each one's method and path. `fault(request)` says what goes wrong with it:

    None, nothing; a status, or one with S3's code; "drop", no answer; "cut", half an answer; "lose", it is carried
    out but not answered; a function, the same with a call of that function in between.
    """

    request_queue_size = 128

    def __init__(self, respond):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.respond, self.requests, self.fault = respond, [], lambda request: None

    def handle_error(self, *_):
        """Clients hang up."""


@contextmanager
def _serving(respond):
    with _Server(respond) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def proxy_to(endpoint):
    def respond(request, body):
        upstream = http.client.HTTPConnection(urlsplit(endpoint).netloc)
        headers = {name: value for name, value in request.headers.items() if name.lower() != "expect"}
        upstream.request(request.command, request.path, body or None, headers)
        with upstream.getresponse() as response:
            headers = {name.title(): value for name, value in response.getheaders()}
            data = response.read()
        upstream.close()
        return response.status, {n: v for n, v in headers.items() if n not in ("Connection", "Transfer-Encoding")}, data

    return _serving(respond)


def web_server(folder, *, ranges=True):
    def respond(request, _):
        if not (file := folder / unquote(urlsplit(request.path).path).lstrip("/")).is_file():
            return 404, {}, b""
        data = file.read_bytes()
        if not (ranges and (asked := re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("Range", "")))):
            return 200, {}, data
        if not (part := data[int(asked[1]) : int(asked[2]) + 1]):
            return 416, {}, b""
        return 206, {"Content-Range": f"bytes {asked[1]}-{int(asked[1]) + len(part) - 1}/{len(data)}"}, part

    return _serving(respond)
