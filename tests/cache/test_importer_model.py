"""Whatever happens, the table of an importer that follows the manual ends equal to the newest version."""

import csv
import io
import shutil
from contextlib import suppress

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

import feedkit
from feedkit import DownloadManager, FeedCache

PRICES = st.dictionaries(st.sampled_from("abcd"), st.sampled_from(["1", "2", "\xe9"]), min_size=1)
SETTINGS = st.fixed_dictionaries(
    {"key": st.sampled_from(["sku", "ean"]), "encoding": st.sampled_from(["cp1252", "cp1251"])}
)


def export(prices, header="sku,ean,price"):
    """Its last column is not UTF-8, so `encoding` always counts."""
    return "".join([f"{header},\xe9\n", *(f"{sku},4{sku},{price},x\n" for sku, price in prices.items())]).encode(
        "cp1252"
    )


def steps_of_importer(cache, table, every_version, skips):
    """It has no transactions, and pauses after each step. It ends, if it is not stopped, when nothing is left."""
    for update in cache.updates("db", every_version=every_version):
        with suppress(feedkit.VersionNotFound):
            yield
            if update.previous is None:
                table.clear()
                yield
            try:
                for change in update.diff():
                    yield
                    table.pop(change["key"], None)
                    table |= {change["key"]: change["new"]} if change["new"] else {}
            except feedkit.InvalidContent:
                if not (skips or every_version):
                    continue
            yield
            update.done()


@pytest.fixture
def catalog(any_catalog):
    return any_catalog


def test_the_table_ends_equal_to_the_newest_version(tmp_path_factory, catalog, request, monkeypatch):
    monkeypatch.setattr("feedkit.engine.packer.GATHER_SECONDS", 0)

    class Machine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.home = tmp_path_factory.mktemp("model")
            self.folder, self.backup = self.home / "cache", self.home / "backup"
            self.catalog = catalog and request.getfixturevalue("postgres").new_catalog()
            self.table, self.running = {}, []  # each running importer is its cache and its remaining steps
            self.settings = {"key": "sku", "encoding": "cp1252"}
            self.may_have_surplus = False
            self.open()

        def open(self):
            feed = {"location": (self.home / "export").as_uri(), "cooldown": 0, "history": 2, "require": ["price"]}
            config = {"acme": feed | {"strict": False}}
            self.manager = DownloadManager(self.folder, lambda id: config[id] | self.settings, catalog=self.catalog)

        def download(self):
            if not self.manager.submit("acme").exception():
                self.may_have_surplus = False

        @initialize(prices=PRICES, every_version=st.booleans())
        def begin(self, prices, every_version):
            self.every_version = every_version
            self.publish(prices)
            self.import_all()

        @rule(prices=PRICES)
        def publish(self, prices, header="sku,ean,price"):
            (self.home / "export").write_bytes(export(prices, header))
            self.download()

        @rule(prices=PRICES, header=st.sampled_from(["sku,gtin,price", "id,ean,price"]))
        def publish_without_a_key(self, prices, header):
            self.publish(prices, header)

        @rule(prices=PRICES, accept=st.booleans())
        def hold(self, prices, accept):
            self.publish(prices, "sku,ean,cost")
            if accept and self.manager.list_feeds()[0]["held"]:
                self.manager.accept("acme")

        @precondition(lambda self: self.manager.get_feed_history("acme")[1:])
        @rule()
        def roll_back(self):
            self.manager.rollback("acme", self.manager.get_feed_history("acme")[1]["version"])
            self.manager.resume("acme")

        @rule(new=SETTINGS)
        def change_settings(self, new):
            self.settings = new
            self.manager.close()
            self.open()
            self.download()

        @rule(steps=st.integers(1, 6), skips=st.booleans(), crashes=st.booleans())
        def start_importer(self, steps, skips, crashes):
            cache = FeedCache(self.folder, self.catalog)
            self.running.append((cache, importer := steps_of_importer(cache, self.table, self.every_version, skips)))
            for _ in range(steps):
                next(importer, None)
            if crashes:
                self.stop(self.running.pop())

        @rule(during=PRICES, after=PRICES, steps=st.integers(2, 6), is_taken_over=st.booleans())
        def publish_around_an_import(self, during, after, steps, is_taken_over):
            """Single steps seldom come in this order."""
            self.publish(during)
            self.start_importer(steps, skips=False, crashes=not is_taken_over)
            self.publish(after)
            if is_taken_over:
                self.take_over(other_imports=True)
            self.import_all()

        def stop(self, importer):
            cache, steps = importer
            steps.close()
            cache.close()

        @precondition(lambda self: self.running)
        @rule(data=st.data())
        def let_an_importer_end(self, data):
            self.end(self.running.pop(data.draw(st.integers(0, len(self.running) - 1))))

        def end(self, importer):
            list(importer[1])
            self.stop(importer)

        @rule(other_imports=st.booleans())
        def take_over(self, other_imports):
            with suppress(feedkit.ConfigError):  # there is no reader
                self.manager.feed_cache.forget_reader("db")
            if other_imports:
                self.start_importer(100, skips=False, crashes=True)

        @rule()
        def back_up(self):
            shutil.rmtree(self.backup, ignore_errors=True)
            self.manager.feed_cache.backup(self.backup)

        @precondition(lambda self: self.backup.exists())
        @rule()
        def restore(self):
            while self.running:
                self.stop(self.running.pop())
            self.manager.close()
            shutil.rmtree(self.folder)
            shutil.copytree(self.backup, self.folder)
            self.catalog = None
            self.may_have_surplus = True  # what was kept for a reader stays until the next successful check
            self.open()
            self.download()

        @rule()
        def import_all(self):
            while self.running:
                self.end(self.running.pop())
            self.start_importer(10_000, skips=False, crashes=True)
            with self.manager.get_feed("acme", history=0) as stream:
                rows = list(csv.DictReader(io.StringIO(stream.read().decode(self.settings["encoding"]))))
            if (key := self.settings["key"]) in rows[0]:
                assert self.table == {row[key]: row for row in rows}
                assert self.manager.feed_cache.list_readers()[0]["behind"] == 0
                assert self.may_have_surplus or len(self.manager.get_feed_history("acme")) <= 2

        def teardown(self):
            try:
                if self.manager.get_feed_history("acme"):
                    self.import_all()
                    assert self.manager.feed_cache.check() == []
            finally:
                self.manager.close()

    examples = settings().max_examples // (6 if catalog else 2)  # on PostgreSQL, each takes longer
    run_state_machine_as_test(Machine, settings=settings(max_examples=examples, stateful_step_count=30))
