"""What the catalog needs from a database. SQLite and PostgreSQL each supply it, safely for any thread."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

import attrs

from feedkit.errors import CacheError

T = TypeVar("T")

LONGEST_LOCK_WAIT = 60.0  # for the write lock, in seconds
LONGEST_SILENCE = 30.0  # an owner that gives no sign of life for longer counts as dead
MOST_VALUES = 900  # old SQLite builds bind at most 999 in one statement


class CatalogBusy(CacheError):
    """Somebody else kept the write lock for as long as the caller would wait."""

    def __init__(self) -> None:
        super().__init__(
            "the catalog stays locked", advice="look for a stopped process that uses this cache", transient=True
        )

    def __reduce__(self) -> Any:
        return CacheError, self.args, vars(self)


class Execute(Protocol):
    """Runs a statement with `?` placeholders, and returns all of its rows."""

    def __call__(self, sql: str, values: Sequence[object] = (), /) -> list[Any]: ...


@attrs.frozen
class Transaction:
    execute: Execute
    salt: str  # random for each cache, so it also tells one cache from another
    now: float
    format: int  # older than the current one only in a read transaction


def sign_of_life_interval() -> float:
    return LONGEST_SILENCE / 6


class LockState(enum.Enum):
    HELD = enum.auto()
    REGAINED = enum.auto()  # the owner counted as dead for a while, but nobody has cleaned up after it
    TAKEN_OVER = enum.auto()  # it counted as dead, and another manager has ended its claims
    DELETED = enum.auto()  # its marker is gone for no such reason


class OwnerLock(Protocol):
    """A lock that shows that its owner, such as a manager, is alive.

    It ends with the owner's process. One that `expires` also stops counting after LONGEST_SILENCE without
    `keep_alive`, as when the process is frozen.

    Each owner also has a marker file in `work/`. A marker without its lock tells others to clean up after that owner.
    """

    owner: str

    def keep_alive(self) -> LockState:
        """Give a sign of life, and regain the lock if it has lapsed. Raises CacheError if the database is down."""

    def held(self) -> bool:
        """Whether the lock seems to be ours, without asking the database."""

    def close(self, *, abruptly: bool = False) -> None:
        """Release the lock, and leave the marker. If `abruptly`, don't wait for the database to confirm it."""


class Database(Protocol):
    grace: float  # how long a pruned object stays on disk, in seconds
    may_restart: bool  # while its users go on

    def transaction(self, work: Callable[[Transaction], T], *, write: bool, durable: bool, wait: float) -> T:
        """Run `work` in a transaction and commit. All failures of the database are raised as CacheError.

        Writers run one at a time, and wait up to `wait` seconds for their turn. A reader sees one snapshot.
        A `durable` commit survives a power cut. This is no context manager, because Ctrl-C can strike between a
        context manager's `__enter__` and its `with` block, and its locks would then stay taken.
        """

    def take_owner_lock(self, wait: float, *, expires: bool) -> OwnerLock:
        """Become a new owner. Call this outside of a transaction."""

    def alive(self, transaction: Transaction, owner: str) -> bool: ...

    def problems(self, transaction: Transaction) -> list[str]:
        """What the database's own integrity check finds."""

    def close(self) -> None: ...


def marks(count: int) -> str:
    """That many placeholders."""
    return ",".join("?" * count)


def parts(items: Sequence[T], most: int) -> Iterator[Sequence[T]]:
    return (items[start : start + most] for start in range(0, len(items), most))


def insert(execute: Execute, table: str, new_rows: Sequence[Sequence[object]], suffix: str = "") -> None:
    """Insert the rows in few statements."""
    for part in parts(new_rows, MOST_VALUES // len(new_rows[0])) if new_rows else ():
        tuples = ",".join([f"({marks(len(part[0]))})"] * len(part))
        execute(f"INSERT INTO {table} VALUES {tuples} {suffix}", [value for row in part for value in row])
