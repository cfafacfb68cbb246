"""The commands for looking after feeds and importers, and `-v`."""

import json
import re

from feedkit import FeedCache
from tests.support import csv
from tests.support.cli import ESCAPED, HOSTILE, cells
from tests.support.http import status


def test_a_paused_feed_is_no_failure_for_sync(run, configure, server):
    configure({"acme": [csv(), status(404)], "new": [csv()]}, cooldown=0)
    assert [run("sync", "acme").code for _ in range(2)] == [0, 1]
    assert run("pause", "acme", "new") == (0, "acme: paused\nnew: paused\n", "")
    assert run("sync", "--force") == (0, "0 new, 0 unchanged, 0 skipped, 0 failed, 2 paused\n", "")
    assert [row[1] for row in cells(run("status").out)] == ["STATE", "paused", "paused"]
    assert (run("get", "acme").out.encode(), run("get", "new").code, len(server.requests)) == (csv(), 1, 2)
    assert [run("resume", "new").out for _ in range(2)] == ["new: resumed\n", "new: it was not paused\n"]
    assert run("sync").out.endswith("1 new, 0 unchanged, 0 skipped, 0 failed, 1 paused\n")
    assert run("pause", "acne").code == 2


def test_rollback_names_both_versions(run, configure):
    configure({"acme": [csv(1), csv(2), csv(3)]}, cooldown=0)
    run("sync")
    assert run("rollback", "acme").code == 1
    run("sync")
    run("sync")
    assert run("rollback", "acme").out == "acme: published v2 again, as v4\nacme: paused until `feedkit resume`\n"
    assert run("rollback", "acme", "--history", "v1").out.startswith("acme: published v1 again, as v5\n")
    assert run("get", "acme").out.encode() == csv(1)


def test_attempts_lists_failures_and_versions(run, configure, clock):
    configure({"acme": [status(403), status(403), csv()]}, cooldown=0)
    for _ in range(4):
        run("sync")
        clock(86400)
    _, version, failure = cells(run("attempts", "acme").out)
    assert (version[1:3], version[-1], failure[1:3]) == (["finished", "1"], "new version v1", ["failed", "2"])
    assert re.fullmatch(r"permission_denied: .* 403.* \(first at 20.*Z\)", failure[-1])
    for since in "60h", version[0]:
        assert cells(run("attempts", "acme", "--since", since).out)[1:] == [version]
    assert [row[-1] for row in cells(run("attempts", "acme", "--last").out)[1:3]] == ["unchanged at v1", version[-1]]
    assert [one["count"] for one in json.loads(run("attempts", "acme", "--json").out)] == [1, 2]
    assert [run("attempts", "acme", "--since", "Tuesday").code, run("attempts", "acne").code] == [2, 2]


def test_a_missing_secret_shows_in_the_status(run, tmp_path):
    feed = '{location = "https://acme.example/a.csv", password = {env = "NOT_SET"}}'
    (tmp_path / "feedkit.toml").write_text(f'feed_cache = "cache"\nfeeds.acme = {feed}')
    assert [run("sync").code, run("sync").code] == [2, 2]
    row = cells(run("status").out)[1]
    assert row[1] == "failed"
    assert re.fullmatch(r"config_error: .*NOT_SET.*\(failing since 20.*\)", row[-1])
    run("pause", "acme")
    assert run("sync").code == 0


def test_readers_are_listed_and_forgotten(run, configure, tmp_path):
    configure({"acme": [csv()]})
    assert "there is no cache" in run("readers").err
    run("sync")
    with FeedCache(tmp_path / "cache") as cache:
        list(cache.updates(HOSTILE))
        [lag] = cache.list_readers()
    assert cells(run("readers").out)[1:] == [[ESCAPED, "1", lag["since"]]]
    assert json.loads(run("readers", "--json").out) == [lag]
    assert run("readers", "--forget", HOSTILE) == (0, f"{ESCAPED}: forgotten\n", "")
    assert run("readers", "--forget", "db") == (
        2,
        "",
        "feedkit: there is no reader 'db'; `feedkit readers` shows their names\n",
    )


def test_verbose_prints_retries_and_ended_downloads(run, configure):
    configure({HOSTILE: [status(503), csv()]}, retries=1)
    retry, ended = run("-v", "sync").err.splitlines()
    assert re.fullmatch(r"20\S+Z DEBUG feed .*: retry 1 in .* 503.*", retry)
    assert re.fullmatch(r"20\S+Z INFO feed .*: new version v1 \[47 B in .* s\]", ended)
    assert (retry + ended).isprintable()
