"""Small helpers that many tests share."""

import contextlib
import hashlib
import itertools
import os
import random
import socket
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
_port_numbers = itertools.count(os.getpid() * 97)


def cases(**named):
    return [pytest.param(*case, id=name.replace("_", " ")) for name, case in named.items()]


def csv(rows=3, tag="a"):
    return b"id,name,price\n" + b"".join(b"%d,%b-%d,9.99\n" % (n, tag.encode(), n) for n in range(rows))


def md5(data):
    return hashlib.md5(data).hexdigest()


def read(manager, feed_id="acme", **options):
    with manager.get_feed(feed_id, **options) as stream:
        return stream.read()


def until(condition, seconds=30):
    """The first true result of `condition`, for what no event announces."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)
    return result


def until_packed(cache):
    """For a test whose manager stays open. `close` waits for this too."""
    until(lambda: not cache.store.read(lambda catalog: catalog.execute("SELECT 1 FROM to_pack")))


def noise(size, seed):
    """A binary feed that packing can't shrink."""
    return b"%PDF-" + random.Random(seed).randbytes(size - 5)


def free_port():
    """A port that stays free: the system gives no client one this low, and each test process has its own range."""
    first = 20_000 + 1000 * (int(os.getenv("PYTEST_XDIST_WORKER", "gw0")[2:]) % 12)
    while True:
        port = first + next(_port_numbers) % 1000
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def stored_bytes(folder):
    """All that a cache has on disk. Call it only when no manager has the cache open: it would drop their locks."""
    return b"".join(bytes(path) + path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file())
