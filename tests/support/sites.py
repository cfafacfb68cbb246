"""A folder that is served by one of our protocols, with the same handles on each for making trouble."""

import contextlib
import io
import os
import select
import socket
import socketserver
import threading
import time
import types
from urllib.parse import quote

from feedkit.download.sources import file as file_source
from tests.support import until
from tests.support.http import Server

BLOCK = 1 << 15
USER, PASSWORD = "merchant", "s3cret-p#@/%ä€"


def put(path, data, age=3600):
    """Replaces the file in one step, dated `age` seconds ago."""
    path.parent.mkdir(parents=True, exist_ok=True)
    new, date = path.with_name(".new"), int(time.time() - age)
    new.write_bytes(data)
    os.utime(new, (date, date))
    new.replace(path)
    return path


def cut(_connection=None):
    raise ConnectionAbortedError


class Stall:
    """Holds a server until it is released or the client hangs up."""

    def __init__(self):
        self.reached, self.released, self.dropped = threading.Event(), threading.Event(), threading.Event()

    def __call__(self, connection):
        self.reached.set()
        poll = select.poll()
        if connection and connection.fileno() >= 0:
            poll.register(connection, select.POLLRDHUP)
        while not self.released.wait(0.005):
            if connection and (connection.fileno() < 0 or poll.poll(0)):
                self.dropped.set()
                cut()

    def wait(self):
        assert self.reached.wait(30), "the client never came this far"


class Site:
    def __init__(self, root):
        self.root, self.settings, self.base = root, {}, ""
        self.transfers = []  # the offset at which each began
        self.forbidden = set()
        self.sessions, self.connections = set(), 0
        self._events, self._stalls = [], []
        root.mkdir(exist_ok=True)

    def put(self, name, data, age=3600):
        return put(self.root / name, data, age)

    def url(self, name):
        return f"{self.base}/{quote(name, safe='/*')}"

    def feed(self, name="feed.csv", **settings):
        return {"location": self.url(name), "cooldown": 0, **self.settings, **settings}

    def at(self, offset, action, times=1):
        """Calls `action(connection)` before the block at this offset is sent."""
        self._events += [(offset, action)] * times

    def stall(self):
        self._stalls.append(Stall())
        return self._stalls[-1]

    def open(self, path):
        if os.path.basename(os.fsdecode(path)) in self.forbidden:
            raise PermissionError(13, "Permission denied")
        return io.FileIO(path)

    def block(self, file, offset, connection, length=BLOCK):
        if event := next((event for event in self._events if event[0] == offset), None):
            self._events.remove(event)
            event[1](connection)
        return os.pread(file.fileno(), length, offset)

    def send(self, file, offset, connection):
        self.transfers.append(offset)
        while block := self.block(file, offset, connection, BLOCK - offset % BLOCK):
            connection.sendall(block)
            offset += len(block)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for stall in self._stalls:
            stall.released.set()


class SocketSite(Site):
    """Calls `serve(connection)` on a thread for each client. In the end, it insists that all of them have left."""

    def __init__(self, root, scheme):
        super().__init__(root)
        self._server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), self._handle)
        self._server.daemon_threads = True
        self.port = self._server.server_address[1]
        self.base = f"{scheme}://127.0.0.1:{self.port}"
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()

    def _handle(self, connection, *_):
        self.connections += 1
        self.sessions.add(connection)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            with contextlib.suppress(OSError, EOFError):
                self.serve(connection)
        finally:
            self.sessions.discard(connection)

    def __exit__(self, *_):
        try:
            until(lambda: not self.sessions)
        finally:
            super().__exit__()
            self._server.shutdown()
            self._server.server_close()


class HttpSite(Site):
    def __init__(self, root):
        super().__init__(root)
        self._server = Server()
        self._server.fallback, self.base = self._serve, self._server.url
        self.settings = {"username": USER, "password": "right"}

    def _serve(self, exchange):
        self.connections += 1
        if exchange.headers["Authorization"] != "Basic bWVyY2hhbnQ6cmlnaHQ=":
            return exchange.answer(status=401)
        try:
            file = self.open(self.root / exchange.target[1:])
        except OSError as error:
            return exchange.answer(status=403 if isinstance(error, PermissionError) else 404)
        with file:
            stat, start, code = os.fstat(file.fileno()), 0, 200
            headers = {"ETag": f'"{stat.st_size}-{stat.st_mtime}"'}
            if exchange.headers["If-None-Match"] == headers["ETag"]:
                return exchange.head(304, headers)
            if exchange.headers["If-Range"] == headers["ETag"]:
                start, code = int(exchange.headers["Range"][6:-1]), 206
                headers["Content-Range"] = f"bytes {start}-{stat.st_size - 1}/{stat.st_size}"
            exchange.head(code, {**headers, "Content-Length": stat.st_size - start})
            return self.send(file, start, exchange.socket)

    def __exit__(self, *_):
        super().__exit__()
        self._server.__exit__()


class FileSite(Site):
    """A disk can't be told to stall or fail, so its files are opened through the site."""

    def __init__(self, root, monkeypatch):
        super().__init__(root)
        self.base, site = root.as_uri(), self

        class File(io.FileIO):
            def __init__(self, path):
                site.open(path).close()
                super().__init__(path)

            def seek(self, offset):
                site.transfers.append(offset)
                self.offset = offset

            def read(self, _size):
                block = site.block(self, self.offset, None)
                self.offset += len(block)
                return block

        monkeypatch.setattr(file_source, "io", types.SimpleNamespace(FileIO=File))
