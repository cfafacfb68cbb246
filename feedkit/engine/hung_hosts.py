"""Notices a host that hangs, so that its feeds fail at once and don't each cost a timeout.

Only the actor's thread uses it. The time is passed in.
"""

from __future__ import annotations

import attrs

from feedkit.engine.active import ActiveDownload
from feedkit.errors import SourceUnavailable

MOST_TIMEOUTS = 24  # of different feeds in a row. A host with fewer may just have some exports that hang.
REST_SECONDS = 60.0  # seconds for which new downloads from a hung host fail too


@attrs.define
class _Streak:
    feed_ids: set[str] = attrs.Factory(set)
    hung_at: float | None = None


class HungHosts:
    """A host is a scheme, a name and a port here, since one service may hang while another works."""

    def __init__(self) -> None:
        self._streaks: dict[str, _Streak] = {}

    def note_timeout(self, download: ActiveDownload, now: float) -> None:
        streak = self._streaks.setdefault(_host(download), _Streak())
        if streak.hung_at is not None and download.attempt_began - streak.hung_at > REST_SECONDS:
            streak = self._streaks[_host(download)] = _Streak()  # it has had its rest, and gets a full new chance
        streak.feed_ids.add(download.feed_id)
        if len(streak.feed_ids) >= MOST_TIMEOUTS:
            streak.hung_at = now

    def note_answer(self, download: ActiveDownload) -> None:
        if self._streaks:
            self._streaks.pop(_host(download), None)

    def error_for(self, download: ActiveDownload, now: float) -> SourceUnavailable | None:
        """The error to fail the download with, if its host hangs. A forced call that comes later gets its try."""
        streak = self._streaks.get(_host(download)) if self._streaks else None
        if not streak or streak.hung_at is None:
            return None
        is_resting = now - streak.hung_at < REST_SECONDS and not download.spec.force
        if download.accepted_at > streak.hung_at and not is_resting:
            return None
        problem = f"let {MOST_TIMEOUTS} feeds in a row time out, so its other feeds fail without waiting"
        return SourceUnavailable(f"{_host(download)} {problem}", advice="try later", transient=True)


def _host(download: ActiveDownload) -> str:
    location = download.spec.settings.location
    return f"{location.scheme}://{location.host}:{location.port}"
