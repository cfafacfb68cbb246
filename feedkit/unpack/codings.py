"""Undoes the Content-Encoding of an HTTP response. Runs on a worker thread, or on the config server's caller.

Servers label plain bodies as compressed, and compress with another method than they name. So the label only says that
the body may be encoded, and the first bytes decide. A body that is encoded and can't be decoded is refused.
"""

from __future__ import annotations

import codecs
import zlib

from feedkit.errors import InvalidContent
from feedkit.unpack import compression
from feedkit.unpack.formats import HEAD, Packing, first_control_byte, identify
from feedkit.unpack.streams import CHUNK

READABLE = ("gzip", "deflate", "zlib")
_ZLIB_STREAM, _RAW_DEFLATE = 15, -15  # values of zlib's `wbits`
_GZIP = Packing("gzip", b"", compression.gunzip)
_ZLIB = Packing("zlib", b"", compression.unzlib)
_DEFLATE = Packing("deflate", b"", compression.inflate)


def compression_of(head: bytes, label: str) -> Packing | None:
    """Return the compression of a body which begins with `head`, or None if the body is not encoded."""
    if head.startswith(b"\x1f\x8b"):
        return _GZIP
    if found := identify(head):
        if label == "compress" and head.startswith(b"\x1f\x9d"):
            raise _unreadable(label)
        return found.format if found.format.name == label == "zstd" and not found.offset else None
    if _is_utf_8_text(head):
        return None
    is_binary = any(byte in head for byte in range(1, 9))  # text has no such bytes, not even in Latin-1
    has_zlib_header = head[0] & 15 == 8 and int.from_bytes(head[:2], "big") % 31 == 0
    if has_zlib_header and (is_binary or _inflates(head, _ZLIB_STREAM)):
        return _ZLIB
    if label == "deflate" and (is_binary or _inflates(head, _RAW_DEFLATE)):  # it often lacks its zlib header
        return _DEFLATE
    if label not in READABLE:
        raise _unreadable(label)
    return None


def _is_utf_8_text(head: bytes) -> bool:
    try:
        codecs.getincrementaldecoder("utf-8")().decode(head, final=len(head) < HEAD)
    except UnicodeError:
        return False
    return first_control_byte(head) is None


def _inflates(head: bytes, wbits: int) -> bool:
    """Whether `head` is a whole compressed stream. One that short may have no byte that gives it away."""
    inflater = zlib.decompressobj(wbits)
    try:
        inflater.decompress(head, 8 * CHUNK)
    except zlib.error:
        return False
    return inflater.eof and not inflater.unused_data.strip()


def _unreadable(label: str) -> InvalidContent:
    name = "Brotli" if label == "br" else label
    return InvalidContent(
        f"the server encodes its answer with {name}, which feedkit cannot decode",
        advice="remove Accept-Encoding from `headers` if it is there, or else tell the supplier",
    )
