"""The catalog's tables, and the steps from each format to the next. The same for SQLite and PostgreSQL.

The first write transaction on an older catalog migrates it, on whichever thread runs that. It holds the write lock, so
only one process migrates, and a kill leaves the catalog in either the old format or the new one. Reading never
migrates: every query that a reader runs must work on each format.
"""

from __future__ import annotations

from feedkit.cache.db.base import Execute
from feedkit.errors import CacheError

FORMAT = 3
# Until a move from SQLite to PostgreSQL has ended, `meta` holds the format plus this. Only such a catalog may be
# overwritten.
MOVING = 1000

# `{serial}` stands for the type of a key that counts upward by itself.
FORMAT_1 = """
CREATE TABLE meta (format INTEGER NOT NULL, salt TEXT NOT NULL);
CREATE TABLE feeds (
    feed_id TEXT PRIMARY KEY, state TEXT NOT NULL, newest BIGINT,
    owner TEXT, wanted_from TEXT, running_on TEXT, held TEXT);
CREATE INDEX feeds_owner ON feeds (owner) WHERE owner IS NOT NULL;
CREATE INDEX feeds_wanted ON feeds (wanted_from) WHERE wanted_from IS NOT NULL;
CREATE INDEX feeds_running ON feeds (running_on) WHERE running_on IS NOT NULL;
CREATE INDEX feeds_held ON feeds (held) WHERE held IS NOT NULL;
CREATE TABLE versions (
    feed_id TEXT NOT NULL, number BIGINT NOT NULL, date DOUBLE PRECISION NOT NULL,
    object TEXT NOT NULL, size BIGINT NOT NULL, crc BIGINT NOT NULL, PRIMARY KEY (feed_id, number));
CREATE INDEX versions_object ON versions (object);
CREATE TABLE attempts (
    seq {serial}, feed_id TEXT NOT NULL, number BIGINT NOT NULL, attempt TEXT, UNIQUE (feed_id, number));
CREATE TABLE trash (object TEXT PRIMARY KEY, due DOUBLE PRECISION NOT NULL);
CREATE TABLE pauses (host TEXT PRIMARY KEY, until DOUBLE PRECISION NOT NULL);
CREATE TABLE outbox (
    seq {serial}, target TEXT NOT NULL, feed_id TEXT NOT NULL, body TEXT NOT NULL, new_version INTEGER NOT NULL,
    tries INTEGER NOT NULL DEFAULT 0, due DOUBLE PRECISION NOT NULL DEFAULT 0);
CREATE INDEX outbox_order ON outbox (target, seq);
CREATE INDEX outbox_feed ON outbox (target, feed_id, seq);
CREATE TABLE couriers (target TEXT PRIMARY KEY, owner TEXT NOT NULL)
"""

# Finds the failures and new versions in `attempts`. psycopg reads a doubled % as one, and LIKE treats both alike.
IS_EVENT = """(attempt LIKE '%%"state":"failed"%%' OR attempt LIKE '%%"changed":true%%')"""

# An importer starts afresh once, as the release that wrote format 2 found other records in some files. But one with
# `every_version` may be adding up a feed of changes, and would lose them. It does so only after an unfinished diff.
POSITIONS_OF_FORMAT_2 = """reader, feed_id, every_version, finished, since, holder, taken,
    finished AS previous, CAST('[]' AS TEXT) AS diffed_by, 0 AS unfinished,
    CASE WHEN every_version = 1 AND begun = '[]' THEN 0 ELSE 1 END AS afresh"""

