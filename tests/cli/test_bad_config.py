"""The command line with bad rows in its config, and `check --config`."""

import pytest

from tests.support import csv
from tests.support.cli import cells


def add_rows(path, *rows):
    path.write_text("\n".join([path.read_text(), *rows]))


@pytest.mark.parametrize(
    ("row", "cause"), [('bad = "shop.example/SECRET"', "must begin"), ('"" = "file:a"', "feed id")]
)
def test_the_other_feeds_are_served(run, configure, tmp_path, row, cause):
    configure({"acme": [csv()]})
    add_rows(tmp_path / "feedkit.toml", row)
    code, out, err = run("status")
    assert (code, cause in out + err) == (0, True)
    assert [row[1] for row in cells(out)[1:]] == ["never fetched", "failed"][: 1 + row.startswith("bad")]
    code, out, err = run("sync")
    assert (code, out) == (2, "acme: new version v1\n1 new, 0 unchanged, 0 skipped, 1 failed\n")
    assert (cause in err, err.count("\n"), "SECRET" in err) == (True, 1, False)
    assert run("get", "acme") == (0, csv().decode(), "")
    assert [run(command, "acme")[::2] for command in ("sync", "cancel", "history")] == [(0, "")] * 3
    code, out, err = run("check")
    assert (code, out, "check --config" in err) == (0, "the cache is sound\n", True)


@pytest.mark.parametrize(
    ("words", "answer"),
    [
        ("check --config other.toml", "there is no cache"),
        ("check --config=other.toml", "there is no cache"),
        ("check -c other.toml", "there is no cache"),
        ("-c other.toml check", "there is no cache"),
        ("-c other.toml check --config", "the config has no problems"),
        ("--config other.toml check --config", "the config has no problems"),
        ("check --config -c other.toml", "the config has no problems"),
        ("check -c other.toml --config", "the config has no problems"),
    ],
)
def test_config_after_check_names_a_file_or_asks_for_its_check(run, configure, server, tmp_path, words, answer):
    configure({"acme": [csv()]}, "other.toml")
    code, out, _ = run(*words.split())
    assert (code, out.startswith(answer)) == (int("cache" in answer), True)
    assert (server.requests, (tmp_path / "cache").exists()) == ([], False)


def test_check_config_lists_the_problems_of_every_part(run, tmp_path):
    (tmp_path / "feedkit.toml").write_text("""
        worker = 1
        per_host = 0
        defaults = {retries = -1, timeout = 0, password = {env = "NOT_SET"}}
        feeds = {a = {location = "shop.example/SECRET", history = 0}, b = "file:b", c = 7}
    """)
    code, out, _ = run("check", "--config")
    starts = ["unknown key 'worker'", "add feed_cache", "defaults: retries", "defaults: timeout", "per_host = 0"]
    starts += ["defaults: password", "feed 'a': location", "feed 'a': history", "feed 'c'", "the config has 9 problems"]
    assert [line[: len(start)] for line, start in zip(out.splitlines(), starts, strict=True)] == starts
    assert (code, "SECRET" in out) == (2, False)
    assert "can't go with" in run("check", "--config", "--remove-strays").err


@pytest.mark.parametrize(
    ("text", "is_blamed"),
    [
        ("a = 'b\u2019\n# \u201cc\u201d", True),
        ('# Bob\u2019s\na = "\u201cb\u201d"\nc = [1,', False),
        ('a = "Bob\u2019s"\nb = "c', False),
    ],
)
def test_a_curly_quote_is_blamed_only_in_an_unclosed_string(run, tmp_path, text, is_blamed):
    (tmp_path / "feedkit.toml").write_text(text, "utf-8")
    err = run("check", "--config").err
    assert ("not valid TOML" in err, "U+" in err, "line 1 has U+2019" in err) == (True, is_blamed, is_blamed)
