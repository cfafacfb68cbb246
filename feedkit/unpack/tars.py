"""Lists and reads the files inside a tar. Runs on a worker thread."""

from __future__ import annotations

import re
import tarfile
from functools import partial
from typing import Any, BinaryIO

from feedkit.errors import FeedError
from feedkit.unpack.archives import IndexReader, Member
from feedkit.unpack.streams import Chunks, cut_off, damaged, part, unsupported
from feedkit.unpack.turns import Turn

BLOCK = 512
RECORD = 20 * BLOCK  # what tar programs write at a time
CHECKSUM, MAGIC, PREFIX = slice(148, 156), slice(257, 263), slice(345, 500)  # fields of a header

# What a first header looks like even if it is cut off or its checksum is wrong. The second form is GNU's volume label.
_HEADER_START = re.compile(
    rb"[^\0].{99}[0-7 ]{6}[0-7 \0][ \0].{40}[0-7 ]{6}[0-7 \0]{2}.{101}(?:ustar[ \0]|\0{6})"
    rb"|[^\0].{147}[0-7]{6}\0 V\0{100}",
    re.S,
)


def find_start(head: bytes, latest: int) -> int | None:
    """Return the offset of a tar's first header in `head`, if there is one that begins no later than `latest`."""
    if _HEADER_START.match(head) or _is_header(head[:BLOCK]):
        return 0
    start = head.find(b"ustar", latest) - MAGIC.start
    return start if 0 < start <= latest and _is_header(head[start : start + BLOCK]) else None


def _is_header(block: bytes) -> bool:
    """Whether the block's checksum is right, which is all that the tar formats have in common."""
    if len(block) < BLOCK or not (digits := re.fullmatch(rb" *([0-7]+)[ \0]*", block[CHECKSUM])):
        return False
    summed = block[: CHECKSUM.start] + b" " * 8 + block[CHECKSUM.stop :]
    return int(digits[1], 8) in (sum(summed), sum(memoryview(summed).cast("b")))  # some programs add signed bytes


def members(file: BinaryIO, start: int, turn: Turn) -> list[Member]:
    reader: Any = IndexReader(file, turn)
    reader.seek(start)
    files = []
    try:
        for info in tarfile.TarFile(fileobj=reader):
            info.pax_headers = {}  # each member has its own copy of the archive's global headers
            if info.isreg():
                files.append(info)
    except FeedError:
        raise
    except Exception:
        raise cut_off("tar") from None
    if reader.last_read != bytes(BLOCK):  # tarfile treats a truncated or bad header as the archive's end
        raise cut_off("tar")
    if _another_follows(file, start, file.tell()):
        raise damaged("tar", "is several archives joined")
    latest = {_name(file, info): info for info in files}  # of files with one name, the last counts
    return [Member(name, info.size, partial(_open, file, info)) for name, info in latest.items()]


def _another_follows(file: BinaryIO, start: int, end: int) -> bool:
    """Whether a header follows the end marker.

    Ant fills its last record up with what its buffer still holds of the record before, and that does not count.
    """
    rest = b"".join(part(file, end, 1 << 20))
    filling = rest[: (start - end) % RECORD]
    if end - start > RECORD:
        record_before = b"".join(part(file, end - RECORD, len(filling)))
        if filling[BLOCK:] == record_before[BLOCK:]:  # the first block may be the second half of the end marker
            rest = rest[len(filling) :]
    return b"ustar" in rest or any(_is_header(rest[at : at + BLOCK]) for at in range(0, len(rest), BLOCK))


def _name(file: BinaryIO, info: tarfile.TarInfo) -> str:
    """Return a member's name. tarfile takes the prefix field for a folder, but only in a POSIX header is it one.

    GNU's incremental archives keep dates there.
    """
    header = b"".join(part(file, info.offset_data - BLOCK, BLOCK))
    prefix = header[PREFIX].partition(b"\0")[0].decode("ascii", "replace")
    return info.name.removeprefix(f"{prefix}/") if prefix and header[MAGIC] != b"ustar\0" else info.name


def _open(file: BinaryIO, info: tarfile.TarInfo) -> Chunks:
    if info.issparse():
        raise unsupported("a sparse tar")
    return part(file, info.offset_data, info.size)
