"""Logs in to an SSH server, with the configured key or password only. Runs on a worker thread."""

from __future__ import annotations

import io
from contextlib import ExitStack, suppress
from pathlib import Path

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization as keys
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from feedkit.download.sources.base import SourceRequest
from feedkit.download.sources.sftp.connect import connect_to_known_host
from feedkit.errors import ConfigError, LoginFailed

KEY_READERS: list[tuple[type, type[paramiko.PKey], keys.PrivateFormat]] = [
    (ed25519.Ed25519PrivateKey, paramiko.Ed25519Key, keys.PrivateFormat.OpenSSH),
    (ec.EllipticCurvePrivateKey, paramiko.ECDSAKey, keys.PrivateFormat.TraditionalOpenSSL),
    (rsa.RSAPrivateKey, paramiko.RSAKey, keys.PrivateFormat.TraditionalOpenSSL),
]


def log_in(request: SourceRequest, stack: ExitStack) -> paramiko.Transport:
    """Return a logged-in transport, which `stack` will close."""
    settings, at = request.settings, request.settings.location
    if not settings.username or (settings.password is None and not settings.private_key):
        raise LoginFailed(
            f"{at} needs a login", advice="set `username`, and `password` or `private_key`", setting="username"
        )
    key = _private_key(settings.private_key, settings.password) if settings.private_key else None
    transport = connect_to_known_host(request, stack)
    try:
        # With a key, the password follows only if the server asks for both.
        wanted = transport.auth_publickey(settings.username, key) if key else ["password"]
        if wanted and settings.password is not None:
            transport.auth_password(settings.username, settings.password)
    except paramiko.AuthenticationException as error:
        if "timeout" in str(error):
            raise TimeoutError from None
    except (paramiko.SSHException, EOFError, ConnectionError):  # some servers disconnect instead of refusing
        request.job.raise_if_stopped()
    if not transport.is_authenticated():
        raise LoginFailed(
            f"{at} refused the login",
            advice=f"check `username` and `{'private_key' if key else 'password'}`",
            setting="username",
        )
    return transport


def _private_key(path: str, password: str | None) -> paramiko.PKey:
    """Load a key file, and convert it in memory: paramiko fails on PKCS#8, and older versions on encrypted PEM."""
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise ConfigError(f"`private_key` cannot be read ({error.strerror})", advice="check its path") from None
    load = keys.load_ssh_private_key if b"BEGIN OPENSSH" in data else keys.load_pem_private_key
    for passphrase in None, (password or "").encode():
        with suppress(ValueError, TypeError, UnsupportedAlgorithm):
            key = load(data, passphrase)
            for kind, reader, form in KEY_READERS:
                if isinstance(key, kind):
                    text = key.private_bytes(keys.Encoding.PEM, form, keys.NoEncryption()).decode()
                    return reader.from_private_key(io.StringIO(text))
    raise ConfigError("`private_key` must be a key in OpenSSH or PEM format, and `password` its passphrase, if any")
