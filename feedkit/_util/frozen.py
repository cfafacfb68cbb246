"""`attrs.frozen`, enforced by mypy alone. Any thread may use it.

attrs sets each field of a frozen class through a function call, which makes building one five times as slow. So the
large records that a sweep makes for every feed use this decorator. They are hashable, although at run time nothing
keeps code from changing them.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import attrs

if TYPE_CHECKING:
    from attrs import frozen as frozen_for_mypy
else:
    frozen_for_mypy = partial(attrs.define, unsafe_hash=True)

__all__ = ["frozen_for_mypy"]
