"""Opens the TCP connections of all network sources, and refuses private addresses where the caller asks for that.

It runs on a worker thread, or on the thread that calls a webhook or the config server.
"""

from __future__ import annotations

import ipaddress
import itertools
import os
import selectors
import socket
import time
from collections import deque
from contextlib import suppress
from typing import Any, cast

from feedkit._util.threads import CHECK_SECONDS
from feedkit.download.job import Job
from feedkit.errors import UntrustedSource

NEXT_ADDRESS_SECONDS = 0.25  # how long an address may be silent before the next is tried beside it (RFC 8305)
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ipaddress.ip_network("2000::/3")


class TcpSocket(socket.socket):
    """Leaves out system calls that are not needed. With many threads, each costs a thread switch."""

    def settimeout(self, value: float | None) -> None:
        """urllib3 sets the same time-out for each request."""
        if value != self.gettimeout():
            super().settimeout(value)

    def sendall(self, data: Any, flags: int = 0, /) -> None:
        """The standard method first asks whether there is room to write. For a request, there nearly always is.

        `os.write` does not block here, because a socket with a time-out has a non-blocking descriptor.
        """
        try:
            sent = 0 if flags else os.write(self.fileno(), data)
        except BlockingIOError:
            sent = 0
        if rest := data[sent:]:
            super().sendall(rest, flags)


def own_classes_fit() -> bool:
    """False if gevent has replaced the standard socket classes since ours were derived from them.

    That happens under `gunicorn --preload`. Our sockets would then block all greenlets, so the plain ones must do.
    """
    return issubclass(TcpSocket, socket.socket)


def is_public(address: str) -> bool:
    """Whether an IP address is on the internet, also when it is an IPv4 address wrapped in IPv6."""
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):
        if ip in _NAT64:
            return is_public(str(ipaddress.IPv4Address(ip.packed[-4:])))
        if inner := ip.ipv4_mapped or ip.sixtofour:
            return is_public(str(inner))
        return ip in _GLOBAL_UNICAST and ip.is_global
    return ip.is_global and not ip.is_multicast


def resolve(host: str, port: int, public_only: bool) -> list[Any]:
    """Return `getaddrinfo`'s entries. With `public_only`, raise UntrustedSource if any address is private."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except UnicodeError:
        raise socket.gaierror(socket.EAI_NONAME, "Not a valid host name") from None
    if public_only and not all(is_public(str(entry[4][0])) for entry in found):
        raise UntrustedSource(
            f"{host} is a private, loopback or link-local address",
            advice="if that is intended, set `allow_private` in local config",
            setting="allow_private",
        )
    return found


def connect(host: str, port: int, timeout: float, job: Job, public_only: bool) -> socket.socket:
    """Connect to the first of the host's addresses that answers, with a socket that `job` can stop.

    The host is resolved only once, so a second DNS answer can't replace an address that passed the check.
    """
    sock = _first_to_connect(_alternating_families(resolve(host, port, public_only)), timeout, job)
    try:
        job.watch(sock)
        sock.settimeout(timeout)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    except BaseException:
        sock.close()
        raise
    return sock


def _alternating_families(entries: list[Any]) -> deque[Any]:
    """Order `getaddrinfo`'s entries so that IPv6 and IPv4 take turns, as one of them may be broken as a whole."""
    preferred = [entry for entry in entries if entry[0] == entries[0][0]]
    others = [entry for entry in entries if entry[0] != entries[0][0]]
    return deque(filter(None, itertools.chain.from_iterable(itertools.zip_longest(preferred, others))))


def _first_to_connect(untried: deque[Any], timeout: float, job: Job) -> socket.socket:
    """Try one address after another without giving up the earlier ones. Close all but the first that connects."""
    failure = OSError("no address")
    next_start = last_start = time.monotonic()
    with selectors.DefaultSelector() as connecting:
        try:
            while untried or connecting.get_map():
                job.raise_if_stopped()
                now = time.monotonic()
                try:
                    if untried and now >= next_start:
                        connecting.register(_begin_connecting(untried.popleft()), selectors.EVENT_WRITE)
                        next_start, last_start = now + NEXT_ADDRESS_SECONDS, now
                    if sock := _connected(connecting):
                        return sock
                except OSError as error:
                    failure, next_start = error, now
                if not untried and now - last_start >= timeout:
                    raise TimeoutError
        finally:
            for key in connecting.get_map().values():
                cast(socket.socket, key.fileobj).close()
    raise failure


def _begin_connecting(entry: Any) -> socket.socket:
    family, kind, protocol, _, address = entry
    sock = (TcpSocket if own_classes_fit() else socket.socket)(family, kind, protocol)
    try:
        sock.setblocking(False)
        with suppress(BlockingIOError):
            sock.connect(address)
    except BaseException:
        sock.close()
        raise
    return sock


def _connected(connecting: selectors.BaseSelector) -> socket.socket | None:
    """Wait a moment for one of the attempts to end, and take it out. Return its socket, or raise its error."""
    if not (ended := connecting.select(CHECK_SECONDS)):
        return None
    sock = cast(socket.socket, connecting.unregister(ended[0][0].fileobj).fileobj)
    if code := sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
        sock.close()
        raise OSError(code, os.strerror(code))
    return sock
