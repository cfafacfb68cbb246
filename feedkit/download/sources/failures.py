"""Turns a failed connection into a FeedError that says what to do. Pure functions, for any thread.

Libraries' messages quote URLs, which may hold keys, so they are left out.
"""

from __future__ import annotations

import re
import ssl

import requests

from feedkit.download.sources.tls import HandshakeDropped
from feedkit.errors import BrokenPipe, FeedError, FeedNotFound, SourceUnavailable, UntrustedSource
from feedkit.settings.feed import Settings

# OpenSSL's reasons for a handshake in which the two sides share no version, cipher or key size.
_NOTHING_SHARED = re.compile(
    "HANDSHAKE_FAILURE|PROTOCOL_VERSION|UNSUPPORTED_PROTOCOL|INSUFFICIENT_SECURITY|KEY_TOO_SMALL"
    "|WRONG_SIGNATURE_TYPE|WRONG_CIPHER|LEGACY_RENEGOTIATION|LEGACY_SIGALG"
)
# The advice for OpenSSL's X509_V_ERR codes that another CA file does not mend.
_CERTIFICATE_ADVICE = {
    9: "check this machine's clock, or tell its owner",
    10: "ask its owner to renew it",
    **dict.fromkeys((62, 64), "use a host name that the certificate has, or tell its owner"),
    **dict.fromkeys((66, 67, 68), "ask its owner for a stronger one"),
}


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


def to_feed_error(error: BaseException, source: object, settings: Settings) -> FeedError:
    """Explain a failure to reach `source`."""
    causes = causes_of(error)
    for cause in reversed(causes):
        if isinstance(cause, ssl.SSLCertVerificationError | requests.exceptions.SSLError):
            return _untrusted(cause, source)
        if isinstance(cause, TimeoutError):
            problem = f"was silent for {settings.timeout:g} s; raise `timeout` if it needs longer"
            return SourceUnavailable(f"{source} {problem}", transient=True)
        if isinstance(cause, HandshakeDropped):
            advice = "try later" if settings.legacy_tls else "try later, or set `legacy_tls = true` if it is old"
            return BrokenPipe(f"{source} hung up during the TLS handshake; {advice}", transient=True)
        if isinstance(cause, ConnectionResetError | BrokenPipeError | EOFError | ssl.SSLEOFError):
            return broke_off(source)
        if isinstance(cause, ssl.SSLError):
            return _tls_failure(_reason_of(cause), source, settings)
        if isinstance(cause, OSError) and isinstance(cause.errno, int):
            problem = f"cannot be reached ({cause.strerror}); check the address, or try later"
            return SourceUnavailable(f"{source} {problem}", transient=True)
    problem = f"gave no usable answer ({type(causes[-1]).__name__}); check the address, or try later"
    return SourceUnavailable(f"{source} {problem}", transient=True)


def _untrusted(error: BaseException, source: object) -> UntrustedSource:
    reason = getattr(error, "verify_message", "verification failed")
    usual = "have the server send a valid, complete chain, or set `verify` to a file with its CA certificate"
    advice = _CERTIFICATE_ADVICE.get(getattr(error, "verify_code", 0), usual)
    return UntrustedSource(f"the certificate of {source} is not trusted ({reason}); {advice}")


def _reason_of(error: ssl.SSLError) -> str:
    """Python has no `reason` for a code that is newer than its own table, but its message has OpenSSL's words."""
    words = re.match(r"\[SSL\] ([a-z0-9 ]+) \(", error.strerror or "")
    return getattr(error, "reason", None) or (words[1].upper().replace(" ", "_") if words else "closed")


def _tls_failure(reason: str, source: object, settings: Settings) -> SourceUnavailable:
    if reason == "TLSV13_ALERT_CERTIFICATE_REQUIRED":
        return SourceUnavailable(f"{source} wants a client certificate, which feedkit cannot send; ask its owner")
    if not _NOTHING_SHARED.search(reason):
        advice = "try later, or tell its owner" if "ALERT" in reason else "check scheme and port"
        return SourceUnavailable(f"{source} failed at TLS ({reason}); {advice}", transient=True)
    advice = "ask its owner to update it" if settings.legacy_tls else "set `legacy_tls = true` to allow old ones"
    return SourceUnavailable(f"{source} shares no TLS version or cipher with us ({reason}); {advice}")


def broke_off(source: object, how: str = "") -> BrokenPipe:
    return BrokenPipe(f"the transfer from {source} broke off{how}; try later, or raise `retries`", transient=True)


def in_step(error: FeedError, step: str, setting: str) -> FeedError:
    """Return the error of a request that is not for the feed itself. It names the step, and that step's address."""
    message = re.sub("(?<=check )(`location`|the address)", f"`{setting}`", str(error))
    kind = SourceUnavailable if isinstance(error, FeedNotFound) else type(error)  # the feed itself is not missing
    return kind(f"{step} failed: {message}", transient=error.transient, retry_after=error.retry_after)
