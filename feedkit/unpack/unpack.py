"""Unpacks nested compressions and archives until only the feed is left. Runs on a worker thread."""

from __future__ import annotations

import fnmatch
import io
import itertools
import unicodedata
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from typing import BinaryIO

from feedkit._util.display import listed
from feedkit._util.threads import Checkpoint
from feedkit.errors import FeedNotFound, FeedTooLarge, InvalidContent, MultipleFilesInZip, too_large
from feedkit.settings.feed import DEFAULT_MAX_SIZE, Settings
from feedkit.unpack import codings, zips
from feedkit.unpack.archives import Member
from feedkit.unpack.formats import HEAD, Packing, identify
from feedkit.unpack.streams import Chunks, part, peek, unsupported
from feedkit.unpack.turns import Turn

MOST_LAYERS = 5
# Output over BOMB_FROM bytes and over BOMB_RATIO times the input counts as a decompression bomb.
# One layer of deflate can't pass 1,032 to 1, and no real feed comes near this ratio.
BOMB_RATIO, BOMB_FROM = 10_000, 256 << 20
JUNK_FILES = (".ds_store", "thumbs.db", "desktop.ini")


class Unpacker:
    """Unpacks one stream. `scratch` returns a temporary file, and `checkpoint` raises to stop the work.

    The received bytes and each unpacked layer pass through `watch`.
    """

    def __init__(
        self,
        settings: Settings,
        scratch: Callable[[], BinaryIO],
        checkpoint: Checkpoint,
        watch: Callable[[Chunks], Chunks] = iter,
    ) -> None:
        self._watch = watch
        self._settings, self._scratch, self._checkpoint = settings, scratch, checkpoint
        self._received = 0
        self._turn = Turn(checkpoint)
        self._no_match: FeedNotFound | None = None  # about an archive in which `member` matched no file
        self._matched = False  # whether `member` matched in any layer
        self.sealed = False  # whether some layer has an end marker, which proves that nothing is missing

    def unpack(self, chunks: Iterable[bytes], coding: str = "") -> Generator[bytes, None, None]:
        """Yield the feed's bytes. A caller that stops early must close the generator, as it may hold a turn.

        `coding` names the encodings that the transport claims to have added, in that order and separated by spaces.
        """
        try:
            yield from self._unpacked(self._decoded(self._counted(chunks), coding))
        finally:
            self._turn.give_back()

    def _unpacked(self, stream: Chunks) -> Chunks:
        if not self._settings.unpack:
            return stream
        for depth in itertools.count():
            format, stream = _identified(stream)
            if not format:
                break
            if depth == MOST_LAYERS:
                raise InvalidContent(
                    f"it is packed more than {MOST_LAYERS} layers deep", advice="ask for a plainer file"
                )
            self.sealed = True
            if format.decompress:
                stream = self._decompressed(stream, format)
                continue
            if not format.members:
                raise unsupported(format.name)
            file = self._spooled(stream)
            members = format.members(file, 0, self._turn)
            if format.name == "zip" and zips.is_document(members):
                self._read_through(map(_if_readable, members))
                return _from_start(file)
            stream = self._limited(self._open_one(members))
            del members  # a long list would stay in memory beside that of the next layer
        if self._no_match and not self._matched:
            raise self._no_match
        return stream

    def verify(self, file: BinaryIO) -> None:
        """Test an archive that is stored whole, as far as we can read it."""
        self._received = size = file.seek(0, io.SEEK_END)
        if not (found := identify(b"".join(part(file, 0, HEAD)))):
            return
        try:
            if found.format.decompress:
                content = found.format.decompress(part(file, found.offset, size))
                self._read_through([self._turn.run(content) if found.format.needs_turn else content])
            elif found.format.members:
                self._read_through(map(_if_readable, found.format.members(file, found.offset, self._turn)))
        finally:
            self._turn.give_back()

    def _read_through(self, streams: Iterable[Chunks]) -> None:
        # What is unpacked here is not kept, so a low `max_size` does not apply.
        limit = max(self._settings.max_size, DEFAULT_MAX_SIZE)
        for _ in self._limited(itertools.chain.from_iterable(streams), limit):
            self.sealed = True

    def _spooled(self, stream: Chunks) -> BinaryIO:
        file = self._scratch()
        file.writelines(stream)
        return file

    def _counted(self, chunks: Iterable[bytes]) -> Chunks:
        for chunk in self._watch(iter(chunks)):
            self._received += len(chunk)
            yield chunk

    def _decoded(self, stream: Chunks, coding: str) -> Chunks:
        """Undo the transport's encodings, but only if the bytes really are encoded."""
        labels = coding.split()
        if len(labels) > MOST_LAYERS:
            raise InvalidContent(f"the server names more than {MOST_LAYERS} encodings", advice="tell the supplier")
        for label in reversed(labels):
            head, stream = peek(stream, HEAD)
            if format := codings.compression_of(head, label):
                stream, self.sealed = self._decompressed(stream, format), True
        return stream

    def _decompressed(self, stream: Chunks, format: Packing) -> Chunks:
        assert format.decompress
        if format.needs_turn:
            return self._limited(self._turn.run(format.decompress(_from_start(self._spooled(stream)))))
        return self._limited(format.decompress(stream))

    def _limited(self, stream: Chunks, limit: int = 0) -> Chunks:
        size, limit = 0, limit or self._settings.max_size
        for chunk in self._watch(stream):
            self._checkpoint()
            size += len(chunk)
            if size > limit:
                raise too_large(limit)
            if size > BOMB_FROM and size > self._received * BOMB_RATIO:
                problem = f"it unpacks to over {BOMB_RATIO} times its size, like a decompression bomb"
                raise FeedTooLarge(problem, advice="ask the supplier to check the export")
            if chunk:
                yield chunk

    def _open_one(self, members: list[Member]) -> Chunks:
        """Open the archive's only data file, or the one that the `member` setting picks."""
        files = [member for member in members if is_data_file(member.name)]
        advice = "set `member` to pick one"
        if (glob := self._settings.member) and files:
            if matches := _matching(files, glob):
                files, self._matched = matches, True
                advice = f"`member` matches {'both' if len(files) == 2 else 'all of these'}, so make it more exact"
            elif len(files) == 1 or self._matched:  # `member` may be meant for another layer
                self._no_match = _no_match(files)
            else:
                raise _no_match(files)
        if len(files) > 1:
            raise MultipleFilesInZip(f"the archive holds {_quoted_names(files)}", advice=advice, setting="member")
        if files and files[0].size > self._settings.max_size:
            raise too_large(self._settings.max_size)
        return files[0].open() if files else iter(())


