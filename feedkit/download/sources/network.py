"""Opens the TCP connections and makes the TLS contexts of all network sources.

It refuses private addresses where the caller asks for that, lets a Job stop a connection, and turns failures into
errors that hold no secrets. It runs on a worker thread, or on the thread that calls a webhook or the config server.
"""

from __future__ import annotations

import ipaddress
import os
import socket
import ssl
import threading
from contextlib import suppress
from typing import Any, cast

import cachetools
import requests
from requests.utils import DEFAULT_CA_BUNDLE_PATH

from feedkit._util.fork import PerProcess
from feedkit.download.job import Job
from feedkit.errors import BrokenPipe, ConfigError, FeedError, SourceUnavailable, UntrustedSource

_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ipaddress.ip_network("2000::/3")


class _TcpSocket(socket.socket):
    def settimeout(self, value: float | None) -> None:
        """Skip the system call if the time-out is unchanged.

        urllib3 sets it twice a request, and with many threads each system call costs a thread switch.
        """
        if value != self.gettimeout():
            super().settimeout(value)


class _TlsSocket(ssl.SSLSocket, _TcpSocket):
    def recv_into(self, buffer: Any, nbytes: int | None = None, flags: int = 0) -> int:
        """Read all the TLS records that have arrived, not just the first.

        Otherwise each record of 16 KiB would pass separately through every layer of code above the socket.
        """
        count, timeout = ssl.SSLSocket.recv_into(self, buffer, nbytes, flags), self.gettimeout()
        room: Any = memoryview(buffer)[:nbytes]
        if count >= 1 << 13 and len(room) - count >= 1 << 14:
            self.settimeout(0)
            with suppress(OSError):  # no more has arrived; a real fault is raised again by the next call
                while count < len(room) and (more := self.read(len(room) - count, room[count:])):
                    count += cast(int, more)
            self.settimeout(timeout)
        return count


def _own_classes_fit() -> bool:
    """False if gevent has replaced the standard socket classes since ours were derived from them.

    That happens under `gunicorn --preload`. Our sockets would then block all greenlets, so the plain ones must do.
    """
    return issubclass(_TcpSocket, socket.socket)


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
            f"{host} is a private, loopback or link-local address; if that is intended, "
            "set `allow_private` in local config"
        )
    return found


def connect(host: str, port: int, timeout: float, job: Job, public_only: bool) -> socket.socket:
    """Connect to the first of the host's addresses that answers, with a socket that `job` can stop.

    The host is resolved only once, so a second DNS answer can't replace an address that passed the check.
    """
    failure = OSError("no address")
    for family, kind, protocol, _, address in resolve(host, port, public_only):
        job.check()
        try:
            sock = (_TcpSocket if _own_classes_fit() else socket.socket)(family, kind, protocol)
        except OSError as error:
            failure = error
            continue
        try:
            job.watch(sock)
            sock.settimeout(timeout)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sock.connect(address)
            job.check()
        except BaseException as error:
            sock.close()
            if not isinstance(error, OSError):
                raise
            failure = error
        else:
            return sock
    raise failure


def causes_of(error: BaseException) -> list[BaseException]:
    """Return the error and all the errors that it wraps, outermost first."""
    causes = [error]
    for cause in causes:
        for link in (
            cause.__cause__,
            None if cause.__suppress_context__ else cause.__context__,
            getattr(cause, "reason", None),
            *cause.args,
        ):
            if isinstance(link, BaseException) and link not in causes:
                causes.append(link)
    return causes


def to_feed_error(error: BaseException, source: object, timeout: float) -> FeedError:
    """Turn a failure to reach `source` into a FeedError. Libraries' messages quote URLs, so they are left out."""
    causes = causes_of(error)
    for cause in reversed(causes):
        if isinstance(cause, ssl.SSLCertVerificationError | requests.exceptions.SSLError):
            reason = getattr(cause, "verify_message", "verification failed")
            return UntrustedSource(
                f"the certificate of {source} is not trusted ({reason}); have the server send a valid, "
                "complete chain, or set `verify` to a file with its CA certificate"
            )
        if isinstance(cause, TimeoutError):
            problem = f"was silent for {timeout:g} s; raise `timeout` if it needs longer"
            return SourceUnavailable(f"{source} {problem}", transient=True)
        if isinstance(cause, ConnectionResetError | BrokenPipeError | EOFError | ssl.SSLEOFError):
            return broke_off(source)
        if isinstance(cause, ssl.SSLError):
            problem = f"failed at TLS ({getattr(cause, 'reason', None) or 'closed'}); check scheme and port"
            return SourceUnavailable(f"{source} {problem}", transient=True)
        if isinstance(cause, OSError) and isinstance(cause.errno, int):
            problem = f"cannot be reached ({cause.strerror}); check the address, or try later"
            return SourceUnavailable(f"{source} {problem}", transient=True)
    problem = f"gave no usable answer ({type(causes[-1]).__name__}); check the address, or try later"
    return SourceUnavailable(f"{source} {problem}", transient=True)


def broke_off(source: object, how: str = "") -> BrokenPipe:
    return BrokenPipe(f"the transfer from {source} broke off{how}; try later, or raise `retries`", transient=True)


def ca_bundle(verify: bool | str) -> str | None:
    """The CA file or folder that `verify` means, with the variables that requests honours."""
    if verify is True:
        return os.getenv("REQUESTS_CA_BUNDLE") or os.getenv("CURL_CA_BUNDLE") or DEFAULT_CA_BUNDLE_PATH
    return verify or None


def tls_context(verify: bool | str, protocol: str) -> ssl.SSLContext:
    """Return a shared TLS context, as loading the CA certificates costs more than a handshake.

    Each protocol gets its own, because urllib3 sets a context to announce HTTP, which FTP servers refuse.
    """
    bundle = ca_bundle(verify)
    try:
        return _contexts.get()(bundle, protocol, bundle and os.stat(bundle).st_mtime_ns)
    except OSError as error:
        reason = getattr(error, "reason", None) or error.strerror
        raise ConfigError(f"the CA file {bundle!r} cannot be used ({reason}); check `verify`") from None


def _new_context(bundle: str | None, *_key: object) -> ssl.SSLContext:
    """Build a context that trusts `bundle`, or verifies nothing if that is None. `_key` only extends the cache key."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if _own_classes_fit():
        context.sslsocket_class = _TlsSocket
    if bundle is None:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    else:
        context.load_verify_locations(*((None, bundle) if os.path.isdir(bundle) else (bundle,)))
    return context


_contexts = PerProcess(lambda: cachetools.cached(cachetools.LRUCache(32), lock=threading.Lock())(_new_context))
