"""The real manager and cache against a small model, under any order of events."""

import os
import time

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

import feedkit
from feedkit import DownloadManager
from tests.support import csv, md5, read
from tests.support.http import Stall, static, status

COOLDOWN, REVALIDATE, KEEP = 300, 3000, 3
FEEDS, PLACES = st.sampled_from(["a", "b"]), st.sampled_from(["home", "home", "away"])


class Model:
    """One feed."""

    def __init__(self):
        self.versions, self.count = [], 0
        self.state = "never_fetched"
        self.start_record(None)

    def start_record(self, place):
        self.place, self.checked, self.transferred, self.etag = place, None, None, None
        self.failures = self.retry_at = 0

    def verdict(self, place, force, now):
        if force or place != self.place:
            return "started"
        if now < self.retry_at:
            return "backoff"
        return "cooldown" if self.checked and now - self.checked < COOLDOWN else "started"

    def download(self, place, force, now, source):
        if place != self.place:
            self.start_record(place)
        if source is None:
            self.state, self.failures = "feed_not_found", self.failures + 1
            self.retry_at = now + min(60 * 2 ** (self.failures - 1), 3600)
            return
        body, etag = source
        if force or etag != self.etag or now - self.transferred >= REVALIDATE:
            self.etag, self.transferred = etag, now
            if not self.versions or self.versions[0][1] != body:
                self.count += 1
                self.versions = [(f"v{self.count}", body), *self.versions][:KEEP]
        self.state, self.checked, self.failures, self.retry_at = "finished", now, 0, 0


@pytest.fixture
def catalog(any_catalog):
    return any_catalog


def test_the_manager_follows_the_model(server, tmp_path_factory, catalog, request, monkeypatch):
    now = [1.7e9]
    monkeypatch.setattr(time, "time", lambda: now[0])

    def move(seconds):
        now[0] += seconds
        monkeypatch.setattr("feedkit.cache.db.postgres._META", f"SELECT format, salt, {now[0]}::float8 FROM meta")

    class Machine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.folder = tmp_path_factory.mktemp("cache")
            self.catalog = catalog and request.getfixturevalue("postgres").new_catalog()
            self.models, self.sources = {"a": Model(), "b": Model()}, {}
            move(0)
            for place in "home", "away":
                self.change(place, 1, True)
            self.open()

        def open(self):
            limits = {"cooldown": COOLDOWN, "revalidate_after": REVALIDATE, "history": KEEP}
            feeds = dict.fromkeys("ab", server.url + "/home")
            self.manager = DownloadManager(self.folder, feeds, defaults=limits, catalog=self.catalog)

        def serve(self, place):
            server.script(f"/{place}", static(*self.sources[place]) if self.sources[place] else status(404))

        def teardown(self):
            self.manager.close()
            assert self.manager.feed_cache.check() == []
            self.manager.feed_cache.close()

        @rule(place=PLACES, rows=st.integers(1, 5), honest=st.booleans())
        def change(self, place, rows, honest):
            self.sources[place] = csv(rows), f'"{rows * honest}"'
            self.serve(place)

        @rule(place=PLACES)
        def fail(self, place):
            self.sources[place] = None
            self.serve(place)

        @rule(seconds=st.sampled_from([1, 59, 60, 299, 300, 3000]))
        def wait(self, seconds):
            move(seconds)

        @rule(cancel=st.booleans())
        def reopen(self, cancel):
            self.manager.close(cancel=cancel)
            self.open()

        @rule(feed=FEEDS, place=PLACES, force=st.sampled_from([False, False, True]), rows=st.integers(0, 5))
        def get(self, feed, place, force, rows):
            if rows > 2:
                self.change(place, rows, True)
            model, asked = self.models[feed], len(server.requests)
            verdict = model.verdict(place, force, now[0])
            if verdict == "started":
                model.download(place, force, now[0], self.sources[place])
            options = {"force_download": force, "uri": None if place == "home" else f"{server.url}/{place}"}
            if now[0] < model.retry_at:
                with pytest.raises(feedkit.FeedNotFound):
                    read(self.manager, feed, **options)
            else:
                assert read(self.manager, feed, **options) == model.versions[0][1]
            assert len(server.requests) == asked + (verdict == "started")

        @rule(feed=FEEDS, force=st.booleans())
        def start_and_cancel(self, feed, force):
            server.script("/home", stall := Stall(csv(9), after=20))
            result = self.manager.start_download(feed, force)["result"]
            assert result == self.models[feed].verdict("home", force, now[0])
            if result == "started":
                stall.wait()
                self.models[feed].state = "cancelled"
            assert self.manager.cancel_download(feed) is (result == "started")
            self.serve("home")

        @invariant()
        def agrees(self):
            for feed, model in self.models.items():
                found = self.manager.status_download(feed)
                assert found.get("error_code", found["state"]) == model.state
                history = [(one["version"], one["checksum"]) for one in self.manager.get_feed_history(feed)]
                assert history == [(version, md5(body)) for version, body in model.versions]
            kept = {md5(body) for model in self.models.values() for _, body in model.versions}
            on_disk = set(os.listdir(self.folder / "objects")) if kept else set()
            assert on_disk >= kept if self.catalog else on_disk == kept  # PostgreSQL has a grace period

    examples = settings().max_examples // 2
    run_state_machine_as_test(Machine, settings=settings(max_examples=examples, stateful_step_count=40))
