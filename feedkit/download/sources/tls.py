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
from feedkit.settings.feed import Settings
from feedkit.settings.location import Location
from feedkit.settings.suppliers import ClientCertificate

# Every cipher that encrypts and has a certificate. OpenSSL 3 allows TLS 1.0 and 1.1 only at security level 0.
LEGACY_CIPHERS = "ALL:!aNULL:!eNULL:@SECLEVEL=0"
LEGACY_SERVER_CONNECT = 0x4  # OpenSSL's option for servers without RFC 5746; Python names it only from 3.12 on


class HandshakeDropped(ConnectionError):
    """The server closed the connection during the handshake. Some do so when they share no cipher with us."""


class DroppedAfterAgreement(HandshakeDropped):
    """It did so after version and cipher were agreed. Some do when they want a certificate."""


class CertificateWanted(ssl.SSLError):
    """The server ended the handshake after version and cipher were agreed. What was left was our certificate."""


class _TlsSocket(ssl.SSLSocket, TcpSocket):
    def do_handshake(self, *args: Any, **kwargs: Any) -> None:  # gevent's takes no `block`
        try:
            super().do_handshake(*args, **kwargs)
        except (ssl.SSLEOFError, ssl.SSLZeroReturnError, ConnectionResetError):
            raise (DroppedAfterAgreement if self.cipher() else HandshakeDropped) from None
        except ssl.SSLError as error:
            # TLS 1.2 has this one alert for a missing certificate and for a lack of common ciphers.
            if "ALERT_HANDSHAKE_FAILURE" in (getattr(error, "reason", None) or "") and self.cipher():
                raise CertificateWanted from None
            raise

    def sendall(self, data: Any, flags: int = 0) -> None:
        """In TLS 1.3, a server that misses our certificate hangs up after the handshake. Only a read tells why."""
        try:
            ssl.SSLSocket.sendall(self, data, flags)
        except ssl.SSLEOFError:
            self.settimeout(0)
            try:
                self.read(1)
            except OSError as error:
                if "ALERT" in str(error):
                    raise error from None
            raise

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


def context_for(at: Location, settings: Settings) -> ssl.SSLContext:
    """The context for a feed's connection to `at`. Like a login, its certificate is only for its own origin."""
    client = settings.client_cert if settings.client_cert and settings.location.shares_login_with(at) else None
    return context(settings.verify, "http" if at.is_http else "ftp", settings.legacy_tls, client)


def context(
    verify: bool | str, protocol: str, legacy: bool = False, client: ClientCertificate | None = None
) -> ssl.SSLContext:
    """Return a shared TLS context, as loading the CA certificates costs more than a handshake.

    Each protocol gets its own, because urllib3 sets a context to announce HTTP, which FTP servers refuse.
    """
    bundle, second = ca_bundle(verify), int(time.monotonic())
    dates = [_modified_at(path, second) for path in (bundle, *(client.files if client else ())) if path]
    try:
        return _contexts.get()(bundle, legacy, client, protocol, *dates)
    except OSError as error:
        reason = getattr(error, "reason", None) or error.strerror
        named_by = "REQUESTS_CA_BUNDLE and CURL_CA_BUNDLE" if verify is True else "`verify`"
        raise ConfigError(f"the CA file {bundle!r} cannot be used ({reason})", advice=f"check {named_by}") from None


@functools.lru_cache(32)
def _modified_at(path: str, _second: int) -> int:
    """`_second` makes the cached time expire. Looking at the file for each request would cost a thread switch."""
    with suppress(OSError):  # loading it will tell what is wrong
        return os.stat(path).st_mtime_ns
    return 0


def _new_context(bundle: str | None, legacy: bool, client: ClientCertificate | None, *_key: object) -> ssl.SSLContext:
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
    if client:
        _load_client_certificate(context, client)
    return context


def _load_client_certificate(context: ssl.SSLContext, client: ClientCertificate) -> None:
    try:
        context.load_cert_chain(client.cert, client.key, client.password)  # for None, OpenSSL would ask at the terminal
    except (OSError, ValueError) as error:
        is_unreadable = isinstance(error, OSError) and not isinstance(error, ssl.SSLError)
        advice = "it must be a PEM certificate with its own key, and have that key's `password`, if there is one"
        if is_unreadable:
            advice = "check its paths and permissions"
        raise ConfigError("`client_cert` cannot be loaded", advice=advice, setting="client_cert") from None
    context.post_handshake_auth = True  # with TLS 1.3, Apache asks later if only some paths need a certificate


_contexts = PerProcess(lambda: cachetools.cached(cachetools.LRUCache(32), lock=threading.Lock())(_new_context))
