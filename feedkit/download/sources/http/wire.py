"""Extends urllib3's connections so that a Job can stop them, and so that they accept malformed responses.

Runs on the thread that sends the request, usually a worker thread.
"""

from __future__ import annotations

import http.client
import queue
import socket
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

import attrs
import urllib3
from urllib3.connection import HTTPConnection, HTTPSConnection

from feedkit.download.job import Job
from feedkit.download.sources import network

MOST_HEADER_BYTES = 1 << 18
CLOSING_SECONDS = 0.2  # how long to watch for surplus bytes after a body, if the server has said it will close
# These have one value, in which a comma is text. If one comes twice with different values, neither can be trusted.
SINGLE_HEADERS = {"location", "last-modified", "etag", "date", "content-range"}


@attrs.define
class RequestState:
    """Shared by a session and its connection. The session sets the first three fields, the connection the rest."""

    job: Job
    public_only: bool
    target: str = ""  # for the request line; urllib3 would change its escapes, which breaks a signed address
    peer: str = ""  # the address that answered
    at_proxy: bool = False  # a proxy is being connected to, or asked for a tunnel
    reused: bool = False  # the connection had served before, so the server may just have dropped it


# urllib3 offers no way to pass a value down to a connection. A thread-local one would be shared by gevent's greenlets.
current: ContextVar[RequestState] = ContextVar("request_state")


class TolerantResponse(http.client.HTTPResponse):
    """A response with its own header parser.

    The standard one drops all headers after a malformed one, and takes truncated headers for complete ones.
    """

    overran = False  # whether the server sent more than its Content-Length
    has_several_lengths = False  # so nobody can tell where the body ends (RFC 9112, 6.3)

    def __init__(self, sock: socket.socket, *args: Any, **kwargs: Any) -> None:
        super().__init__(sock, *args, **kwargs)
        self.socket = sock

    def begin(self) -> None:
        self._header_bytes_left = MOST_HEADER_BYTES
        self.status = 100
        while self.status < 200:
            # Skip line breaks left over from the previous response.
            while self._header_bytes_left > 0 and self.fp.peek(1)[:1] in (b"\r", b"\n"):
                self._header_bytes_left -= len(self.fp.read(1))
            version, self.status, self.reason = self._read_status()  # type: ignore[attr-defined]
            self._header_bytes_left -= len(self.reason) + 100
            fields = self._read_fields()
        self.version = 10 if version == "HTTP/1.0" else 11
        self.fields = _header_table(fields)
        self.headers = self.msg = self.fields  # type: ignore[assignment]  # it has what http.cookiejar needs
        self.chunked = "chunked" in self.fields.get("transfer-encoding", "").lower()
        self.chunk_left = None
        announced = self.fields.get("content-length")
        lengths = set() if announced is None else {one.strip() for one in announced.split(",")}
        self.has_several_lengths = len(lengths) > 1 and not self.chunked
        length = lengths.pop() if len(lengths) == 1 and not self.chunked else ""
        self.length = int(length) if length.isdecimal() and len(length) < 20 else None
        if self.length is None and (lengths or length):  # urllib3 would parse the unusable header again
            del self.fields["content-length"]
        if self.status in (204, 304):
            self.length, self.chunked = 0, False
        self.will_close = self._check_close() or (self.length is None and not self.chunked)  # type: ignore[attr-defined]
        if self.status == 304:  # so that its connection can be used again without a read
            self.close()

    def _read_fields(self) -> list[tuple[str, str]]:
        fields: list[tuple[str, str]] = []
        while True:
            line = self.fp.readline(max(self._header_bytes_left, 0)).decode("latin-1")
            self._header_bytes_left -= len(line)
            if self._header_bytes_left <= 0:
                raise http.client.LineTooLong("headers")
            if not line.endswith("\n"):
                raise http.client.RemoteDisconnected("cut among the headers")
            if line in ("\r\n", "\n"):
                return fields
            name, colon, value = line.partition(":")
            if line[0] in " \t" and fields:
                fields[-1] = fields[-1][0], f"{fields[-1][1]} {line.strip()}"
            elif colon:
                fields.append((name.strip(), value.strip(" \t\r\n")))

    def _close_conn(self) -> None:
        if self.length == 0 and self.status in (200, 203, 206):
            with suppress(OSError):
                self.overran = bool(self._surplus().strip())
        super()._close_conn()  # type: ignore[misc]

    def _surplus(self) -> bytes:
        """What has come after the body. Call it last, as this response can't be read afterwards."""
        self.socket.settimeout(CLOSING_SECONDS if self.will_close else 0)
        return self.fp.peek(1)


