"""Older versions are packed, and open as before."""

import contextlib
import os
import random
import subprocess
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

import feedkit
from feedkit import DownloadManager, FeedCache
from feedkit.cache.files import packed
from tests.support import ROOT, md5, noise, read, until

DAY = 86400


@pytest.fixture
def catalog(any_catalog, monkeypatch):
    if any_catalog:
        monkeypatch.setattr("feedkit.cache.db.postgres.Postgres.grace", 0)
    return any_catalog


def export(number, rows=400):
    """Only one price differs between two of these."""
    lines = [b"%d,%b,9.99\n" % (row, md5(b"%d" % row).encode()) for row in range(rows)]
    return b"id,name,price\n" + b"".join(lines) + b"x,y,%d\n" % number


@pytest.fixture
def store(folder, catalog, tmp_path):
    """Publishes the bodies with a manager that is then closed."""

    def publish(*bodies, feed_id="acme", budget=None, cancel=False, **more):
        source = tmp_path / "export"
        feed = {"location": source.as_uri(), "cooldown": 0, "strict": False, "allow_empty": True, **more}
        manager = DownloadManager(folder, {feed_id: feed}, catalog=catalog, max_cache_size=budget)
        try:
            for body in bodies:
                source.write_bytes(body)
                manager.get_feed(feed_id, force_download=True).close()
        finally:
            manager.close(cancel=cancel)

    return publish


def bodies_in(cache, feed_id="acme"):
    """Oldest first."""
    return [cache.open(feed_id, entry["version"]).read() for entry in cache.get_feed_history(feed_id)][::-1]


def files(folder):
    return {path.name: path.stat().st_size for path in (folder / "objects").iterdir()}


def plain_files(folder):
    return {name for name in files(folder) if not name.endswith(".zst")}


def damage(path, at=-6):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.unlink()
    path.write_bytes(data)


@pytest.mark.parametrize("one_by_one", [False, True])
def test_only_the_newest_stays_plain_and_the_others_open_as_before(store, cache, folder, one_by_one):
    bodies = list(map(export, range(12)))
    for some in [[body] for body in bodies] if one_by_one else [bodies]:
        store(*some)
    assert (bodies_in(cache), plain_files(folder), cache.check()) == (bodies, {md5(bodies[-1])}, [])
    on_disk = cache.disk_usage("acme")
    assert sum(on_disk.values()) == sum(files(folder).values()) < 1.7 * len(bodies[-1])
    assert max(on_disk[f"v{number}"] for number in range(1, 11)) < 150
    with cache.open("acme", "v3") as stream:
        assert (stream.seek(-6, os.SEEK_END), stream.read()) == (len(bodies[2]) - 6, b"x,y,2\n")
        assert os.pread(stream.fileno(), 10**6, 0) == bodies[2]
        assert (stream.version["checksum"], len(list(stream.records()))) == (md5(bodies[2]), 401)
    assert [change["new"]["price"] for change in cache.diff("acme", "v1", "v5", "id")] == ["4"]


@given(st.lists(st.tuples(st.integers(0, 3000), st.integers(0, 2000), st.integers(0, 2000)), min_size=2, max_size=5))
@settings(max_examples=20)
def test_files_of_many_segments_come_back(store, cache, monkeypatch, edits):
    for name, value in {"SEGMENT": 700, "WINDOW": 1400, "SMALL": 2000, "PROBE": 16}.items():
        monkeypatch.setattr(packed, name, value)
    bodies, feed_id = [b"%PDF-" + noise(2500, 0)], str(random.SystemRandom().random())
    for at, dropped, added in edits:
        bodies.append(bodies[-1][:at] + noise(added + 5, at)[5:] + bodies[-1][at + dropped :])
    store(*bodies, feed_id=feed_id, history=9)
    assert set(bodies_in(cache, feed_id)) == set(bodies)


def by_hand(folder, body):
    return subprocess.check_output(["sh", ROOT / "docs/examples/unpack.sh", folder / "objects", md5(body)])


