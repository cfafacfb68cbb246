"""A file that keeps some disk space back. On a full disk, `forget` deletes it to make room for its own commit.

The commit thread makes it at a manager's first commit, and after a publish.
The thread that called `forget` deletes it, and makes it again.
"""

from __future__ import annotations

import os
from contextlib import suppress

from feedkit.cache.files.folder import Folder, write

SIZE = 1 << 20


def keep(folder: Folder) -> None:
    """Make the file, unless it is there. On a disk that is too full for it, there is none until the next call."""
    path = f"{folder.path}/reserve"
    with suppress(OSError):
        if os.stat(path).st_size == SIZE:
            return
    try:
        fd = folder.create(path, flags=os.O_WRONLY)
        try:
            write(fd, os.urandom(SIZE))  # zeros would take no space on a file system that compresses
        finally:
            os.close(fd)
    except OSError:
        release(folder)


def release(folder: Folder) -> bool:
    """Whether there was a reserve to give up."""
    try:
        os.unlink(f"{folder.path}/reserve")
    except OSError:
        return False
    return True
