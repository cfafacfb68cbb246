"""A read-only client for SFTP version 3, over an SSH channel. Runs on a worker thread.

paramiko's own client fails on names and messages that are not UTF-8, and its read-ahead has no bound on memory.
"""

from __future__ import annotations

import itertools
import stat
import struct
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import paramiko
from paramiko import sftp as codes

from feedkit.download.sources.pickup import Stat

MOST_BYTES_IN_FLIGHT, MOST_REQUESTS = 1 << 22, 128
LONGEST_PACKET, LONGEST_NAME = 1 << 22, 2048


class Refusal(Exception):
    """The server answered with a status code instead of a result. Its text may repeat the path."""

    def __init__(self, status: bytes) -> None:
        reply = paramiko.Message(status)  # old servers send no text
        self.code = reply.get_int()
        super().__init__(reply.get_binary().decode("latin-1"))


class _StrictMessage(paramiko.Message):
    """Raises on a read past its end. paramiko's class returns zeros there, so a wrong count could loop for hours."""

    def get_bytes(self, n: int) -> bytes:
        if len(data := self.packet.read(n)) < n:
            raise paramiko.SFTPError
        return data


class _PendingRead(NamedTuple):
    """A read request whose reply has not been used yet."""

    number: int
    start: int
    length: int


class SftpChannel:
    """One SFTP session. Its methods raise Refusal, EOFError, TimeoutError, and SFTPError for a malformed reply."""

    def __init__(self, channel: paramiko.Channel, block: int) -> None:
        self._channel, self._block = channel, block
        self._numbers = itertools.count(1)
        self._unsent = [_string(struct.pack(">BI", codes.CMD_INIT, 3))]
        self._received = memoryview(b"")
        # Request number -> the reply's type and body, or None until it arrives. Replies may come in any order.
        self._replies: dict[int, tuple[int, bytes] | None] = {}
        if self._next_packet()[0] != codes.CMD_VERSION:
            raise paramiko.SFTPError

    def stat(self, path: bytes) -> Stat | None:
        """Return the size and date, or None if the path is not a regular file."""
        return _attributes(self._call(codes.CMD_STAT, _string(path), codes.CMD_ATTRS))

    def listing(self, folder: bytes) -> Iterator[tuple[bytes, Stat | None]]:
        return self._entries(self._call(codes.CMD_OPENDIR, _string(folder), codes.CMD_HANDLE).get_binary())

    def read(self, path: bytes, offset: int, size: int | None) -> Iterator[bytes]:
        request = _string(path) + struct.pack(">II", codes.SFTP_FLAG_READ, 0)
        return self._blocks(self._call(codes.CMD_OPEN, request, codes.CMD_HANDLE).get_binary(), offset, size)

    def _entries(self, handle: bytes) -> Iterator[tuple[bytes, Stat | None]]:
        try:
            while count := (reply := self._call(codes.CMD_READDIR, _string(handle), codes.CMD_NAME)).get_int():
                for _ in range(count):
                    name, _long_name = reply.get_binary(), reply.get_binary()
                    if len(name) > LONGEST_NAME:
                        raise paramiko.SFTPError
                    yield name, _attributes(reply)
        except Refusal as refusal:
            if refusal.code != codes.SFTP_EOF:
                raise
        self._close(handle)

    def _blocks(self, handle: bytes, next_offset: int, size: int | None) -> Iterator[bytes]:
        """Yield the file's bytes in order, with many read requests in flight."""

        def request_block(start: int, length: int) -> _PendingRead:
            number = self._queue_request(codes.CMD_READ, _string(handle) + struct.pack(">QI", start, length))
            return _PendingRead(number, start, length)

        pending, block, longest = deque[_PendingRead](), self._block, 4096
        while True:
            most_pending = min(MOST_BYTES_IN_FLIGHT // block, MOST_REQUESTS)
            if len(pending) <= most_pending // 2:  # send requests in batches, as each SSH packet is costly
                while not pending or (len(pending) < most_pending and (not size or next_offset < size)):
                    pending.append(request_block(next_offset, block))
                    next_offset += block
            number, start, length = pending.popleft()
            try:
                data = self._wait_for_reply(number, codes.CMD_DATA)[4:]
            except Refusal as refusal:
                if refusal.code == codes.SFTP_EOF or start == size:  # some servers report the end as a failure
                    break
                raise
            if not data:
                break
            if len(data) > length:
                raise paramiko.SFTPError
            yield data
            longest = max(longest, len(data))
            if len(data) < length:  # the end of the file, or the server's own limit
                pending.appendleft(request_block(start + len(data), length - len(data)))
                block = longest
        self._close(handle)

    def _close(self, handle: bytes) -> None:
        with suppress(Refusal):  # some servers count a file as downloaded only once it is closed
            self._call(codes.CMD_CLOSE, _string(handle), codes.CMD_STATUS)

    def _call(self, kind: int, request: bytes, expected: int) -> paramiko.Message:
        return _StrictMessage(self._wait_for_reply(self._queue_request(kind, request), expected))

    def _queue_request(self, kind: int, request: bytes) -> int:
        number = next(self._numbers) % (1 << 32)
        self._unsent.append(_string(struct.pack(">BI", kind, number) + request))
        self._replies[number] = None
        return number

    def _wait_for_reply(self, number: int, expected: int) -> bytes:
        while not (reply := self._replies[number]):
            kind, answered, body = self._next_packet()
            if answered not in self._replies:
                raise paramiko.SFTPError
            self._replies[answered] = kind, body
        del self._replies[number]
        if reply[0] != expected:
            raise Refusal(reply[1]) if reply[0] == codes.CMD_STATUS else paramiko.SFTPError
        return reply[1]

    def _next_packet(self) -> tuple[int, int, bytes]:
        """Send the queued requests, and return the next packet's type, request number and body."""
        if self._unsent:
            with suppress(OSError, EOFError):  # replies that have arrived are still good; a later read raises
                self._channel.sendall(b"".join(self._unsent))
            self._unsent.clear()
        length, kind, number = struct.unpack(">IBI", self._read_exactly(9))
        if not 5 <= length <= LONGEST_PACKET:
            raise paramiko.SFTPError
        return kind, number, self._read_exactly(length - 5)

    def _read_exactly(self, count: int) -> bytes:
        parts = []
        while count > len(self._received):
            parts.append(self._received)
            count -= len(self._received)
            # Take all that paramiko has buffered, because it copies the remainder after each read.
            self._received = memoryview(self._channel.recv(1 << 30))
            if not self._received:
                raise EOFError
        parts.append(self._received[:count])
        self._received = self._received[count:]
        return b"".join(parts)


def _string(data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + data


def _attributes(reply: paramiko.Message) -> Stat | None:
    found = paramiko.SFTPAttributes._from_msg(reply)  # type: ignore[attr-defined]
    is_file = stat.S_IFMT(found.st_mode or 0) in (0, stat.S_IFREG)
    return Stat(found.st_size, found.st_mtime or None) if is_file else None