@pytest.mark.services
def test_each_version_comes_back_without_feedkit_and_its_catalog(store, folder):
    large = noise(9_000_000, 1)
    bodies = [b"", b"a\n", export(1), export(2), large[:100] + large[3_000_000:], large, large + b"x", export(3)]
    store(*bodies, history=9)
    assert [md5(by_hand(folder, body)) for body in bodies] == list(map(md5, bodies))
    assert files(folder)[f"{md5(bodies[4])}.zst"] < 10_000  # its segments were found far from their places
    whole = subprocess.check_output(["zstd", "-dc", folder / "objects" / f"{md5(bodies[-2])}.zst"])
    assert md5(whole) == md5(bodies[-2])


def test_a_chain_is_bounded_and_pruning_deletes_only_its_end(store, cache, folder, monkeypatch):
    monkeypatch.setattr("feedkit.cache.maintenance.packing.LONGEST_CHAIN", 8)
    monkeypatch.setattr("feedkit.cache.maintenance.packing.ROUND_VERSIONS", 6)
    bodies = list(map(export, range(30)))
    store(*bodies[:20], history=25)
    for body in bodies[20:]:
        store(body, history=25)
    whole = [version for version, size in cache.disk_usage("acme").items() if size > 1000]
    assert (whole, len(files(folder)), bodies_in(cache)) == (["v30", "v29", "v24", "v16", "v8"], 25, bodies[5:])


# Damage


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [0, 1, 2, 1], [0, 1, 2, 0]], ids=["new", "back one", "back two"])
@pytest.mark.parametrize("one_by_one", [False, True])
def test_damage_to_the_newest_file_costs_no_other_version(store, cache, folder, order, one_by_one):
    bodies = list(map(export, order))
    for some in [[body] for body in bodies] if one_by_one else [bodies]:
        store(*some)
    damage(folder / "objects" / md5(bodies[-1]))
    assert [cache.open("acme", f"v{number}").read() for number in (1, 2, 3)] == bodies[:3]
    assert cache.check() == [f"feed 'acme' v4: objects/{md5(bodies[-1])} is damaged"]


@pytest.mark.parametrize("harm", ["start", "line", "end", "cut", "gone", "another's"])
def test_a_damaged_packed_file_is_never_served_and_check_names_each_version_that_it_costs(store, cache, folder, harm):
    bodies = list(map(export, range(6)))
    store(*bodies)
    path = folder / "objects" / f"{md5(bodies[2])}.zst"
    if harm in ("start", "line", "end"):
        damage(path, {"start": 0, "line": 20, "end": -6}[harm])
    else:
        data = path.read_bytes()[:-3] if harm == "cut" else (folder / "objects" / f"{md5(bodies[3])}.zst").read_bytes()
        path.unlink()
        if harm != "gone":
            path.write_bytes(data)
    for version in "v1", "v2", "v3":
        with pytest.raises(feedkit.CacheError, match=f"{version} is damaged or missing"):
            cache.open("acme", version)
    assert [cache.open("acme", f"v{number}").read() for number in (4, 5, 6)] == bodies[3:]
    fault = f"objects/{path.name} is {'missing' if harm == 'gone' else 'damaged'}"
    expected = [f"feed 'acme' v{number}: {fault}".replace(".zst", "") for number in (3, 2, 1)]
    assert [problem.replace(".zst", "") for problem in cache.check()] == expected

    store(bodies[2])  # the same content repairs it, also for when its plain file is damaged
    assert cache.check() == []
    damage(folder / "objects" / md5(bodies[2]))
    assert [cache.open("acme", f"v{number}").read() for number in (1, 2, 3)] == bodies[:3]
    store(bodies[2], export(7))
    assert (bodies_in(cache), cache.check()) == ([*bodies, bodies[2], export(7)], [])


def test_a_damaged_plain_file_is_not_packed_and_holds_nothing_up(store, cache, folder):
    store(export(0), export(1))
    damage(folder / "objects" / md5(export(1)))
    store(export(2), export(3))
    assert plain_files(folder) == {md5(export(1)), md5(export(3))}
    assert cache.check() == [f"feed 'acme' v2: objects/{md5(export(1))} is damaged"]


