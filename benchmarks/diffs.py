"""Diffs and `records()` beside their peers, in CPU time. $DIFF_ROWS sets the size, a million products by default.

$DIFF_FORMATS names some of the formats, such as "table,XML". With $DIFF_EARLIER, a folder that holds another commit of
feedkit, the shuffled and the wholly changed exports are also compared by that one.
"""

import csv
import os
import random
import shutil
import sys
import time
from collections import Counter

from benchmarks.exports import FORMATS, KEYS, write_export
from benchmarks.race import ROUNDS, import_all_of_feedkit, peak_mb, python, race, report, warm_memory

USUAL_ROWS = 10**6
ROWS = int(os.getenv("DIFF_ROWS", USUAL_ROWS))
EARLIER = os.getenv("DIFF_EARLIER")
WARM = 1000
GOOGLE_ID = "{http://base.google.com/ns/1.0}id"

# Both give the changed records whole, as the others do.
DUCKDB_TABLES = """
    SELECT old, new
    FROM read_csv($old, all_varchar = true) old FULL JOIN read_csv($new, all_varchar = true) new ON old.id = new.id
    WHERE old IS DISTINCT FROM new
"""
DUCKDB_JSON = """
    WITH old AS (SELECT unnest(products) AS item FROM read_json($old, maximum_object_size = 1000000000)),
        new AS (SELECT unnest(products) AS item FROM read_json($new, maximum_object_size = 1000000000))
    SELECT old.item, new.item FROM old FULL JOIN new ON old.item.id = new.item.id
    WHERE old.item IS DISTINCT FROM new.item
"""


