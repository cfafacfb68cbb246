"""An attribute that is computed on first use, for objects that belong to one thread."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class lazy_attribute(Generic[T]):
    """As `functools.cached_property`, which before Python 3.12 has one lock for all objects of a class.

    That lock would make workers wait for each other, and a forked child could inherit it taken.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, instance: object, owner: type | None = None) -> T:
        value = vars(instance)[self._compute.__name__] = self._compute(instance)
        return value