# The statements that lead to each later format. Keys that a format adds to JSON need none: see rows.py.
STEPS: dict[int, tuple[str, ...]] = {
    2: (
        "ALTER TABLE versions ADD COLUMN spare INTEGER NOT NULL DEFAULT 1",
        "UPDATE versions SET spare = 0 WHERE (feed_id, number) IN (SELECT feed_id, newest FROM feeds)",
        "CREATE INDEX versions_spare ON versions (date, feed_id, number) WHERE spare = 1",
        "ALTER TABLE pauses ADD COLUMN since DOUBLE PRECISION NOT NULL DEFAULT 0",
        "CREATE TABLE disk_usage (all_bytes BIGINT NOT NULL, needed_bytes BIGINT NOT NULL)",
        """INSERT INTO disk_usage SELECT COALESCE(SUM(size), 0), COALESCE(SUM(size * (1 - spare)), 0)
            FROM (SELECT MAX(size) AS size, MIN(spare) AS spare FROM versions GROUP BY object) AS files""",
        """CREATE TABLE events (
            feed_id TEXT NOT NULL, number BIGINT NOT NULL, attempt TEXT NOT NULL, count BIGINT NOT NULL DEFAULT 1,
            first_date TEXT, failed INTEGER, date DOUBLE PRECISION, PRIMARY KEY (feed_id, number))""",
        f"INSERT INTO events (feed_id, number, attempt) SELECT feed_id, number, attempt FROM attempts WHERE {IS_EVENT}",
        "CREATE TABLE readers (reader TEXT PRIMARY KEY, all_feeds INTEGER NOT NULL, every_version INTEGER NOT NULL)",
        """CREATE TABLE positions (
            reader TEXT NOT NULL, feed_id TEXT NOT NULL, every_version INTEGER NOT NULL, finished BIGINT NOT NULL,
            since DOUBLE PRECISION, holder TEXT NOT NULL, taken BIGINT NOT NULL, begun TEXT NOT NULL,
            PRIMARY KEY (reader, feed_id))""",
        "CREATE INDEX positions_feed ON positions (feed_id)",
        "CREATE INDEX positions_waiting ON positions (reader, since) WHERE since IS NOT NULL",
    ),
    3: (
        "ALTER TABLE versions ADD COLUMN origin TEXT NOT NULL DEFAULT 'download'",
        "ALTER TABLE versions ADD COLUMN replaced_at DOUBLE PRECISION",
        "CREATE INDEX versions_date ON versions (feed_id, date)",
        """CREATE TABLE packs (
            object TEXT PRIMARY KEY, size BIGINT NOT NULL, base TEXT, next_base TEXT, has_plain INTEGER NOT NULL)""",
        "CREATE INDEX packs_base ON packs (base) WHERE base IS NOT NULL",
        "CREATE INDEX packs_next_base ON packs (next_base) WHERE next_base IS NOT NULL",
        """CREATE TABLE to_pack (
            feed_id TEXT NOT NULL, owner TEXT NOT NULL, from_number BIGINT NOT NULL, bytes BIGINT NOT NULL,
            since DOUBLE PRECISION NOT NULL, PRIMARY KEY (feed_id, owner))""",
        "CREATE INDEX to_pack_owner ON to_pack (owner)",
        "CREATE TABLE alert_targets (target TEXT PRIMARY KEY, seen DOUBLE PRECISION NOT NULL)",
        # SQLite can drop a column only since 3.35, so the table is copied.
        f"CREATE TABLE old_positions AS SELECT {POSITIONS_OF_FORMAT_2} FROM positions",
        "DROP TABLE positions",
        """CREATE TABLE positions (
            reader TEXT NOT NULL, feed_id TEXT NOT NULL, every_version INTEGER NOT NULL, finished BIGINT NOT NULL,
            since DOUBLE PRECISION, holder TEXT NOT NULL, taken BIGINT NOT NULL, previous BIGINT NOT NULL,
            diffed_by TEXT NOT NULL, unfinished BIGINT NOT NULL, afresh INTEGER NOT NULL,
            PRIMARY KEY (reader, feed_id))""",
        "INSERT INTO positions SELECT * FROM old_positions",
        "DROP TABLE old_positions",
        "CREATE INDEX positions_feed ON positions (feed_id)",
        "CREATE INDEX positions_waiting ON positions (reader, since) WHERE since IS NOT NULL",
    ),
}

# Each table after `meta`, with the columns that a copy needs.
TABLES = {
    "feeds": "feed_id, state, newest, owner, wanted_from, running_on, held",
    "versions": "feed_id, number, date, object, size, crc, origin, replaced_at, spare",
    "packs": "object, size, base, next_base, has_plain",
    "to_pack": "feed_id, owner, from_number, bytes, since",
    "attempts": "feed_id, number, attempt",
    "trash": "object, due",
    "pauses": "host, until, since",
    "outbox": "target, feed_id, body, new_version, tries, due",
    "alert_targets": "target, seen",
    "couriers": "target, owner",
    "disk_usage": "all_bytes, needed_bytes",
    "events": "feed_id, number, attempt, count, first_date, failed, date",
    "readers": "reader, all_feeds, every_version",
    "positions": """reader, feed_id, every_version, finished, since, holder, taken,
        previous, diffed_by, unfinished, afresh""",
}


def create(execute: Execute, salt: str, serial: str) -> None:
    """Make the tables of a new catalog. It goes through the same steps as an old one, so the two can't differ."""
    for statement in FORMAT_1.format(serial=serial).split(";"):
        execute(statement)
    execute("INSERT INTO meta VALUES (1, ?)", [salt])
    migrate(execute, 1)


def migrate(execute: Execute, found: int) -> None:
    """Bring a catalog from the format `found` to FORMAT. The caller holds the write lock, and commits."""
    for target in range(found + 1, FORMAT + 1):
        for statement in STEPS[target]:
            execute(statement)
        execute("UPDATE meta SET format = ?", [target])


def format_of(stored: int) -> int:
    """The format that a number in PostgreSQL's `meta` stands for. Format 1 marked an unfinished move with 0."""
    return max(1, stored - MOVING if stored > MOVING else stored)


def require_known(found: int) -> None:
    if found > FORMAT:
        raise CacheError(
            f"the cache has format {found}, and this feedkit reads up to {FORMAT}",
            advice="upgrade feedkit, or use another folder",
        )
