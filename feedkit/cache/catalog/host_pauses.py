"""The SQL for the hosts that asked for a pause with `Retry-After`.

One `HostPauses` lives for one transaction, on the thread that began it.
"""

from __future__ import annotations

from feedkit.cache.db.base import Transaction, insert


class HostPauses:
    def __init__(self, transaction: Transaction) -> None:
        self._execute, self._now = transaction.execute, transaction.now

    def begin(self, host: str, seconds: float) -> None:
        self._execute("DELETE FROM pauses WHERE until <= ?", [self._now])
        update = "SET until = excluded.until, since = excluded.since WHERE pauses.until < excluded.until"
        row = host, self._now + seconds, self._now
        insert(self._execute, "pauses", [row], f"ON CONFLICT (host) DO UPDATE {update}")

    def restart_future_ones(self) -> None:
        """After the clock was set back, a pause seems to begin in the future. It then begins now, with its length."""
        sql = "UPDATE pauses SET until = until - since + ?, since = ? WHERE since > ?"
        self._execute(sql, [self._now, self._now, self._now])

    def end(self, host: str) -> None:
        self._execute("DELETE FROM pauses WHERE host = ?", [host])

    def seconds_left(self) -> dict[str, float]:
        """By host."""
        found = self._execute("SELECT host, until, since FROM pauses WHERE until > ?", [self._now])
        return {host: until - max(since, self._now) for host, until, since in found}
