"""Presents a file as UTF-8, piece by piece, so that each format needs to know only that encoding.

Text is decoded by its BOM or XML declaration, else as UTF-8, else by the setting `encoding`.
"""

from __future__ import annotations

import codecs
import io
import itertools
import json
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import BinaryIO, cast

from feedkit._util.lazy import lazy_attribute
from feedkit._util.threads import Checkpoint
from feedkit.records.limits import UndecodableText

BLOCK = 1 << 18  # bytes that are read and split at once; also the length of a text's head
END = 1 << 16  # bytes at each end of a file that some checks look at
BLANK = b" \t\r\n\f\v\x1a"  # with DOS's end-of-file mark
ANY_BYTES = "iso8859-1"  # this codec never fails, and keeps different bytes different
MOSTLY_UTF8 = "utf8"  # under this spelling, a bad byte is replaced and is no error

# How PHP begins and ends a warning that it prints into an export.
PHP_LEVEL = rb"(?:Warning|Notice|Deprecated|Strict Standards|(?:Catchable |Recoverable )?[Ff]atal error|Parse error)"
PHP_START = b"(?:%b)" % b"|".join(
    [
        rb"(?<![^\r\n])(?:PHP )?LEVEL: ",  # plain text, for which PHP starts a new line
        rb"(?<![\s>\]])PHP LEVEL:  ",  # its standard error, mixed into the output in the middle of a line
        rb"<b>LEVEL</b>: ",
        rb"\( ! \)</span> LEVEL: ",  # Xdebug
    ]
).replace(b"LEVEL", PHP_LEVEL)
PHP_END = rb" on line (?:<[bi]>)?\d+(?:</[bi]>)?"

_BEFORE_DATA = re.compile(
    rb"\s{0,99}(?:<br ?/?>\s{0,9})?%b.{0,2048}?%b(?:<br ?/?>)?|\s*[\r\n]|\s{1000,}|\xef\xbb\xbf" % (PHP_START, PHP_END),
    re.S,
)
_END_MARK = re.compile(rb"\x1a[\x1a\s]*\Z")
_DECLARATION = re.compile(rb"""\s*<\?xml[^>]{0,100}?encoding\s*=\s*["']([\w.:-]{1,40})["']""")
_BOMS = codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE


class FeedFile:
    """An open file, or all of its bytes. Reading leaves the file's position alone.

    The records are the same for any `block`. Tests make it small, so that blocks end at every place.
    """

    def __init__(self, source: BinaryIO | bytes, checkpoint: Checkpoint = lambda: None, block: int = BLOCK) -> None:
        self.checkpoint, self.block = checkpoint, block
        if isinstance(source, bytes):
            self._in_memory, self.size = source, len(source)
        else:  # a small file takes one system call
            self._source = source
            self._in_memory = os.pread(source.fileno(), END, 0)
            self.size = len(self._in_memory) if len(self._in_memory) < END else os.fstat(source.fileno()).st_size
        self.first_bytes = self._in_memory[:512]

    def read(self, offset: int, size: int) -> bytes:
        end = min(offset + size, self.size)
        if end <= len(self._in_memory) or end <= offset:
            return self._in_memory[offset:end]
        return os.pread(self._source.fileno(), end - offset, offset)

    def chunks(self, start: int = 0) -> Iterator[bytes]:
        for offset in range(start, self.size, self.block):
            self.checkpoint()
            yield self.read(offset, self.block)

    def view(self) -> BinaryIO:
        """The file as a stream with a position of its own. It needs no closing."""
        return cast(BinaryIO, _FileView(self))

    @lazy_attribute
    def head(self) -> bytes:
        """The start of its data, for a look at its ASCII characters before the encoding is known."""
        return TextBuffer(narrowed(self.chunks())).from_first_data().peek(BLOCK)


class _FileView(io.RawIOBase):
    def __init__(self, file: FeedFile) -> None:
        self._file, self._position = file, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._file.size)[whence])
        return self._position

    def read(self, size: int = -1) -> bytes:
        self._file.checkpoint()
        data = self._file.read(self._position, self._file.size if size < 0 else size)
        self._position += len(data)
        return data


