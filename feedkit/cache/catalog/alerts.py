"""Posts an alert when a feed begins to fail, is held or recovers. It runs on the thread that has the transaction.

The catalog lists who wants alerts, so a manager without `alerts` posts them too, and one that has them delivers them.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TypedDict

from feedkit.cache.catalog.feeds import Catalog
from feedkit.cache.catalog.rows import key, to_json
from feedkit.cache.db.base import insert
from feedkit.errors import DownloadCancelled, DownloadInterrupted
from feedkit.feed_state import Feed
from feedkit.status import AlertEvent, Final

GATHER_SECONDS = 50.0  # for which the first alert waits for others; the outbox takes no wait above a minute
FORGET_AFTER = 30 * 86400  # a receiver that no manager has had for so long
INTERRUPTIONS = 3  # in a row count as a failure. One is normal when a server is restarted.


class StoredAlert(TypedDict):
    """A message's body in the outbox."""

    feed_id: str
    event: AlertEvent
    host: str
    status: Final


def note(feed: Feed, final: Final) -> StoredAlert | None:
    """Update the feed's `trouble` from how a download has ended. Returns the alert, if that has changed."""
    before = feed.trouble
    if final["state"] == "finished":
        feed.trouble = ""
    elif final["error_code"] not in (DownloadCancelled.code, DownloadInterrupted.code):
        feed.trouble = "held" if final["error"]["held"] else "failed"
    elif final["error_code"] == DownloadInterrupted.code and feed.streak >= INTERRUPTIONS:
        feed.trouble = before or "failed"
    return _alert(feed, final) if feed.trouble != before else None


def _alert(feed: Feed, final: Final) -> StoredAlert:
    event: AlertEvent = "held" if feed.trouble == "held" else "failed" if feed.trouble else "recovered"
    return {"feed_id": feed.feed_id, "event": event, "host": feed.host, "status": final}


def post(catalog: Catalog, alerts: list[StoredAlert]) -> None:
    if alerts:
        sql = "SELECT target FROM alert_targets WHERE seen > ?"
        _post(catalog, [target for (target,) in catalog.execute(sql, [catalog.now - FORGET_AFTER])], alerts)


def _post(catalog: Catalog, targets: Iterable[str], alerts: list[StoredAlert]) -> None:
    due = catalog.now + GATHER_SECONDS
    rows = [(target, key(alert["feed_id"]), to_json(alert), 0, due) for target in targets for alert in alerts]
    insert(catalog.execute, "outbox (target, feed_id, body, new_version, due)", rows)


def register(catalog: Catalog, receivers: Mapping[bytes, bool]) -> None:
    """Each identity comes with whether a new receiver is to hear of the feeds that are in trouble already."""
    for (target,) in catalog.execute("SELECT target FROM alert_targets WHERE seen <= ?", [catalog.now - FORGET_AFTER]):
        for table in "alert_targets", "outbox":
            catalog.execute(f"DELETE FROM {table} WHERE target = ?", [target])
    known = {target for (target,) in catalog.execute("SELECT target FROM alert_targets")}
    for identity, wants_present in receivers.items():
        target = catalog.fingerprint(identity)
        if wants_present and target not in known:
            feeds = (feed for feed in catalog.failing_feeds() if feed.trouble in ("failed", "held"))
            _post(catalog, [target], [_alert(feed, feed.last_failure) for feed in feeds if feed.last_failure])
        insert(catalog.execute, "alert_targets", [(target, catalog.now)], _SEEN_AGAIN)


_SEEN_AGAIN = "ON CONFLICT (target) DO UPDATE SET seen = excluded.seen"
