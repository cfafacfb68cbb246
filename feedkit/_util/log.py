"""Writes log records that carry fields. Any thread may use it."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from contextlib import suppress

log = logging.getLogger("feedkit")


def log_with_fields(level: int, fields: Mapping[str, object], message: str, *arguments: object) -> None:
    """Never raises: a fault in the application's logging must not fail a download."""
    with suppress(Exception):
        try:
            log.log(level, message, *arguments, extra=fields, stacklevel=2)
        except KeyError:  # the application's record factory has set one of the fields
            log.log(level, message, *arguments, stacklevel=2)
