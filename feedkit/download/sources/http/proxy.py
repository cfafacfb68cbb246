"""Finds the proxy that the feed or the environment names for an address, and explains its failures.

Runs on the thread that sends the request, usually a worker thread.
"""

from __future__ import annotations

import re
from typing import Any

import urllib3
from requests.utils import get_auth_from_url, get_environ_proxies, select_proxy

from feedkit.download.sources import failures, tls
from feedkit.download.sources.http import headers, login
from feedkit.errors import ConfigError, FeedError, SourceUnavailable, UntrustedSource
from feedkit.settings.feed import Settings
from feedkit.settings.location import Location
from feedkit.settings.suppliers import ProxySetting


def manager_for(at: Location, feeds_proxy: ProxySetting, options: dict[str, Any]) -> urllib3.ProxyManager | None:
    """Return a pool manager that goes through the proxy for `at`, or None if there is no such proxy."""
    if feeds_proxy:
        url, username, password = str(feeds_proxy), feeds_proxy.username, feeds_proxy.password
    elif feeds_proxy is None and (found := select_proxy(f"{at}/", get_environ_proxies(f"{at}/"))):
        url = found if "://" in found else f"http://{found}"
        username, password = get_auth_from_url(url)
    else:
        return None
    if url.lower().startswith("https"):
        context = tls.context(True, "http")
        options = options | {"proxy_ssl_context": context}
        if at.scheme == "http":  # before 2.8, urllib3 uses that only for a tunnel
            options |= {"ssl_context": context}
    try:
        proxy_login = {"Proxy-Authorization": login.basic(username, password or "")} if username else {}
        return urllib3.ProxyManager(url, proxy_headers=proxy_login, **options)
    except ValueError:
        finding = "the proxy is not an http:// or https:// address"
        raise ConfigError(finding, advice=f"check {_where_named(at, feeds_proxy)}") from None


def name(address: urllib3.util.Url) -> str:
    """Name a proxy without its login."""
    return f"the proxy {address.scheme}://{address.netloc}"


def failure(error: BaseException, proxy: str, at: Location, settings: Settings) -> FeedError:
    """Explain a failure to connect to the proxy, or to have it open a tunnel to `at`."""
    for cause in failures.causes_of(error):
        if status := re.match(r"Tunnel connection failed: (\d{3})", str(cause)):  # urllib3 gives it in no other form
            return refusal(int(status[1]), proxy, at, settings)
    general = failures.to_feed_error(error, proxy, settings)
    # A feed's own TLS settings do not apply to the proxy, so the general advice is left out.
    advice = f"check {_where_named(at, settings.proxy)}"
    if isinstance(general, UntrustedSource):
        advice = "add its CA to REQUESTS_CA_BUNDLE"
    return general.replace(advice=advice, setting=None, value=None)


def refusal(status: int, proxy: str, at: Location, settings: Settings) -> FeedError:
    answer = f"{proxy} answered {headers.status_line(status)} when asked for {at}"
    if status == 407:
        return SourceUnavailable(answer, advice=f"check the login in {_where_named(at, settings.proxy)}")
    if headers.is_temporary(status):
        return SourceUnavailable(answer, advice="check the address, or try later", transient=True)
    without_it = "set `proxy = false`" if settings.proxy else "add the host to no_proxy"
    return SourceUnavailable(answer, advice=f"ask its owner for access, or {without_it}")


def _where_named(at: Location, feeds_proxy: ProxySetting) -> str:
    return "`proxy`" if feeds_proxy else f"{at.scheme}_proxy or all_proxy"
