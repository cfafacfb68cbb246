"""In a cache of 20,000 feeds: what `max_cache_size` costs when each publish must delete a version, and `updates`."""

import statistics

import feedkit
from benchmarks.race import report, timed
from benchmarks.scale import limit
from benchmarks.site import write_feed

FEEDS, CHANGED, SIZE = 20_000, 2000, 2000


def run(site):
    def sweep(folder, count, round_number, budget):
        """Each feed has its own content, of the same size in each round."""
        for number in range(count):
            (site.www / str(number)).write_bytes(sample.replace(b"\n", b"\n%d%07d" % (round_number, number), 1))
        feeds = {number: f"{site.http}/bare/{number}" for number in range(count)}
        with feedkit.DownloadManager(folder, feeds, per_host=32, max_cache_size=budget) as manager:
            futures = (manager.submit(number, force_download=True) for number in feeds)
            seconds, finished = timed(lambda: [future.result() for future in list(futures)])
        assert all(status["changed"] for status in finished)
        return seconds

    def stored_bytes(folder):
        return sum(file.stat().st_size for file in (folder / "objects").iterdir())

    write_feed(site.www / "sample", SIZE)
    sample, folder = (site.www / "sample").read_bytes(), site.scratch / "cache"
    for round_number in 0, 1:
        sweep(folder, FEEDS, round_number, None)
    with_budget, without = [], []
    for round_number in range(2, 8, 2):
        budget = stored_bytes(folder)
        with_budget.append(sweep(folder, CHANGED, round_number, budget))
        assert stored_bytes(folder) <= budget
        without.append(sweep(folder, CHANGED, round_number + 1, None))
    work = "2,000 publishes at the budget, 20,000 feeds"
    report(work, statistics.median(with_budget), "no budget", statistics.median(without))

    def finish_all():
        with feedkit.FeedCache(folder) as cache:
            return len([update.done() for update in cache.updates("benchmark")])

    seconds, count = timed(finish_all)
    assert count == FEEDS
    print(f"{'updates: take and finish 20,000 feeds':<44} {seconds:8.3f} s")
    seconds, count = max(timed(finish_all) for _ in range(5))
    assert count == 0
    limit("updates with nothing new, worst of 5", seconds, "s", 0.1)
