"""Feeds from a spreadsheet or a function."""

import os
import sys
import time
from unittest.mock import Mock

import pytest

import feedkit
from tests.support import cases, csv, read
from tests.support.exports import workbook


@pytest.fixture
def table(tmp_path):
    return tmp_path / "merchants.csv"


@pytest.fixture
def manager(new_manager, table, server):
    server.script("/a", csv(1))
    server.script("/b", csv(2))
    return new_manager(feeds_from=table, defaults={"allow_private": True, "cooldown": 0})


def settings(manager, feed_id):
    return manager._feeds.settings(feed_id, None)


TEXT = 'id,location,history,strict,key,Contact\nbücher,{url}/a,3,false,"[""id"", ""name""]",x\n007,{url}/b,,,,\n'


@pytest.mark.parametrize(
    "saved",
    cases(
        clean=[str.encode],
        by_excel=[lambda text: text.replace("false", "FALSE").replace("\n", "\r\n").encode("utf-8-sig")],
        in_cp1252=[lambda text: text.encode("cp1252")],
        as_unicode_text=[
            lambda text: text.replace('", "', '"§ "').replace(",", "\t").replace("§", ",").encode("utf-16")
        ],
        with_semicolons=[lambda text: text.replace('", "', '"§ "').replace(",", ";").replace("§", ",").encode()],
        typed=[
            lambda text: (
                text.replace("id,location", "ID, Location ").replace("007,", "\n,,,,,note\n 007\xa0,").strip().encode()
            )
        ],
    ),
)
def test_a_table_gives_the_same_feeds_however_it_was_saved(manager, table, server, saved):
    table.write_bytes(saved(TEXT.format(url=server.url)))
    assert (manager.feed_ids(), manager.check_config()) == (["bücher", "007"], [])
    assert [read(manager, "bücher"), read(manager, "007")] == [csv(1), csv(2)]
    found = settings(manager, "bücher")
    assert (found.history, found.strict, found.key, settings(manager, "007").strict) == (3, False, ("id", "name"), True)


def test_a_workbook(new_manager, tmp_path, server):
    rows = [["id", "location", "retries", "unpack", "max_shrink"], [7, server.script("/a", csv()), 0, False, 0.5]]
    (tmp_path / "m.xlsx").write_bytes(workbook({"Merchants": rows}))
    manager = new_manager(feeds_from="m.xlsx", base_dir=tmp_path, defaults={"allow_private": True})
    found = settings(manager, "7")
    assert (read(manager, 7), found.retries, found.unpack, found.max_shrink) == (csv(), 0, False, 0.5)


def test_a_bad_row_fails_alone_with_its_line(manager, table, server):
    rows = ["a,{0}/a,", 'b,{0}/b,"often\n"', ",{0}/b,", "c,,1", "d,{0}/a,1", "d,{0}/b,1", "e,{0}/a,1,2", "a,{0}/a,"]
    table.write_text("\n".join(["id,location,retries", *rows, ""]).format(server.url))
    assert read(manager, "a") == csv(1)
    found = {problem["feed_id"]: problem["message"] for problem in manager.check_config()}
    lines = {"b": 3, None: 5, "c": 6, "d": 7, "e": 9}
    assert {name: f"line {line} of merchants.csv" in found.pop(name) for name, line in lines.items()} == dict.fromkeys(
        lines, True
    )
    assert found == {}
    assert [feed["status"]["state"] for feed in manager.list_feeds(["a", "b", "d"])] == ["finished", "failed", "failed"]
    with pytest.raises(feedkit.ConfigError, match=r"line 7 of merchants\.csv: its id comes again on line 8"):
        read(manager, "d")


def test_a_secret_in_another_column_is_not_quoted(manager, table, server):
    table.write_text(f"id,location,username,password,cooldown\na,{server.url}/a,Bolt, Inc,hunter2\n")
    [problem] = manager.check_config()
    assert ("cooldown must be" in problem["message"], "hunter2" in problem["message"]) == (True, False)


def test_a_table_is_trusted_as_a_config_server_is(new_manager, table, server):
    url = server.script("/a", csv())
    rows = [
        f"private,{url},,true,",
        "local,file:///etc/hostname,,,",
        f'secret,{url},"{{env = ""HOME""}}",,',
        f"code,{url},,,os:abort",
    ]
    table.write_text("\n".join(["id,location,password,allow_private,validate", *rows]))
    manager = new_manager(feeds_from=table)
    for feed_id, kind in (
        ("private", feedkit.UntrustedSource),
        ("local", feedkit.UntrustedSource),
        ("secret", feedkit.ConfigError),
    ):
        with pytest.raises(kind):
            read(manager, feed_id)
    assert server.requests == []
    lenient = new_manager(feeds_from=table, defaults={"allow_private": True, "username": "ours", "password": "hunter2"})
    assert (read(lenient, "code"), server.requests[0].headers["Authorization"]) == (csv(), None)


