"""The real manager and cache against a small model, under any order of events."""

import functools
import os
import time
from typing import NamedTuple

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import feedkit
from feedkit import DownloadManager
from tests.support import csv, md5, read
from tests.support.http import Stall, static, status

COOLDOWN, REVALIDATE = 300, 3000
FEEDS, PLACES = st.sampled_from(["a", "b"]), st.sampled_from(["home", "home", "away"])
INCOMPLETE = b"id,name,cost"  # a body with this header lacks a field that `require` names, so it is held


class Held(NamedTuple):
    body: bytes
    place: str
    etag: str
    transferred: float


class Model:
    """One feed."""

    def __init__(self):
        self.count = 0
        self.forget()

    def forget(self):
        self.versions = []  # newest first: each one's id, body and date
        self.keep = self.keep_for = 0
        self.finished, self.paused = 0, False  # the reader's last version
        self.held, self.rolled_back = None, set()
        self.state = "never_fetched"
        self.start_record(None)

    def start_record(self, place):
        self.place, self.checked, self.transferred, self.etag = place, None, None, None
        self.failures = self.retry_at = 0

    def verdict(self, place, force, now):
        if self.paused:
            return "paused"
        if force or place != self.place:
            return "started"
        if now < self.retry_at:
            return "backoff"
        return "cooldown" if self.checked and now - self.checked < COOLDOWN else "started"

    def download(self, place, force, now, source, limits, fits):
        """Returns whether it published. `fits` tells whether the budget allows a newest version and a held body."""
        self.keep = limits["history"] or max(self.keep, 5)
        self.keep_for = self.keep_for if limits["keep_for"] is None else limits["keep_for"]
        if place != self.place:
            self.start_record(place)
        if source is None:
            return self.fail("feed_not_found", now)
        (body, etag), published = source, False
        asks_about_held = self.held and self.held.place == place and now - self.held.transferred < REVALIDATE
        if asks_about_held and not force and etag == self.held.etag:
            return self.fail("feed_held", now)
        if force or asks_about_held or etag != self.etag or now - self.transferred >= REVALIDATE:
            if published := body != self.newest():
                is_held = body.startswith(INCOMPLETE) or body in self.rolled_back
                if not (fits(self.newest(), body) if is_held else fits(body, None)):
                    return self.fail("cache_error", now)
                if is_held:
                    self.held = Held(body, place, etag, now)
                    return self.fail("feed_held", now)
                self.publish(body, now)
            self.etag, self.transferred = etag, now
        self.succeed(now)
        return published

    def accept(self, now):
        body, self.place, self.etag, self.transferred = self.held
        self.publish(body, now)
        self.succeed(now)

    def rollback(self, number, body, now):
        if body != self.newest():
            self.rolled_back |= {one[1] for one in self.versions if one[0] > number}
            self.publish(body, now)
            self.start_record(None)
        self.state, self.paused = "finished", True
        self.prune(now)

    def publish(self, body, now):
        self.count += 1
        self.versions.insert(0, (self.count, body, now))
        self.rolled_back.discard(body)
        if body == self.held_body():
            self.held = None

    def succeed(self, now):
        self.prune(now)
        self.state, self.checked, self.failures, self.retry_at, self.held = "finished", now, 0, 0, None

    def newest(self):
        return self.versions[0][1] if self.versions else None

    def held_body(self):
        return self.held and self.held.body

    def spare(self):
        return [one for one in self.versions[1:] if one[0] != self.finished]

    def prune(self, now):
        for one in self.spare():
            if one[0] <= self.count - self.keep and now - one[2] >= self.keep_for:
                self.versions.remove(one)

    def fail(self, code, now):
        self.state = self.failure = code
        self.failures += 1
        self.retry_at = now + min(60 * 2 ** (self.failures - 1), 3600)
        return False


def total(bodies):
    return sum(map(len, set(bodies) - {None}))


@pytest.fixture
def catalog(any_catalog):
    return any_catalog