def new_version(work):
    """Its products' numbers, those with another price, and the changes. Unless all change, 1% go, come or differ."""
    pick = random.Random(0)
    if work == "all changed":
        return range(ROWS), range(ROWS), Counter(changed=ROWS)
    picked = pick.sample(range(ROWS), ROWS * 9 // 1000)
    removed, changed = set(picked[: ROWS // 1000]), set(picked[ROWS // 1000 :])
    numbers = [number for number in range(ROWS + len(removed)) if number not in removed]
    if work == "shuffled":
        pick.shuffle(numbers)
    return numbers, changed, Counter(added=len(removed), changed=len(changed), removed=len(removed))


def kind(old, new):
    return "added" if old is None else "removed" if new is None else "changed"


def load(library):
    """In a new process. "earlier" is the other commit's feedkit."""
    if library == "feedkit":
        import_all_of_feedkit()
    if library != "earlier":
        return __import__(library)
    sys.path.insert(0, EARLIER)
    assert __import__("feedkit").__file__.startswith(EARLIER)
    return sys.modules["feedkit"]


def store(folder, cache, paths):
    feedkit = load("earlier" if cache.name == "earlier" else "feedkit")
    with feedkit.DownloadManager(cache, defaults={"cooldown": 0, "max_size": 10**11, "strict": False}) as manager:
        for path in paths:
            manager.get_feed("shop", uri=path.as_uri()).close()


def with_feedkit(cache_folder, key, old=1):
    import feedkit

    with feedkit.FeedCache(cache_folder) as cache:
        return Counter(change["change"] for change in cache.diff("shop", old, key=key))


def records_with_feedkit(cache_folder):
    import feedkit

    with feedkit.FeedCache(cache_folder) as cache, cache.open("shop") as stream:
        return Counter("added" for _ in stream.records())


def with_csv_diff(old, new):
    import csv_diff

    with open(old, newline="") as old_file, open(new, newline="") as new_file:
        found = csv_diff.compare(*(csv_diff.load_csv(file, key="id", dialect="excel") for file in (old_file, new_file)))
    return Counter({name: len(found[name]) for name in ("added", "changed", "removed")})


def with_duckdb(query, old, new):
    import duckdb

    pairs = duckdb.execute(query, {"old": str(old), "new": str(new)}).fetchall()
    return Counter(kind(*(record if record and record["id"] else None for record in pair)) for pair in pairs)


def items_by_iterparse(path):
    from lxml import etree

    for _, item in etree.iterparse(str(path), tag="item"):
        yield {one.tag: {inner.tag: inner.text for inner in one} if len(one) else one.text for one in item}
        item.clear()
        while item.getprevious() is not None:
            del item.getparent()[0]


def with_iterparse(old, new):
    before = {item[GOOGLE_ID]: item for item in items_by_iterparse(old)}
    pairs = ((before.pop(item[GOOGLE_ID], None), item) for item in items_by_iterparse(new))
    return Counter(kind(*pair) for pair in pairs if pair[0] != pair[1]) + Counter(removed=len(before))


def read_with_peer(format, path):
    import ijson

    with open(path, newline="") if format == "table" else open(path, "rb") as file:
        if format == "XML":
            return Counter("added" for _ in items_by_iterparse(path))
        return Counter(
            "added" for _ in (csv.DictReader(file) if format == "table" else ijson.items(file, "products.item"))
        )


def measured(folder, library, work, *arguments):
    """Runs in the contestant's process. Returns its CPU seconds and its peak memory, and then its result."""
    load(library)
    warm_memory(folder, WARM)
    started = time.process_time()
    counts = work(*arguments)
    return (time.process_time() - started, peak_mb()), counts


def race_with_memory(scratch, contestants, expected, rounds=ROUNDS):
    """The median seconds and the highest peak of each contestant."""
    peaks = Counter()

    def contestant(name, arguments):
        def run(folder):
            (seconds, peak), counts = python(measured, *arguments)(folder)
            peaks[name] = max(peaks[name], peak)
            return seconds, counts

        return run, expected

    return race(scratch, {name: contestant(name, one) for name, one in contestants.items()}, rounds), peaks


def peers_of(format, old, new):
    """Each with its target. They keep all records in memory."""
    if format == "table":
        return {
            "csv-diff": (("csv_diff", with_csv_diff, old, new), {"faster": 4}),
            "DuckDB": (("duckdb", with_duckdb, DUCKDB_TABLES, old, new), {"at_most": 1.25}),
        }
    if format == "XML":
        return {"iterparse into dicts": (("lxml.etree", with_iterparse, old, new), {"faster": 2})}
    return {"DuckDB": (("duckdb", with_duckdb, DUCKDB_JSON, old, new), {"faster": 5})}


def run_reading(scratch, format, cache, path):
    peer = {"table": "csv.DictReader", "XML": "iterparse into dicts"}.get(format, "ijson.items")
    contestants = {
        "first import": ("feedkit", with_feedkit, cache, KEYS[format], None),
        "records()": ("feedkit", records_with_feedkit, cache),
        peer: ("ijson", read_with_peer, format, path),
    }
    took, peaks = race_with_memory(scratch, contestants, Counter(added=ROWS))
    for name in "first import", "records()":
        report(f"{name}, {format}, in {peaks[name]:.0f} MB", took[name], peer, took[peer], at_most=2)


def run_diff(scratch, format, work, old):
    new, cache, earlier = scratch / "new", scratch / "diff-cache", scratch / "earlier"
    numbers, changed, expected = new_version(work)
    write_export(new, format, numbers, changed)
    python(store, cache, [old, new])(scratch)
    is_usual = work == "1% changed" and ROWS <= USUAL_ROWS
    peers = peers_of(format, old, new) if is_usual else {}
    if EARLIER and work != "1% changed":
        python(store, earlier, [old, new])(scratch)
        peers["the earlier commit"] = ("earlier", with_feedkit, earlier, KEYS[format]), {"at_most": 1}
    contestants = {"feedkit": ("feedkit", with_feedkit, cache, KEYS[format])} | {name: peers[name][0] for name in peers}
    took, peaks = race_with_memory(scratch, contestants, expected, ROUNDS if is_usual else 1)

    title, most_mb = f"diff of {old.stat().st_size // 10**6} MB, {format}, {work}", 150 if is_usual else 300
    for name, (_, target) in peers.items():
        report(title, took["feedkit"], f"{name}, {peaks[name]:.0f} MB", took[name], **target)
    target = f"target {most_mb}: {'met' if peaks['feedkit'] < most_mb else 'MISSED'}"
    print(f"{title:<44} {took['feedkit']:8.3f} s | {peaks['feedkit']:.0f} MB at its peak; {target}", flush=True)
    if is_usual:
        run_reading(scratch, format, cache, new)
    for folder in cache, earlier:
        shutil.rmtree(folder, ignore_errors=True)
    new.unlink()


def run(site):
    for format in os.getenv("DIFF_FORMATS", ",".join(FORMATS)).split(","):
        write_export(old := site.scratch / "old", format, range(ROWS))
        for work in ("1% changed",) if format == "indented JSON" else ("1% changed", "shuffled", "all changed"):
            run_diff(site.scratch, format, work, old)
        old.unlink()
