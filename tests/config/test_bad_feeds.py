"""One bad row in the config must not stop the other feeds."""

import pytest

from feedkit import ConfigError, DownloadManager
from tests.support import csv, read

NO_SCHEME = "shop.example/SECRET"
LONG_ID = "https://shop.example/SECRET" + "x" * 300


@pytest.mark.parametrize(("count", "last_named", "more"), [(2, 1, ""), (300, 299, ""), (5000, 499, "and 4500 more")])
def test_the_constructor_names_the_bad_feeds_in_bounded_space(folder, count, last_named, more):
    with pytest.raises(ConfigError, match=f"^{count} feeds") as caught:
        DownloadManager(folder, {"good": "file:a", **{f"bad-{n}": NO_SCHEME for n in range(count)}})
    message = str(caught.value)
    assert [n for n in range(count) if f"'bad-{n}'" in message] == list(range(last_named + 1))
    assert more in message
    assert not any(word in message for word in ("good", "SECRET"))


def test_a_tolerant_manager_serves_the_others_and_shows_the_bad_feed_as_failed(server, new_manager):
    url = server.script("/feed", csv())
    read(new_manager({"was good": url}), "was good")
    feeds = {"acme": url, "bad": NO_SCHEME, "was good": {"location": url, "history": 0}, "": url, LONG_ID: url}
    manager = new_manager(feeds, tolerate_bad_feeds=True)
    assert read(manager) == read(manager, "was good", history=0) == csv()
    assert manager.feed_ids() == ["acme", "bad", "was good"]
    before = manager.status_download("bad")
    assert [one["status"].get("error_code") for one in manager.list_feeds()] == [None, "config_error", "config_error"]
    with pytest.raises(ConfigError) as caught:
        read(manager, "bad")
    [attempt] = manager.get_attempts("bad")
    assert manager.status_download("bad") == attempt["status"]
    assert attempt["status"]["error_message"] == before["error_message"] == str(caught.value)
    feeds["was good"] = url
    assert manager.status_download("was good")["state"] == "finished"


def test_check_config_lists_every_problem_and_touches_nothing(server, new_manager, folder, monkeypatch):
    monkeypatch.setenv("ADDRESS", NO_SCHEME)
    unset = {"env": "NOT_SET"}
    feeds = {
        "good": server.url,
        "keys": {"location": NO_SCHEME, "cooldwn": 1, "post_form": {}, "post_json": {}, "password": unset},
        "secrets": {"location": server.url, "headers": {"A": unset, "B": {"file": "gone"}}, "private_key": "gone"},
        "address": {"location": {"env": "ADDRESS"}},
        "nowhere": {},
        LONG_ID: server.url,
    }
    manager = new_manager(feeds, tolerate_bad_feeds=True, config_server=server.url + "/{feed_id}")
    expected = [
        *[("keys", text) for text in ("location must", "'cooldwn'", "exclude each other", "password names")],
        *[("secrets", text) for text in ("'NOT_SET'", "headers names the file", "private_key names")],
        ("address", "location must"),
        ("nowhere", "no `location`"),
        (None, "327 that begins with 'https'"),
    ]
    for problem, (feed_id, text) in zip(found := manager.check_config(), expected, strict=True):
        assert (problem["feed_id"], text in problem["message"]) == (feed_id, True), problem
    assert "SECRET" not in str(found)
    assert [problem["feed_id"] for problem in manager.check_config(read_secrets=False)] == ["keys"] * 3 + [None]
    assert (server.requests, folder.exists()) == ([], False)


def test_a_bad_id_in_a_config_servers_index_is_left_out(server, new_manager, caplog):
    index = server.script("/index", b'["a", "", null, 7]')
    assert new_manager(config_server={"url": server.url + "/{feed_id}", "index": index}).feed_ids() == ["a", "7"]
    assert "2 of the entries" in caplog.text


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ('a\xa0= "SECRET"', "U+00A0 (no-break space) in column 2; type a plain space"),
        ('a = "SECRET"\u200b', "U+200B (zero width space) in column 13; it is invisible"),
        ("a = tr\u200bue", "U+200B (zero width space) in column 7"),
        ('\ufeffa = "SECRET"', "U+FEFF"),
        ("a = \u201cSECRET\u201d", "U+201C (left double quotation mark) in column 5; type a straight quote"),
        ('a = "SECRET\u201d', "U+201D"),
        ("a = 'SECRET\u2019", "U+2019"),
        ('my\u2013shop = "SECRET"', "U+2013 (en dash)"),
        ('\u0441 = "SECRET"', "U+0441 (cyrillic small letter es)"),
        ("a = \xe4SECRET", None),
        ("a = SECRET # the shop\u2019s\xa0key", None),
    ],
)
def test_a_toml_error_names_an_invisible_or_look_alike_character(tmp_path, line, named):
    (path := tmp_path / "feedkit.toml").write_text(f'feed_cache = "c\xa0"\n[feeds]\n{line}\nb = 1\n', newline="\r\n")
    with pytest.raises(ConfigError, match="line 3") as caught:
        DownloadManager.from_config(path)
    assert f"line 3 has {named}" in str(caught.value) if named else "U+" not in str(caught.value)
    assert "SECRET" not in str(caught.value)
