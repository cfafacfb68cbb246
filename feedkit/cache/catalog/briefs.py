"""Reads just enough of a feed's row to tell that the feed is well. It runs on the thread that has the transaction."""

from __future__ import annotations

from typing import Annotated, Literal

import msgspec

from feedkit.cache.catalog.rows import YEAR_10000
from feedkit.feed_state import Brief


class _Check(msgspec.Struct, gc=False):
    moved_to: None = None


class _Last(msgspec.Struct, gc=False):
    state: Literal["finished"]


class _WellState(msgspec.Struct, gc=False):
    """The keys of rows.state_json, with the only values that a well feed has. Any other row fails to decode."""

    check: _Check
    claim: None
    held: None
    last: _Last
    streak: Literal[0]
    succeeded_at: Annotated[float, msgspec.Meta(gt=0, lt=YEAR_10000)]
    paused: None = None
    host: str = ""


_decode = msgspec.json.Decoder(_WellState).decode


def read_brief(state: str, number: object, date: object, size: object) -> Brief | None:
    """The last three are columns of the newest version."""
    try:
        well = _decode(state)
    except (msgspec.MsgspecError, TypeError, RecursionError):
        return None
    if type(number) is int and type(size) is int and type(date) is float and 0 <= date < YEAR_10000:
        return Brief(well.host, well.succeeded_at, number, date, size)
    return None
