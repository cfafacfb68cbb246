"""2,000 small feeds, and calls inside the cooldown."""

import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import requests.adapters
import requests_cache

from benchmarks.race import python, race, report, shell, timed, warm_memory
from benchmarks.site import write_feed
from tests.support import ROOT

COUNT, SIZE, AT_ONCE = 2000, 20_000, 64
CURL, CACHE, WAL = "curl --parallel", "requests-cache", "requests-cache, WAL"


def combined(checksums):
    return hashlib.md5("".join(checksums).encode()).hexdigest()


def urls(base, folder="small"):
    return [f"{base}/{folder}/{number}.csv" for number in range(COUNT)]


def write_feeds(site):
    """Returns their checksums."""
    (site.www / "small").mkdir()
    return [write_feed(site.www / "small" / f"{number}.csv", SIZE, number) for number in range(COUNT)]


def one_sweep(source, *call):
    """Run a function of one_sweep.py, with the feedkit that is in the folder `source`."""
    command, environment = [sys.executable, ROOT / "benchmarks/one_sweep.py"], {**os.environ, "PYTHONPATH": str(source)}
    answer = subprocess.check_output(command, input=json.dumps(call, default=str).encode(), env=environment)
    imported, *result = json.loads(answer)
    assert imported == str(source / "feedkit/__init__.py")
    return result


def with_feedkit(feed_urls, threads, warm, source=ROOT, **settings):
    def run(folder):
        if warm:
            one_sweep(source, "sweep", folder, feed_urls, threads, settings)
        warm_memory(folder, 100)
        seconds, checksums, changed = one_sweep(source, "sweep", folder, feed_urls, threads, settings)
        assert changed == (0 if warm else COUNT)
        return seconds, combined(checksums)

    return run


def cached_session(folder, threads, **options):
    session = requests_cache.CachedSession(folder / "cache.sqlite", **options)
    session.mount("http://", requests.adapters.HTTPAdapter(pool_maxsize=threads))
    return session


def with_requests_cache(folder, base, wal, threads, warm):
    def sweep():
        session = cached_session(folder, threads, wal=wal, always_revalidate=True)
        with session, ThreadPoolExecutor(threads) as pool:
            return list(pool.map(session.get, urls(base)))

    if warm:
        sweep()
    warm_memory(folder, 100)
    seconds, responses = timed(sweep)
    assert {response.from_cache for response in responses} == {warm}
    return seconds, combined(hashlib.md5(response.content).hexdigest() for response in responses)


def feedkit_hits(url, source=ROOT):
    def run(folder):
        seconds, checksums = one_sweep(source, "cooldown_hits", folder, url, COUNT)
        return seconds, combined(checksums)

    return run


def requests_cache_hits(folder, url):
    with cached_session(folder, 1, expire_after=300) as session:
        session.get(url)
        seconds, bodies = timed(lambda: [session.get(url).content for _ in range(COUNT)])
    return seconds, combined({hashlib.md5(body).hexdigest() for body in bodies})


def curl(base, ca, options):
    parallel = f"--parallel --parallel-immediate --parallel-max {AT_ONCE}"
    return f"curl -sSf --no-progress-meter --cacert {ca} {parallel} {options} '{base}/small/[0-{COUNT - 1}].csv'"


def run(site):
    sums = write_feeds(site)
    all_sums, conditional = combined(sums), "-z 'Sun, 09 Sep 2001 01:46:40 GMT' -w '%{http_code}\\n'"

    def against(base, warm, pools, peers):
        """Each Python contestant counts with its best pool size."""
        if warm:
            by_curl = shell(curl(base, site.ca, conditional) + " | grep -c 304"), str(COUNT)
        else:
            hashing = f"md5sum {{0..{COUNT - 1}}} | cut -c-32 | tr -d '\\n' | md5sum"
            by_curl = shell(curl(base, site.ca, "-o '#1'") + f" && {hashing}"), all_sums
        contestants = {(CURL, AT_ONCE): by_curl}
        for threads in pools:
            contestants["feedkit", threads] = with_feedkit(urls(base), threads, warm, verify=site.ca), all_sums
            for peer in peers:
                contestants[peer, threads] = python(with_requests_cache, base, peer == WAL, threads, warm), all_sums
        took = race(site.scratch, contestants)
        return {name: min(took[key] for key in took if key[0] == name) for name, _ in took}

    for base, label in (site.http, ""), (site.https, ", TLS"):
        took = against(f"{base}/after-0.05", True, [AT_ONCE], [])
        report(f"2,000 unchanged, 50 ms latency{label}", took["feedkit"], CURL, took[CURL], at_most=not label and 1.1)
    for warm, work, target in (True, "2,000 unchanged, no latency", 3), (False, "2,000 new feeds of 20 KB", 1.5):
        took = against(site.http, warm, [AT_ONCE] if warm else [4, AT_ONCE], [CACHE, WAL])
        for peer in CACHE, WAL, CURL:
            report(work, took["feedkit"], peer, took[peer], faster=peer == CACHE and target)

    url, one = urls(site.http)[0], combined(sums[:1])
    took = race(site.scratch, {"feedkit": (feedkit_hits(url), one), CACHE: (python(requests_cache_hits, url), one)})
    report("2,000 calls inside the cooldown", took["feedkit"], CACHE, took[CACHE], faster=3)
