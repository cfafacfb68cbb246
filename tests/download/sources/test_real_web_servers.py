"""HTTP against Debian's Apache and Squid."""

import signal

import pytest

import feedkit
from tests.support import csv, free_port, read, until
from tests.support.daemons import Daemon, open_folder, program, unprivileged
from tests.support.sites import put

pytestmark = pytest.mark.services

FEED, OTHER = csv(1000), csv(1000, "b")
DAY = 86400
APACHE = """
ServerName localhost
Listen 127.0.0.1:{port}
DefaultRuntimeDir {site}
PidFile {site}/apache.pid
ErrorLog {site}/apache.log
CustomLog {site}/statuses.log %>s
User nobody
Group nogroup
DocumentRoot {site}/files
LoadModule mpm_event_module /usr/lib/apache2/modules/mod_mpm_event.so
LoadModule authz_core_module /usr/lib/apache2/modules/mod_authz_core.so
LoadModule deflate_module /usr/lib/apache2/modules/mod_deflate.so
SetOutputFilter DEFLATE
"""
# The rule for freshness is that of Squid's stock config.
SQUID = """
http_port 127.0.0.1:{port}
refresh_pattern . 0 20% 4320
visible_hostname localhost
pid_filename none
cache_log /dev/null
access_log none
netdb_filename none
pinger_enable off
dns_nameservers 127.0.0.1
{access}
"""
SQUID_LOGIN = """
auth_param basic program /usr/lib/squid/basic_fake_auth
acl known proxy_auth merchant
http_access allow known
"""


@pytest.fixture
def site():
    with open_folder() as folder:
        put(folder / "files/feed.csv", FEED, age=30 * DAY)
        yield folder


@pytest.fixture
def apache(site):
    port = free_port()
    (site / "apache.conf").write_text(APACHE.format(site=site, port=port))
    with Daemon([program("apache2"), "-f", site / "apache.conf", "-DFOREGROUND"], port):
        yield f"http://127.0.0.1:{port}/feed.csv"


def statuses(site, count):
    until(lambda: len((site / "statuses.log").read_text().split()) >= count)
    return (site / "statuses.log").read_text().split()


class Squid(Daemon):
    def __init__(self, site, access="http_access allow localhost"):
        port = free_port()
        (site / "squid.conf").write_text(SQUID.format(port=port, access=access))
        command = [program("squid"), "-N", "-n", f"feedkit{port}", "-f", site / "squid.conf"]
        super().__init__(command, port, cwd=site, **unprivileged())

    def stop(self, how=signal.SIGKILL):  # it would wait half a minute for its clients
        return super().stop(how)


def test_apache_with_mod_deflate_answers_an_unchanged_feed_with_304(apache, site, new_manager):
    manager = new_manager({"acme": apache}, defaults={"cooldown": 0})
    assert read(manager) == read(manager) == FEED
    put(site / "files/feed.csv", OTHER)
    assert read(manager) == OTHER
    assert statuses(site, 3) == ["200", "304", "200"]


def test_squid_never_answers_from_its_cache_without_asking(apache, site, new_manager, monkeypatch):
    with Squid(site) as squid:
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{squid.port}")
        manager = new_manager({"acme": apache}, defaults={"cooldown": 0, "unpack": False})
        assert read(manager) == read(manager) == FEED
        put(site / "files/feed.csv", OTHER, age=20 * DAY)
        assert read(manager) == OTHER
        put(site / "files/feed.csv", FEED, age=20 * DAY)  # with the same size and date, and so the same ETag
        assert read(manager, force_download=True) == FEED
        assert statuses(site, 4) == ["200", "304", "200", "200"]


def test_squid_that_wants_a_login_is_named_and_the_advice_works(site, tls_server, ca, new_manager, monkeypatch):
    feeds = {"acme": {"location": tls_server.script("/feed", FEED), "verify": ca.path, "cooldown": 0}}
    with Squid(site, SQUID_LOGIN) as squid:
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{squid.port}")
        with pytest.raises(feedkit.SourceUnavailable, match=f"the proxy .*:{squid.port} answered 407.*https_proxy"):
            read(new_manager(feeds))
        monkeypatch.setenv("https_proxy", f"http://merchant:sesame@127.0.0.1:{squid.port}")
        assert read(new_manager(feeds)) == FEED
