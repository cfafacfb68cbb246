"""A manager's settings, secrets and the TOML file."""

import asyncio
import base64
import json
import re

import pytest

from feedkit import ConfigError, DownloadManager
from tests.support import csv, read


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"cooldwn": 1}, "unknown key 'cooldwn'; did you mean 'cooldown'?"),
        ({"url": 1}, "unknown key 'url'; did you mean 'location'?"),
        ({"member\u00a0": 1}, r"unknown key 'member\xa0'; did you mean 'member'?"),
        ({"http://SECRET": 1}, "a key is not the name of a setting"),
        ({"cooldown": "5 weeks"}, "cooldown = '5 weeks' must be seconds"),
        ({"cooldown": float("nan")}, "cooldown = nan"),
        ({"timeout": 0}, "timeout = 0 must be longer than zero"),
        ({"history": 0}, "history = 0 must be a whole number of at least 1"),
        ({"max_size": "1,5GB"}, "max_size = '1,5GB'"),
        ({"max_size": 0}, "max_size = 0 must be at least one byte"),
        ({"max_shrink": 50}, "max_shrink = 50 must be a share"),
        ({"unpack": "false"}, "unpack = 'false' must be true or false"),
        ({"ignore": "("}, "ignore = '(' must be a regular expression"),
        ({"validate": "check"}, "validate = 'check' must be a Python callable"),
        ({"host_key": "MD5:aa"}, "host_key = 'MD5:aa' must be a fingerprint"),
        ({"verify": ""}, "verify = '' must be a path"),
        ({"password": 1234}, "password must be text; put it in quotes"),
        ({"password": {"SECRET": "x"}}, "password must be text, {env"),
        ({"headers": {"A": "SECRET\r\nB: 1"}}, "headers must be one line"),
        ({"headers": {"A: SECRET": ""}}, "headers holds a name that is not a valid header name"),
        ({"post_form": "key=SECRET"}, "post_form must be a table of names and values"),
        ({"post_form": {"a": {"SECRET": 1}}}, "post_form takes only text, numbers"),
        ({"post_json": {"a": [b"SECRET"]}}, "post_json holds a value that is not valid text"),
        ({"post_json": {"a": json.loads("[" * 40 + "]" * 40)}}, "post_json is nested more than 32 levels"),
        ({"post_json": {}, "post_form": {}}, "post_form and post_json exclude each other"),
        ({"oauth2": {"client_secret": "SECRET"}}, "oauth2 must have the keys token_url, client_id and client_secret"),
        ({"oauth2": {"token_url": "ftp://a/SECRET", "client_id": "", "client_secret": ""}}, "oauth2 token_url must"),
        ({"checksum_url": "//shop.example/SECRET"}, "checksum_url must be a whole address"),
        ({"checksum_url": "SECRET%0D%0ADELE"}, "checksum_url must be one line"),
        ({"timezone": "Berlin"}, "timezone = 'Berlin' must be the IANA name"),
        ({"timezone": "../x"}, "timezone = '../x' must be the IANA name"),
        ("http://shop.example/SECRET-{date:YYYY-MM-DD}", "location needs a strftime format"),
        ("ftp://shop.example/SECRET{date:%d%nDELE}", "location has a date whose format gives a control character"),
        ("http://shop.example/SECRET{date:%d%999999999Y}", "location has a date whose format"),
        ("shop.example/SECRET", "location must begin with one of http://"),
        ("gopher://shop.example/SECRET", "location must begin with one of http://"),
        ("http://u:SECRET#1@shop.example/", "location has an invalid host or port; a password"),
        ("http://u:p@SECRET/1@shop.example/", "location is ambiguous"),
        ("http://u:123/SECRET@shop.example/", "location is ambiguous"),
        ("http://john.doe:123#SECRET@shop.example/", "location is ambiguous"),
        ("http://u:p@SECRET?1@shop.example/", "location is ambiguous"),
        ("http://SECRET/1@shop.example/", "location is ambiguous"),
        ("http://shop.example&key=SECRET", "location has no valid host name"),
        ({"ignore": "a{99999999999999}"}, "ignore = 'a{99999999999999}' must be a regular expression"),
        ({"validate": asyncio.sleep}, "validate = <function sleep"),
        ("http:///SECRET", "location has no valid host name"),
        ("http://shop.example/SECRET\n.csv", "location must be one line"),
        ("ftp://shop.example/SECRET%0D%0ADELE", "location must not hold a line break"),
        ("file://SECRET/a.csv", "location must be file:///absolute/path"),
        (7, "must be a table of settings or a location"),
    ],
)
def test_a_bad_setting_names_feed_key_and_value_but_no_secret(folder, settings, message):
    with pytest.raises(ConfigError, match=re.escape(f"feed 'acme': {message}")) as caught:
        DownloadManager(folder, {"acme": settings})
    assert caught.value.feed_id == "acme"
    assert "SECRET" not in str(caught.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"workers": 0}, "workers = 0 must be"),
        ({"per_host": "4"}, "per_host = '4' must be"),
        ({"feeds": ["acme"]}, "feeds must map"),
        ({"defaults": {"retries": -1}}, "defaults: retries = -1"),
        ({"callback": 7}, "callback"),
        ({"catalog": "mysql://SECRET"}, "catalog must be a postgresql:// address"),
        ({"catalog": "postgresql://u:p@SECRET@db/feeds"}, "catalog must be a postgresql:// address"),
        ({"broker": "sqs://SECRET"}, "broker must be"),
    ],
)
def test_a_bad_argument_is_a_config_error(folder, options, message):
    with pytest.raises(ConfigError, match=message) as caught:
        DownloadManager(folder, **options)
    assert "SECRET" not in str(caught.value)


