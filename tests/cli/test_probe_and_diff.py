"""`feedkit probe` and `feedkit diff`."""

import json
import shlex
import ssl
import sys

import pytest

from tests.support import csv
from tests.support.cli import ESCAPED, HOSTILE
from tests.support.http import Server, status
from tests.support.packing import zipped
from tests.support.shops import Shop, products
from tests.support.ssh import SftpSite

LATIN = "sku;name\n" + "".join(f"A{n};Gr\xf6\xdfe f\xfcr M\xe4nner\n" for n in range(30))


def table_in(out):
    return out[out.rindex("\n\n") :]


def test_the_table_that_a_probe_ends_in_makes_the_feed_work(run, server, tmp_path):
    url = server.script("/products.zip", zipped({"readme.txt": b"hello", "all [1].csv": LATIN.encode("cp1252")}))
    code, out, _ = run("probe", url)
    assert (code, "readme.txt (5 B)" in out, 'member = "all [[]1].csv"' in out) == (1, True, True)
    code, out, _ = run("probe", url, "--set", "member=all [[]1].csv")
    assert code == 0
    assert [
        text for text in ("table (csv)", "records:  30", "sku (a guess)", "A0;Gr\xf6\xdfe") if text not in out
    ] == []
    assert list(tmp_path.iterdir()) == []
    (tmp_path / "feedkit.toml").write_text('feed_cache = "cache"' + table_in(out))
    assert run("sync").code == 0
    first = json.loads(run("diff", "feed").out.splitlines()[0])
    assert (first["key"], first["new"]["name"]) == ("A0", "Gr\xf6\xdfe f\xfcr M\xe4nner")
    assert run("probe", "feed").out.endswith("# The feed needs no other settings.\n")


@pytest.mark.parametrize(
    ("step", "options", "line"),
    [
        (status(401), [], 'password = { env = "FEED_PASSWORD" }'),
        (status(401, {"WWW-Authenticate": "Bearer"}), [], "# oauth2 = {"),
        (b"<html>Sign in</html>", [], "# allow_html = true"),
        (b"7z\xbc\xaf\x27\x1c\0\4", [], "unpack = false"),
        (csv(), ["max_size=5"], "max_size = 5"),
        (csv(), ["key=sku"], "result:   feed_held: a diff could not read it: the table lacks the key 'sku'"),
        (csv(), ["username=me", "password=SECRET"], 'username = "me"\npassword = { env = "FEED_PASSWORD" }'),
        (csv(), ['headers={X-Key="SECRET"}'], 'headers = { X-Key = { env = "FEED_HEADERS_X_KEY" } }'),
        (status(403, body=f"no SECRET {HOSTILE}".encode()), [], f"  | no *** {ESCAPED[:31]}"),
        (csv(), ['headers={User-Agent="Mozilla/5.0"}'], 'headers = { User-Agent = "Mozilla/5.0" }\n'),
        (csv(), ['post_json={limit=500,fields=["sku"]}'], 'post_json = { limit = 500, fields = ["sku"] }\n'),
        (csv(), ["post_json={auth={a=1}}"], 'post_json = { auth = { a = { env = "FEED_POST_JSON_AUTH_A" } } }'),
        (
            csv(),
            ['client_cert={cert="a.pem",password="SECRET"}'],
            'client_cert = { cert = "a.pem", password = { env = "FEED_CLIENT_CERT_PASSWORD" } }',
        ),
        (status(404), [], "# For feedkit.toml. It does not work yet."),
        (zipped({"all-SECRET.csv": b"ab", "b": b"a"}), [], 'member = "all-*.csv"'),
        (zipped({HOSTILE: b"ab", "b": b"a"}), [], 'member = "[[]red]'),
    ],
)
def test_a_probe_names_the_settings_and_shows_no_secret(run, server, tmp_path, step, options, line):
    url = server.script("/feed", step) + "?key=SECRET"
    out = run("probe", url, *(f"--set={option}" for option in options)).out
    assert f"\n{line}" in out
    assert ("SECRET" in out.replace("FEED_SECRET", ""), out.replace("\n", "").isprintable()) == (False, True)
    assert 'location = { env = "FEED_URL" }' in out
    (tmp_path / "feedkit.toml").write_text('feed_cache = "cache"' + table_in(out))
    assert "never fetched" in run("status").out


@pytest.mark.filterwarnings("ignore:ssl.TLSVersion")
def test_a_probe_suggests_legacy_tls(run, ca):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ca.issue_cert("127.0.0.1").configure_cert(context)
    context.set_ciphers("ALL:@SECLEVEL=0")
    context.minimum_version = context.maximum_version = ssl.TLSVersion.TLSv1
    with Server(context) as server:
        assert "\nlegacy_tls = true\n" in run("probe", server.url, "--set", f"verify={ca.path}").out


