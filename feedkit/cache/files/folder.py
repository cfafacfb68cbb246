"""The cache folder's layout, and creating files in it that all of its users can use. Any thread runs it."""

from __future__ import annotations

import errno
import fcntl
import os
import stat
import sys
from contextlib import suppress

from feedkit._util import descriptors
from feedkit.errors import CacheError


class DiskFull(CacheError):
    pass


class Folder:
    def __init__(self, path: str) -> None:
        self.path = path
        self.objects = os.path.join(path, "objects")
        self.work = os.path.join(path, "work")  # each file's name begins with its owner's and a dot
        self.hosts = os.path.join(path, "hosts")  # likewise

    def prepare(self) -> None:
        """Create what is missing, durably. Also mends the modes that a killed creator left unset."""
        _make_folders(self.path)
        root = os.stat(self.path)
        for path in self.objects, self.work, self.hosts:
            _make_folders(path)
            with suppress(OSError):  # another user's, or a link, which root must not follow
                fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
                try:
                    _set_access(fd, root, stat.S_IMODE(root.st_mode) & ~stat.S_ISVTX)
                finally:
                    os.close(fd)

    def create(self, path: str, *, bits: int = 0o666, flags: int = os.O_RDWR | os.O_EXCL) -> int:
        """Open a file that takes its permission bits from the cache folder, whatever the umask."""
        root = os.stat(self.path)
        fd = os.open(path, flags | os.O_CREAT | os.O_NOFOLLOW, root.st_mode & bits)
        try:
            with suppress(PermissionError):  # another user's, who has done this
                _set_access(fd, root, root.st_mode & bits)
        except BaseException:
            os.close(fd)
            raise
        return fd

    def error(self, cause: Exception) -> CacheError:
        if descriptors.are_to_blame(cause):
            return descriptors.OutOfDescriptors()
        reason = getattr(cause, "strerror", None) or cause
        if os.path.dirname(file := str(getattr(cause, "filename", ""))) == self.objects:
            return CacheError(
                f"the stored file {file!r} cannot be used ({reason})", advice="if it is damaged, delete it"
            )
        is_full = getattr(cause, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or "disk is full" in str(cause)
        problem = f"the cache at {self.path!r} cannot be used ({reason}); check its free space and permissions"
        return DiskFull(problem) if is_full else CacheError(problem)


def _set_access(fd: int, root: os.stat_result, mode: int, *, with_group: bool = False) -> None:
    """Give a file this mode, and, if root made it, the cache folder's owner. `with_group` gives it that group too."""
    found = os.fstat(fd)
    # A cron job run as root must not lock the folder's owner out.
    is_roots = os.geteuid() == 0 and (found.st_uid == 0 or with_group)
    owner = root.st_uid if is_roots else found.st_uid
    if (is_roots or with_group) and (found.st_uid, found.st_gid) != (owner, root.st_gid):
        os.chown(fd, owner, root.st_gid)
    if stat.S_IMODE(found.st_mode) != mode:
        os.chmod(fd, mode)


def copy_access(source: str, target: str, *, with_contents: bool = False) -> bool:
    """Give a folder the mode and group of another, and `with_contents`, all in it those that it would get there.

    False if this user can't give it that group. Its own group then gets no more access than everyone has.
    It works on descriptors and follows no link, since root may run it on a folder that others can write to.
    """
    root = os.stat(source)
    mode = stat.S_IMODE(root.st_mode) | stat.S_IRWXU
    has_group = os.geteuid() == 0 or root.st_gid in (os.getegid(), *os.getgroups(), os.stat(target).st_gid)
    if not has_group:
        mode = (mode & ~(stat.S_IRWXG | stat.S_ISGID)) | (mode & stat.S_IRWXO) << 3

    top = os.path.realpath(target)
    for parent, folders, files, parent_fd in os.fwalk(top):
        folders[:] = [name for name in folders if name != "lost+found"]
        if parent == top:
            _set_access(parent_fd, root, mode, with_group=has_group)
        if not with_contents:
            break
        file_bits = 0o444 if parent == os.path.join(top, "objects") else 0o666
        for name in *folders, *files:
            with suppress(OSError):  # a link; or another user's, whose backup has done this
                fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent_fd)
                try:
                    _set_access(fd, root, mode & (0o2777 if name in folders else file_bits), with_group=has_group)
                finally:
                    os.close(fd)
    return has_group


def _make_folders(path: str) -> None:
    if not os.path.isdir(path):
        _make_folders(os.path.dirname(path))
        os.makedirs(path, exist_ok=True)
        with suppress(PermissionError):  # a parent that we may write but not read
            sync_path(os.path.dirname(path))


def write(fd: int, data: bytes) -> None:
    while data:
        data = data[os.write(fd, data) :]


def sync(fd: int) -> None:
    if sys.platform == "darwin":  # its fsync stops at the drive's cache
        with suppress(OSError):
            fcntl.fcntl(fd, fcntl.F_FULLFSYNC)
            return
    os.fsync(fd)


def sync_path(path: str) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        sync(fd)
    finally:
        os.close(fd)


def remove(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)


def names(folder: str) -> list[str]:
    try:
        # A network mount renames a deleted file that is still open to .nfs*.
        return [name for name in os.listdir(folder) if not name.startswith(".")]
    except FileNotFoundError:
        return []