def wide_codec(first_bytes: bytes) -> str | None:
    """The name of the codec, if the text is UTF-16 or UTF-32."""
    codec = json.detect_encoding(first_bytes)
    return None if codec.startswith("utf-8") else codec


def narrowed(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The chunks without a BOM, and as UTF-8 if they were UTF-16 or UTF-32. Other encodings pass unchanged."""
    rest = iter(chunks)
    first = next(rest, b"")
    if codec := wide_codec(first):
        return (text.encode() for text in codecs.iterdecode(itertools.chain([first], rest), codec, "replace"))
    return itertools.chain([first.removeprefix(codecs.BOM_UTF8)], rest)


def own_codec(file: FeedFile) -> str:
    """What the file says of itself."""
    if wide := wide_codec(file.first_bytes):
        return wide
    if not file.first_bytes.startswith(_BOMS) and (declaration := _DECLARATION.match(file.head)):
        name = declaration[1].decode()
        with suppress(LookupError, UnicodeError):
            if "<?xml".encode(name) == b"<?xml":  # a file that declares UTF-16 in single bytes is not in UTF-16
                return codecs.lookup(name).name
    return "utf-8"


def codecs_to_try(file: FeedFile, encoding: str | None) -> list[str]:
    """The first of these that decodes the whole file counts."""
    may_use_setting = encoding and not file.first_bytes.startswith(_BOMS)
    return [own_codec(file), codecs.lookup(encoding).name] if encoding and may_use_setting else [own_codec(file)]


def decodes(file: FeedFile, codec: str) -> bool:
    return undecodable_line(file, codec) is None


def undecodable_line(file: FeedFile, codec: str) -> int | None:
    try:
        deque(_as_utf8(file, codec), maxlen=0)
    except UndecodableText as error:
        return error.line
    return None


def codec_despite_errors(file: FeedFile) -> str:
    """For a file that does not decode. One bad byte must not garble all the other letters of a text in UTF-8."""
    text = file.head.decode(errors="replace")
    letters, bad = len(text) - len(text.encode("ascii", "ignore")), text.count("\ufffd")
    return MOSTLY_UTF8 if letters > 2 * bad else ANY_BYTES


def start_as_text(start: bytes, encoding: str | None) -> tuple[str, str]:
    """A file's first bytes for people, and the codec that was used. A character that is cut in two is left out."""
    codec = wide_codec(start) or "utf-8"
    try:
        return codecs.getincrementaldecoder(codec)().decode(start).removeprefix("\ufeff"), codec
    except UnicodeError:
        codec = wide_codec(start) or encoding or "cp1252"
        return codecs.getincrementaldecoder(codec)("replace").decode(start).removeprefix("\ufeff"), codec


def _as_utf8(file: FeedFile, codec: str) -> Iterator[bytes]:
    decoder = codecs.getincrementaldecoder(codec)("replace" if codec == MOSTLY_UTF8 else "strict")
    end = 0
    for chunk in itertools.chain(file.chunks(), [b""]):
        end += len(chunk)
        try:
            text = decoder.decode(chunk, final=not chunk)
        except UnicodeError as error:
            unread = len(error.object) - error.start if isinstance(error, UnicodeDecodeError) else len(chunk)
            has_bom = file.first_bytes.startswith(_BOMS)
            advice = "" if has_bom else "set `encoding` to the feed's encoding, which `probe` suggests"
            line = _line_at(file.chunks(), end - unread)
            raise UndecodableText(f"it is not valid {codec.upper()}", line, advice) from None
        yield chunk if codec == "utf-8" else text.encode(errors="backslashreplace")  # UTF-7 can give lone surrogates


def _line_at(chunks: Iterable[bytes], offset: int) -> int:
    line = 1
    for chunk in chunks:
        line += chunk.count(b"\n", 0, offset)
        if (offset := offset - len(chunk)) <= 0:
            break
    return line


class FeedText:
    """A file as UTF-8. Reading raises UndecodableText where it is not in `codec`.

    With `in_lines`, as for a table, each line break is LF, and NULs are dropped as padding.
    """

    def __init__(self, file: FeedFile, codec: str, in_lines: bool = False) -> None:
        self.file, self.codec, self._in_lines = file, codec, in_lines

    def chunks(self) -> Iterator[bytes]:
        chunks = _as_utf8(self.file, self.codec)
        return _with_plain_lines(chunks) if self._in_lines else chunks

    def buffer(self) -> TextBuffer:
        return TextBuffer(self.chunks())

    def line_at(self, offset: int) -> int:
        """For an offset in `chunks`. It reads the text again, so that only errors pay for counting lines."""
        return _line_at(self.chunks(), offset)

    @lazy_attribute
    def head(self) -> bytes:
        return self.buffer().from_first_data().peek(BLOCK)

    @property
    def head_is_all(self) -> bool:
        return len(self.head) < BLOCK

    def window(self, offset: int, size: int) -> bytes:
        """The text in that part of the file. It may begin with the remains of a character."""
        data = self.file.read(offset // 4 * 4, size + offset % 4)
        bom = self.file.first_bytes[: len("".encode(self.codec))]  # it gives the byte order
        text = (bom + data).decode(self.codec, "ignore").encode(errors="backslashreplace")
        return b"".join(_with_plain_lines([text])) if self._in_lines else text

    @lazy_attribute
    def tail(self) -> bytes:
        return self.head if self.head_is_all else self.window(max(0, self.file.size - END), END).rstrip(b"\x1a")


def _with_plain_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    ended_in_cr = False
    for chunk in filter(None, chunks):
        chunk, ended_in_cr = chunk.removeprefix(b"\n") if ended_in_cr else chunk, chunk.endswith(b"\r")
        if b"\r" in chunk:
            # Three times as fast as `replace`, and saves a sixth of a diff's time.
            chunk = b"\n".join(chunk.splitlines()) + b"\n" * chunk.endswith((b"\r", b"\n"))
        yield chunk.replace(b"\0", b"") if b"\0" in chunk else chunk


class TextBuffer:
    """A position in a stream of text. `data[at:]` is what has been read and not yet passed.

    DOS's end-of-file mark is dropped.
    """

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = _without_end_mark(chunks)
        self._passed = 0  # the bytes before `data`
        self.data = b""
        self.at = 0
        self.has_all = False  # `data` reaches the end of the text

    @property
    def offset(self) -> int:
        return self._passed + self.at

    def fill(self, size: int) -> int:
        """Read on until `size` bytes are ahead, or the text ends. Returns the position after those in `data`."""
        if not self.has_all and (missing := size - len(self.data) + self.at) > 0:
            parts = [self.data[self.at :]]
            while missing > 0 and not self.has_all:
                parts.append(next(self._chunks, b""))
                missing, self.has_all = missing - len(parts[-1]), not parts[-1]
            self._passed, self.at, self.data = self.offset, 0, b"".join(parts)
        return min(self.at + size, len(self.data))

    def is_end(self, position: int) -> bool:
        return self.has_all and position >= len(self.data)

    def peek(self, size: int) -> bytes:
        end = self.fill(size)
        return self.data[self.at : end]

    def peek_lines(self, size: int) -> tuple[bytes, bool]:
        """The whole lines in the next `size` bytes, and whether the text ends with them. Each ends in LF."""
        end = self.fill(size)
        if self.is_end(end):
            lines = self.data[self.at :]
            return lines + b"\n" if lines[-1:] not in (b"", b"\n") else lines, True
        return self.data[self.at : self.data.rfind(b"\n", self.at, end) + 1], False

    def from_first_data(self) -> TextBuffer:
        """Pass a BOM, blank lines and PHP's warnings."""
        while (end := self.fill(END)) and (found := _BEFORE_DATA.match(self.data[self.at : end])):
            self.at += found.end()
        return self

    def rest(self) -> Iterator[bytes]:
        return itertools.chain([self.data[self.at :]], self._chunks)


def _without_end_mark(chunks: Iterable[bytes]) -> Iterator[bytes]:
    mark = b""  # with the white space after it; it is kept back until more data follows
    for chunk in chunks:
        data, mark = mark + chunk, b""
        if found := _END_MARK.search(data, max(0, len(data) - 128)):
            data, mark = data[: found.start()], found[0]
        if data:
            yield data
