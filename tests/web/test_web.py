"""The WSGI app: who gets in, the JSON API, content, metrics, and mounting."""

import html
import io
import re
import zipfile
from urllib.parse import quote, urljoin
from wsgiref.util import shift_path_info

import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families
from werkzeug.http import parse_options_header
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.test import Client
from werkzeug.utils import redirect

from feedkit import FeedShrank
from feedkit.web import make_app
from tests.support import csv, md5, read, until
from tests.support.http import Stall, status
from tests.support.web import BEARER, TOKEN, listed, visitor
from tests.support.wsgi import serving

MARKUP = "<img src=x onerror=alert(1)>\"'{{7*7}}"
ACTIONS = [("POST", "/feeds/acme/download"), ("DELETE", "/feeds/acme/download")]
ACTIONS += [("POST", f"/feeds/acme/{action}") for action in ("accept", "pause", "resume", "rollback")]
READS = ["/", "/feeds", "/metrics", "/static/page.js", "/feeds/acme"]
READS += [f"/feeds/acme/{part}" for part in ("history", "attempts", "content")]
urlpatterns = []  # Django's


def samples(response):
    families = text_string_to_metric_families(response.text)
    return {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}


def settled(manager, feed_id="acme"):
    until(lambda: manager.status_download(feed_id)["state"] != "in_progress")


# Who gets in


@pytest.mark.parametrize("options", [{}, {"token": ""}, {"token": TOKEN}, {"authorize": lambda request: False}])
def test_every_address_is_closed_by_default(acme, server, options):
    client = Client(make_app(acme(csv()), **options))
    for method, path in [*ACTIONS, *(("GET", path) for path in [*READS, "/nowhere"])]:
        for headers in {}, {"Authorization": "Bearer "}, {"Authorization": "Basic Og=="}:
            response = client.open(path, method=method, headers=headers)
            assert (response.status_code, response.json["error_code"]) == (401, "unauthorized")
    assert ("WWW-Authenticate" in response.headers) == bool(options.get("token"))
    assert not server.requests


@pytest.mark.parametrize(
    "header", ["Bearer s3cre", "Bearer s3crett", "Bearer é", "Basic é", "Basic a", "Basic czNjcmV0Og==", "Token s3cret"]
)
def test_a_wrong_or_malformed_login_is_401(acme, header):
    assert visitor(acme())("/feeds", headers={"Authorization": header}).status_code == 401


@pytest.mark.parametrize("token", [TOKEN, "a=b:c==", "pä€"])
def test_the_token_works_as_bearer_and_as_password(acme, token):
    with serving(make_app(acme(), token=token)) as url:
        assert requests.get(url, headers={"Authorization": f"bearer {token}".encode()}).status_code == 200
        assert requests.get(url, auth=("anyone", token.encode())).status_code == 200


def test_authorize_admits_beside_the_token(acme):
    client = Client(make_app(acme(), token=TOKEN, authorize=lambda request: request.headers.get("X-User")))
    assert [client.get("/", headers=one).status_code for one in ({}, {"X-User": "a"}, BEARER)] == [401, 200, 200]


def test_a_redirect_or_a_coroutine_from_authorize_is_no_permission(acme):
    async def refuse():
        return False

    manager, pending = acme(), refuse()
    for authorize in lambda request: redirect("/login"), lambda request: pending:
        assert Client(make_app(manager, authorize=authorize)).get("/").status_code == 401
    pending.close()


def test_a_query_cannot_swap_the_feed_that_authorize_saw(new_manager):
    app = make_app(new_manager({"mine": {}, "theirs": {}}), authorize=lambda request: request.path == "/feeds/mine")
    assert Client(app).get("/feeds/mine?id=theirs").json["feed_id"] == "mine"


