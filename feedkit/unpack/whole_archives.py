"""Lists the files in an archive that is stored whole, for the checks. Runs on a worker thread."""

from __future__ import annotations

import hashlib
import io
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import BinaryIO

import attrs

from feedkit._util.threads import Checkpoint
from feedkit.errors import FeedError, too_large
from feedkit.settings.feed import DEFAULT_MAX_SIZE
from feedkit.unpack import zips
from feedkit.unpack.archives import Member
from feedkit.unpack.formats import HEAD, identify
from feedkit.unpack.streams import Chunks, part, peek, unsupported
from feedkit.unpack.turns import Turn
from feedkit.unpack.unpack import is_data_file


def member_hashes(file: BinaryIO, max_size: int, checkpoint: Checkpoint) -> list[tuple[str, bytes]]:
    """The names and hashes, by name. Raises InvalidContent or FeedTooLarge if some file can't be read."""
    with _members(file, max_size, checkpoint) as members:
        files = [(one.name, _hash(one.open())) for one in members if one.size or not one.name.endswith("/")]
    return sorted(files, key=lambda entry: entry[0])  # files with one name keep their order, as the last counts


def sizes_of_files(file: BinaryIO, checkpoint: Checkpoint) -> dict[str, int]:
    """The files that `member` can pick. Empty if this is no archive, a damaged one, or an office document."""
    with suppress(FeedError), _members(file, 0, checkpoint) as members:
        if not zips.is_document(members):
            return {one.name: one.size for one in members if one.name and is_data_file(one.name)}
    checkpoint()  # a cancel is a FeedError too
    return {}


@contextmanager
def _members(file: BinaryIO, max_size: int, checkpoint: Checkpoint) -> Iterator[list[Member]]:
    """A compressed file that is no archive, such as a .csv.gz, has one member without a name."""
    limit = max(max_size, DEFAULT_MAX_SIZE)  # `max_size` is for the archive. Only a tar is kept, in a temporary file.
    size, turn = 0, Turn(checkpoint)

    def limited(chunks: Chunks) -> Chunks:
        nonlocal size
        for chunk in chunks:
            checkpoint()
            size += len(chunk)
            if size > limit:
                raise too_large(limit)
            yield chunk

    def with_limit(member: Member) -> Member:
        return attrs.evolve(member, open=lambda: limited(member.open()))

    with ExitStack() as cleanup:
        cleanup.callback(turn.give_back)
        found = identify(b"".join(part(file, 0, HEAD)))
        if found and found.format.decompress:
            content = found.format.decompress(part(file, found.offset, file.seek(0, io.SEEK_END)))
            head, content = peek(limited(turn.run(content) if found.format.needs_turn else content), HEAD)
            found = identify(head)
            if not (found and found.format.members):
                yield [Member("", 0, lambda: content)]
                return
            file = cleanup.enter_context(tempfile.TemporaryFile())
            file.writelines(content)
            size = 0  # the files in it are counted next
        if not (found and found.format.members):
            raise unsupported(found.format.name if found else "no archive")
        yield list(map(with_limit, found.format.members(file, found.offset, turn)))


def _hash(chunks: Iterable[bytes]) -> bytes:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.digest()