def test_a_lost_packed_file_of_a_shared_content_is_made_again(store, cache, folder):
    store(export(1), export(9), feed_id="one")
    store(export(1), feed_id="two")
    (folder / "objects" / f"{md5(export(1))}.zst").unlink()
    store(*map(export, range(3)))
    assert (plain_files(folder), cache.check()) == ({md5(export(number)) for number in (1, 2, 9)}, [])
    assert f"{md5(export(1))}.zst" in files(folder)


@pytest.mark.parametrize("rows", [400, 110_000], ids=["one frame", "three frames"])
@pytest.mark.parametrize("fault", ["other bytes", "cut short"])
def test_a_plain_file_stays_unless_its_packed_one_reads_back(store, cache, folder, monkeypatch, caplog, rows, fault):
    def with_a_wrong_first_frame(segment, *rest, **more):
        if not segment.startswith(b"id,name"):
            return real(segment, *rest, **more)
        return real(b"x" + segment[1:], *rest, **more) if fault == "other bytes" else real(segment, *rest, **more)[:-9]

    real, bodies = packed._compressed, [export(number, rows) for number in range(3)]
    monkeypatch.setattr(packed, "_compressed", with_a_wrong_first_frame)
    store(*bodies)
    assert (set(files(folder)), bodies_in(cache)) == (set(map(md5, bodies)), bodies)
    assert "did not read back" in caplog.text


def test_a_full_temporary_folder_is_named(store, cache, monkeypatch, tmp_path):
    store(export(0), export(1))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
    with pytest.raises(feedkit.CacheError, match=r"feed 'acme'.*TMPDIR"):
        cache.open("acme", 1)


# When it happens


def test_packing_holds_no_lock_and_delays_no_call_and_what_a_cancel_leaves_is_taken_up(acme, folder, monkeypatch):
    began, go_on, real = threading.Event(), threading.Event(), packed._compressed

    def slowly(*arguments, **options):
        began.set()
        assert go_on.wait(30)
        return real(*arguments, **options)

    monkeypatch.setattr(packed, "_compressed", slowly)
    monkeypatch.setattr("feedkit.engine.packer.GATHER_SECONDS", 0)
    manager = acme(*map(export, range(4)))
    assert [read(manager), read(manager)] == [export(0), export(1)]
    assert began.wait(30)
    assert [read(manager), read(manager), read(manager, history=3)] == [export(2), export(3), export(0)]
    manager.close(cancel=True)
    go_on.set()
    until(lambda: not os.listdir(folder / "work"))
    assert len(plain_files(folder)) == 4
    with acme(export(3)) as later:
        read(later)
    assert plain_files(folder) == {md5(export(3))}


def test_pack_does_it_at_once(store, cache, folder):
    store(*map(export, range(6)), cancel=True)
    calls, before = [], sum(files(folder).values())
    report = cache.pack(lambda done, total: calls.append((done, total)))
    assert report == {"bytes_before": before, "bytes_after": sum(files(folder).values())}
    assert (calls[-1], len(plain_files(folder)), bodies_in(cache)) == ((6, 6), 1, list(map(export, range(6))))
    stamps = {path: path.stat().st_ino for path in (folder / "objects").iterdir()}
    cache.pack()
    assert stamps == {path: path.stat().st_ino for path in (folder / "objects").iterdir()}


# Retention


def test_by_default_a_month_stays(store, cache, clock):
    for number in range(40):
        store(export(number))
        clock(DAY + 1)
    assert bodies_in(cache) == list(map(export, range(9, 40)))
    clock(100 * DAY)
    store(export(39))
    assert bodies_in(cache) == list(map(export, range(35, 40)))


def test_the_month_counts_from_when_a_version_was_replaced(store, cache, clock):
    store(export(0), export(1))
    clock(35 * DAY)
    store(*map(export, range(2, 9)))
    assert bodies_in(cache) == list(map(export, range(1, 9)))


