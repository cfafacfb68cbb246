"""Lists the files of an archive that a probe has received. Runs on the attempt's thread."""

from __future__ import annotations

from collections.abc import Callable
from typing import BinaryIO

from feedkit.download.content import zips
from feedkit.download.content.formats import HEAD, identify
from feedkit.download.content.streams import part
from feedkit.download.content.turns import Turn
from feedkit.download.content.unpack import is_data_file
from feedkit.errors import FeedError


def sizes_of_members(file: BinaryIO, checkpoint: Callable[[], None]) -> dict[str, int]:
    """The files that `member` can pick. Empty if this is no archive, a damaged one, or an office document."""
    found, turn = identify(b"".join(part(file, 0, HEAD))), Turn(checkpoint)
    if not (found and found.format.members):
        return {}
    try:
        members = found.format.members(file, found.offset, turn)
    except FeedError:
        return {}
    finally:
        turn.give_back()
    if found.format.name == "zip" and zips.is_document(members):
        return {}
    return {member.name: member.size for member in members if is_data_file(member.name)}
