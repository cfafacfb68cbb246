"""Parses single values of settings. Runs on the caller's thread.

Each parser raises a ValueError that says what it expected and never quotes its input.
"""

from __future__ import annotations

import importlib
import inspect
import os
import re
import sys
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from fractions import Fraction
from importlib.machinery import PathFinder
from operator import attrgetter
from pathlib import Path
from typing import Any

import attrs

from feedkit._util.lazy import load

SECONDS = {"": 1, "ms": Fraction(1, 1000), "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
BYTES = {"": 1, "b": 1}
BYTES |= {f"{prefix}b": 1000**power for power, prefix in enumerate("kmgt", 1)}
BYTES |= {f"{prefix}ib": 1024**power for power, prefix in enumerate("kmgt", 1)}
LONGEST_SECONDS = 100 * 365 * 86400

_QUANTITY = re.compile(r"([0-9]{1,20}(?:\.[0-9]{1,20})?)\s*([a-z]*)")


def _quantity(value: object, units: dict[str, Any], most: float, expected: str) -> Any:
    if isinstance(value, str) and (match := _QUANTITY.fullmatch(value.strip().lower())) and match[2] in units:
        value = Fraction(match[1]) * units[match[2]]
    if isinstance(value, bool) or not isinstance(value, int | float | Fraction) or not 0 <= value <= most:
        raise ValueError(f"must be {expected}")
    return value


def duration(value: object) -> float:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    return float(_quantity(value, SECONDS, LONGEST_SECONDS, 'seconds, or text like "90s", "5m", "2h", "3d"'))


def positive_duration(value: object) -> float:
    if not (seconds := duration(value)):
        raise ValueError("must be longer than zero")
    return seconds


def moment(value: object) -> float:
    """Unix seconds. As everywhere in Python, a time without a zone is local."""
    try:
        if isinstance(value, str):
            if not re.fullmatch(r"[\dW-]{7,10}([Tt ].+)?", value.strip()):  # Python reads "2026-01-31+02:00" as 2 a.m.
                raise ValueError
            value = datetime.fromisoformat(value.strip().replace("Z", "+00:00"))
        if not isinstance(value, date):
            raise ValueError
        exact = value if isinstance(value, datetime) else datetime.combine(value, time())
        return exact.timestamp() if exact.year > 1970 else 0
    except (ValueError, OverflowError):
        raise ValueError('must be a date, a datetime, or text like "2026-01-31" or "2026-01-31T03:10:00Z"') from None


def size(value: object) -> int:
    if not (count := int(_quantity(value, BYTES, 2**62, 'bytes, or text like "500MB" or "2 GiB"'))):
        raise ValueError("must be at least one byte")
    return count


def share(value: object) -> float:
    return float(_quantity(value, {"": 1}, 1, "a share between 0 and 1, such as 0.5"))


def count(least: int) -> Callable[[object], int]:
    def parse(value: object) -> int:
        if isinstance(value, bool) or not isinstance(value, int) or not least <= value < 2**31:
            raise ValueError(f"must be a whole number of at least {least}")
        return value

    return parse


def flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError("must be true or false, without quotes")
    return value


def line(value: object) -> str:
    """Text that is safe to write into a header or a command."""
    if not isinstance(value, str):
        raise ValueError("must be text; put it in quotes")
    if re.search(r"[\r\n\0\ud800-\udfff]", value):
        raise ValueError("must be one line of valid text")
    return value


def path(value: object, base: Path) -> str:
    text = line(os.fspath(value) if isinstance(value, os.PathLike) else value)
    if not text:
        raise ValueError("must be a path")
    return str(base / os.path.expanduser(text))


def pattern(value: object) -> re.Pattern[bytes]:
    """Feeds are never decoded, so the expression is matched against their bytes."""
    flags = 0
    if isinstance(value, re.Pattern):
        value, flags = value.pattern, value.flags & ~re.UNICODE
    if not isinstance(value, str | bytes):
        raise ValueError("must be a regular expression")
    load("feedkit.settings.patterns")
    from feedkit.settings import patterns  # `regex` is slow to load

    return patterns.checked_pattern(value.encode() if isinstance(value, str) else value, flags | re.MULTILINE)


def one_of(*choices: str) -> Callable[[object], str]:
    def parse(value: object) -> str:
        if not isinstance(value, str) or value not in choices:
            raise ValueError("must be " + " or ".join(f'"{choice}"' for choice in choices))
        return value

    return parse


def encoding(value: object) -> str:
    name = line(value).strip()
    try:
        # This refuses the codecs that are not for text, such as "zip", and those for other purposes, such as "idna".
        b"\xff\xff\xff\xff".decode(name, "replace")
    except (LookupError, UnicodeError):
        raise ValueError('must be the name of a text encoding, such as "windows-1252"') from None
    return name


def key(value: object) -> str | tuple[str, ...]:
    names = _names(value, 'must be the name of a field, such as "sku", or a list of up to 20 such names', most=20)
    return names[0] if isinstance(value, str) else names


def list_paths(value: object) -> tuple[str, ...]:
    return _names(value, 'must be the path of a list, such as "data/products", or a list of up to 50 paths', most=50)


def ignored_fields(value: object) -> tuple[str, ...]:
    wanted = 'must be a list of up to 100 field names, such as ["exported_at"]'
    return () if value in ([], ()) else _names(value, wanted, most=100)


def _names(value: object, wanted: str, most: int) -> tuple[str, ...]:
    names = value if isinstance(value, list | tuple) else [value]
    if not (0 < len(names) <= most and all(isinstance(name, str) and 0 < len(name) <= 1000 for name in names)):
        raise ValueError(wanted)
    return tuple(map(line, names))


def separator(value: object) -> str:
    """In TOML's single quotes and in a shell, a tab is typed as a backslash and a t."""
    character = "\t" if value in ("\\t", "tab") else value
    if not isinstance(character, str) or len(character) != 1 or character in "\"'\\\r\n\0" or character.isalnum():
        raise ValueError('must be one character, such as ";" or "\\t", and no letter, digit, quote or line break')
    return character


def field_names(value: object) -> tuple[str, ...]:
    """`false` stands for none, so that a feed can switch off a default."""
    if value is False:
        return ()
    if not isinstance(value, list | tuple) or not all(isinstance(name, str) and name for name in value):
        raise ValueError('must be a list of field names, such as ["id", "price"]')
    return tuple(map(line, value))


def function(value: object) -> Any:
    if not callable(value) or inspect.iscoroutinefunction(value):
        raise ValueError("must be a Python callable, and not an async one")
    return value


def function_or_its_name(value: object, base: Path) -> Any:
    """A callable, or "module:function". The module is looked for on Python's path, and then in `base`."""
    if not isinstance(value, str):
        return function(value)
    module_name, _, attribute = value.partition(":")
    if not all(name.isidentifier() for name in (*module_name.split("."), *attribute.split("."))):
        raise ValueError('must be a Python callable, or its name as "module:function"')
    package = module_name.partition(".")[0]
    if package not in sys.modules and str(base) not in sys.path and PathFinder.find_spec(package, [str(base)]):
        sys.path.append(str(base))
    try:
        found = attrgetter(attribute)(importlib.import_module(module_name))
    except (Exception, SystemExit) as error:  # importing runs the module's code
        raise ValueError(f"cannot be imported: {type(error).__name__}: {str(error)[:300]!r}") from None
    return function(found)


@attrs.frozen
class Secret:
    """A value kept in the environment or a file. It is read at each use, so a rotation needs no restart."""

    kind: str
    name: str

    def read(self) -> str:
        if self.kind == "env":
            if self.name not in os.environ:
                raise ValueError(f"names the environment variable {self.name!r}, which is not set")
            return line(os.environ[self.name].rstrip("\r\n"))
        try:
            return line(Path(self.name).read_text("utf-8-sig").rstrip("\r\n"))
        except (OSError, UnicodeError) as error:
            reason = getattr(error, "strerror", "not UTF-8")
            raise ValueError(f"names the file {self.name!r}, which cannot be read ({reason})") from None


def secret(value: object, base: Path) -> str | Secret:
    match value:
        case {"env": name, **others} if not others:
            return Secret("env", line(name))
        case {"file": name, **others} if not others:
            return Secret("file", path(name, base))
        case dict():
            raise ValueError('must be text, {env = "NAME"} or {file = "path"}')
    return line(value)


def reveal(value: str | Secret) -> str:
    return value.read() if isinstance(value, Secret) else value


def headers(value: Any, base: Path) -> dict[str, str | Secret]:
    if not hasattr(value, "items"):
        raise ValueError("must be a table of header names and values")
    if not all(isinstance(name, str) and re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.A) for name in value):
        raise ValueError("holds a name that is not a valid header name")
    return {name: secret(text, base) for name, text in value.items()}