def test_a_probe_leaves_it_to_a_person_to_trust_a_host_key(run, tmp_path):
    with SftpSite(tmp_path) as site:
        out = run("probe", site.url("a.csv"), "--set=username=me", "--set=password=SECRET").out
    assert f'\n# host_key = "{site.settings["host_key"]}"' in out


def test_a_probe_of_an_id_takes_settings_and_prints_json(run, configure, server, tmp_path):
    configure({"acme": [status(404)]})
    code, out, _ = run("probe", "acme", "--json")
    assert (code, json.loads(out)["error_code"]) == (1, "feed_not_found")
    code, out, _ = run("probe", "acme", "--json", "--set", f"location={server.script('/new', csv())}")
    assert (code, json.loads(out)["records"]) == (0, 3)
    assert (run("probe", "acne").code, (tmp_path / "cache").exists()) == (2, False)


def test_a_table_for_another_location_is_not_offered_as_a_second_one(run, configure, server):
    configure({"acme": [csv()]})
    out = run("probe", "acme", "--set", f"location={server.script('/new', csv())}#SECRET").out
    assert ("# Put these into the table [feeds.acme]" in out, "\n[feeds" in out, "SECRET" in out) == (
        True,
        False,
        False,
    )


@pytest.mark.parametrize("has_config", [False, True])
def test_a_probe_of_an_address_without_its_scheme_says_so(run, configure, has_config):
    if has_config:
        configure({})
    code, _, err = run("probe", "shop.example/feed?key=SECRET")
    assert (code, "https://" in err, "SECRET" in err) == (2, True, False)


@pytest.mark.parametrize("command", ["probe", "get"])
def test_a_variable_that_has_lost_its_quotes_is_not_sent_as_the_password(run, server, command):
    code, _, err = run(command, server.url, "--set", "password={env=NAME}")
    assert (code, "quotes" in err, server.requests) == (2, True, [])


OLD = b"sku,name,price\nA,apple,1\nB,banana,2\nC,cherry,3\n"
NEW = b"sku,name,price\nA,apple,1\nB,banana,5\nD,\x1b[2Jdate,4\n"


@pytest.fixture
def three_downloads(run, configure):
    """v1 is OLD, v2 is NEW, and the third is held."""
    configure({"acme": [OLD, NEW, b"sku,name,price\n"]}, cooldown=0)
    for _ in range(3):
        run("sync")


@pytest.mark.usefixtures("three_downloads")
def test_diff_gives_json_lines_to_a_pipe_and_never_guesses(run):
    for options, expected in {
        "": ["added None", "added None", "removed None", "removed None"],
        "--key sku": ["added D", "changed B", "removed C"],
        "--key sku --old 0 --new v1": ["added C", "changed B", "removed D"],
        "--key sku --old none": ["added A", "added B", "added D"],
        "--key sku --new held": ["removed A", "removed B", "removed D"],
        "--key sku --new 1": ["added A", "added B", "added C"],
    }.items():
        code, out, _ = run("diff", "acme", *options.split())
        changes = sorted("{change} {key}".format(**json.loads(line)) for line in out.splitlines())
        assert (code, changes) == (0, expected), options
    for words, code in {"acme --old v9": 1, "acme --key no": 1, "acne": 2}.items():
        assert run("diff", *words.split())[:2] == (code, "")