@pytest.mark.parametrize(
    "headers",
    [
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Origin": "https://other.example"},
        {"Origin": "http://localhost.other.example"},
        {"Origin": "http://localhost:81"},
        {"Origin": "null"},
        {"Referer": "http://other.example/localhost"},
    ],
)
def test_another_site_cannot_act(acme, headers):
    ask = visitor(manager := acme(csv()))
    assert [ask(path, method, headers).status_code for method, path in ACTIONS] == [403] * len(ACTIONS)
    assert ask("/", headers=headers).status_code == 200  # a link from a ticket
    assert manager.status_download("acme")["state"] == "never_fetched"


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://localhost"},
        {"Referer": "http://localhost/?feed=acme"},
        {"Sec-Fetch-Site": "same-origin", "Origin": "https://proxy.example"},
    ],
)
def test_our_own_page_can_act(acme, headers):
    assert visitor(acme(csv()))("/feeds/acme/download", "POST", headers).status_code == 202


def test_no_get_downloads_and_no_answer_may_be_framed_or_shared(acme):
    ask = visitor(manager := acme(csv()))
    for path in [*READS, "/feeds/acme/download", "/feeds/acme/accept", "/?feed=acme"]:
        headers = ask(path, headers={"Origin": "https://other.example"}).headers
        assert "frame-ancestors 'none'" in headers["Content-Security-Policy"]
        assert headers["X-Content-Type-Options"] == "nosniff"
        assert "private" in headers["Cache-Control"]
        assert "Access-Control-Allow-Origin" not in headers
    assert manager.status_download("acme")["state"] == "never_fetched"


# JSON


def test_a_download_from_start_to_history(acme):
    ask = visitor(manager := acme(stall := Stall(csv(), after=5), cooldown=60))
    assert ask("/feeds/acme").json == {"state": "never_fetched", "feed_id": "acme"}
    started = ask("/feeds/acme/download", "POST")
    assert (started.status_code, started.json["result"]) == (202, "started")
    again = ask("/feeds/acme/download", "POST")
    assert (again.status_code, again.json["error_code"]) == (409, "download_still_running")
    until(lambda: ask("/feeds/acme").json["bytes"] == 5)
    stall.release()
    settled(manager)
    finished, versions = manager.status_download("acme"), manager.get_feed_history("acme")
    assert finished["download_id"] == started.json["download_id"]
    assert (ask("/feeds/acme").json, ask("/feeds/acme/history").json) == (finished, versions)
    assert [attempt["status"] for attempt in ask("/feeds/acme/attempts").json] == [finished]
    more = {
        "newest": versions[0],
        "checked": finished["date"],
        "failures": 0,
        "held": False,
        "hold": None,
        "host": "127.0.0.1",
        "moved": False,
        "moved_to": None,
        "configured": True,
    }
    more |= {"paused": False, "failing_since": None, "last_failure": None}
    more["next_check"] = manager.list_feeds("acme")[0]["next_check"]
    assert ask("/feeds").json == [finished | more]


@pytest.mark.parametrize(
    ("options", "result"),
    [
        ({"json": {"force_download": True}}, "started"),
        ({"data": {"force_download": "1"}}, "started"),
        ({"query_string": "force_download=true"}, "started"),
        ({"data": '{"force_download": true}', "content_type": "application/x-www-form-urlencoded"}, "started"),
        ({"json": {"force_download": "false"}}, "cooldown"),
        ({"content_type": "application/json"}, "cooldown"),
    ],
)
def test_force_download_comes_as_json_form_or_query(acme, options, result):
    read(manager := acme(csv(), cooldown=60))
    response = visitor(manager)("/feeds/acme/download", "POST", **options)
    assert (response.status_code, response.json["result"]) == (202, result)


def test_uri_callback_and_nonsense_are_refused(acme, server):
    ask = visitor(manager := acme(csv()))
    cases = [{how: {key: server.url}} for how in ("json", "data", "query_string") for key in ("uri", "callback")]
    cases += [{"json": [1]}, {"json": {"force_download": "maybe"}}, {"data": "{"}, {"data": '{"a":' + "[" * 9000}]
    assert [ask("/feeds/acme/download", "POST", **case).status_code for case in cases] == [400] * len(cases)
    assert ask("/feeds/acme/download", "POST", data=" " * 20_000).status_code == 413
    assert manager.status_download("acme")["state"] == "never_fetched"