def login(request):
    return base64.b64decode(request.headers["Authorization"].split()[1]).decode()


def test_a_config_file_takes_paths_from_its_own_folder_and_reads_secrets_at_each_use(server, tmp_path, monkeypatch):
    (home := tmp_path / "conf").mkdir()
    (home / "password").write_bytes(b"\xef\xbb\xbfone\r\n")
    (home / "local.csv").write_bytes(csv(1))
    text = """
        feed_cache = "cache"
        [defaults]
        username = "me"
        headers = {X-Both = "default", X-Default = "1"}
        [feeds]
        local = "file:local.csv"
        [feeds.acme]
        location = {env = "ACME_URL"}
        password = {file = "password"}
        headers = {x-both = {env = "ACME_KEY"}}
    """
    (home / "feedkit.toml").write_text(text, "utf-8-sig", newline="\r\n")
    monkeypatch.chdir(tmp_path)
    with DownloadManager.from_config("conf/feedkit.toml") as manager:
        monkeypatch.chdir("/")
        assert read(manager, "local") == csv(1)
        with pytest.raises(ConfigError, match="location names the environment variable 'ACME_URL', which is not set"):
            read(manager)
        monkeypatch.setenv("ACME_URL", server.script("/feed", csv()))
        monkeypatch.setenv("ACME_KEY", "own")
        read(manager)
        (home / "password").write_text("two")
        read(manager)
        (home / "password").unlink()
        with pytest.raises(ConfigError, match=r"password names the file .* cannot be read"):
            read(manager)
    assert [login(request) for request in server.requests] == ["me:one", "me:two"]
    assert (server.requests[0].headers.get_all("X-Both"), server.requests[0].headers["X-Default"]) == (["own"], "1")
    assert (home / "cache" / "objects").is_dir()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot read"),
        ("feed_cache = 'c'".encode("utf-16"), "is not UTF-8"),
        (b"feed_cache = c", "is not valid TOML.*line 1"),
        (b"feed_cache = 'c'\nworker = 1", "did you mean 'workers'"),
        (b"[defaults]\nfeed_cache = 'c'", "add feed_cache"),
        (b"feed_cache = 7", "feed_cache must be text"),
        (b"feed_cache = 'c'\n[feeds.shop.de]\nhistory = 1", "an id with a dot needs quotes"),
    ],
)
def test_a_bad_config_file_names_the_cause(tmp_path, content, message):
    if content:
        (tmp_path / "feedkit.toml").write_bytes(content)
    with pytest.raises(ConfigError, match=message):
        DownloadManager.from_config(tmp_path / "feedkit.toml")


def test_a_feed_can_switch_a_default_off_and_its_address_beats_the_default_login(server, new_manager):
    url = server.script("/feed", csv()).replace("//", "//own:p%2540@")
    defaults = {"username": "all", "password": "x", "validate": lambda stream: 1 / 0}
    assert read(new_manager({"acme": {"location": url, "validate": False}}, defaults=defaults)) == csv()
    assert login(server.requests[0]) == "own:p%40"


def test_overrides_are_merged_with_the_files_tables_by_key(tmp_path, server, monkeypatch):
    monkeypatch.setenv("TOKEN", "from the environment")
    url, seen = server.script("/feed", *map(csv, range(1, 9))), []
    (tmp_path / "feedkit.toml").write_text(f"""
        feed_cache = "cache"
        [defaults]
        history = 7
        cooldown = 0
        headers = {{A = "1", B = {{file = "no such file"}}}}
        [feeds]
        17 = "{url}"
        other = "{url}"
    """)
    defaults = {"validate": seen.append, "headers": {"B": {"env": "TOKEN"}}}
    feeds = {17: {"headers": {"C": "3"}}, "added": url}
    with DownloadManager.from_config(tmp_path / "feedkit.toml", defaults=defaults, feeds=feeds) as manager:
        for _ in range(8):
            read(manager, 17)
        assert (len(manager.get_feed_history(17)), len(seen), manager.feed_ids()) == (7, 8, ["17", "other", "added"])
    assert [server.requests[0].headers[name] for name in "ABC"] == ["1", "from the environment", "3"]


def test_a_suppliers_settings_restart_the_cooldown_only_when_they_are_set(acme, server):
    read(acme(csv(), cooldown="1h"))
    unset = dict.fromkeys(("post_form", "post_json", "oauth2", "checksum_url", "legacy_tls"), False)
    read(acme(cooldown="1h", timezone="Asia/Tokyo", **unset))
    assert len(server.requests) == 1
    for settings in {"legacy_tls": True}, {"post_form": {}}, {"post_json": {}}, {"post_json": {"a": 1}}:
        read(acme(cooldown="1h", **settings))
    assert len(server.requests) == 5
