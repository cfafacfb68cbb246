"""Lists and reads the files inside a zip or a tar. Runs on a worker thread.

A member's name is only ever compared and quoted, never used as a path.
"""

from __future__ import annotations

import io
import itertools
import struct
import tarfile
import zipfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, BinaryIO

import attrs

from feedkit._util.deflate import zlib
from feedkit.download.content import compression
from feedkit.download.content.streams import Chunks, cut_off, damaged, part, peek, unsupported
from feedkit.errors import FeedError, InvalidContent

MOST_INDEX_BYTES = 4 << 20


@attrs.frozen
class Member:
    """One file in an archive."""

    name: str
    size: int
    open: Callable[[], Chunks]  # raises InvalidContent at once if the member is encrypted or unsupported


class _LimitedReader:
    """Limits what zipfile and tarfile read while listing an archive, as they would load any amount into memory."""

    def __init__(self, file: BinaryIO) -> None:
        self.seek, self.tell = file.seek, file.tell
        self._file, self._left = file, MOST_INDEX_BYTES
        self.last_read = b""
        file.seek(0)

    def read(self, size: int = -1) -> bytes:
        self.last_read = self._file.read(self._left + 1 if size < 0 else min(size, self._left + 1))
        self._left -= len(self.last_read)
        if self._left < 0:
            limit = f"{MOST_INDEX_BYTES >> 20} MiB"
            raise InvalidContent(f"the archive's list of files is over {limit}; ask for the feed alone")
        return self.last_read


def zip_members(file: BinaryIO) -> list[Member]:
    reader: Any = _LimitedReader(file)
    try:
        infos = zipfile.ZipFile(reader).infolist()
    except FeedError:
        raise
    except Exception:  # a damaged index raises nearly anything
        raise cut_off("zip") from None
    first = min((info.header_offset for info in infos), default=0)
    if first > 0 and b"PK\5\6" in b"".join(part(file, max(0, first - 70_000), min(first, 70_000))):
        raise damaged("zip", "is several archives joined")  # zipfile would see only the last
    return [Member(_zipped_name(info), info.file_size, partial(_open_zipped, file, info)) for info in infos]


def _zipped_name(info: zipfile.ZipInfo) -> str:
    """Return a member's name, read as UTF-8 where possible: Unix tools write UTF-8 without setting its flag."""
    if not info.flag_bits & 0x800:
        with suppress(UnicodeError):
            return info.filename.encode("cp437").decode()
    return info.filename


def is_document(members: list[Member]) -> bool:
    """Whether a zip is an Office Open XML or OpenDocument file, which is itself the feed and stays packed."""
    names = {member.name.replace("\\", "/").lower() for member in members}
    return {"[content_types].xml", "_rels/.rels"} <= names or {"mimetype", "content.xml"} <= names


def _open_zipped(file: BinaryIO, info: zipfile.ZipInfo) -> Chunks:
    # zipfile's own reader is half as fast, lacks Deflate64, and lets bzip2 and LZMA fill the memory.
    if info.flag_bits & 1:
        raise unsupported("an encrypted zip")
    methods: dict[int, Callable[[Chunks], Chunks]] = {
        0: iter,
        8: compression.inflate,
        9: compression.inflate64,
        12: compression.bunzip2,
        14: partial(_zipped_lzma, info),
        95: compression.unxz,
    }
    if info.compress_type not in methods:
        raise unsupported("a zstd zip" if info.compress_type == 93 else f"a zip of method {info.compress_type}")
    return _verified(methods[info.compress_type](_compressed_bytes(file, info)), info)


def _compressed_bytes(file: BinaryIO, info: zipfile.ZipInfo) -> Chunks:
    inside = 0 <= info.header_offset < file.seek(0, io.SEEK_END)
    header = b"".join(part(file, info.header_offset, 30)) if inside else b""
    if len(header) < 30 or not header.startswith(b"PK\3\4"):
        raise damaged("zip")
    yield from part(file, file.tell() + sum(struct.unpack("<HH", header[26:])), info.compress_size)


def _zipped_lzma(info: zipfile.ZipInfo, chunks: Chunks) -> Chunks:
    """Rewrite zip's LZMA header as that of a .lzma file."""
    _, chunks = peek(chunks, 9)
    first = next(chunks, b"")
    size = struct.pack("<Q", 2**64 - 1 if info.flag_bits & 2 else info.file_size)
    yield from compression.unxz(itertools.chain([first[4:9] + size + first[9:]], chunks))


def _verified(chunks: Chunks, info: zipfile.ZipInfo) -> Chunks:
    """Yield the chunks, and then compare their CRC and size with the zip's index."""
    crc = size = 0
    if info.compress_size:
        for chunk in chunks:
            crc, size = zlib.crc32(chunk, crc), size + len(chunk)
            yield chunk
    # Without zip64, some tools write the size of a file over 4 GiB modulo 4 GiB.
    if crc != info.CRC or (size - info.file_size) % 2**32:
        raise damaged("zip", "fails its CRC check")


def tar_members(file: BinaryIO) -> list[Member]:
    reader: Any = _LimitedReader(file)
    try:
        infos = tarfile.TarFile(fileobj=reader).getmembers()
    except FeedError:
        raise
    except Exception:
        raise cut_off("tar") from None
    if reader.last_read != bytes(512):  # tarfile treats a truncated or bad header as the archive's end
        raise cut_off("tar")
    if any(b"ustar" in chunk for chunk in part(file, file.tell(), 1 << 20)):
        raise damaged("tar", "is several archives joined")
    latest = {info.name: info for info in infos if info.isreg()}  # of files with one name, the last counts
    return [Member(name, info.size, partial(_open_tarred, file, info)) for name, info in latest.items()]


def _open_tarred(file: BinaryIO, info: tarfile.TarInfo) -> Chunks:
    if info.issparse():
        raise unsupported("a sparse tar")
    return part(file, info.offset_data, info.size)
