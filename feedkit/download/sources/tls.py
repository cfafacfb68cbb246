"""Makes the TLS contexts and sockets of all network sources.

Runs on a worker thread, or on the thread that calls a webhook or the config server.
"""

from __future__ import annotations

import functools
import os
import ssl
import threading
import time
from contextlib import suppress
from typing import Any, cast

import cachetools
from requests.utils import DEFAULT_CA_BUNDLE_PATH

from feedkit._util.fork import PerProcess
from feedkit.download.sources.network import TcpSocket, own_classes_fit
from feedkit.errors import ConfigError

# Every cipher that encrypts and has a certificate. OpenSSL 3 allows TLS 1.0 and 1.1 only at security level 0.
LEGACY_CIPHERS = "ALL:!aNULL:!eNULL:@SECLEVEL=0"
LEGACY_SERVER_CONNECT = 0x4  # OpenSSL's option for servers without RFC 5746; Python names it only from 3.12 on


class HandshakeDropped(ConnectionError):
    """The server closed the connection during the handshake. Some do so when they share no cipher with us."""


class _TlsSocket(ssl.SSLSocket, TcpSocket):
    def do_handshake(self, *args: Any, **kwargs: Any) -> None:  # gevent's takes no `block`
        try:
            super().do_handshake(*args, **kwargs)
        except (ssl.SSLEOFError, ssl.SSLZeroReturnError, ConnectionResetError):
            raise HandshakeDropped from None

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


def ca_bundle(verify: bool | str) -> str | None:
    """The CA file or folder that `verify` means, with the variables that requests honours."""
    if verify is True:
        return os.getenv("REQUESTS_CA_BUNDLE") or os.getenv("CURL_CA_BUNDLE") or DEFAULT_CA_BUNDLE_PATH
    return verify or None


def context(verify: bool | str, protocol: str, legacy: bool = False) -> ssl.SSLContext:
    """Return a shared TLS context, as loading the CA certificates costs more than a handshake.

    Each protocol gets its own, because urllib3 sets a context to announce HTTP, which FTP servers refuse.
    """
    bundle = ca_bundle(verify)
    try:
        return _contexts.get()(bundle, legacy, protocol, bundle and _modified_at(bundle, int(time.monotonic())))
    except OSError as error:
        reason = getattr(error, "reason", None) or error.strerror
        named_by = "REQUESTS_CA_BUNDLE and CURL_CA_BUNDLE" if verify is True else "`verify`"
        raise ConfigError(f"the CA file {bundle!r} cannot be used ({reason})", advice=f"check {named_by}") from None


@functools.lru_cache(32)
def _modified_at(path: str, _second: int) -> int:
    """`_second` makes the cached time expire. Looking at the file for each request would cost a thread switch."""
    return os.stat(path).st_mtime_ns


def _new_context(bundle: str | None, legacy: bool, *_key: object) -> ssl.SSLContext:
    """Build a context that trusts `bundle`, or verifies nothing if that is None. `_key` only extends the cache key."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if own_classes_fit():
        context.sslsocket_class = _TlsSocket
    if legacy:
        context.minimum_version = ssl.TLSVersion.MINIMUM_SUPPORTED
        context.options |= LEGACY_SERVER_CONNECT
        context.set_ciphers(LEGACY_CIPHERS)
    if bundle is None:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    else:
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # trust each certificate in the file, not only roots
        context.load_verify_locations(*((None, bundle) if os.path.isdir(bundle) else (bundle,)))
    return context


_contexts = PerProcess(lambda: cachetools.cached(cachetools.LRUCache(32), lock=threading.Lock())(_new_context))
