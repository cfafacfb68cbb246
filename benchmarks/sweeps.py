"""2,000 small feeds, and calls inside the cooldown."""

import hashlib
from concurrent.futures import ThreadPoolExecutor

import requests.adapters
import requests_cache

import feedkit
from benchmarks.race import python, race, report, shell, timed, warm_memory
from benchmarks.site import write_feed
from feedkit.settings.location import pasted_location

COUNT, SIZE, AT_ONCE = 2000, 20_000, 64
CURL, CACHE, WAL = "curl --parallel", "requests-cache", "requests-cache, WAL"


def combined(checksums):
    return hashlib.md5("".join(checksums).encode()).hexdigest()


def urls(base):
    return [f"{base}/small/{number}.csv" for number in range(COUNT)]


def with_feedkit(folder, base, ca, threads, warm):
    feeds = dict(enumerate(urls(base)))

    def sweep():
        defaults = {"cooldown": 0, "verify": ca}
        with feedkit.DownloadManager(folder, feeds, defaults=defaults, workers=threads, per_host=threads) as manager:
            return [future.result() for future in [manager.submit(feed_id) for feed_id in feeds]]

    if warm:
        sweep()
    pasted_location.cache_clear()  # as in a new process
    warm_memory(folder, 100)
    seconds, statuses = timed(sweep)
    assert {status["changed"] for status in statuses} == {not warm}
    assert feedkit.FeedCache(folder).check() == []
    return seconds, combined(status["checksum"] for status in statuses)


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


def feedkit_hits(folder, url):
    with feedkit.DownloadManager(folder, {"one": url}) as manager:

        def hit():
            with manager.get_feed("one") as stream:
                return stream.read()

        hit()
        seconds, bodies = timed(lambda: [hit() for _ in range(COUNT)])
    return seconds, combined({hashlib.md5(body).hexdigest() for body in bodies})


def requests_cache_hits(folder, url):
    with cached_session(folder, 1, expire_after=300) as session:
        session.get(url)
        seconds, bodies = timed(lambda: [session.get(url).content for _ in range(COUNT)])
    return seconds, combined({hashlib.md5(body).hexdigest() for body in bodies})


def curl(base, ca, options):
    parallel = f"--parallel --parallel-immediate --parallel-max {AT_ONCE}"
    return f"curl -sSf --no-progress-meter --cacert {ca} {parallel} {options} '{base}/small/[0-{COUNT - 1}].csv'"


def run(site):
    (site.www / "small").mkdir()
    sums = [write_feed(site.www / "small" / f"{number}.csv", SIZE, number) for number in range(COUNT)]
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
            contestants["feedkit", threads] = python(with_feedkit, base, site.ca, threads, warm), all_sums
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
    took = race(site.scratch, {hits: (python(hits, url), one) for hits in (feedkit_hits, requests_cache_hits)})
    report("2,000 calls inside the cooldown", took[feedkit_hits], "requests-cache", took[requests_cache_hits], faster=3)
