"""An HTTP file server on loopback, with the response headers of the Hugging Face Hub."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer


class FileServer(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.requests = []
        """The path and the first byte of each GET."""
        self.truncations = []
        """The byte counts at which the next responses are truncated."""
        self.supports_ranges = True
        self.can_close = threading.Event()
        """While it is cleared, a response stalls after its body instead of closing."""
        self.can_close.set()
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()

    def publish(self, path, data):
        self.files[path] = data
        return self.address + path


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        data = self.server.files.get(self.path)
        etag = f'"{hashlib.sha256(data or b"").hexdigest()}"'
        can_resume = self.server.supports_ranges and self.headers.get("If-Range", etag) == etag
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if can_resume else 0
        if self.command == "GET":  # Before the response, on which the client may return.
            self.server.requests.append((self.path, start))
        status = 200 if not start else 206 if start < len(data or b"") else 416
        self.send_response(404 if data is None else status)
        self.send_header("ETag", etag)
        self.send_header("X-Repo-Commit", "1" * 40)
        self.send_header("Content-Length", str(len(data or b"") - start))
        self.end_headers()
        return start

    def do_GET(self):
        start = self.do_HEAD()
        length = self.server.truncations.pop(0) if self.server.truncations else None
        self.wfile.write(self.server.files.get(self.path, b"")[start:][:length])
        self.server.can_close.wait(60)

    def log_message(self, *args):
        pass
