"""Serves a folder on loopback, with a hook that can count, delay, hold or fail each request.

`python web_server.py FOLDER SECONDS` prints its URL and then serves with that latency.
"""

import re
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

HANG_UP = "hang up"  # closes the connection without an answer
CUT_SHORT = "cut short"  # closes it in the middle of the body
IGNORE_RANGE = "ignore range"  # sends the whole file, as Python's own server does


class WebServer(ThreadingHTTPServer):
    """`hook(key, headers)` runs before each answer, and returns None, a status or a fault."""

    request_queue_size = 512

    def __init__(self, folder, hook):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.hook = Path(folder), hook
        self.url = f"http://127.0.0.1:{self.server_port}"

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # clients get killed
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        key = self.path.partition("?")[0].lstrip("/")
        fault, path = self.server.hook(key, self.headers), self.server.folder / key
        self.close_connection = fault in (HANG_UP, CUT_SHORT)
        if fault == HANG_UP:
            return
        if isinstance(fault, int) or not path.is_file():
            self._head(fault if isinstance(fault, int) else 404, 0)
            return
        if fault == IGNORE_RANGE:
            del self.headers["Range"]
        span = self._span(path.stat().st_size)
        stat = path.stat()
        tag = f'"{stat.st_size}-{stat.st_mtime_ns}"'
        self._head(206 if "Range" in self.headers else 200, len(span), ETag=tag)
        count = len(span) // 2 if fault == CUT_SHORT else len(span)
        if count and self.command == "GET":
            with path.open("rb") as file:
                self.connection.sendfile(file, span.start, count)

    def do_HEAD(self):
        self.do_GET()

    def _span(self, size):
        first, last = re.fullmatch(
            r"bytes=(\d*)-(\d*)", self.headers.get("Range", "bytes=0-")
        ).groups()
        if not first:
            return range(size)[-int(last) :]
        return range(size)[int(first) : int(last) + 1 if last else None]

    def _head(self, status, length, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(length))
        self.end_headers()

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    server = WebServer(sys.argv[1], lambda *_: time.sleep(float(sys.argv[2])))
    print(server.url, flush=True)
    server.serve_forever()
