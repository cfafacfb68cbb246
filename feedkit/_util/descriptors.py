"""Tells whether a failure came from the process having no file descriptor left. For any thread."""

from __future__ import annotations

import errno
import os

from feedkit.errors import CacheError


class OutOfDescriptors(CacheError):
    def __init__(self) -> None:
        problem = "this process has run out of file descriptors (too many open files)"
        super().__init__(problem, advice="raise `ulimit -n`, or lower `workers`", transient=True)

    def __reduce__(self) -> tuple[object, ...]:
        return CacheError, self.args, vars(self)


def none_left() -> bool:
    try:
        os.close(os.open(os.devnull, os.O_RDONLY))
    except OSError as error:
        return _means_none_left(error)
    return False


def are_to_blame(error: BaseException) -> bool:
    """Many libraries hide this cause, so it also counts if none is left right now."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, OutOfDescriptors) or _means_none_left(cause):
            return True
        cause = cause.__context__
    return none_left()


def _means_none_left(error: BaseException) -> bool:
    if isinstance(error, ImportError):  # of an extension module, from the system's loader
        return os.strerror(errno.EMFILE) in str(error)
    return isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE)
