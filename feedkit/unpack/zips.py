"""Lists and reads the files inside a zip. Runs on a worker thread."""

from __future__ import annotations

import io
import itertools
import struct
import zipfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, BinaryIO

from feedkit._util.deflate import zlib
from feedkit.errors import FeedError
from feedkit.unpack import compression
from feedkit.unpack.archives import IndexReader, Member
from feedkit.unpack.streams import CHUNK, Chunks, cut_off, damaged, part, peek, unsupported
from feedkit.unpack.turns import Turn

FILE_HEADER, END_RECORD = b"PK\3\4", b"PK\5\6"
END_RECORD_BYTES, LONGEST_COMMENT = 22, 65535
MOST_TRAILING_BYTES = 16 << 20
UTF_8_FLAG, UNICODE_PATH_FIELD = 0x800, 0x7075
MEMORY_HUNGRY_METHODS = (9, 14, 93, 95)  # Deflate64, LZMA, zstd and xz
_TEXT_OR_PADDING = bytes([0, *range(9, 256)])


def members(file: BinaryIO, start: int, turn: Turn) -> list[Member]:
    """List a zip. It is read from its end, so `start` does not matter."""
    reader: Any = IndexReader(file, turn, _end_of_zip(file))
    try:
        infos = zipfile.ZipFile(reader).infolist()
    except FeedError:
        raise
    except Exception:  # a damaged index raises nearly anything
        raise cut_off("zip") from None
    first = min((info.header_offset for info in infos), default=0)
    if first > 0 and END_RECORD in _bytes_before(file, _end_of_binary_data(file, first), 70_000):
        raise damaged("zip", "is several archives joined")  # zipfile would see only the last
    return [Member(_name(info), info.file_size, partial(_open, file, info, turn)) for info in infos]


def _end_of_zip(file: BinaryIO) -> int:
    """Return the offset after the zip's end record. zipfile finds that only if less than 64 KiB follows it."""
    size = file.seek(0, io.SEEK_END)
    end = min(size, _end_of_binary_data(file, size) + END_RECORD_BYTES)
    tail = _bytes_before(file, end, LONGEST_COMMENT + 2 * END_RECORD_BYTES)
    record = tail.rfind(END_RECORD)
    # If a file follows, the record is that of a zip inside this one, and this one is cut off.
    if record < 0 or FILE_HEADER in tail[record + END_RECORD_BYTES :]:
        raise cut_off("zip")
    return min(size, end - len(tail) + record + END_RECORD_BYTES)


def _end_of_binary_data(file: BinaryIO, end: int) -> int:
    """Go back from `end` over the text or padding that a server may have added, and return where that begins."""
    earliest = max(0, end - MOST_TRAILING_BYTES)
    while end > earliest:
        chunk = _bytes_before(file, end, CHUNK // 16)
        binary = chunk.rstrip(_TEXT_OR_PADDING)
        end -= len(chunk) - len(binary)
        if binary:
            break
    return end


def _bytes_before(file: BinaryIO, end: int, count: int) -> bytes:
    return b"".join(part(file, max(0, end - count), min(end, count)))


def _name(info: zipfile.ZipInfo) -> str:
    """Return a member's name as `unzip` lists it."""
    if info.flag_bits & UTF_8_FLAG:
        return info.filename
    stored = info.orig_filename.encode("cp437")
    with suppress(UnicodeError):  # Unix tools write UTF-8 without setting its flag
        return (_unicode_path(info.extra, stored) or stored).decode().partition("\0")[0]
    return info.filename


def _unicode_path(extra: bytes, stored_name: bytes) -> bytes:
    """Return the name in the Unicode Path field, if any. Its CRC shows that no later tool has renamed the member."""
    version_and_crc = struct.pack("<BI", 1, zlib.crc32(stored_name))
    at = 0
    while at + 4 <= len(extra):
        kind, length = struct.unpack_from("<HH", extra, at)
        field = extra[at + 4 : at + 4 + length]
        if kind == UNICODE_PATH_FIELD and field.startswith(version_and_crc):
            return field.removeprefix(version_and_crc)
        at += 4 + length
    return b""


def is_document(members: list[Member]) -> bool:
    """Whether a zip is an Office Open XML or OpenDocument file, which is itself the feed and stays packed."""
    names = {member.name.replace("\\", "/").lower() for member in members}
    return {"[content_types].xml", "_rels/.rels"} <= names or {"mimetype", "content.xml"} <= names


def _open(file: BinaryIO, info: zipfile.ZipInfo, turn: Turn) -> Chunks:
    # zipfile's own reader is half as fast, lacks Deflate64, and lets bzip2 and LZMA fill the memory.
    if info.flag_bits & 1:
        raise unsupported("an encrypted zip")
    methods: dict[int, Callable[[Chunks], Chunks]] = {
        0: iter,
        8: compression.inflate,
        9: compression.inflate64,
        12: compression.bunzip2,
        14: partial(_zipped_lzma, info),
        93: compression.unzstd,
        95: compression.unxz,
    }
    if info.compress_type not in methods:
        raise unsupported(f"a zip of method {info.compress_type}")
    content = methods[info.compress_type](_compressed_bytes(file, info))
    return _verified(turn.run(content) if info.compress_type in MEMORY_HUNGRY_METHODS else content, info)


def _compressed_bytes(file: BinaryIO, info: zipfile.ZipInfo) -> Chunks:
    inside = 0 <= info.header_offset < file.seek(0, io.SEEK_END)
    header = b"".join(part(file, info.header_offset, 30)) if inside else b""
    if len(header) < 30 or not header.startswith(FILE_HEADER):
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
