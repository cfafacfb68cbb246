"""Lists the files in a whole archive with their hashes, for `compare = "content"`. Runs on a worker thread."""

from __future__ import annotations

import hashlib
import io
import tempfile
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import BinaryIO

from feedkit.download.content.formats import HEAD, identify
from feedkit.download.content.streams import Chunks, part, peek, unsupported
from feedkit.download.content.turns import Turn
from feedkit.errors import too_large
from feedkit.settings.feed import DEFAULT_MAX_SIZE, Settings


def packed_files(file: BinaryIO, settings: Settings, checkpoint: Callable[[], None]) -> list[tuple[str, bytes]]:
    """The names and hashes, by name. A compressed file that is no archive, such as a .csv.gz, has one without a name.

    Raises InvalidContent or FeedTooLarge if some file can't be read.
    """
    limit = max(settings.max_size, DEFAULT_MAX_SIZE)  # nothing is kept, so a low `max_size` does not apply
    size, turn = 0, Turn(checkpoint)

    def limited(chunks: Chunks) -> Chunks:
        nonlocal size
        for chunk in chunks:
            checkpoint()
            size += len(chunk)
            if size > limit:
                raise too_large(limit)
            yield chunk

    with ExitStack() as cleanup:
        cleanup.callback(turn.give_back)
        found = identify(b"".join(part(file, 0, HEAD)))
        if found and found.format.decompress:
            content = found.format.decompress(part(file, found.offset, file.seek(0, io.SEEK_END)))
            head, content = peek(limited(turn.run(content) if found.format.needs_turn else content), HEAD)
            found = identify(head)
            if not (found and found.format.members):
                return [("", _hash(content))]
            file = cleanup.enter_context(tempfile.TemporaryFile())
            file.writelines(content)
            size = 0  # the files in it are counted next
        if not (found and found.format.members):
            raise unsupported(found.format.name if found else "no archive")
        members = found.format.members(file, found.offset, turn)
        files = [(one.name, _hash(limited(one.open()))) for one in members if one.size or not one.name.endswith("/")]
    return sorted(files, key=lambda entry: entry[0])  # files with one name keep their order, as the last counts


def _hash(chunks: Iterable[bytes]) -> bytes:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.digest()
