"""The manager's own limits, which the engine's parts read from any thread."""

from __future__ import annotations

import attrs


@attrs.frozen
class Limits:
    workers: int
    per_host: int
    max_cache_size: int | None
