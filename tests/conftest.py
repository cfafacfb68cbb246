import contextlib
import gc
import itertools
import os
import signal
import ssl
import time

import hypothesis
import pytest
import trustme

from feedkit import DownloadManager, FeedCache, policy
from tests.support.daemons import Postgres, open_folder
from tests.support.http import Server

_common = {"deadline": None, "suppress_health_check": list(hypothesis.HealthCheck)}
hypothesis.settings.register_profile("quick", derandomize=True, database=None, max_examples=60, **_common)
hypothesis.settings.register_profile("deep", max_examples=2000, **_common)
hypothesis.settings.load_profile(os.getenv("HYPOTHESIS_PROFILE", "quick"))

# A shell's `&` ignores SIGINT, and the processes that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    gc.freeze()  # or each full collection of garbage would walk through all tests and their imports


@pytest.fixture(autouse=True)
def _plain_environment(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith(("_proxy", "_ca_bundle")) or name.startswith("AWS_") or name == "FEEDKIT_CONFIG":
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG":
        monkeypatch.setenv(name, os.devnull)


@pytest.fixture(autouse=True)
def _quick_retries(monkeypatch):
    """Keeps the waits that a server asks for, and cuts our own to a fiftieth."""
    real = policy.retry_wait

    def retry_wait(error, *args):
        wait = real(error, *args)
        return wait and max(wait / 50, error.retry_after)

    monkeypatch.setattr(policy, "retry_wait", retry_wait)


@pytest.fixture(autouse=True)
def _packing_waits_for_close(monkeypatch):
    """So that a test which looks at the cache's files finds the same ones however slow the machine is."""
    monkeypatch.setattr("feedkit.engine.packer.GATHER_SECONDS", 3600)


@pytest.fixture
def server():
    with Server() as server:
        yield server


@pytest.fixture
def other_server():
    with Server() as server:
        yield server


@pytest.fixture(scope="session")
def ca():
    """A certificate authority; `ca.path` is its certificate, for `verify`."""
    authority = trustme.CA()
    with authority.cert_pem.tempfile() as authority.path:
        yield authority


@pytest.fixture
def tls_server(ca):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ca.issue_cert("127.0.0.1").configure_cert(context)
    with Server(context) as server:
        yield server


@pytest.fixture(scope="session")
def postgres():
    with open_folder() as folder, Postgres(folder) as daemon:
        yield daemon


@pytest.fixture
def catalog():
    return None


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.services)])
def any_catalog(request):
    """A module runs on both catalogs if its `catalog` fixture returns this."""
    return request.getfixturevalue("postgres").new_catalog() if request.param == "postgres" else None


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def cache(folder, catalog):
    with FeedCache(folder, catalog) as cache:
        yield cache


@pytest.fixture
def new_manager(folder, catalog):
    """Takes DownloadManager's arguments after the cache. All of a test's managers share one cache."""
    with contextlib.ExitStack() as stack:

        def make(feeds=None, **options):
            manager = DownloadManager(folder, feeds, catalog=catalog, **options)
            stack.callback(manager.close, cancel=True)
            return manager

        yield make


@pytest.fixture
def acme(server, new_manager):
    """A manager for the feed "acme", whose server follows these steps. It has no cooldown unless given one."""

    def make(*steps, **settings):
        location = server.script("/feed", *steps) if steps else server.url + "/feed"
        return new_manager({"acme": {"location": location, "cooldown": 0, **settings}})

    return make


@pytest.fixture
def publish(new_manager, tmp_path):
    """Stores the bodies as a new feed's versions, unchecked unless told otherwise, and returns its id."""
    feeds, numbers = {}, itertools.count()
    manager = new_manager(feeds.get)

    def store(*bodies, **options):
        feed_id, source = f"feed{next(numbers)}", tmp_path / "export"
        unchecked = {"strict": False, "allow_empty": True, "cooldown": 0, "history": 10}
        feeds[feed_id] = {"location": source.as_uri(), **unchecked, **options}
        for body in bodies:
            source.write_bytes(body.encode() if isinstance(body, str) else body)
            manager.get_feed(feed_id, force_download=True).close()
        return feed_id

    return store


@pytest.fixture
def clock(monkeypatch, catalog):
    """`clock(seconds)` moves the wall clock, and PostgreSQL's as we read it."""
    real, moved = time.time, [0]
    monkeypatch.setattr(time, "time", lambda: real() + moved[0])

    def move(seconds):
        moved[0] += seconds
        if catalog:
            from feedkit.cache.db import postgres

            monkeypatch.setattr(postgres, "_META", postgres._META.replace("::float8", f"::float8 + {seconds}"))

    return move
