"""Decodes a feed by its BOM or XML declaration, else as UTF-8, else by `encoding`. Runs on the calling thread.

Only `suggested_encoding` guesses, for people.
"""

from __future__ import annotations

import codecs
import itertools
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import BinaryIO, NamedTuple

from feedkit.records.limits import UnreadableRecords
from feedkit.records.text import CHUNK, WINDOW, Checkpoint, FeedText, wide_codec

_DECLARATION = re.compile(rb"""\s*<\?xml[^>]{0,100}?encoding\s*=\s*["']([\w.:-]{1,40})["']""")
_MOST_COMMON = "cp1252"


class UndecodableText(UnreadableRecords):
    """The feed needs the setting `encoding`, or another value for it."""


class DecodedText(NamedTuple):
    text: FeedText  # in UTF-8
    encoding: str  # of the file
    needed_setting: bool


def decode(file: BinaryIO, encoding: str | None, checkpoint: Checkpoint, cleanup: ExitStack) -> DecodedText:
    """Text that is not UTF-8 is copied to a temporary file, which `cleanup` closes."""
    raw = FeedText(file, checkpoint)

    def decoded_as(codec: str) -> FeedText:
        if codec == "utf-8":
            _check_utf8(raw)
            return FeedText(file, checkpoint, is_decoded=True)
        copy = cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        copy.writelines(_as_utf8(raw, codec))
        copy.flush()
        return FeedText(copy, checkpoint, is_decoded=True)

    own_codec = _own_codec(raw)
    try:
        return DecodedText(decoded_as(own_codec), own_codec, needed_setting=False)
    except UndecodableText:
        if not encoding or _has_bom(raw):
            raise
    return DecodedText(decoded_as(codecs.lookup(encoding).name), encoding, needed_setting=True)


def _has_bom(raw: FeedText) -> bool:
    return raw.first_bytes.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE))


def _own_codec(raw: FeedText) -> str:
    if wide := wide_codec(raw.first_bytes):
        return wide
    if not _has_bom(raw) and (declaration := _DECLARATION.match(raw.head)):
        name = declaration[1].decode()
        with suppress(LookupError, UnicodeError):
            if "<?xml".encode(name) == b"<?xml":  # a file that declares UTF-16 in single bytes is not in UTF-16
                return codecs.lookup(name).name
    return "utf-8"


def _check_utf8(raw: FeedText) -> None:
    if not all(map(bytes.isascii, raw.raw_chunks())):
        for _ in _decoded_chunks(raw, "utf-8"):
            pass


def _as_utf8(raw: FeedText, codec: str) -> Iterator[bytes]:
    # Only odd codecs, such as UTF-7, can give a lone surrogate.
    return (piece.encode(errors="backslashreplace") for piece in _decoded_chunks(raw, codec))


def _decoded_chunks(raw: FeedText, codec: str) -> Iterator[str]:
    decoder = codecs.getincrementaldecoder(codec)()
    end = 0
    for chunk in itertools.chain(raw.raw_chunks(), [b""]):
        end += len(chunk)
        try:
            yield decoder.decode(chunk, final=not chunk)
        except UnicodeError as error:
            unread = len(error.object) - error.start if isinstance(error, UnicodeDecodeError) else len(chunk)
            advice = "" if _has_bom(raw) else "; set `encoding` to the feed's encoding, which `probe` suggests"
            raise UndecodableText(f"it is not valid {codec.upper()}{advice}", _line_at(raw, end - unread)) from None


def _line_at(raw: FeedText, offset: int) -> int:
    chunks = zip(range(0, offset, CHUNK), raw.raw_chunks(), strict=False)
    return 1 + sum(chunk.count(b"\n", 0, offset - start) for start, chunk in chunks)


def suggested_encoding(raw: FeedText) -> str | None:
    """A guess from the first lines that are not ASCII."""
    import charset_normalizer  # it is slow to load, and rarely needed

    sample = bytearray()
    for chunk in raw.raw_chunks():
        if not chunk.isascii():
            sample += b"".join(line for line in chunk.splitlines(keepends=True) if not line.isascii())
        if len(sample) > WINDOW:
            break
    matches = charset_normalizer.from_bytes(bytes(sample), preemptive_behaviour=False)
    if not (best := matches.best()):
        return None
    # A short text fits many encodings equally well.
    equals = [match for match in matches if match.chaos <= best.chaos and match.coherence >= best.coherence - 0.1]
    return _MOST_COMMON if any(_MOST_COMMON in match.could_be_from_charset for match in equals) else best.encoding