def test_delete_cancels(acme):
    ask = visitor(acme(stall := Stall(csv())))
    ask("/feeds/acme/download", "POST")
    stall.wait()
    assert [ask("/feeds/acme/download", "DELETE").json["cancelled"] for _ in range(2)] == [True, False]
    assert ask("/feeds/acme").json["error_code"] == "cancelled"


def test_accept_publishes_what_is_held_once(acme):
    ask = visitor(manager := acme(csv(100), csv(5), max_shrink=0.5))
    read(manager)
    with pytest.raises(FeedShrank):
        read(manager)
    assert ask("/feeds/acme/accept", "POST").json["version"] == "v2"
    assert ask("/feeds/acme/content").data == csv(5)
    assert ask("/feeds/acme/accept", "POST").status_code == 409


def test_what_is_held_is_read_and_accepted_by_its_checksum(acme):
    ask = visitor(manager := acme(csv(100), b"Invalid key"))
    assert [bool(manager.submit("acme").exception()) for _ in range(2)] == [False, True]
    checksum = ask("/feeds").json[0]["hold"]["checksum"]
    assert f"checksum={checksum}" in ask("/?feed=acme").text
    assert ask("/feeds/acme/content?history=held").data == b"Invalid key"
    assert ask("/feeds/acme/accept?checksum=" + "0" * 32, "POST").status_code == 409
    for body in {"md5": checksum}, {"checksum": None}:
        assert ask("/feeds/acme/accept", "POST", json=body).status_code == 400
    assert ask("/feeds/acme/accept", "POST", json={"checksum": checksum}).json["version"] == "v2"


def test_pause_and_resume(acme, server):
    read(manager := acme(csv()))
    ask = visitor(manager)
    assert ask("/feeds/acme/pause", "POST").json == {"feed_id": "acme", "paused": True}
    assert ask("/feeds").json[0]["paused"]
    assert ask("/feeds/acme/download?force_download=true", "POST").json["result"] == "paused"
    assert len(server.requests) == 1
    assert ask("/feeds/acme/resume", "POST").json == {"feed_id": "acme", "paused": False}
    assert ask("/feeds/acme/download?force_download=true", "POST").json["result"] == "started"


@pytest.mark.parametrize(
    ("options", "rows"),
    [
        ({}, 2),
        ({"json": {"history": 2}}, 1),
        ({"data": {"history": "2"}}, 1),
        ({"data": {"history": "2"}, "content_type": "multipart/form-data"}, 1),
        ({"query_string": "history=v1"}, 1),
        ({"json": {"history": md5(csv(1))}}, 1),
    ],
)
def test_rollback_publishes_the_chosen_version_and_pauses(acme, options, rows):
    ask = visitor(manager := acme(csv(1), csv(2), csv(3)))
    read(manager), read(manager), read(manager)
    assert ask("/feeds/acme/rollback", "POST", **options).json["version"] == "v4"
    assert ask("/feeds/acme/content").data == csv(rows)
    assert ask("/feeds").json[0]["paused"]


def test_a_rollback_from_a_page_that_is_out_of_date_changes_nothing(acme):
    ask = visitor(manager := acme(csv(1), csv(2), csv(3)))
    assert len({read(manager) for _ in range(3)}) == 3
    assert "history=v1&amp;newest=v3" in ask("/?feed=acme").text
    assert ask("/feeds/acme/rollback?history=v1&newest=v2", "POST").status_code == 409
    assert ask("/feeds/acme/rollback?history=v1&newest=v3", "POST").json["version"] == "v4"


def test_a_rollback_that_names_no_stored_version_changes_nothing(acme):
    ask = visitor(manager := acme(csv(1), csv(2)))
    read(manager), read(manager)
    before = ask("/feeds").json
    for body in {"version": "v1"}, {"history": None}, {"history": True}, {"history": 1.0}:
        assert ask("/feeds/acme/rollback", "POST", json=body).status_code == 400
    for history in "v9", 2, -1, "", "held":
        assert ask("/feeds/acme/rollback", "POST", json={"history": history}).status_code == 404
    assert ask("/feeds").json == before


