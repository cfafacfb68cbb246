"""Opens an SSH connection and verifies the server's host key.

Runs on a worker thread. paramiko reads the socket on a thread of its own.

A server has a key of each type, but shows only one per connection, and a fingerprint does not tell its key's type. So
after a mismatch we connect again, with the types already seen disabled. OpenSSH 9.8 and later shut out a client that
often leaves without logging in. To stay welcome, one download searches for the type, and the others use what it found.
The type is also noted with the feed, for the next process.
"""

from __future__ import annotations

import base64
import fnmatch
import hmac
import io
import logging
import os
import socket
import threading
from collections.abc import Collection, Iterator
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path

import attrs
import cachetools
import paramiko
from paramiko.packet import Packetizer
from paramiko.ssh_exception import IncompatiblePeer

from feedkit._util.fork import PerProcess
from feedkit.download.job import Job
from feedkit.download.sources import failures, network
from feedkit.download.sources.base import SourceRequest
from feedkit.errors import SourceUnavailable, UntrustedSource
from feedkit.feed_state import NOTE_PREFIX
from feedkit.settings.feed import Settings
from feedkit.settings.location import Location

SSH_WINDOW, READ_AHEAD = 1 << 24, 1 << 18
KEY_TYPE_NOTE = f"{NOTE_PREFIX}host key type"
MOST_PINS = 4096
LONGEST_WAIT_FOR_A_SEARCH = 5  # seconds; the server may be silent, and then each download has its own `timeout`

# paramiko logs a traceback for each failure that it also raises.
logging.getLogger("feedkit.ssh").setLevel(logging.CRITICAL)


FILES = ("~/.ssh/known_hosts", "/etc/ssh/ssh_known_hosts")


@attrs.define
class _Pin:
    """What this process has learnt about one value of `host_key`."""

    key_type: str = ""
    search_lock: threading.Lock = attrs.Factory(threading.Lock)


_pins = PerProcess(lambda: cachetools.cached(cachetools.LRUCache(MOST_PINS), lock=threading.Lock())(lambda _: _Pin()))


def connect_to_known_host(request: SourceRequest, stack: ExitStack) -> paramiko.Transport:
    """Return a transport whose host key is `host_key` or is in known_hosts. `stack` will close it."""
    settings, job = request.settings, request.job
    if not settings.host_key:
        known = known_keys(settings.location)
        return _search(settings, job, stack, known, likely_types=known.values())
    pin = _pins.get()(settings.host_key)
    key_type = pin.key_type or request.notes.get(KEY_TYPE_NOTE, "")
    with nullcontext() if key_type else job.holding(pin.search_lock, LONGEST_WAIT_FOR_A_SEARCH):
        transport = _search(settings, job, stack, (), likely_types=[pin.key_type or key_type])
        pin.key_type = request.notes[KEY_TYPE_NOTE] = transport.get_remote_server_key().get_name()
    return transport


def _search(
    settings: Settings, job: Job, stack: ExitStack, known: Collection[str], likely_types: Collection[str]
) -> paramiko.Transport:
    """Have the server show one key after another, until one is `host_key` or is among `known`."""
    at, shown, skipped = settings.location, list[str](), list[str]()
    while not shown or settings.host_key or known:
        try:
            transport = _handshake(settings, job, stack, likely_types, skipped)
        except IncompatiblePeer:
            if shown:  # it has no further key
                break
            raise SourceUnavailable(
                f"{at} offers only old SSH algorithms, which are no longer safe", advice="ask its owner to update it"
            ) from None
        except (paramiko.SSHException, EOFError, OSError) as error:
            if any(isinstance(cause, EOFError | ConnectionResetError) for cause in failures.causes_of(error)):
                raise SourceUnavailable(
                    f"{at} turned the connection away", advice="try later, or ask its owner", transient=True
                ) from None
            raise
        key = transport.get_remote_server_key()
        if key.fingerprint == settings.host_key or key.get_base64() in known:
            return transport
        transport.close()
        if key.fingerprint in shown:
            break
        shown.append(key.fingerprint)
        skipped += [name for name in transport.preferred_keys if _family(name) == _family(key.get_name())]
    why = "is not the configured one" if settings.host_key else "has changed" if known else "is not in known_hosts"
    value = f'"{shown[0]}"'
    advice = f"if its owner confirms the key, set host_key = {value}"
    raise UntrustedSource(f"the host key of {at} {why}", advice=advice, setting="host_key", value=value)


def _family(key_type: str) -> str:
    return "rsa" if "rsa" in key_type else key_type.removesuffix("-cert-v01@openssh.com")


def _handshake(
    settings: Settings, job: Job, stack: ExitStack, likely_types: Collection[str], skipped: list[str]
) -> paramiko.Transport:
    at, timeout = settings.location, settings.timeout
    sock = stack.enter_context(_ReadAheadSocket(network.connect(at.host, at.port, timeout, job, settings.public_only)))
    disabled = {"keys": skipped}
    transport = paramiko.Transport(
        sock, SSH_WINDOW, 1 << 18, disabled_algorithms=disabled, packetizer_class=_TolerantPacketizer
    )
    stack.callback(transport.close)
    transport.set_log_channel("feedkit.ssh")
    transport.banner_timeout = transport.auth_timeout = timeout
    options = transport.get_security_options()
    options.ciphers = sorted(options.ciphers, key=lambda name: "gcm" not in name)  # GCM needs no separate MAC
    likely = {_family(key_type) for key_type in likely_types}
    options.key_types = sorted(options.key_types, key=lambda name: _family(name) not in likely)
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


def known_keys(at: Location) -> dict[str, str]:
    """The keys on record for a server, in base64, each with its type."""
    host = at.host if at.port == 22 else f"[{at.host}]:{at.port}"
    keys, revoked = {}, set()
    for fields in _lines():
        match fields:
            case ["@revoked", _, _, key, *_]:
                revoked.add(key)
            case [names, key_type, key, *_] if names[0] not in "#@":
                hits = [name for name in names.split(",") if _is_host(name.removeprefix("!"), host)]
                if hits and not any(name.startswith("!") for name in hits):
                    keys[key] = key_type
    return {key: key_type for key, key_type in keys.items() if key not in revoked}


def _lines() -> Iterator[list[str]]:
    for path in FILES:
        with suppress(OSError):
            yield from map(str.split, Path(os.path.expanduser(path)).read_text("latin-1").split("\n"))


def _is_host(name: str, host: str) -> bool:
    if name.startswith("|1|"):
        with suppress(ValueError):
            salt, digest = map(base64.b64decode, name[3:].split("|"))
            return hmac.digest(salt, host.encode(), "sha1") == digest
    return fnmatch.fnmatchcase(host, name.lower().replace("[", "[[]"))
