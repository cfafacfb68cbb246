"""A real PostgreSQL whose version, settings or address are not the usual ones."""

import select
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import quote

import psycopg
import pytest

import feedkit
from feedkit import FeedCache
from feedkit.cache.db.postgres import SETUP_LOCK
from tests.support import csv, read, until
from tests.support.daemons import PgBouncer, open_folder
from tests.support.http import Stall

pytestmark = pytest.mark.services


@pytest.fixture
def plain_address(postgres):
    return postgres.new_catalog()


@pytest.fixture
def catalog(plain_address, request):
    """The test's parameter is added to the address, which ends with its `options`."""
    return plain_address + getattr(request, "param", "")


@pytest.fixture
def admin(plain_address):
    with psycopg.connect(plain_address, autocommit=True) as connection:
        yield connection


def with_address(*endings):
    return pytest.mark.parametrize("catalog", endings, indirect=True)


def setting(text):
    return quote(f" -c{text}")


@with_address(
    "&client_encoding=utf8",
    "&client_encoding=LATIN1",
    "&client_encoding=SQL_ASCII",
    setting("client_encoding=SQL_ASCII"),
    "&connect_timeout=30&keepalives_idle=60&keepalives_interval=9&keepalives_count=9&tcp_user_timeout=0",
)
def test_an_address_may_have_options_that_feedkit_sets_too(server, new_manager, cache):
    assert read(new_manager({"цены": server.script("/feed", csv())}), "цены") == csv()
    assert [feed["feed_id"] for feed in cache.list_feeds()] == ["цены"]


@with_address("&autocommit=false", "&prepare_threshold=0", "&row_factory=x", "&conninfo=x")
def test_an_argument_of_psycopg_is_no_option_of_an_address(folder, catalog):
    with pytest.raises(feedkit.ConfigError, match="options that libpq knows"):
        FeedCache(folder, catalog)


@with_address(setting("idle_session_timeout=2s") + "&application_name=idle")
def test_idle_session_timeout_ends_no_download_no_update_and_no_pooled_connection(acme, cache, catalog, admin):
    def sessions():
        return set(admin.execute("SELECT pid FROM pg_stat_activity WHERE application_name = 'idle'"))

    manager = acme(csv(1), stall := Stall(csv(2), after=5))
    read(manager)
    updates = cache.updates("importer")
    update, waiting = next(updates), manager.submit("acme")
    stall.wait()
    before = sessions()
    with closing(psycopg.connect(catalog)) as unprotected:
        assert select.select([unprotected], [], [], 60)[0]  # the server has ended it
    assert before <= sessions()
    assert list(manager.feed_cache.updates("importer")) == []  # the first reader still holds it
    update.done()
    updates.close()
    stall.release()
    assert waiting.result(30)["version"] == "v2"


@with_address(
    setting("statement_timeout=500"), setting("lock_timeout=1"), setting("default_transaction_isolation=serializable")
)
def test_two_first_users_wait_for_each_other_whatever_the_sessions_defaults(folder, catalog, admin):
    def first_use():
        with FeedCache(folder, catalog) as cache:
            return cache.list_feeds()

    waiters = """SELECT pid FROM pg_stat_activity
        WHERE wait_event = 'advisory' AND clock_timestamp() - query_start > '0.6 s'"""
    admin.execute("SELECT pg_advisory_lock(%s)", [SETUP_LOCK])
    with ThreadPoolExecutor() as threads:
        users = [threads.submit(first_use) for _ in range(2)]
        try:
            until(lambda: admin.execute(waiters).rowcount == 2 or any(user.done() for user in users))
        finally:
            admin.execute("SELECT pg_advisory_unlock_all()")
    assert [user.result() for user in users] == [[], []]


def test_an_old_server_is_refused_with_the_oldest_version_that_works(acme, cache, monkeypatch):
    monkeypatch.setattr(psycopg.ConnectionInfo, "server_version", 110022)
    for call in cache.list_feeds, lambda: read(acme(csv())):
        with pytest.raises(feedkit.CacheError, match="PostgreSQL 11, and feedkit needs 12 or later"):
            call()
    monkeypatch.setattr(psycopg.ConnectionInfo, "server_version", 120000)
    assert cache.list_feeds() == []


@pytest.mark.parametrize("round_robin", [0, 1])
@pytest.mark.parametrize("mode", ["transaction", "statement"])
def test_a_pooler_that_shares_sessions_is_refused_before_anything_is_set(postgres, folder, mode, round_robin):
    options = f"pool_mode = {mode}", f"server_round_robin = {round_robin}", "min_pool_size = 2"
    with open_folder() as home, PgBouncer(home, postgres, f"{mode}{round_robin}", *options) as pooler:
        with pytest.raises(feedkit.CacheError, match="use its session mode"), FeedCache(folder, pooler.url) as cache:
            cache.list_readers()
        with psycopg.connect(pooler.url, autocommit=True) as next_client:
            assert next_client.execute("SHOW plan_cache_mode").fetchall() == [("auto",)]


def test_a_pooler_in_session_mode_serves(postgres, folder, server):
    feeds = {"acme": server.script("/feed", csv())}
    with (
        open_folder() as home,
        PgBouncer(home, postgres, "sessions", "pool_mode = session") as pooler,
        feedkit.DownloadManager(folder, feeds, catalog=pooler.url) as manager,
    ):
        assert read(manager) == csv()
