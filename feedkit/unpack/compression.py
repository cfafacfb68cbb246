"""Decompresses streams in pieces of bounded size. Runs on a worker thread.

A stream that lacks its end marker raises InvalidContent. Deflate64 is the exception: the zip's CRC checks it.
"""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Generator
from typing import Any

from feedkit._util.deflate import zlib
from feedkit.errors import InvalidContent, missing_extra
from feedkit.unpack.streams import CHUNK, Chunks, cut_off, damaged

SLICE = 1 << 18  # input is fed in slices of this size, as a decompressor copies its unused input at every step
MOST_MEMORY = 128 << 20  # `xz -9` needs 65 MiB, and `zstd --long` or `--ultra -22` all of it
GZIP_HEADER_BYTES = 1 << 17  # enough for the largest extra field, a name and a comment
PADDING = b"\0 \t\r\n\x1a"


def _slices(chunks: Chunks, size: int) -> Chunks:
    return (chunk[start : start + size] for chunk in chunks for start in range(0, len(chunk), size))


def _decompress_one(kind: str, decompressor: Any, data: bytes, more: Chunks) -> Generator[bytes, None, bytes]:
    """Yield one stream's content, and return the input that is left over."""
    while not decompressor.eof:
        try:
            output = decompressor.decompress(data, CHUNK)
        except Exception as error:  # each library has a class of its own
            if "Memory usage limit" in str(error) or "too much memory" in str(error):  # as xz and zstd say it
                problem = f"the {kind} needs more memory than the limit of {MOST_MEMORY >> 20} MiB"
                raise InvalidContent(problem, advice="ask the supplier for a smaller dictionary") from None
            raise damaged(kind, f"is damaged ({error})") from None
        data = getattr(decompressor, "unconsumed_tail", b"")
        if output:
            yield output
        elif not data and not decompressor.eof and not (data := next(more, b"")):
            raise cut_off(kind)
    return bytes(decompressor.unused_data)


def _decompress_all(kind: str, new: Callable[[], Any], chunks: Chunks, first_bytes: int = 0) -> Chunks:
    """Yield the content of consecutive streams, skipping padding between and after them.

    Each stream's decompressor gets at least `first_bytes` in its first call, if there are that many.
    """
    more, left = _slices(chunks, SLICE), b""
    while data := next(filter(None, (piece.lstrip(PADDING) for piece in itertools.chain([left], more))), b""):
        if data.startswith(b"<"):  # HTML that the server's script printed afterwards; no stream begins with <
            deque(more, 0)  # read and discard the rest
            break
        while len(data) < first_bytes and (piece := next(more, b"")):
            data += piece
        left = yield from _decompress_one(kind, new(), data, more)
        yield b""  # lets the caller notice a cancel among a million empty streams


def gunzip(chunks: Chunks) -> Chunks:
    # ISA-L misreads a header with optional fields unless it gets all of the header at once.
    return _decompress_all("gzip", lambda: zlib.decompressobj(31), chunks, GZIP_HEADER_BYTES)


def unzlib(chunks: Chunks) -> Chunks:
    return _decompress_all("deflate stream", zlib.decompressobj, chunks)


def bunzip2(chunks: Chunks) -> Chunks:
    import bz2  # some Python builds lack it

    return _decompress_all("bz2", bz2.BZ2Decompressor, chunks)


def unxz(chunks: Chunks) -> Chunks:
    import lzma

    return _decompress_all("xz", lambda: lzma.LZMADecompressor(lzma.FORMAT_AUTO, MOST_MEMORY), chunks)


def unzstd(chunks: Chunks, most_memory: int = MOST_MEMORY) -> Chunks:
    from feedkit._util.zstd import zstd

    options: dict[int, int] = {zstd.DecompressionParameter.window_log_max: most_memory.bit_length() - 1}
    return _decompress_all("zstd", lambda: zstd.ZstdDecompressor(options=options), chunks)


def inflate(chunks: Chunks) -> Chunks:
    return _decompress_one("deflate stream", zlib.decompressobj(-15), b"", _slices(chunks, SLICE))


def inflate64(chunks: Chunks) -> Chunks:
    try:
        from inflate64 import Inflater
    except ImportError:
        raise missing_extra("a Deflate64 zip", "deflate64", InvalidContent) from None
    return _inflate64(Inflater(), chunks)


def _inflate64(inflater: Any, chunks: Chunks) -> Chunks:
    # The inflater can't limit its output, and one byte can become 29,000. It also never frees an input, so one
    # small buffer serves again and again.
    buffer = bytearray(512)
    for piece in _slices(chunks, len(buffer)):
        buffer[: len(piece)] = piece
        try:
            output = inflater.inflate(buffer if len(piece) == len(buffer) else piece)
        except ValueError:
            raise damaged("zip") from None
        yield output