@pytest.mark.parametrize("content_type", [None, "text/plain"])
def test_a_body_that_cannot_be_read_publishes_no_default(acme, content_type):
    ask = visitor(manager := acme(csv(98), csv(99), csv(100), csv(5)))
    for _ in range(4):
        manager.submit("acme").exception()
    for action, body in ("rollback", "history=v1"), ("accept", "checksum=" + "0" * 32):
        assert ask(f"/feeds/acme/{action}", "POST", data=body, content_type=content_type).status_code == 400
    assert ask("/feeds/acme/content").data == csv(100)


def test_attempts_since_a_date_are_the_failures_and_versions(acme):
    ask = visitor(manager := acme(status(404), status(404), csv()))
    for _ in range(4):
        manager.submit("acme", force_download=True).exception()
    entries = ask("/feeds/acme/attempts?since=2020-01-31").json
    assert [(one["status"]["state"], one["count"]) for one in entries] == [("finished", 1), ("failed", 2)]
    assert ask("/feeds/acme/attempts?since=2999-01-31T00:00:00Z").json == []
    assert ask("/feeds/acme/attempts?since=Tuesday").status_code == 400


def test_an_id_that_ends_like_an_action_still_has_a_status(new_manager):
    assert visitor(new_manager({"acme/pause": {}}))("/feeds/acme/pause").json["feed_id"] == "acme/pause"


def test_a_client_that_merely_accepts_html_gets_errors_as_json(acme):
    response = visitor(acme())("/feeds/acme/content", headers={"Accept": "text/html, image/gif, */*; q=.2"})
    assert response.json["error_code"] == "version_not_found"


@pytest.mark.parametrize("feed_id", ["acne", "x" * 256, "..%2F..%2Fcatalog"])
def test_an_unknown_id_is_404(acme, feed_id):
    ask = visitor(acme())
    for method, path in [*ACTIONS, *(("GET", path) for path in READS if "acme" in path)]:
        assert ask(path.replace("acme", feed_id), method).status_code == 404
    assert "No feed to show" in ask(f"/?feed={feed_id}").text


def test_other_faults_are_json_too(new_manager):
    ask = visitor(new_manager({"acme": {}}))
    response = ask("/feeds/acme/download", "POST")
    assert (response.status_code, response.json["error_code"]) == (422, "uri_missing")
    response = ask("/feeds", "PUT")
    assert (response.status_code, response.json["error_code"]) == (405, "method_not_allowed")
    assert "GET" in response.allow


@pytest.mark.parametrize("feed_id", ["a/b", "/a//b/", "a b?c#d%41+", "käse€", 'x"\r\nSet-Cookie: a=b\n', "-", "\0"])
def test_any_id_fits_in_a_path(new_manager, server, feed_id):
    ask, path = visitor(manager := new_manager({feed_id: server.script("/f", csv())})), quote(feed_id, safe="")
    assert ask(f"/feeds/{path}/download", "POST").json["feed_id"] == feed_id
    settled(manager, feed_id)
    assert ask(f"/feeds/{path}").json["feed_id"] == feed_id
    content = ask(f"/feeds/{path}/content")
    assert content.data == csv()
    header = content.headers["Content-Disposition"]
    assert re.fullmatch(r"""attachment; filename="[\w.-]+"(; filename\*=UTF-8''[\w.%-]+)?""", header, re.A)


@pytest.mark.parametrize("feed_id", ["..", "acme/history"])
def test_an_id_that_a_path_would_garble_goes_in_the_query(new_manager, feed_id):
    assert visitor(new_manager({feed_id: {}}))("/feeds/-", query_string={"id": feed_id}).json["feed_id"] == feed_id


# Content


def test_content_is_an_attachment_of_any_stored_version(acme):
    ask = visitor(manager := acme(csv(1), csv(2)))
    assert ask("/feeds/acme/content").json["error_code"] == "version_not_found"
    read(manager), read(manager)
    newest = ask("/feeds/acme/content")
    assert (newest.data, newest.content_length, newest.mimetype) == (csv(2), len(csv(2)), "application/octet-stream")
    assert (newest.headers["ETag"], newest.accept_ranges) == (f'"v2-{md5(csv(2))}"', "bytes")
    assert {ask(f"/feeds/acme/content?history={one}").data for one in (1, "v1", md5(csv(1)))} == {csv(1)}
    assert {ask(f"/feeds/acme/content?history={one}").status_code for one in (2, -1, "x", "9" * 5000)} == {404}
    head = ask("/feeds/acme/content", "HEAD", {"Range": "bytes=5-9"})
    assert (head.status_code, head.data, head.content_length) == (200, b"", len(csv(2)))


