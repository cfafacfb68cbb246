"""File locks that say who uses a SQLite cache: which managers are alive, and on which machine.

Any thread may use them.
"""

from __future__ import annotations

import fcntl
import io
import os
import secrets
import socket
import time
from contextlib import suppress
from pathlib import Path

from feedkit.cache.db import base
from feedkit.cache.db.base import LockState
from feedkit.cache.files.folder import Folder, names
from feedkit.errors import CacheError


def marker(folder: Folder, owner: str) -> str:
    return f"{folder.work}/{owner}.owner"


class FileOwnerLock:
    """The owner is alive while it holds a POSIX lock on its marker, which children don't inherit.

    The marker's modification time is its last sign of life. That is a reading of the monotonic clock, which all
    processes of a machine share, so that setting the date makes nobody look dead. A marker whose time is not set
    keeps the date, which is far beyond that clock, and so never looks silent.
    """

    def __init__(self, folder: Folder, expires: bool) -> None:
        self._expires = expires
        token = secrets.token_hex(6)
        self._fd = folder.create(marker(folder, token))
        self.owner = f"{os.getpid()}-{self._fd}-{token}"
        self._path = marker(folder, self.owner)
        self._has_lapsed = False
        try:
            fcntl.lockf(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._give_sign_of_life()
            os.rename(marker(folder, token), self._path)
        except BaseException:
            os.close(self._fd)
            raise

    def keep_alive(self) -> LockState:
        silence = time.monotonic() - self._last_sign
        lapsed = self._expires and silence > base.LONGEST_SILENCE
        self._has_lapsed |= lapsed
        if silence >= base.sign_of_life_interval() / 2:
            self._give_sign_of_life()
        if not self.held():
            return LockState.TAKEN_OVER if self._has_lapsed else LockState.DELETED
        return LockState.REGAINED if lapsed else LockState.HELD

    def held(self) -> bool:
        return _is_open_as(self._path, self._fd)

    def close(self, *, abruptly: bool = False) -> None:
        os.close(self._fd)

    def _give_sign_of_life(self) -> None:
        self._last_sign = time.monotonic()
        if self._expires:
            with suppress(OSError):
                os.utime(self._fd, (self._last_sign, self._last_sign))


def _is_open_as(path: str, fd: int) -> bool:
    try:
        return os.path.samestat(os.stat(path), os.fstat(fd))
    except OSError:
        return False


def is_alive(folder: Folder, owner: str) -> bool:
    try:
        last_sign = os.stat(marker(folder, owner)).st_mtime
    except FileNotFoundError:
        return False
    return time.monotonic() - last_sign <= base.LONGEST_SILENCE and _is_locked(folder, owner)


def _is_locked(folder: Folder, owner: str) -> bool:
    # Closing any descriptor of a file drops the process's lock on it, so we must not open our own process's markers.
    # Their names hold the pid and the descriptor. That also works across mod_wsgi's interpreters, which share a
    # process but no Python state.
    path = marker(folder, owner)
    match owner.split("-"):
        case pid, fd, _ if pid == str(os.getpid()) and fd.isdigit() and _is_open_as(path, int(fd)):
            return True
    try:
        with open(path, "rb", buffering=0) as file:
            fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except (BlockingIOError, PermissionError):
        return True
    return False


def _this_machine() -> str:
    """Containers on one kernel share memory maps and so count as one machine; hence the boot id."""
    boot_id = Path("/proc/sys/kernel/random/boot_id")
    return boot_id.read_text().strip() if boot_id.exists() else socket.gethostname().encode().hex()


def lock_machine(folder: Folder) -> io.FileIO | None:
    """Mark the cache as in use by this machine until the file is closed, or refuse if another machine has it.

    SQLite's WAL lives in shared memory, so a second machine would corrupt the catalog.
    """
    mine, file = f"machine-{_this_machine()}", None
    try:
        with suppress(OSError):  # a reader may not be able to create it
            file = io.FileIO(folder.create(f"{folder.path}/{mine}", flags=os.O_RDONLY))
        if file:
            fcntl.flock(file, fcntl.LOCK_SH)
        for name in names(folder.path):
            if name.startswith("machine-") and name != mine:
                _require_unused(f"{folder.path}/{name}")
    except BaseException:
        if file:
            file.close()
        raise
    return file


def _require_unused(path: str) -> None:
    # NFS grants an exclusive lock only on a file that is open for writing.
    with suppress(FileNotFoundError), open(path, "r+b" if os.access(path, os.W_OK) else "rb", 0) as file:
        for _ in range(20):  # another process may hold it for a moment, for this same test
            with suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                with suppress(OSError):
                    os.unlink(path)
                return
            time.sleep(0.01)
        raise CacheError(
            "another machine is using this cache, and its SQLite catalog serves only one",
            advice="to share it, set `catalog` to a PostgreSQL address and run `feedkit migrate`",
        )