def _identified(stream: Chunks) -> tuple[Packing | None, Chunks]:
    """Return the stream's format, if any, and the stream without any text that precedes the packed data."""
    head, stream = peek(stream, HEAD)
    if not (found := identify(head)):
        return None, stream
    return found.format, itertools.chain([next(stream)[found.offset :]], stream)


def _from_start(file: BinaryIO) -> Chunks:
    return part(file, 0, file.seek(0, io.SEEK_END))


def _if_readable(member: Member) -> Chunks:
    with suppress(InvalidContent):
        return member.open()
    return iter(())


def is_data_file(name: str) -> bool:
    *folders, base = name.replace("\\", "/").lower().split("/")
    return bool(base) and "__macosx" not in folders and base not in JUNK_FILES and not base.startswith("._")


def _matching(files: list[Member], glob: str) -> list[Member]:
    """Return the files that `glob` picks, by the first of four rules that finds any.

    The rules are: the full path, the name in any folder, the pattern, and the pattern in any letter case.
    """
    paths, wanted = [_normal_path(file.name) for file in files], _normal_path(glob)
    for matches in (
        lambda path: path == wanted,
        lambda path: path.endswith(wanted),
        lambda path: fnmatch.fnmatchcase(path, f"*{wanted}"),
        lambda path: fnmatch.fnmatchcase(path.lower(), f"*{wanted.lower()}"),
    ):
        if found := list(itertools.compress(files, map(matches, paths))):
            return found
    return []


def _normal_path(name: str) -> str:
    """Spell a path in one way. macOS writes a letter and its accent as two characters, where others write one."""
    return "/" + unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./").lstrip("/")


def _quoted_names(files: list[Member]) -> str:
    return listed([repr(file.name[-100:]) for file in files[:10]], 10, len(files))


def _no_match(files: list[Member]) -> FeedNotFound:
    return FeedNotFound(
        "the archive lacks the feed's file",
        advice=f"`member` matches no file in the archive, which holds {_quoted_names(files)}",
        setting="member",
    )