@pytest.mark.usefixtures("three_downloads")
def test_diff_gives_a_person_an_overview(run, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    lines = run("diff", "acme").out.splitlines()
    assert lines[1] == "records: 3 before, 3 after; 1 added, 1 changed, 1 removed"
    assert lines[2].startswith("key: sku (a guess")
    assert [line for line in lines[3:] if line] == [
        "changed fields: price (1)",
        *("added:", r'  D  name: "\u001b[2Jdate", price: "4"'),
        *("changed:", '  B  price: "2" -> "5"'),
        *("removed:", '  C  name: "cherry", price: "3"'),
    ]
    assert "key: name\n" in run("diff", "acme", "--key", "name").out
    assert run("diff", "acme", "--json").out.startswith('{"change"')


def test_diff_of_one_stored_version_explains_itself_and_ends_quietly_on_a_closed_pipe(run, configure, spawn):
    configure({"acme": [csv(), csv(5000)]}, cooldown=0, history=1)
    run("sync")
    code, out, err = run("diff", "acme")
    assert (code, out.count('"added"'), "count as added" in err) == (0, 3, True)
    run("sync")
    code, out, err = run("diff", "acme")
    assert (code, out, "--old none" in err) == (1, "", True)
    process = spawn("diff", "acme", "--old", "none")
    assert json.loads(process.stdout.readline())["change"] == "added"
    process.stdout.close()
    assert (process.wait(60), process.stderr.read()) == (0, "")


TWO_LISTS = {"products": [{"sku": n // 2, "size": n % 2} for n in range(20)] + [{}], "parts": [{"a": 1, "b": 2}]}


def test_a_probe_suggests_a_key_of_several_fields_and_the_lists_that_are_not_read(run, server):
    products = TWO_LISTS | {"products": TWO_LISTS["products"][:-1]}
    code, out, _ = run("probe", server.script("/feed", json.dumps(products).encode()))
    assert (code, "\nkey:      sku, size (a guess)\nnot read: parts\n" in out) == (0, True)
    assert 'key = ["sku", "size"]  # a guess\n# records = ["products", "parts"]' in table_in(out)


def test_a_diff_takes_several_fields_and_tells_what_it_left_out(run, configure, server, monkeypatch, caplog):
    configure({"acme": [json.dumps(TWO_LISTS).encode()]})
    run("sync")
    for key in ["--key", "sku", "--key", "size"], ["--key", '["sku", "size"]']:
        code, out, err = run("diff", "acme", *key)
        assert (code, json.loads(out.splitlines()[-1])["key"], "not read: parts" in err) == (0, [9, 1], True)
    assert "1 record is left out, on line 1" in caplog.text
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    out = run("diff", "acme", *key).out
    assert "\nkey: sku, size\n1 record is left out, on line 1: " in out
    assert "\nnot read: parts; " in out


def test_a_diff_for_people_guesses_the_encoding_and_says_so(run, configure, server, monkeypatch):
    configure({"acme": [LATIN.encode("cp1252")]})
    run("sync")
    assert run("diff", "acme").code == 1
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    out = run("diff", "acme").out
    assert ("encoding: cp1252 (a guess" in out, "Größe" in out) == (True, True)


def test_status_held_has_the_evidence_and_a_command_that_works(run, configure, server):
    free = csv(30).replace(b"9.99", b"0")
    configure({"my shop": [csv(30), free], "fine": [csv()]})
    run("sync")
    run("sync", "--force")
    first, facts, _, publish = run("status", "--held").out.splitlines()
    assert first == "my shop: `price` is 0 in 30 of 30 records, and was in none"
    assert "v1 is served" in facts
    assert [one["hold"]["field"] for one in json.loads(run("status", "--held", "--json").out)] == ["price"]
    assert run(*shlex.split(publish)[2:]).out == "my shop: published v2\n"
    assert run("status", "--held").out == ""


def test_a_probe_of_a_first_page_suggests_pages(run, server, tmp_path):
    out = run("probe", Shop(server, "woocommerce", products(250)).url).out
    assert "result:   feed_held: it is only the first of several pages" in out
    (tmp_path / "feedkit.toml").write_text('feed_cache = "cache"' + table_in(out))
    assert [text in run("probe", "feed").out for text in ("result:   ok", "records:  250")] == [True, True]


@pytest.mark.parametrize(
    ("names", "pattern"),
    [
        (["sitemap.xml", "terms.pdf", "prices-2026-01-30.csv.gz", "prices-2026-01-31.csv.gz"], "prices-*.csv.gz"),
        (["x9SECRETq7Zk.csv?key=SECRET"], "*.csv"),
    ],
)
def test_a_probe_of_a_page_suggests_its_likely_link(run, server, tmp_path, names, pattern):
    server.script("/files/" + names[-1].partition("?")[0], csv())
    page = "<html>" + "".join(f'<a href="/files/{name}">a</a>' for name in names)
    table = table_in(run("probe", server.script("/feed", page.encode())).out)
    assert (f'link = "{pattern}"' in table, "SECRET" in table) == (True, False)
    (tmp_path / "feedkit.toml").write_text('feed_cache = "cache"' + table)
    assert run("get", "feed").out == csv().decode()


def test_a_probe_of_s3_repeats_its_endpoint(run, server):
    out = run("probe", "s3://shop/feed.csv", "--set", f"endpoint={server.url}").out
    assert f'location = "s3://shop/feed.csv"\nendpoint = "{server.url}"' in out


def test_a_probe_suggests_a_client_certificate(run, ca):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=ca.path)
    ca.issue_cert("127.0.0.1").configure_cert(context)
    context.verify_mode, context.maximum_version = ssl.CERT_REQUIRED, ssl.TLSVersion.TLSv1_2
    with Server(context) as server:
        assert '\n# client_cert = "client.pem"' in run("probe", server.url, "--set", f"verify={ca.path}").out
