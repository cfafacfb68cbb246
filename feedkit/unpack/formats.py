"""Recognises compression and archive formats by their first bytes. Runs on a worker thread.

To add a format, add a row to PACKINGS.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from typing import BinaryIO, NamedTuple

import attrs

from feedkit.unpack import compression, tars, zips
from feedkit.unpack.archives import Member
from feedkit.unpack.streams import Chunks
from feedkit.unpack.turns import Turn

HEAD = 4096  # how many of a stream's first bytes `identify` is given


@attrs.frozen
class Packing:
    """A compression has `decompress`, and an archive has `members`. With neither, it is known but unsupported."""

    name: str
    magic: bytes
    decompress: Callable[[Chunks], Chunks] | None = None
    members: Callable[[BinaryIO, int, Turn], list[Member]] | None = None  # the int is where the archive begins
    needs_turn: bool = False  # whether `decompress` may need much memory


class Identified(NamedTuple):
    """A format, and where its data begins. The offset is above 0 if a server's script printed text first."""

    format: Packing
    offset: int


TAR = Packing("tar", b"", members=tars.members)  # it has no magic, and begins with a file's name
# Each magic holds a control byte, or has one soon after it, so no text can match it.
PACKINGS = [
    Packing("zip", rb"PK\x03\x04|PK\x05\x06\0|PK(?:\x07\x08|00)PK\x03\x04", members=zips.members),
    Packing("gzip", rb"\x1f\x8b(?:\x08|\Z)", compression.gunzip),
    Packing("bz2", rb"BZh[1-9](?:1AY&SY.{4}[\0-\x07]|\x17rE8P\x90)", compression.bunzip2),
    Packing("xz", rb"\xfd7zXZ\0", compression.unxz, needs_turn=True),
    Packing("lzma", rb"\x5d\0\0..(?:\xff{8}|.{5}\0{3})\0", compression.unxz, needs_turn=True),
    # Up to level 19, the header gives a window of at most 8 MiB. Without a turn, it is unpacked while it arrives.
    Packing(
        "zstd",
        rb"\x28\xb5\x2f\xfd[\0-\x1f\x40-\x5f\x80-\x9f\xc0-\xdf][\0-\x68]",
        partial(compression.unzstd, most_memory=8 << 20),
    ),
    Packing("zstd", rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", compression.unzstd, needs_turn=True),
    Packing("a 7z archive", rb"7z\xbc\xaf\x27\x1c"),
    Packing("a rar archive", rb"Rar!\x1a\x07"),
    Packing("an lz4 file", rb"\x04\x22\x4d\x18"),
    Packing("a compress (.Z) file", rb"\x1f\x9d[\x89-\x90]"),
]

_ANY_MAGIC = re.compile(b"|".join(b"(%b)" % format.magic for format in PACKINGS), re.S)
_TEXT_BYTES = b"\t\n\v\f\r" + bytes(range(32, 256))


def first_control_byte(data: bytes) -> int | None:
    """Its position. This is several times as fast as a regular expression."""
    controls = data.translate(None, _TEXT_BYTES)
    return data.index(controls[0]) if controls else None


def identify(head: bytes) -> Identified | None:
    """Return the format of the stream that begins with `head`, or None if it is not packed in a known one."""
    if (control := first_control_byte(head)) is None:
        return None
    tar_start = tars.find_start(head, control)
    match = _ANY_MAGIC.match(head) or _ANY_MAGIC.search(head, max(0, control - 16))
    if tar_start != 0 and match and match.lastindex and match.start() <= control:
        return Identified(PACKINGS[match.lastindex - 1], match.start())
    return None if tar_start is None else Identified(TAR, tar_start)