def _header_table(fields: list[tuple[str, str]]) -> urllib3.HTTPHeaderDict:
    table, singles, contradicted = urllib3.HTTPHeaderDict(), dict[str, str](), set()
    for name, value in fields:
        if (lower := name.lower()) not in SINGLE_HEADERS:
            table.add(name, value)
        elif singles.setdefault(lower, value) == value:
            table[name] = value
        else:
            contradicted.add(lower)
    for name in contradicted:
        del table[name]
    return table


def unmocked_response(raw: urllib3.HTTPResponse) -> TolerantResponse | None:
    """What urllib3's response reads from. None for a mocked one, which has no socket."""
    return raw._fp if isinstance(raw._fp, TolerantResponse) else None


class _StoppableHttpConnection(HTTPConnection):
    """Registers its socket with the job of each request that it carries."""

    response_class = TolerantResponse
    peer = ""
    used = False

    def _new_conn(self) -> socket.socket:
        state, timeout = current.get(), self.timeout
        assert isinstance(timeout, int | float)
        state.at_proxy = self.proxy is not None
        sock = network.connect(self._dns_host, self.port, timeout, state.job, state.public_only and not self.proxy)
        self.peer, self.used = sock.getpeername()[0], False
        return sock

    def _tunnel(self) -> None:
        super()._tunnel()
        current.get().at_proxy = False

    def request(self, method: str, url: str, body: Any = None, headers: Any = None, **kwargs: Any) -> None:
        state = current.get()
        state.reused = self.used and self.sock is not None
        if state.reused:
            state.job.watch(self.sock, final=isinstance(self.sock, socket.socket))
        super().request(method, state.target, body, headers, **kwargs)
        state.peer, state.at_proxy, self.used = self.peer, False, True

    def getresponse(self) -> urllib3.HTTPResponse:  # type: ignore[override]
        """The body is left unread. urllib3's own method expects the headers of the standard parser."""
        if work := current.get().job.while_waiting:
            work()
        response: Any = http.client.HTTPConnection.getresponse(self)
        # Given the original, requests spends a tenth of a small request's time on looking for cookies in it.
        # urllib3 needs it to close a chunked body that an `auth` object reads.
        needs_original = response.chunked or "Set-Cookie" in response.fields
        return urllib3.HTTPResponse(
            response,
            response.fields,
            response.status,
            response.version,
            reason=response.reason,
            preload_content=False,
            decode_content=False,
            original_response=response if needs_original else None,
        )


class _StoppableHttpsConnection(_StoppableHttpConnection, HTTPSConnection):
    pass


class _IdleConnections:
    """The part of queue.LifoQueue that a pool uses if it never blocks. Safe from any thread without a lock.

    A config server is asked on the caller's thread. Ctrl-C there can leave a LifoQueue's lock taken, and urllib3 then
    hangs as it puts the connection back.
    """

    def __init__(self, maxsize: int) -> None:
        self.maxsize = maxsize
        self._connections: list[Any] = []

    def get(self, block: bool = False, timeout: float | None = None) -> Any:
        try:
            return self._connections.pop()
        except IndexError:
            raise queue.Empty from None

    def put(self, connection: Any, block: bool = False) -> None:
        if self.qsize() >= self.maxsize:
            raise queue.Full
        self._connections.append(connection)

    def qsize(self) -> int:
        return len(self._connections)


class HttpPool(urllib3.HTTPConnectionPool):
    ConnectionCls = _StoppableHttpConnection
    QueueCls = _IdleConnections  # type: ignore[assignment]

    def _put_conn(self, conn: Any) -> None:
        current.get().job.unwatch()  # otherwise a late cancel would cut the next job's transfer
        super()._put_conn(conn)


class HttpsPool(HttpPool, urllib3.HTTPSConnectionPool):
    ConnectionCls = _StoppableHttpsConnection
