"""For the tests of the Dirigent and of messaging."""

import itertools
import json
import sys

from tests.support import csv


def changing(server):
    """The settings of a feed that is new at every fetch."""
    numbers = itertools.count()
    location = server.script("/changing", lambda exchange: exchange.answer(csv(tag=str(next(numbers)))))
    return {"location": location, "cooldown": 0, "retries": 0}


def script(code, folder, **options):
    """The command for a process that runs `code` with a `manager`."""
    start = "import json, os, sys, feedkit\nmanager = feedkit.DownloadManager(**json.loads(sys.argv[1]))\n"
    return [sys.executable, "-c", start + code, json.dumps({"feed_cache": str(folder), **options})]


def backlog(cache):
    """The statuses in the outbox, oldest first."""
    rows = cache.store.read(lambda catalog: catalog.execute("SELECT body FROM outbox ORDER BY seq"))
    return [json.loads(body) for (body,) in rows]
