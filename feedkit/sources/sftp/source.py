"""The sftp:// source.

It lists and reads through paramiko's request layer: the public calls fail on a name that is not UTF-8, and
prefetch a whole file into memory.
"""

from __future__ import annotations

import stat
import struct
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import paramiko
from paramiko import sftp as packets

from feedkit.errors import SourceUnavailable
from feedkit.job import stopped_after
from feedkit.sources import network
from feedkit.sources.base import Ask, Reply
from feedkit.sources.pickup import Stat, denied, not_found, pick_up, spellings, spelt
from feedkit.sources.sftp.login import log_in

IN_FLIGHT = 4 << 20


@contextmanager
def fetch(ask: Ask) -> Iterator[Reply | None]:
    with ExitStack() as stack:
        files = _Sftp(ask)
        with files.explained():
            files.connect(stack)
            reply = pick_up(files, ask)
        yield reply


class _Sftp:
    def __init__(self, ask: Ask) -> None:
        self._ask, self._at = ask, ask.settings.location
        self._wire_paths: dict[str, bytes] = {}
        self._client: Any = None
        self._block = 1 << 15  # what every server must support

    def connect(self, stack: ExitStack) -> None:
        settings = self._ask.settings
        transport = log_in(settings, self._ask.control, stack)
        if "OpenSSH" in transport.remote_version:
            self._block = 1 << 17
        with stopped_after(settings.timeout) as timer:  # starting the subsystem has no time-out of its own
            timer.watch(transport.sock)  # type: ignore[arg-type]
            try:
                self._client = transport.open_sftp_client()
            except (paramiko.SSHException, EOFError):
                if timer.stopped:
                    raise TimeoutError from None
                raise SourceUnavailable(f"{self._at} does not start SFTP for this login; ask its owner") from None
        self._client.get_channel().settimeout(settings.timeout)

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise not_found(self._at) from None
        except PermissionError:
            raise denied(self._at) from None
        except (OSError, EOFError, paramiko.SSHException, paramiko.SFTPError, struct.error) as error:
            raise network.explain(error, self._at, self._ask.settings.timeout) from None

    def listing(self, folder: str) -> Iterator[tuple[str, Stat | None]]:
        self._attributes(folder)
        wire_folder = self._wire(folder)[0]
        handle = self._client._request(packets.CMD_OPENDIR, wire_folder)[1].get_binary()
        with suppress(EOFError):
            while count := (message := self._client._request(packets.CMD_READDIR, handle)[1]).get_int():
                for _ in range(count):
                    name, _long_name = message.get_binary(), message.get_binary()
                    found = paramiko.SFTPAttributes._from_msg(message)  # type: ignore[attr-defined]
                    self._wire_paths[folder + spelt(name)] = wire_folder.rstrip(b"/") + b"/" + name
                    yield spelt(name), _stat(found)  # a link has none, and is looked up

    def stat(self, path: str) -> Stat | None:
        with self.explained():
            try:
                return _stat(self._attributes(path))
            except FileNotFoundError:
                return None
            except OSError as error:
                if isinstance(error, TimeoutError) or not self._client.get_channel().active:
                    raise
                return Stat()  # some servers let a file be read but not looked at

    def read(self, path: str, offset: int) -> tuple[int, Iterator[bytes]]:
        opened = self._client._request(packets.CMD_OPEN, self._wire(path)[0], packets.SFTP_FLAG_READ, 0)
        return offset, self._chunks(opened[1].get_binary(), offset)

    def _wire(self, path: str) -> list[bytes]:
        """As with curl, /f is absolute and /~/f is below the home folder."""
        if path in self._wire_paths:
            return [self._wire_paths[path]]
        return spellings("./" + path[3:] if path.startswith("/~/") else path)

    def _attributes(self, path: str) -> paramiko.SFTPAttributes:
        for wire_path in self._wire(path):
            with suppress(FileNotFoundError):
                found: paramiko.SFTPAttributes = self._client.stat(wire_path)
                self._wire_paths[path] = wire_path
                return found
        raise FileNotFoundError

    def _chunks(self, handle: bytes, position: int) -> Iterator[bytes]:
        client, asked, early = self._client, deque[int](), dict[int, tuple[int, bytes]]()
        with self.explained():
            while True:
                while len(asked) < min(IN_FLIGHT // self._block, 128):
                    start = packets.int64(position + len(asked) * self._block)
                    asked.append(client._async_request(type(None), packets.CMD_READ, handle, start, self._block))
                while asked[0] not in early:  # replies may come in any order
                    kind, packet = client._read_packet()
                    number = struct.unpack_from(">I", packet)[0]
                    client._expecting.pop(number, None)
                    if number in asked:
                        early[number] = kind, packet
                kind, packet = early.pop(asked.popleft())
                if kind != packets.CMD_DATA:
                    with suppress(EOFError):
                        client._convert_status(paramiko.Message(packet[4:]))
                    break
                if not (size := len(packet) - 8):
                    break
                position += size
                yield packet[8:]
                if size != self._block:  # the end, or the server's own limit: what was asked beyond is off
                    self._block = max(size, 4096)
                    asked.clear()
                    early.clear()
            with suppress(OSError):  # a server may archive a file once it is closed
                client._request(packets.CMD_CLOSE, handle)


def _stat(found: paramiko.SFTPAttributes) -> Stat | None:
    is_file = stat.S_IFMT(found.st_mode or 0) in (0, stat.S_IFREG)
    return Stat(found.st_size, found.st_mtime or None) if is_file else None