def test_it_is_read_again_when_it_changes_and_feeds_come_first(new_manager, table, server, manager):
    table.write_text(f"id,location\nx,{server.url}/a\ny,{server.url}/a\n")
    assert read(manager, "y") == csv(1)
    table.write_text(f"id,location\ny,{server.url}/b\nz,{server.url}/a\n")
    assert (read(manager, "y"), manager.feed_ids()) == (csv(2), ["y", "z"])
    assert read(new_manager({"y": server.url + "/a"}, feeds_from=table, defaults={"cooldown": 0}), "y") == csv(1)


def test_a_file_that_is_half_written_or_gone_drops_no_feed(manager, table, server, caplog):
    whole = f'id,location,username\na,{server.url}/a,"x, y"\nb,{server.url}/b,\n'.encode()
    table.write_bytes(whole)
    before = [settings(manager, feed_id) for feed_id in "ab"]
    for size in [*range(len(whole)), None]:
        table.unlink() if size is None else table.write_bytes(whole[:size])
        assert [settings(manager, feed_id) for feed_id in "ab"] == before, size
    assert "going on with its feeds as they were" in caplog.text

    table.write_bytes(whole[: whole.index(b"\nb") + 1])
    assert manager.feed_ids() == ["a", "b"]
    os.utime(table, (time.time() - 4,) * 2)  # it has stayed so, and so the last row was deleted
    assert manager.feed_ids() == ["a"]


@pytest.mark.parametrize(
    ("text", "problem"), [(None, "cannot be read"), ("name,url\na,b\n", "column `id`"), ("id,ID\n", "two columns")]
)
def test_a_table_that_was_never_good_is_an_error(manager, table, text, problem):
    if text:
        table.write_text(text)
    with pytest.raises(feedkit.ConfigError, match=f"feeds_from.*{problem}"):
        manager.feed_ids()
    assert [problem in one["message"] for one in manager.check_config()] == [True]


def test_a_function_is_called_every_minute_and_its_last_answer_outlasts_a_failure(
    new_manager, tmp_path, server, monkeypatch, caplog
):
    (tmp_path / "our_merchants.py").write_text("answers = []\ndef load():\n    return dict(answers.pop(0))\n")
    monkeypatch.setattr(sys, "path", sys.path[:])
    manager = new_manager(feeds_from="our_merchants:load", base_dir=tmp_path)
    answers = sys.modules.pop("our_merchants").answers
    monkeypatch.setattr("feedkit.config.feeds_from.CALL_AFTER_FAILURE", 0)
    with pytest.raises(feedkit.SourceUnavailable, match="feeds_from"):
        manager.feed_ids()
    monkeypatch.setattr("feedkit.config.feeds_from.CALL_EVERY", 0)
    answers += [{7: server.script("/a", csv()), "bad": {"retries": "x"}}]
    assert (manager.feed_ids(), read(manager, 7)) == (["7", "bad"], csv())
    assert "going on with its feeds" in caplog.text
    assert [feed["status"]["state"] for feed in manager.list_feeds()] == ["finished", "failed"]
    monkeypatch.setattr("feedkit.config.feeds_from.CALL_EVERY", 60)
    answers += [{"new": server.url}, {"later": server.url}]
    assert [manager.feed_ids(), manager.feed_ids()] == [["new"], ["new"]]


def test_a_change_is_not_lost_to_a_passing_read_error(manager, table, monkeypatch):
    table.write_text("id,ignore_fields\na,\n")
    assert manager.feed_ids() == ["a"]
    table.write_text('id,ignore_fields,location\na,,\nb,"date, time",https://b.example/\n')
    with monkeypatch.context() as patches:
        patches.setattr("feedkit.config.table.read_table", Mock(side_effect=OSError(24, "Too many open files")))
        assert manager.feed_ids() == ["a"]
    assert (manager.feed_ids(), settings(manager, "b").ignore_fields) == (["a", "b"], ("date", "time"))


def test_a_number_with_a_thousands_point_is_refused(manager, table):
    table.write_text(
        "id;location;max_size;username\na;https://a.example/;500.000;\nb;https://a.example/;1.5 GB;1.500\n"
    )
    assert [(one["feed_id"], "thousands" in one["message"]) for one in manager.check_config()] == [("a", True)]