@pytest.mark.parametrize(
    ("feed_id", "body", "name"),
    [
        ("Müller & Söhne", csv(), "Müller & Söhne-v1.csv"),
        ("acme", b"<shop><item><id>1</id></item></shop>", "acme-v1.xml"),
        ("../a\\b:\u202e", b'[{"id": 1}]', "_a_b__-v1.json"),
        ("..", b"%PDF-1.7 and so on", "feed-v1.pdf"),
        ("€" * 255, csv(), "€" * 66 + "-v1.csv"),
    ],
)
def test_content_is_named_after_the_feed_and_its_format(new_manager, server, feed_id, body, name):
    read(manager := new_manager({feed_id: server.script("/f", body)}), feed_id)
    response = visitor(manager)("/feeds/-/content", query_string={"id": feed_id})
    assert parse_options_header(response.headers["Content-Disposition"]) == ("attachment", {"filename": name})
    assert response.data == body


def test_content_obeys_conditions_and_ranges_and_closes_its_file(acme, monkeypatch):
    ask = visitor(manager := acme(body := csv(30_000)))
    read(manager)
    opened, real = [], manager.get_feed
    monkeypatch.setattr(manager, "get_feed", lambda *a, **k: opened.append(real(*a, **k)) or opened[-1])
    etag = ask("/feeds/acme/content").headers["ETag"]
    for headers, code, expected in [
        ({"If-None-Match": etag}, 304, b""),
        ({"If-None-Match": etag, "Range": "bytes=0-1"}, 304, b""),
        ({"If-None-Match": '"other"'}, 200, body),
        ({"If-Match": '"other"', "Range": "bytes=5-9"}, 412, b""),
        ({"If-Match": '"other"'}, 412, b""),
        ({"If-Match": f"W/{etag}"}, 412, b""),
        ({"If-Match": "*"}, 200, body),
        ({"If-Match": "*", "Range": "bytes=5-9"}, 206, body[5:10]),
        ({"If-Match": f'"other", {etag}', "Range": "bytes=5-9"}, 206, body[5:10]),
        ({"If-Match": etag, "If-None-Match": etag}, 304, b""),
        ({"Range": "bytes=5-9"}, 206, body[5:10]),
        ({"Range": "bytes=9-", "If-Range": etag}, 206, body[9:]),
        ({"Range": "bytes=9-", "If-Range": f"W/{etag}"}, 200, body),
        ({"Range": "bytes=9-", "If-Range": '"other"'}, 200, body),
        ({"Range": "bytes=-7"}, 206, body[-7:]),
        ({"Range": "bytes=-9999999"}, 200, body),
        ({"Range": "bytes=0-1,5-6"}, 200, body),
        ({"Range": "lines=1-2"}, 200, body),
    ]:
        response = ask("/feeds/acme/content", headers=headers)
        assert (response.status_code, md5(response.data)) == (code, md5(expected)), headers
    beyond = ask("/feeds/acme/content", headers={"Range": f"bytes={len(body)}-"})
    assert (beyond.status_code, beyond.headers["Content-Range"]) == (416, f"bytes */{len(body)}")
    assert all(stream.closed for stream in opened)


def test_content_is_streamed(acme):
    read(manager := acme(body := b"x" * 3_000_000))
    with Client(make_app(manager, token=TOKEN)).get("/feeds/acme/content", headers=BEARER) as response:
        sizes = list(map(len, response.iter_encoded()))
    assert sum(sizes) == len(body)
    assert max(sizes) < 1_000_000


# Metrics


