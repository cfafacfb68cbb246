"""Opens an SSH connection, verifies the host key, and logs in with the configured key or password only.

Runs on a worker thread. paramiko reads the socket on a thread of its own.
"""

from __future__ import annotations

import io
import logging
import socket
from contextlib import ExitStack, suppress
from pathlib import Path

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization as keys
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from paramiko.packet import Packetizer
from paramiko.ssh_exception import IncompatiblePeer

from feedkit.download.job import Job
from feedkit.download.sources import network
from feedkit.download.sources.sftp.known_hosts import known_keys
from feedkit.errors import ConfigError, LoginFailed, SourceUnavailable, UntrustedSource
from feedkit.settings.feed import Settings

WINDOW, READ_AHEAD = 1 << 24, 1 << 18
KEY_READERS: list[tuple[type, type[paramiko.PKey], keys.PrivateFormat]] = [
    (ed25519.Ed25519PrivateKey, paramiko.Ed25519Key, keys.PrivateFormat.OpenSSH),
    (ec.EllipticCurvePrivateKey, paramiko.ECDSAKey, keys.PrivateFormat.TraditionalOpenSSL),
    (rsa.RSAPrivateKey, paramiko.RSAKey, keys.PrivateFormat.TraditionalOpenSSL),
]

# paramiko logs a traceback for each failure that it also raises.
logging.getLogger("feedkit.ssh").setLevel(logging.CRITICAL)


def log_in(settings: Settings, job: Job, stack: ExitStack) -> paramiko.Transport:
    """Return a logged-in transport, which `stack` will close."""
    at = settings.location
    if not settings.username or (settings.password is None and not settings.private_key):
        raise LoginFailed(f"{at} needs a login; set `username`, and `password` or `private_key`")
    key = _private_key(settings.private_key, settings.password) if settings.private_key else None
    transport = _connect_to_known_host(settings, job, stack)
    try:
        # With a key, the password follows only if the server asks for both.
        wanted = transport.auth_publickey(settings.username, key) if key else ["password"]
        if wanted and settings.password is not None:
            transport.auth_password(settings.username, settings.password)
    except paramiko.AuthenticationException as error:
        if "timeout" in str(error):
            raise TimeoutError from None
    except (paramiko.SSHException, EOFError, ConnectionError):  # some servers disconnect instead of refusing
        job.check()
    if not transport.is_authenticated():
        raise LoginFailed(f"{at} refused the login; check `username` and `{'private_key' if key else 'password'}`")
    return transport


def _private_key(path: str, password: str | None) -> paramiko.PKey:
    """Load a key file, and convert it in memory: paramiko fails on PKCS#8, and older versions on encrypted PEM."""
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise ConfigError(f"`private_key` cannot be read ({error.strerror}); check its path") from None
    load = keys.load_ssh_private_key if b"BEGIN OPENSSH" in data else keys.load_pem_private_key
    for passphrase in None, (password or "").encode():
        with suppress(ValueError, TypeError, UnsupportedAlgorithm):
            key = load(data, passphrase)
            for kind, reader, form in KEY_READERS:
                if isinstance(key, kind):
                    text = key.private_bytes(keys.Encoding.PEM, form, keys.NoEncryption()).decode()
                    return reader.from_private_key(io.StringIO(text))
    raise ConfigError("`private_key` must be a key in OpenSSH or PEM format, and `password` its passphrase, if any")


def _connect_to_known_host(settings: Settings, job: Job, stack: ExitStack) -> paramiko.Transport:
    """Connect, and verify the host key against `host_key` or known_hosts.

    A server has a key of each type but shows only one per connection, and the key on record may be of another type. So
    after a mismatch, this connects again with the types already seen disabled.
    """
    at, shown, skipped = settings.location, list[str](), list[str]()
    known = set() if settings.host_key else known_keys(at)
    while not shown or settings.host_key or known:
        try:
            transport = _handshake(settings, job, stack, skipped)
        except (paramiko.SSHException, EOFError, OSError) as error:
            if shown:
                break
            if isinstance(error, IncompatiblePeer):
                problem = "offers only old SSH algorithms, which are no longer safe; ask its owner to update it"
                raise SourceUnavailable(f"{at} {problem}") from None
            if any(isinstance(cause, EOFError | ConnectionResetError) for cause in network.causes_of(error)):
                problem = "turned the connection away; try later, or ask its owner"
                raise SourceUnavailable(f"{at} {problem}", transient=True) from None
            raise
        key = transport.get_remote_server_key()
        if key.fingerprint == settings.host_key or key.get_base64() in known:
            return transport
        transport.close()
        if key.fingerprint in shown:
            break
        shown.append(key.fingerprint)
        skipped += [name for name in transport.preferred_keys if _family(name) == _family(key.get_name())]
    why = "is not `host_key`" if settings.host_key else "has changed" if known else "is not in known_hosts"
    raise UntrustedSource(f'the host key of {at} {why}; if its owner confirms the key, set host_key = "{shown[0]}"')


def _family(key_type: str) -> str:
    return "rsa" if "rsa" in key_type else key_type.removesuffix("-cert-v01@openssh.com")


def _handshake(settings: Settings, job: Job, stack: ExitStack, skipped: list[str]) -> paramiko.Transport:
    at, timeout = settings.location, settings.timeout
    sock = stack.enter_context(_ReadAheadSocket(network.connect(at.host, at.port, timeout, job, settings.public_only)))
    disabled = {"keys": skipped}
    transport = paramiko.Transport(
        sock, WINDOW, 1 << 18, disabled_algorithms=disabled, packetizer_class=_TolerantPacketizer
    )
    stack.callback(transport.close)
    transport.set_log_channel("feedkit.ssh")
    transport.banner_timeout = transport.auth_timeout = timeout
    options = transport.get_security_options()
    options.ciphers = sorted(options.ciphers, key=lambda name: "gcm" not in name)  # GCM needs no separate MAC
    transport.start_client(timeout=timeout)
    if not transport.initial_kex_done:  # `start_client` does not raise on a time-out
        raise TimeoutError
    return transport


class _ReadAheadSocket(socket.socket):
    """Buffers its reads: paramiko makes two a packet, and other threads take the GIL during each system call."""

    def __init__(self, sock: socket.socket) -> None:
        super().__init__(fileno=sock.detach())
        self._ahead = io.BytesIO()

    def recv(self, size: int, flags: int = 0, /) -> bytes:
        if not (data := self._ahead.read(size)):
            self._ahead = io.BytesIO(super().recv(READ_AHEAD))
        return data or self._ahead.read(size)


class _TolerantPacketizer(Packetizer):
    def readline(self, timeout: float) -> str:
        try:
            return super().readline(timeout)
        except UnicodeError:  # a greeting in Latin-1, before the line with the version
            return ""

    def start_handshake(self, timeout: float) -> None:
        """Start no timer: its thread would outlive a failed handshake, and `start_client` has its own time-out."""
