"""The format of a packed file: an object as zstd frames, either whole or as a patch against another object, its base.

Each frame holds one segment, and a patch refers to one window of the base. So memory does not grow with the file.
Before each frame stands a line of text, inside a frame that zstd skips. docs/cache-format.md describes it, and
docs/examples/unpack.sh reads it. Any thread may use this module.
"""

from __future__ import annotations

import itertools
import os
import re
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from feedkit._util.deflate import zlib

SUFFIX = ".zst"
SEGMENT = 2 << 20  # bytes of the object in one frame
WINDOW = 4 << 20  # bytes of the base that one frame may refer to
# Up to this size, the slower level 9 takes 40 ms. It made eight shops' histories a fifth smaller than level 3 did.
SMALL = 3 << 20
SHORTEST_WINDOW = 8  # that zstd takes
PROBE = 256  # bytes of a segment that are looked for in the base

_SKIPPABLE = b"\x50\x2a\x4d\x18"
_LINE = re.compile(rb"(-|[0-9a-f]{32}(?:-\d{1,9})?) (\d{1,15}) (\d{1,7}) (\d{1,7}) (\d{1,9}) ([0-9a-f]{8})\n")


class DamagedPack(Exception):
    """A packed file does not hold what was written, or was not made against these bytes of its base."""


class _Frame(NamedTuple):
    base: str | None
    window_start: int
    window_size: int
    data: bytes


def pack(name: str, source: int, base: tuple[str, int] | None) -> Iterator[bytes]:
    """The packed file of the object that is open as `source`. `base` is another one's name and descriptor."""
    size = os.fstat(source).st_size
    starts = range(0, size or 1, SEGMENT)
    windows = _Windows(base[1], size) if base else None
    for number, start in enumerate(starts, 1):
        segment = os.pread(source, SEGMENT, start)
        window_start, window = windows.for_segment(segment, start) if windows else (0, b"")
        frame = _compressed(segment, window, is_small=max(size, len(window)) <= SMALL)
        facts = f"{base[0] if base else '-'} {window_start} {len(window)} {len(frame)} {len(starts) - number}".encode()
        line = b"%b %08x\n" % (facts, _crc(name, facts, frame))
        yield _SKIPPABLE + struct.pack("<I", len(line)) + line + frame


def base_of(file: int) -> str | None:
    """None if it is whole. Raises DamagedPack."""
    return _base_in(_line_at(file, 0))


def verify(name: str, file: int) -> None:
    """Raises DamagedPack unless it is as it was written. That needs neither its base nor any decoding."""
    for _ in _frames(name, file):
        pass


def unpack(name: str, file: int, base: int | None) -> Iterator[bytes]:
    """The object's bytes. Raises DamagedPack."""
    from feedkit._util.zstd import zstd

    for frame in _frames(name, file):
        window = b"" if base is None else os.pread(base, frame.window_size, frame.window_start)
        if len(window) != frame.window_size:
            raise DamagedPack
        decompressor = zstd.ZstdDecompressor(_as_prefix(window))
        del window  # the prefix is a copy
        try:
            segment = decompressor.decompress(frame.data, SEGMENT + 1)
        except zstd.ZstdError:
            raise DamagedPack from None
        if not decompressor.eof:
            raise DamagedPack
        del decompressor
        yield segment


def _frames(name: str, file: int) -> Iterator[_Frame]:
    position = 0
    while True:
        line = _line_at(file, position)
        window_start, window_size, frame_size, frames_left = map(int, line.group(2, 3, 4, 5))
        position += line.end()
        data = os.pread(file, frame_size, position)
        if _crc(name, line[0][:-10], data) != int(line[6], 16):
            raise DamagedPack
        yield _Frame(_base_in(line), window_start, window_size, data)
        position += frame_size
        if not frames_left:
            break
    if position != os.fstat(file).st_size:
        raise DamagedPack


def _line_at(file: int, position: int) -> re.Match[bytes]:
    head = os.pread(file, 128, position)
    line = _LINE.match(head, 8)
    if not line or head[:8] != _SKIPPABLE + struct.pack("<I", len(line[0])):
        raise DamagedPack
    return line


def _base_in(line: re.Match[bytes]) -> str | None:
    return None if line[1] == b"-" else line[1].decode()


def _crc(name: str, facts: bytes, frame: bytes) -> int:
    """With the name, so that a sound file in another's place counts as damaged."""
    return zlib.crc32(frame, zlib.crc32(name.encode() + facts))


def _compressed(segment: bytes, window: bytes, *, is_small: bool) -> bytes:
    from feedkit._util.zstd import zstd

    option = zstd.CompressionParameter
    # Without the checksum, a wrong base would give wrong bytes in silence.
    options: dict[int, int] = {option.compression_level: 9 if is_small else 3, option.checksum_flag: 1}
    if window:
        options[option.window_log] = max(10, (len(window) + len(segment)).bit_length())
        options[option.enable_long_distance_matching] = not is_small  # level 3 alone overlooks most of a large window
    return zstd.compress(segment, options=options, zstd_dict=_as_prefix(window))


def _as_prefix(window: bytes) -> Any:
    from feedkit._util.zstd import zstd

    return zstd.ZstdDict(window, is_raw=True).as_prefix if window else None


class _Windows:
    """Finds the part of the base that each segment is most like. Records that came or went before it have moved it."""

    def __init__(self, base: int, source_size: int) -> None:
        self._base, self._size = base, os.fstat(base).st_size
        self._scale = self._size / max(1, source_size)
        self._shift = 0  # of the last segment, from the same share of the base's length
        self._misses = 0  # segments in a row that were not found

    def for_segment(self, segment: bytes, start: int) -> tuple[int, bytes]:
        """The window's start, and its bytes."""
        if self._size <= WINDOW:
            return 0, os.pread(self._base, WINDOW, 0) if self._size >= SHORTEST_WINDOW else b""
        usual = int(start * self._scale)
        probes = {offset: segment[offset : offset + PROBE] for offset in range(0, len(segment) - PROBE, SEGMENT // 4)}
        first = self._window_at(usual + self._shift)
        # If each record has changed, nothing is ever found. So the whole base is searched after 0, 3, 15, ... misses.
        is_worth_a_search = (self._misses + 1) in (1, 4, 16, 64, 256, 1024)
        everywhere = map(self._window_at, range(0, self._size, WINDOW - PROBE)) if is_worth_a_search else ()
        for window_start, window in itertools.chain([first], everywhere):
            for offset, probe in probes.items():
                if (found := window.find(probe)) >= 0:
                    place = window_start + found - offset
                    self._shift, self._misses = place - usual, 0
                    return first if abs(place - first[0] - WINDOW // 4) < WINDOW // 8 else self._window_at(place)
        self._misses += 1
        return first

    def _window_at(self, place: int) -> tuple[int, bytes]:
        """The one that has a segment at this place in its middle."""
        start = max(0, min(place - (WINDOW - SEGMENT) // 2, self._size - WINDOW))
        return start, os.pread(self._base, WINDOW, start)
