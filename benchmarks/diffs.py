"""FeedCache.diff beside csv-diff and DuckDB. $DIFF_ROWS sets the size, which is a million rows by default."""

import os
import random
import shutil
from collections import Counter

import feedkit
from benchmarks.checks import FORMATS
from benchmarks.race import ROUNDS, peak_mb, python, race, report, timed, warm_memory
from benchmarks.site import product_rows

USUAL_ROWS = 10**6
ROWS = int(os.getenv("DIFF_ROWS", USUAL_ROWS))
WARM = 1000
TEMPLATES = [row.partition(",")[2] for row in product_rows(20_000, seed=0)]  # rows without their id

# The changed rows as whole records, as the other two give them.
DUCKDB_QUERY = """
    SELECT old, new
    FROM read_csv($old, all_varchar = true) old FULL JOIN read_csv($new, all_varchar = true) new ON old.id = new.id
    WHERE old IS DISTINCT FROM new
"""


def row(number, is_changed=False):
    text = f"P{number},{TEMPLATES[number % len(TEMPLATES)]}"
    return text.replace(" EUR,", " USD,") if is_changed else text


def new_version(work):
    """Its rows, and the changes that they make. Unless all rows change, 1% do: some go, some come, most differ."""
    pick = random.Random(0)
    if work == "all changed":
        return (row(number, is_changed=True) for number in range(ROWS)), Counter(changed=ROWS)
    picked = pick.sample(range(ROWS), ROWS * 9 // 1000)
    removed, changed = set(picked[: ROWS // 1000]), set(picked[ROWS // 1000 :])
    numbers = [number for number in range(ROWS + len(removed)) if number not in removed]
    if work == "shuffled":
        pick.shuffle(numbers)
    rows = (row(number, number in changed) for number in numbers)
    return rows, Counter(added=len(removed), changed=len(changed), removed=len(removed))


def write(path, rows):
    opening, write_row, closing = FORMATS[path.suffix[1:]]
    with open(path, "w") as file:
        file.write(opening)
        file.writelines(map(write_row, rows))
        file.write(closing)


def kind(old, new):
    return "added" if old is None else "removed" if new is None else "changed"


def with_feedkit(cache_folder):
    with feedkit.FeedCache(cache_folder) as cache:
        return Counter(change["change"] for change in cache.diff("shop", key="id"))


def with_csv_diff(old, new):
    import csv_diff

    with open(old, newline="") as old_file, open(new, newline="") as new_file:
        found = csv_diff.compare(csv_diff.load_csv(old_file, key="id"), csv_diff.load_csv(new_file, key="id"))
    return Counter({name: len(found[name]) for name in ("added", "changed", "removed")})


def with_duckdb(old, new):
    import duckdb

    pairs = duckdb.execute(DUCKDB_QUERY, {"old": str(old), "new": str(new)}).fetchall()
    return Counter(kind(*(record if record and record["id"] else None for record in pair)) for pair in pairs)


def measured(folder, library, compare, *arguments):
    """Runs in the contestant's process. Returns its seconds and its peak memory, and then its result."""
    __import__(library)
    warm_memory(folder, WARM)
    seconds, counts = timed(lambda: compare(*arguments))
    return (seconds, peak_mb()), counts


def race_with_memory(scratch, contestants, expected, rounds):
    """The median seconds and the highest peak of each contestant."""
    peaks = Counter()

    def contestant(name, arguments):
        def run(folder):
            (seconds, peak), counts = python(measured, *arguments)(folder)
            peaks[name] = max(peaks[name], peak)
            return seconds, counts

        return run, expected

    return race(scratch, {name: contestant(name, one) for name, one in contestants.items()}, rounds), peaks


def run(site):
    cases = [
        ("csv", "1% changed", 150 if ROWS <= USUAL_ROWS else None),
        ("csv", "shuffled", 300),
        ("csv", "all changed", 300),
    ]
    if ROWS <= USUAL_ROWS:
        cases += [("xml", "1% changed", None), ("json", "1% changed", None)]
    for suffix, work, most_mb in cases:
        old, new, cache = site.scratch / f"old.{suffix}", site.scratch / f"new.{suffix}", site.scratch / "diff-cache"
        rows, expected = new_version(work)
        write(old, map(row, range(ROWS)))
        write(new, rows)
        with feedkit.DownloadManager(cache, defaults={"cooldown": 0, "max_size": 10**11}) as manager:
            for path in old, new:
                manager.get_feed("shop", uri=path.as_uri()).close()

        contestants = {"feedkit": ("feedkit", with_feedkit, cache)}
        has_peers = (suffix, work) == ("csv", "1% changed") and ROWS <= USUAL_ROWS  # they keep all rows in memory
        if has_peers:
            contestants["csv-diff"] = "csv_diff", with_csv_diff, old, new
            contestants["DuckDB"] = "duckdb", with_duckdb, old, new
        took, peaks = race_with_memory(site.scratch, contestants, expected, ROUNDS if has_peers else 1)

        title = f"diff of {old.stat().st_size // 10**6} MB of {suffix.upper()}, {work}"
        if has_peers:
            report(title, took["feedkit"], f"csv-diff, {peaks['csv-diff']:.0f} MB", took["csv-diff"], faster=3)
            report(title, took["feedkit"], f"DuckDB, {peaks['DuckDB']:.0f} MB", took["DuckDB"], at_most=2)
        target = f"; target {most_mb}: {'met' if peaks['feedkit'] < most_mb else 'MISSED'}" if most_mb else ""
        print(f"{title:<44} {took['feedkit']:8.3f} s | {peaks['feedkit']:.0f} MB at its peak{target}", flush=True)
        old.unlink()
        new.unlink()
        shutil.rmtree(cache)
