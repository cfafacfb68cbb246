"""A scripted HTTP server on loopback. A step is a function that writes whatever bytes it likes."""

import contextlib
import re
import socket
import socketserver
import threading
from email.parser import BytesHeaderParser

OLD_DATE = "Tue, 12 Apr 2016 16:09:23 GMT"


class Exchange:
    """One request, and the connection to answer it on."""

    def __init__(self, handler, method, target, headers, body):
        self.method, self.target, self.headers, self.body = method, target, headers, body
        self.socket, self.client = handler.connection, handler.client_address
        self.send = self.socket.sendall
        self.keep_alive = True

    def head(self, status=200, headers=None):
        lines = [f"HTTP/1.1 {status} Whatever", *(f"{name}: {value}" for name, value in (headers or {}).items())]
        self.send(("\r\n".join(lines) + "\r\n\r\n").encode())

    def answer(self, body=b"", status=200, headers=None):
        self.head(status, {"Content-Length": len(body), **(headers or {})})
        self.send(body)

    def hang_up(self):
        self.keep_alive = False


def ok(body, headers=None):
    return lambda exchange: exchange.answer(body, 200, headers)


def status(code, headers=None, body=b""):
    return lambda exchange: exchange.answer(body, code, headers)


def redirect(to, code=302):
    return status(code, {"Location": to})


def raw(data):
    """These very bytes, then the connection closes."""

    def step(exchange):
        exchange.send(data)
        exchange.hang_up()

    return step


def unsized(body, headers=None):
    """Neither a length nor chunks: the end of the connection is the end of the body."""
    lines = "".join(f"{name}: {value}\r\n" for name, value in (headers or {}).items())
    return raw(f"HTTP/1.1 200 OK\r\n{lines}\r\n".encode() + body)


def chunked(pieces, headers=None):
    def step(exchange):
        exchange.head(200, {"Transfer-Encoding": "chunked", **(headers or {})})
        for piece in pieces:
            exchange.send(b"%x\r\n%b\r\n" % (len(piece), piece))
        exchange.send(b"0\r\n\r\n")

    return step


def static(body, etag='"one"', cut=None, headers=None):
    """A well-behaved file with an ETag, 304 and ranges. With `cut`, the connection breaks at that offset."""
    headers = {"ETag": etag, **(headers or {})}

    def step(exchange):
        asked, start = re.fullmatch(r"bytes=(\d+)-", exchange.headers.get("Range", "")), 0
        if exchange.headers.get("If-None-Match") == etag:
            exchange.head(304, headers)
            return
        if asked and exchange.headers.get("If-Range") == etag:
            start = int(asked[1])
            span = {"Content-Range": f"bytes {start}-{len(body) - 1}/{len(body)}"}
            exchange.head(206, {**headers, **span, "Content-Length": len(body) - start})
        else:
            exchange.head(200, {**headers, "Content-Length": len(body)})
        exchange.send(body[start:cut])
        if cut is not None:
            exchange.hang_up()

    return step


class Stall:
    """Sends the first `after` bytes (None: not even headers), then waits for `release` or for the client to leave."""

    def __init__(self, body, after=None, headers=None):
        self.body, self.after, self.headers = body, after, headers or {}
        self.reached, self.released, self.dropped = threading.Event(), threading.Event(), threading.Event()

    def __call__(self, exchange):
        headers = {"Content-Length": len(self.body), **self.headers}
        if self.after is not None:
            exchange.head(200, headers)
            exchange.send(self.body[: self.after])
        self.reached.set()
        exchange.socket.settimeout(0.01)
        while not self.released.is_set():
            with contextlib.suppress(TimeoutError):
                with contextlib.suppress(ConnectionError):
                    exchange.socket.recv(1)
                self.dropped.set()
                exchange.hang_up()
                return
        exchange.socket.settimeout(None)
        if self.after is None:
            exchange.head(200, headers)
        exchange.send(self.body[self.after :])

    def wait(self):
        assert self.reached.wait(30), "the request never came"

    def release(self):
        self.released.set()


class _Handler(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(OSError):
            while line := self.rfile.readline():
                method, target, _ = line.decode("latin-1").split(" ")
                block = b"".join(iter(lambda: self.rfile.readline().strip(b"\r\n") + b"\n", b"\n"))
                headers = BytesHeaderParser().parsebytes(block)
                exchange = Exchange(self, method, target, headers, self.rfile.read(int(headers["Content-Length"] or 0)))
                exchange.raw_headers = block
                self.server.next_step(exchange)(exchange)
                if not exchange.keep_alive:
                    return


class Server(socketserver.ThreadingTCPServer):
    """`script(path, *steps)` answers each request with the next step; the last one repeats. Others get a 404."""

    daemon_threads = allow_reuse_address = True
    request_queue_size = 256

    def __init__(self, tls=None, host="127.0.0.1", port=0):
        super().__init__((host, port), _Handler)
        self.tls, self.port, self.requests = tls, self.server_address[1], []
        self.url = f"{'https' if tls else 'http'}://{host}:{self.port}"
        self.fallback = status(404)
        self._scripts, self._lock, self._sockets = {}, threading.Lock(), set()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def script(self, path, *steps):
        """Plain bytes stand for `ok(bytes)`. Returns the URL."""
        self._scripts[path] = [ok(step) if isinstance(step, bytes) else step for step in steps]
        return self.url + path

    def next_step(self, exchange):
        with self._lock:
            self.requests.append(exchange)
            steps = self._scripts.get(exchange.target.partition("?")[0], [self.fallback])
            return steps.pop(0) if len(steps) > 1 else steps[0]

    def finish_request(self, request, client_address):
        with contextlib.suppress(OSError), self.tls.wrap_socket(request, True) if self.tls else request as connection:
            self._sockets.add(connection)
            try:
                super().finish_request(connection, client_address)
                connection.shutdown(socket.SHUT_RDWR)  # a forked child may hold a copy
            finally:
                self._sockets.discard(connection)

    def drop_connections(self):
        for connection in list(self._sockets):
            with contextlib.suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
        self.drop_connections()
