"""How a feed's setting is declared. All that the config, the config server and `probe` know of one is here."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import attrs


@attrs.frozen(kw_only=True)
class Declaration:
    default: object
    parse: Callable[[Any, Path], object]  # gets the raw value and the config's folder, and leaves secrets unread
    can_be_off: bool = False  # `false` means None, so that a feed can switch off a default
    may_hold_secrets: bool = False  # it takes {env = ...} or {file = ...}, which are read at each call
    finish: Callable[[Any, Path], object] | None = None  # completes the parsing, once the secrets are read
    is_credential: bool = False  # it belongs to the origin of `location`, and goes nowhere else
    is_public: bool = False  # a credential that is no secret
    never_shown: bool = False  # a bad value may be an address with a key
    names_files: bool = False  # of this machine, as its text or as Paths in its table; the config server may not
    local_only: bool = False  # it is ignored if the config server gives it
    schemes: tuple[str, ...] = ()  # if there are any, `location` must have one of them
    # Whether it is part of the feed's fingerprint, unless it has its default. A function gets the Settings, and returns
    # that part or None.
    identity: bool | Callable[[Any], object] = False

    @property
    def may_be_shown(self) -> bool:
        """Whether a message may quote the value."""
        return self.is_public or not (self.may_hold_secrets or self.is_credential or self.never_shown)


def setting(
    default: object, parse: Callable[[Any], object] | None = None, *, with_base: Any = None, **more: Any
) -> Any:
    """A field of Settings that users can set. A parser `with_base` also gets the folder that paths are relative to."""
    declaration = Declaration(default=default, parse=(lambda value, _: parse(value)) if parse else with_base, **more)
    return attrs.field(default=default, metadata={"declaration": declaration})
