"""A web server on loopback, for download tests."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def serve_files(files, max_bytes=None, supports_ranges=True, n_unavailable=0):
    """Serve {path: bytes} under `.url`; record paths in `.asked` and offsets in `.range_starts`.

    A connection drops after `max_bytes`, and the first `n_unavailable` requests get a 503.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path[1:]
            byte_range = self.headers["Range"] if supports_ranges else None
            start = int(byte_range.removeprefix("bytes=").rstrip("-")) if byte_range else 0
            server.requested_paths.append(name)
            server.range_starts.append(start)
            if len(server.requested_paths) <= n_unavailable:
                return self.send_error(503)
            if name not in files:
                return self.send_error(404)
            if byte_range and start >= len(files[name]):
                return self.send_error(416)
            body = files[name][start:]
            self.send_response(206 if byte_range else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[:max_bytes])

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requested_paths = []
        server.range_starts = []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