@pytest.mark.parametrize("crowded", [False, True], ids=["sparse", "crowded"])
def test_the_manager_follows_the_model(server, tmp_path_factory, catalog, request, monkeypatch, crowded):
    monkeypatch.setattr("feedkit.engine.packer.pack_queued", lambda *_: None)  # cache/test_packing.py has its model
    monkeypatch.setattr("feedkit.cache.catalog.packs.Packs.waiting_bytes", lambda _: 0)  # so no budget waits for it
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
            self.open(3, None, None)

        def open(self, history, keep_for, budget):
            self.limits, self.budget = {"history": history, "keep_for": keep_for}, budget
            defaults = {"cooldown": COOLDOWN, "revalidate_after": REVALIDATE, "require": ["price"], **self.limits}
            feeds = dict.fromkeys("ab", server.url + "/home")
            options = {"defaults": defaults, "catalog": self.catalog, "max_cache_size": budget}
            self.manager = DownloadManager(self.folder, feeds, **options)

        def fits(self, feed, newest, held):
            other = self.models["b" if feed == "a" else "a"]
            kept = [one[1] for model in self.models.values() for one in model.versions if one[0] == model.finished]
            return self.budget is None or total([newest, held, other.newest(), other.held_body(), *kept]) <= self.budget

        def bodies(self):
            versions = {one[1] for model in self.models.values() for one in model.versions}
            return versions | {model.held.body for model in self.models.values() if model.held}

        def keep_to_budget(self):
            while self.budget and total(self.bodies()) > self.budget:
                _, feed, one = min((one[2], id, one) for id, model in self.models.items() for one in model.spare())
                self.models[feed].versions.remove(one)

        def move_reader(self, model, number):
            frees_one = any(one[0] == model.finished != number for one in model.versions[1:])
            model.finished = number
            if frees_one:
                model.prune(now[0])

        def serve(self, place):
            server.script(f"/{place}", static(*self.sources[place]) if self.sources[place] else status(404))

        def teardown(self):
            self.manager.close()
            assert not os.listdir(self.folder) or self.manager.feed_cache.check() == []
            self.manager.feed_cache.close()

        @rule(place=PLACES, rows=st.integers(1, 5), honest=st.booleans(), complete=st.booleans())
        def change(self, place, rows, honest, complete=True):
            body = csv(rows) if complete else csv(rows).replace(b"id,name,price", INCOMPLETE)
            self.sources[place] = body, f'"{md5(body) if honest else 0}"'
            self.serve(place)

        @rule(place=PLACES)
        def fail(self, place):
            self.sources[place] = None
            self.serve(place)

        @rule(seconds=st.sampled_from([1, 59, 60, 299, 300, 3000]))
        def wait(self, seconds):
            move(seconds)

        @rule(
            cancel=st.booleans(),
            history=st.sampled_from([None, 1, 3]),
            keep_for=st.sampled_from([None, 0, 200]),
            budget=st.sampled_from([None, 100, 170]),
        )
        def reopen(self, cancel, history, keep_for, budget):
            self.manager.close(cancel=cancel)
            self.open(history, keep_for, budget)

        @rule(feed=FEEDS)
        def forget(self, feed):
            if self.models[feed].state != "never_fetched":
                self.manager.forget(feed)
                self.models[feed].forget()

        @rule(feed=FEEDS)
        def import_newest(self, feed):
            model, seen = self.models[feed], []
            for update in self.manager.feed_cache.updates("db", feed):
                seen.append((update.previous and update.previous["version"], update.version["version"]))
                update.done()
            newest = model.count if model.versions else 0
            previous = f"v{model.finished}" if model.finished else None
            assert seen == ([(previous, f"v{newest}")] if newest > model.finished else [])
            self.move_reader(model, newest)

        @rule()
        def forget_reader(self):
            if self.manager.feed_cache.list_readers():
                self.manager.feed_cache.forget_reader("db")
                for model in self.models.values():
                    self.move_reader(model, 0)

        @rule(feed=FEEDS)
        def pause_or_resume(self, feed):
            if (model := self.models[feed]).versions:
                (self.manager.resume if model.paused else self.manager.pause)(feed)
                model.paused = not model.paused

        @precondition(lambda self: any(model.held for model in self.models.values()))
        @rule(data=st.data())
        def accept(self, data):
            feed = data.draw(st.sampled_from([id for id, model in self.models.items() if model.held]))
            if self.fits(feed, self.models[feed].held.body, None):
                self.manager.accept(feed)
                self.models[feed].accept(now[0])
                self.keep_to_budget()
            else:
                with pytest.raises(feedkit.CacheError, match="max_cache_size"):
                    self.manager.accept(feed)

        @precondition(lambda self: any(model.versions[1:] for model in self.models.values()))
        @rule(data=st.data(), resume=st.booleans())
        def rollback(self, data, resume):
            earlier = [(id, one) for id, model in self.models.items() for one in model.versions[1:]]
            feed, (number, body, _) = data.draw(st.sampled_from(earlier))
            model = self.models[feed]
            changed = body != model.newest()
            if changed and not self.fits(feed, body, model.held_body()):
                with pytest.raises(feedkit.CacheError, match="max_cache_size"):
                    self.manager.rollback(feed, f"v{number}")
                return
            assert self.manager.rollback(feed, f"v{number}")["changed"] is changed
            model.rollback(number, body, now[0])
            if changed:
                self.keep_to_budget()
            if resume:
                self.pause_or_resume(feed)
                self.get(feed, "home", False, 0)

        @rule()
        def back_up_and_remove_strays(self):
            if any(model.versions for model in self.models.values()):
                assert self.manager.feed_cache.remove_strays() == []
                self.manager.feed_cache.backup(copy := self.folder.with_suffix(".backup"))
                with feedkit.FeedCache(copy) as backup:
                    assert set(os.listdir(copy / "objects")) == self.require_same_versions(backup)

        @rule(feed=FEEDS, place=PLACES, force=st.sampled_from([False, False, True]), rows=st.integers(0, 5))
        def get(self, feed, place, force, rows):
            if rows > 2:
                self.change(place, rows, True)
            model, asked = self.models[feed], len(server.requests)
            verdict = model.verdict(place, force, now[0])
            if verdict == "started":
                fits = functools.partial(self.fits, feed)
                if model.download(place, force, now[0], self.sources[place], self.limits, fits):
                    self.keep_to_budget()
            options = {"force_download": force, "uri": None if place == "home" else f"{server.url}/{place}"}
            if model.paused and options["uri"]:
                assert isinstance(self.manager.submit(feed, **options).exception(), feedkit.FeedPaused)
            elif now[0] < model.retry_at and not model.paused:
                with pytest.raises(feedkit.FeedError) as failure:
                    read(self.manager, feed, **options)
                assert failure.value.code == model.failure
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

        def require_same_versions(self, cache):
            """Returns the checksums of the versions and the held downloads."""
            for feed, model in self.models.items():
                history = [(one["version"], one["checksum"]) for one in cache.get_feed_history(feed)]
                assert history == [(f"v{number}", md5(body)) for number, body, _ in model.versions]
                held = cache.list_feeds(feed)[0]["hold"]
                assert (held and held["checksum"]) == (model.held and md5(model.held.body))
            return set(map(md5, self.bodies()))

        @invariant()
        def agrees(self):
            for feed, model in self.models.items():
                found = self.manager.status_download(feed)
                assert found.get("error_code", found["state"]) == model.state
            kept = self.require_same_versions(self.manager)
            on_disk = set(os.listdir(self.folder / "objects")) if kept else set()
            assert (on_disk & kept if self.catalog else on_disk) == kept  # PostgreSQL has a grace period

    class Crowded(Machine):
        """Single steps seldom get as far as a replaced hold, a version to go back to, or a full budget."""

        @initialize(budget=st.sampled_from([100, 170, None]))
        def begin(self, budget):
            self.reopen(False, 3, None, budget)

        @rule(feed=FEEDS, bodies=st.lists(st.tuples(st.integers(1, 5), st.booleans()), min_size=2, max_size=4))
        def get_several(self, feed, bodies):
            for rows, complete in bodies:
                self.change("home", rows, True, complete)
                self.get(feed, "home", True, 0)
                self.agrees()

    examples = settings().max_examples // (6 if catalog else 2)  # on PostgreSQL, each takes longer
    run_state_machine_as_test(
        Crowded if crowded else Machine, settings=settings(max_examples=examples, stateful_step_count=40)
    )