def test_by_default_older_versions_take_no_more_than_four_copies_of_the_newest(store, cache):
    bodies = [export(0) + noise(6000, number).hex().encode() for number in range(30)]
    store(*bodies)
    _, *older = cache.disk_usage("acme").values()
    assert 4 * len(bodies[-1]) - older[-1] < sum(older) <= 4 * len(bodies[-1])
    assert bodies_in(cache) == bodies[-1 - len(older) :]
    store(b"tiny\n")
    assert len(bodies_in(cache)) == 5


def test_by_default_the_number_is_bounded_and_a_given_history_means_what_it_says(store, cache, monkeypatch):
    monkeypatch.setattr("feedkit.cache.retention.MOST_IN_A_MONTH", 9)
    store(*map(export, range(12)))
    assert len(bodies_in(cache)) == 9
    store(export(11), history=5)
    assert len(bodies_in(cache)) == 5


def test_versions_that_are_never_packed_count_in_full_after_an_hour(store, cache, clock):
    store(*map(export, range(8)), cancel=True)
    assert len(bodies_in(cache)) == 8
    clock(3601)
    store(export(8), cancel=True)
    assert len(bodies_in(cache)) == 5


def test_the_budget_counts_what_the_files_take(store, cache, folder):
    budget = int(1.6 * len(export(0)))
    store(*map(export, range(10, 50)), budget=budget, history=100)
    assert budget - 100 < sum(files(folder).values()) <= budget
    assert 5 < len(kept := bodies_in(cache)) < 40
    assert kept == list(map(export, range(50 - len(kept), 50)))


def test_the_budget_holds_when_a_patch_must_be_packed_whole(store, cache, folder, clock):
    def other(number):
        return export(0) + noise(6000, number).hex().encode()

    store(export(0))
    for update in cache.updates("db"):
        update.done()
    store(export(1), export(2))
    clock(60)
    store(other(1), other(2), feed_id="other")
    budget = sum(files(folder).values()) + 1000
    store(other(3), feed_id="other", budget=budget)
    assert export(0) in bodies_in(cache)
    assert sum(files(folder).values()) <= budget


def test_a_readers_version_outlives_its_base_and_does_not_keep_it(store, cache, folder):
    store(export(0), history=3)
    for update in cache.updates("db"):
        update.done()
    for number in range(1, 8):
        store(export(number), history=3)
    assert (bodies_in(cache), len(files(folder))) == (list(map(export, [0, 5, 6, 7])), 4)
    assert [change["old"]["price"] for update in cache.updates("db") for change in update.diff("id")] == ["0"]


def test_forget_frees_a_feeds_bases_but_not_what_another_feed_shares(store, cache, folder, new_manager):
    store(export(1), export(9), feed_id="other")
    store(*map(export, range(5)))
    with new_manager() as manager:
        manager.forget("acme")
    assert bodies_in(cache, "other") == [export(1), export(9)]
    assert set(files(folder)) == {f"{md5(export(1))}.zst", md5(export(9))}


def test_a_rollback_makes_a_packed_version_plain_again(store, cache, folder, new_manager):
    store(*map(export, range(4)))
    with new_manager() as manager:
        manager.rollback("acme", "v2")
    assert (bodies_in(cache), plain_files(folder)) == (list(map(export, [0, 1, 2, 3, 1])), {md5(export(1))})
    assert os.listdir(folder / "work") == []


def test_a_backup_stays_packed_and_copies_only_what_is_new(store, cache, folder, tmp_path):
    store(*map(export, range(20)))
    first = cache.backup(backup := tmp_path / "backup")
    assert (files(backup), first["copied_bytes"]) == (files(folder), sum(files(folder).values()))
    assert cache.backup(backup)["copied"] == 0
    store(export(20), history=15)
    assert (cache.backup(backup)["copied"], files(backup)) == (3, files(folder))
    damage(backup / "objects" / f"{md5(export(10))}.zst")
    assert cache.backup(backup)["copied"] == 1
    damage(folder / "objects" / f"{md5(export(10))}.zst")
    assert cache.backup(backup)["copied"] == 0
    with FeedCache(backup) as copy:
        assert (bodies_in(copy), copy.check()) == (list(map(export, range(6, 21))), [])
        assert copy.disk_usage("acme") == cache.disk_usage("acme")


