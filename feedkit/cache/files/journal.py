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


def note(folder: Folder, owner: str, name: str) -> None:
    """Call it before the object appears. It is not synced: a power cut may leave a stray, but never loses a file."""
    fd = folder.create(f"{folder.work}/{owner}{SUFFIX}", flags=os.O_WRONLY | os.O_APPEND)
    try:
        write(fd, f"{name}\n".encode())
    finally:
        os.close(fd)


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
