"""Times one sweep, in a process of its own. It reads its arguments from stdin and prints its result, both as JSON.

It imports nothing of the project but `feedkit`, so that it runs with that of any commit.
"""

import hashlib
import json
import sys
import time

import feedkit
import feedkit.engine.actor
import feedkit.engine.executor  # otherwise the first download would import these


def sweep(folder, urls, threads, settings):
    feeds, defaults = dict(enumerate(urls)), {"cooldown": 0, **settings}
    started = time.perf_counter()
    with feedkit.DownloadManager(folder, feeds, defaults=defaults, workers=threads, per_host=threads) as manager:
        statuses = [future.result() for future in [manager.submit(feed_id) for feed_id in feeds]]
    seconds = time.perf_counter() - started
    assert feedkit.FeedCache(folder).check() == []
    return seconds, [status["checksum"] for status in statuses], sum(status["changed"] for status in statuses)


def cooldown_hits(folder, url, count):
    with feedkit.DownloadManager(folder, {"one": url}) as manager:

        def hit():
            with manager.get_feed("one") as stream:
                return stream.read()

        hit()
        started = time.perf_counter()
        bodies = [hit() for _ in range(count)]
        return time.perf_counter() - started, list({hashlib.md5(body).hexdigest() for body in bodies})


if __name__ == "__main__":
    name, *arguments = json.load(sys.stdin)
    print(json.dumps([feedkit.__file__, *globals()[name](*arguments)]))