def test_whatever_happens_each_version_opens_and_only_needed_files_stay(
    tmp_path_factory, catalog, request, monkeypatch
):
    monkeypatch.setattr("feedkit.cache.maintenance.packing.ROUND_VERSIONS", 6)
    feeds, contents = st.sampled_from("ab"), st.integers(0, 5)

    class Machine(RuleBasedStateMachine):
        @initialize(history=st.sampled_from([None, 2, 4]), budget=st.sampled_from([None, 7000]), waits=st.booleans())
        def begin(self, history, budget, waits):
            monkeypatch.setattr("feedkit.engine.packer.GATHER_SECONDS", 60 * waits)
            self.home, self.budget = tmp_path_factory.mktemp("model"), budget
            self.folder = self.home / "cache"
            self.catalog = catalog and request.getfixturevalue("postgres").new_catalog()
            self.feed = {"location": (self.home / "export").as_uri(), "cooldown": 0, "max_shrink": 0.5, "strict": False}
            self.feed |= {"history": history} if history else {}
            self.open()
            self.publish("a", [0])

        def open(self):
            feeds = dict.fromkeys("ab", self.feed)
            self.manager = DownloadManager(self.folder, feeds, catalog=self.catalog, max_cache_size=self.budget)

        @rule(feed_id=feeds, numbers=st.lists(contents, min_size=1, max_size=4))
        def publish(self, feed_id, numbers):
            for number in numbers:
                (self.home / "export").write_bytes(export(number, rows=10 if number == 5 else 40))  # which is held
                self.manager.submit(feed_id, force_download=True).exception()

        @rule(feed_id=feeds, call=st.sampled_from(["accept", "forget", "rollback"]), back=st.integers(1, 3))
        def operate(self, feed_id, call, back):
            with contextlib.suppress(feedkit.VersionNotFound, feedkit.UnknownFeed):
                try:
                    getattr(self.manager, call)(feed_id, *[back] * (call == "rollback"))
                except feedkit.CacheError as error:
                    if "max_cache_size" not in str(error):
                        raise
                self.manager.resume(feed_id)

        @rule(feed_id=feeds)
        def import_updates(self, feed_id):
            for update in self.manager.feed_cache.updates("db", feed_id):
                list(update.diff())
                update.done()

        @rule()
        def back_up(self):
            self.manager.feed_cache.backup(self.home / "backup")
            with FeedCache(self.home / "backup") as copy:
                self.require_readable(copy)

        @rule()
        def cancel(self):
            self.manager.close(cancel=True)
            self.open()
            self.require_readable(self.manager.feed_cache)

        def require_readable(self, cache):
            for entry in cache.get_feed_history("a") + cache.get_feed_history("b"):
                with (
                    contextlib.suppress(feedkit.VersionNotFound),
                    cache.open(entry["feed_id"], entry["version"]) as one,
                ):
                    assert md5(one.read()) == entry["checksum"]
            assert cache.check() == []

        @rule()
        def settle(self):
            self.manager.close()
            self.open()
            self.manager.cancel_download("a")  # a first commit takes up what was left
            self.manager.close()
            self.require_readable(cache := self.manager.feed_cache)
            summaries = cache.list_feeds()
            newest = {feed["newest"]["checksum"] for feed in summaries if feed["newest"]}
            held = {feed["hold"]["checksum"] for feed in summaries if feed["hold"]}
            older = {entry["checksum"] for feed_id in "ab" for entry in cache.get_feed_history(feed_id)[1:]}
            found = files(self.folder)
            assert plain_files(self.folder) == newest | held
            assert older <= {name[:32] for name in found if name.endswith(".zst")} <= older | newest | held
            counted = sum(size for name, size in found.items() if name[:32] in older | newest)
            assert cache.store.read(lambda catalog: catalog.usage().all_bytes) == counted
            cache.close()
            self.open()

        def teardown(self):
            if hasattr(self, "manager"):
                try:
                    self.settle()
                finally:
                    self.manager.close()

    examples = settings().max_examples // 3
    run_state_machine_as_test(
        Machine, settings=settings(max_examples=examples, stateful_step_count=20, phases=["generate"])
    )