def test_metrics_give_age_size_and_failure_streak(acme, clock):
    ask = visitor(manager := acme(csv(), csv(), status(404)))
    assert samples(ask("/metrics")) == {("feedkit_feed_failure_streak", "acme"): 0, ("feedkit_feed_paused", "acme"): 0}
    for _ in range(4):
        manager.submit("acme").exception()
        clock(1000)
    manager.pause("acme")
    assert samples(ask("/metrics")) == {
        ("feedkit_feed_age_seconds", "acme"): pytest.approx(3000, abs=100),
        ("feedkit_version_age_seconds", "acme"): pytest.approx(4000, abs=100),
        ("feedkit_feed_size_bytes", "acme"): len(csv()),
        ("feedkit_feed_failure_streak", "acme"): 2,
        ("feedkit_feed_paused", "acme"): 1,
    }


def test_metrics_give_each_readers_lag(acme, clock):
    ask, slow = visitor(manager := acme(csv(1), csv(2))), 'slow"} 1\nfake{'

    def catch_up(reader):
        for update in manager.feed_cache.updates(reader):
            update.done()

    read(manager)
    catch_up(slow)
    read(manager)
    catch_up("quick")
    clock(1000)
    assert {key: value for key, value in samples(ask("/metrics")).items() if "reader" in key[0]} == {
        ("feedkit_reader_feeds_behind", slow): 1,
        ("feedkit_reader_lag_seconds", slow): pytest.approx(1000, abs=100),
        ("feedkit_reader_feeds_behind", "quick"): 0,
        ("feedkit_reader_lag_seconds", "quick"): 0,
    }


def test_hostile_ids_and_server_texts_stay_text(new_manager, server):
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as files:
        files.writestr("a.csv", csv())
        files.writestr("<img src=y>", csv())
    ids = [MARKUP, 'a"} 1\nfake{feed_id="\\', "\u202eevil", "lone\udc80"]
    manager = new_manager(dict.fromkeys(ids, server.script("/zip", archive.getvalue())))
    manager.submit(MARKUP).exception()
    ask = visitor(manager)
    assert listed(ask("/")) == [MARKUP, r'a"} 1\nfake{feed_id="' + "\\", r"lone\udc80", r"\u202eevil"]
    for query in {}, {"feed": MARKUP}, {"q": MARKUP}:
        assert "&lt;img src=y&gt;" in ask("/", query_string=query).text
    for key in "feed", "q", "state", "page":
        assert "<img" not in ask("/", query_string={key: MARKUP}).text
    assert {feed_id for _, feed_id in samples(ask("/metrics"))} == {*ids[:3], r"lone\udc80"}
    assert {feed["feed_id"] for feed in ask("/feeds").json} == set(ids)


# Mounting


def in_flask(app, prefix):
    import flask

    host = flask.Flask(__name__)
    host.wsgi_app = DispatcherMiddleware(host.wsgi_app, {prefix: app})
    return host


def in_django(app, prefix):
    from django.conf import settings
    from django.core.wsgi import get_wsgi_application

    if not settings.configured:
        settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], SECRET_KEY="test", LOGGING_CONFIG=None)
    return DispatcherMiddleware(get_wsgi_application(), {prefix: app})


def in_a_bare_server(app, prefix):
    def host(environ, start_response):
        while environ["SCRIPT_NAME"] != prefix:
            assert shift_path_info(environ)
        return app(environ, start_response)

    return host


@pytest.mark.parametrize("mount", [in_flask, in_django, in_a_bare_server])
@pytest.mark.parametrize("prefix", ["/feeds", "/ops/my feeds"])
def test_it_works_under_any_prefix(acme, mount, prefix):
    manager = acme(csv())
    with serving(mount(make_app(manager, token=TOKEN), prefix)) as url, requests.Session() as session:
        root, session.auth = url + quote(prefix), ("", TOKEN)
        assert session.post(f"{root}/feeds/acme/download", headers={"Origin": url}).status_code == 202
        settled(manager)
        assert session.get(f"{root}/feeds/acme/content").content == csv()
        for address in root, f"{root}/", f"{root}/?feed=acme":
            links = re.findall(r' (?:href|src|action|data-root)="((?!data:).*?)"', session.get(address).text)
            assert len(links) > 5
            for link in (urljoin(address, html.unescape(link)) for link in links):
                assert link.startswith(root)
                assert session.get(link).status_code == 200
