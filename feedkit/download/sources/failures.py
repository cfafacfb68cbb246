"""Turns a failed connection into a FeedError that says what to do. Pure functions, for any thread.

Libraries' messages quote URLs, which may hold keys, so they are left out.
"""

from __future__ import annotations

import re
import ssl

import requests

from feedkit.download.sources.tls import CertificateWanted, DroppedAfterAgreement, HandshakeDropped
from feedkit.errors import BrokenPipe, FeedError, FeedNotFound, LoginFailed, SourceUnavailable, UntrustedSource
from feedkit.settings.feed import Settings

# OpenSSL's reasons for a handshake in which the two sides share no version, cipher or key size.
_NOTHING_SHARED = re.compile(
    "HANDSHAKE_FAILURE|PROTOCOL_VERSION|UNSUPPORTED_PROTOCOL|INSUFFICIENT_SECURITY|KEY_TOO_SMALL"
    "|WRONG_SIGNATURE_TYPE|WRONG_CIPHER|LEGACY_RENEGOTIATION|LEGACY_SIGALG"
)
# The server's alerts for a client certificate that is missing or not good enough.
_ABOUT_OUR_CERTIFICATE = re.compile(r"ALERT_(\w*CERTIFICATE|UNKNOWN_CA)")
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
            finding, advice = f"{source} was silent for {settings.timeout:g} s", "raise `timeout` if it needs longer"
            return SourceUnavailable(finding, advice=advice, setting="timeout", transient=True)
        if isinstance(cause, HandshakeDropped):
            return _handshake_dropped(cause, source, settings)
        if isinstance(cause, ConnectionResetError | BrokenPipeError | EOFError | ssl.SSLEOFError):
            return broke_off(source)
        if isinstance(cause, CertificateWanted):
            return wants_certificate(source, settings)
        if isinstance(cause, ssl.SSLError):
            return _tls_failure(_reason_of(cause), source, settings)
        if isinstance(cause, OSError) and isinstance(cause.errno, int):
            return _unreachable(f"{source} cannot be reached ({cause.strerror})")
    return _unreachable(f"{source} gave no usable answer ({type(causes[-1]).__name__})")


def _unreachable(finding: str) -> SourceUnavailable:
    return SourceUnavailable(finding, advice="check the address, or try later", setting="location", transient=True)


def _handshake_dropped(cause: HandshakeDropped, source: object, settings: Settings) -> BrokenPipe:
    error = BrokenPipe(f"{source} hung up during the TLS handshake", advice="try later", transient=True)
    if isinstance(cause, DroppedAfterAgreement):
        return error.replace(advice="try later, or ask whether it needs a `client_cert`", setting="client_cert")
    if settings.legacy_tls:
        return error
    return error.replace(
        advice="try later, or set `legacy_tls = true` if it is old", setting="legacy_tls", value="true"
    )


def _untrusted(error: BaseException, source: object) -> UntrustedSource:
    reason = getattr(error, "verify_message", "verification failed")
    finding = f"the certificate of {source} is not trusted ({reason})"
    if advice := _CERTIFICATE_ADVICE.get(getattr(error, "verify_code", 0)):
        return UntrustedSource(finding, advice=advice)
    advice = "have the server send a valid, complete chain, or set `verify` to a file with its CA certificate"
    return UntrustedSource(finding, advice=advice, setting="verify")


def _reason_of(error: ssl.SSLError) -> str:
    """Python has no `reason` for a code that is newer than its own table, but its message has OpenSSL's words."""
    words = re.match(r"\[SSL\] ([a-z0-9 ]+) \(", error.strerror or "")
    return getattr(error, "reason", None) or (words[1].upper().replace(" ", "_") if words else "closed")


def _tls_failure(reason: str, source: object, settings: Settings) -> FeedError:
    if _ABOUT_OUR_CERTIFICATE.search(reason):
        return wants_certificate(source, settings)
    if not _NOTHING_SHARED.search(reason):
        advice = "try later, or tell its owner" if "ALERT" in reason else "check scheme and port"
        return SourceUnavailable(f"{source} failed at TLS ({reason})", advice=advice, transient=True)
    finding = f"{source} shares no TLS version or cipher with us ({reason})"
    if settings.legacy_tls:
        return SourceUnavailable(finding, advice="ask its owner to update it")
    advice = "set `legacy_tls = true` to allow old ones"
    return SourceUnavailable(finding, advice=advice, setting="legacy_tls", value="true")


def wants_certificate(source: object, settings: Settings) -> FeedError:
    if settings.client_cert:
        advice = "check that `client_cert` is the supplier's and has not expired; it goes only to the feed's origin"
        return LoginFailed(f"{source} refused our client certificate, or got none", advice=advice)
    advice = "ask the supplier for one, and set `client_cert` in local config"
    return SourceUnavailable(f"{source} wants a client certificate", advice=advice, setting="client_cert")


def broke_off(source: object, how: str = "") -> BrokenPipe:
    return BrokenPipe(
        f"the transfer from {source} broke off{how}",
        advice="try later, or raise `retries`",
        setting="retries",
        transient=True,
    )


def in_step(error: FeedError, step: str, setting: str) -> FeedError:
    """Return the error of a request that is not for the feed itself. It names the step, and that step's address."""
    error = error.replace(finding=f"{step} failed: {error.finding}")
    if error.setting == "location":
        advice = f"check `{setting}`" + (", or try later" if error.transient else "")
        error = error.replace(advice=advice, setting=setting)
    kind = SourceUnavailable if isinstance(error, FeedNotFound) else type(error)  # the feed itself is not missing
    return kind(**error.fields(), transient=error.transient, retry_after=error.retry_after)
