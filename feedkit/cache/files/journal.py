"""Notes which objects an owner has placed and not yet committed, so that a clean-up deletes only those.

A file in `objects/` that no row names may also be a version that a restored, older catalog does not know.
A manager's commit thread writes its journal. Any thread may read them.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from feedkit.cache.files.folder import Folder, write

SUFFIX = ".placed"


class JournalWriter:
    """Adds to the journals during one transaction, and keeps them open until `close`."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._by_owner: dict[str, int] = {}

    def note(self, owner: str, name: str) -> None:
        """Call it before the object appears. It is not synced: a power cut may leave a stray, but loses no file."""
        if owner not in self._by_owner:
            path = f"{self._folder.work}/{owner}{SUFFIX}"
            self._by_owner[owner] = self._folder.create(path, flags=os.O_WRONLY | os.O_APPEND)
        write(self._by_owner[owner], f"{name}\n".encode())

    def close(self) -> None:
        while self._by_owner:
            os.close(self._by_owner.popitem()[1])


def clear(folder: Folder, owner: str) -> None:
    """Call it once the rows that name the objects are committed."""
    with suppress(OSError):  # an entry that stays does no harm, since an object that is in use is never deleted
        os.unlink(f"{folder.work}/{owner}{SUFFIX}")


def read(folder: Folder, work_files: Iterable[str]) -> set[str]:
    """The objects that are named in the journals among these files of `work/`."""
    objects = set()
    for name in work_files:
        if name.endswith(SUFFIX):
            with suppress(OSError):
                text = Path(folder.work, name).read_text(errors="replace")
                objects |= set(re.findall(r"^([0-9a-f]{32}(?:-[0-9]+)?)\n", text, re.MULTILINE))
    return objects
