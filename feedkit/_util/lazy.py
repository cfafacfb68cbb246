"""Modules that are imported, and attributes that are computed, on first use."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, Generic, TypeVar

from feedkit._util import descriptors
from feedkit._util.threads import in_background

T = TypeVar("T")

_loaded: set[str] = set()


def load(name: str) -> None:
    """Call it before an `import` inside a function that runs on a caller's thread. It imports on another thread.

    Ctrl-C in the middle of an import can leave a lock taken, or an extension module broken for good.
    """
    if name in _loaded:
        return
    if error := in_background(partial(import_module, name), "import").exception():
        raise descriptors.OutOfDescriptors() if descriptors.are_to_blame(error) else error
    _loaded.add(name)


class lazy_attribute(Generic[T]):
    """As `functools.cached_property`, which before Python 3.12 has one lock for all objects of a class.

    That lock would make workers wait for each other, and a forked child could inherit it taken.
    This is for objects that belong to one thread.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, instance: object, owner: type | None = None) -> T:
        value = vars(instance)[self._compute.__name__] = self._compute(instance)
        return value
