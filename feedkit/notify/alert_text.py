"""Words alerts for people. Any thread may use it."""

from __future__ import annotations

import re
import shlex
from collections import Counter

from feedkit._util.display import counted, listed
from feedkit.cache.catalog.alerts import StoredAlert
from feedkit.status import Alert

MOST_GROUPS, MOST_IDS = 10, 5
LONGEST_ID, LONGEST_CAUSE = 40, 200


def for_programs(alert: StoredAlert) -> Alert:
    status = alert["status"]
    message = status["error_message"] if status["state"] == "failed" else f"feed {alert['feed_id']!r}: it works again"
    return {"feed_id": alert["feed_id"], "event": alert["event"], "message": message}


def still_true(alerts: list[StoredAlert]) -> list[StoredAlert]:
    """Without a recovery after which the feed has failed again. Grouped, it could come last and mislead."""
    last = {alert["feed_id"]: alert for alert in alerts}
    return [alert for alert in alerts if alert["event"] != "recovered" or last[alert["feed_id"]] is alert]


def title(alerts: list[StoredAlert]) -> str:
    counts = Counter(event for event, _ in dict.fromkeys((alert["event"], alert["feed_id"]) for alert in alerts))
    return "feedkit: " + ", ".join(f"{counted(count, 'feed')} {event}" for event, count in counts.items())


def body(alerts: list[StoredAlert]) -> str:
    """A paragraph for each event, host and cause, in the order in which they began. Recoveries come last."""
    groups: dict[tuple[str, str, str], list[StoredAlert]] = {}
    for alert in sorted(alerts, key=lambda alert: alert["event"] == "recovered"):
        code = alert["status"]["error_code"] if alert["status"]["state"] == "failed" else ""
        groups.setdefault((alert["event"], alert["host"], code), []).append(alert)
    largest = sorted(groups, key=lambda name: -len(groups[name]))[:MOST_GROUPS]
    paragraphs = [_paragraph(group) for name, group in groups.items() if name in largest]
    if others := {alert["feed_id"] for name, group in groups.items() if name not in largest for alert in group}:
        paragraphs.append(f"And {counted(len(others), 'more feed')}. See: feedkit status --failed")
    return "\n\n".join(paragraphs)


def _paragraph(group: list[StoredAlert]) -> str:
    first, ids = group[0], list(dict.fromkeys(alert["feed_id"] for alert in group))
    event, host = first["event"], _as_text(first["host"], 253)
    named = listed([_as_text(feed_id, LONGEST_ID) for feed_id in ids[:MOST_IDS]], MOST_IDS, len(ids))
    lines = [f"{counted(len(ids), 'feed')}{f' on {host}' if host else ''} {event}: {named}"]
    findings = [one["status"]["error"]["finding"] for one in group if one["status"]["state"] == "failed"]
    if findings:
        example = "" if len(set(findings)) == 1 else ", for the first"
        lines.append(f"Cause{example}: {_as_text(findings[0], LONGEST_CAUSE)}")
    on_host = f" --host {host}" if host and shlex.quote(host) == host else ""
    if event == "held":
        lines.append(f"To decide: feedkit status --held{on_host}")
    elif event == "failed":
        lines.append(f"To look: feedkit status --failed{on_host}")
        lines.append(f"Once it is repaired: feedkit sync --failed{on_host} --force")
    return "\n".join(lines)


def _as_text(text: str, longest: int) -> str:
    """Without what a chat or a mail program takes for markup, a link or a mention. A supplier may have written it."""
    text = re.sub(
        r"([A-Za-z][A-Za-z0-9+]{0,20})://(?=[,; ]|$)|[A-Za-z][A-Za-z0-9+]{0,20}://", r"\1", text[: 4 * longest]
    ).replace("`", '"')
    text = re.sub(r"""[^\w .,:;()/%'"=+-]|(?<![^\W_])_|(?<=/)/""", "?", text)
    return text if len(text) <= longest else f"{text[: longest - 3]}..."
