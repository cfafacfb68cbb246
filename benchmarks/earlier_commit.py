"""python -m benchmarks.earlier_commit COMMIT: the sweeps with this folder's feedkit, beside those with that commit's.

$ROUNDS sets how often each runs. A ratio is the median of the rounds' ratios, which is steadier than that of the times.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import sweeps
from benchmarks.race import ROUNDS, race
from benchmarks.site import HEADER, nginx, product_rows
from benchmarks.sweeps import AT_ONCE, COUNT, combined, feedkit_hits, with_feedkit
from tests.support import ROOT, md5

ROWS = 74  # about 20 KB


def write_version(folder, currency, date):
    """Feeds of whole rows, so that no check holds the second version. Returns their checksums."""
    folder.mkdir()
    sums = []
    for number in range(COUNT):
        body = (HEADER + "".join(product_rows(ROWS, number))).replace("EUR", currency).encode()
        (file := folder / f"{number}.csv").write_bytes(body)
        os.utime(file, (date, date))
        sums.append(md5(body))
    return sums


def changed_feeds(site, threads, source):
    def serve(version):
        (link := site.www / "changing").unlink(missing_ok=True)
        link.symlink_to(version)
        return with_feedkit(sweeps.urls(site.http, "changing"), threads, warm=False, source=source)

    def run(folder):
        serve("first")(folder)
        return serve("second")(folder)

    return run


def cases(site):
    """Each work's name, with a function from a source folder to a contestant, and the result that it must give."""
    sums = sweeps.write_feeds(site)
    write_version(site.www / "first", "EUR", 1e9)
    changed_sums = write_version(site.www / "second", "USD", 1.1e9)

    def sweep(base, threads, warm, **settings):
        return lambda source: with_feedkit(sweeps.urls(base), threads, warm, source, **settings), combined(sums)

    yield "unchanged, 50 ms latency", *sweep(f"{site.http}/after-0.05", AT_ONCE, True)
    yield "unchanged, 50 ms latency, TLS", *sweep(f"{site.https}/after-0.05", AT_ONCE, True, verify=site.ca)
    yield "unchanged, no latency", *sweep(site.http, AT_ONCE, True)
    for threads in 4, AT_ONCE:
        yield f"new, {threads} threads", *sweep(site.http, threads, False)
    yield "changed, 4 threads", lambda source: changed_feeds(site, 4, source), combined(changed_sums)
    yield (
        "calls inside the cooldown",
        lambda source: feedkit_hits(sweeps.urls(site.http)[0], source),
        combined(sums[:1]),
    )


def main(commit):
    with nginx() as site, tempfile.TemporaryDirectory() as earlier:
        archive = subprocess.check_output(["git", "archive", commit, "feedkit"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", earlier], input=archive, check=True)
        for work, contestant, expected in cases(site):
            both = [("now", (contestant(ROOT), expected)), ("then", (contestant(Path(earlier)), expected))]
            # They take turns to go first.
            rounds = [race(site.scratch, dict(both[:: 1 if number % 2 else -1]), 1) for number in range(ROUNDS)]
            now, then = (statistics.median(took[name] for took in rounds) for name in ("now", "then"))
            low, middle, high = statistics.quantiles(
                [took["now"] / took["then"] for took in rounds], method="inclusive"
            )
            ratio = f"{middle:.2f}x its time (half of the rounds: {low:.2f} to {high:.2f})"
            print(f"{work:<32} {now:6.2f} s | {commit} {then:6.2f} s | {ratio}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
