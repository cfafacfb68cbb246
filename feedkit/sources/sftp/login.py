"""An SSH connection to a known host, with the one configured credential."""

from __future__ import annotations

import fnmatch
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import paramiko
from paramiko.ssh_exception import IncompatiblePeer

from feedkit.config.location import Location
from feedkit.config.settings import Settings
from feedkit.errors import ConfigError, LoginFailed, SourceUnavailable, UntrustedSource
from feedkit.sources import network
from feedkit.sources.base import Control

KNOWN_HOSTS = ("~/.ssh/known_hosts", "/etc/ssh/ssh_known_hosts")
WINDOW = 1 << 24

# paramiko logs a traceback for each failure that it also raises.
logging.getLogger("feedkit.ssh").setLevel(logging.CRITICAL)


def log_in(settings: Settings, control: Control, stack: ExitStack) -> paramiko.Transport:
    at = settings.location
    if not settings.username or (settings.password is None and not settings.private_key):
        raise LoginFailed(f"{at} needs a login; set `username`, and `password` or `private_key`")
    key = _private_key(settings.private_key, settings.password) if settings.private_key else None
    transport = _to_known_host(settings, control, stack)
    try:
        # With a key, the password follows only if the server asks for both.
        wanted = transport.auth_publickey(settings.username, key) if key else ["password"]
        if wanted and settings.password is not None:
            transport.auth_password(settings.username, settings.password)
    except paramiko.AuthenticationException as error:
        if "timeout" in str(error):
            raise TimeoutError from None
    except (paramiko.SSHException, EOFError):  # some servers hang up in place of a refusal
        control.check()
    if not transport.is_authenticated():
        raise LoginFailed(f"{at} refused the login; check `username` and `{'private_key' if key else 'password'}`")
    return transport


def _private_key(path: str, password: str | None) -> paramiko.PKey:
    reason = "it is no OpenSSH or PEM key, or `password` is not its passphrase"
    for passphrase in None, (password or "").encode():
        try:
            return paramiko.PKey.from_path(path, passphrase)  # type: ignore[arg-type]
        except OSError as error:
            reason = str(error.strerror)
        except Exception:  # cryptography and paramiko each raise several kinds
            continue
    raise ConfigError(f"`private_key` cannot be used: {reason}")


def _to_known_host(settings: Settings, control: Control, stack: ExitStack) -> paramiko.Transport:
    """A server has a key of each type but shows one per connection, and ours may be another."""
    at, shown, skipped = settings.location, list[str](), list[str]()
    while True:
        try:
            transport = _handshake(settings, control, stack, skipped)
        except (paramiko.SSHException, EOFError, OSError) as error:
            if shown:
                break
            if isinstance(error, IncompatiblePeer):
                problem = "offers only old SSH algorithms, which are no longer safe; ask its owner to update it"
                raise SourceUnavailable(f"{at} {problem}") from None
            raise
        key = transport.get_remote_server_key()
        if key.fingerprint == settings.host_key if settings.host_key else _in_known_hosts(at, key):
            return transport
        transport.close()
        shown.append(key.fingerprint)
        skipped += [name for name in transport.preferred_keys if _family(name) == _family(key.get_name())]
    known = "is not `host_key`" if settings.host_key else "is not in known_hosts"
    raise UntrustedSource(f'the host key of {at} {known}; if its owner confirms the key, set host_key = "{shown[0]}"')


def _family(key_type: str) -> str:
    return "rsa" if "rsa" in key_type else key_type.removesuffix("-cert-v01@openssh.com")


def _handshake(settings: Settings, control: Control, stack: ExitStack, skipped: list[str]) -> paramiko.Transport:
    at, timeout = settings.location, settings.timeout
    sock = stack.enter_context(network.connect(at.host, at.port, timeout, control, settings.public_only))
    transport = paramiko.Transport(sock, WINDOW, 1 << 18, disabled_algorithms={"keys": skipped})
    stack.callback(transport.close)
    transport.set_log_channel("feedkit.ssh")
    transport.banner_timeout = transport.handshake_timeout = transport.auth_timeout = timeout
    options = transport.get_security_options()
    options.ciphers = sorted(options.ciphers, key=lambda name: "gcm" not in name)  # no separate MAC to compute
    transport.start_client(timeout=timeout)
    if not transport.initial_kex_done:  # it returns quietly on a time-out
        raise TimeoutError
    return transport


def _in_known_hosts(at: Location, key: paramiko.PKey) -> bool:
    """paramiko's own reader fails on a file that has a marker such as @revoked."""
    host, found = at.host if at.port == 22 else f"[{at.host}]:{at.port}", False
    for fields in _known_hosts():
        if key.get_base64() in fields:
            if fields[0] == "@revoked":
                return False
            names = fields[0].split(",")
            excluded = any(_is_host(name[1:], host) for name in names if name.startswith("!"))
            found |= not excluded and any(_is_host(name, host) for name in names)
    return found


def _known_hosts() -> Iterator[list[str]]:
    for path in KNOWN_HOSTS:
        with suppress(OSError):
            yield from map(str.split, Path(os.path.expanduser(path)).read_text("latin-1").splitlines())


def _is_host(name: str, host: str) -> bool:
    if name.startswith("|1|"):
        return paramiko.HostKeys.hash_host(host, name) == name
    return fnmatch.fnmatchcase(host, name.lower().replace("[", "[[]"))
