"""Finds the proxy that the environment names for an address, and explains its failures.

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


def manager_for(at: Location, options: dict[str, Any]) -> urllib3.ProxyManager | None:
    """Return a pool manager that goes through the proxy for `at`, or None if there is no such proxy."""
    if not (url := select_proxy(f"{at}/", get_environ_proxies(f"{at}/"))):
        return None
    url = url if "://" in url else f"http://{url}"
    if url.lower().startswith("https"):
        options = options | {"proxy_ssl_context": tls.context(True, "http")}
    try:
        username, password = get_auth_from_url(url)
        proxy_login = {"Proxy-Authorization": login.basic(username, password)} if username else {}
        return urllib3.ProxyManager(url, proxy_headers=proxy_login, **options)
    except ValueError:
        raise ConfigError("the proxy is not an http:// or https:// address", advice=f"check {_variables(at)}") from None


def name(address: urllib3.util.Url) -> str:
    """Name a proxy without its login."""
    return f"the proxy {address.scheme}://{address.netloc}"


def failure(error: BaseException, proxy: str, at: Location, settings: Settings) -> FeedError:
    """Explain a failure to connect to the proxy, or to have it open a tunnel to `at`."""
    for cause in failures.causes_of(error):
        if status := re.match(r"Tunnel connection failed: (\d{3})", str(cause)):  # urllib3 gives it in no other form
            return refusal(int(status[1]), proxy, at)
    general = failures.to_feed_error(error, proxy, settings)
    # A feed's own TLS settings do not apply to the proxy, so the general advice is left out.
    advice = "add its CA to REQUESTS_CA_BUNDLE" if isinstance(general, UntrustedSource) else f"check {_variables(at)}"
    return general.replace(advice=advice, setting=None, value=None)


def refusal(status: int, proxy: str, at: Location) -> FeedError:
    answer = f"{proxy} answered {headers.status_line(status)} when asked for {at}"
    if status == 407:
        return SourceUnavailable(answer, advice=f"check the login in {_variables(at)}")
    if headers.is_temporary(status):
        return SourceUnavailable(answer, advice="check the address, or try later", transient=True)
    return SourceUnavailable(answer, advice="ask its owner for access, or add the host to no_proxy")


def _variables(at: Location) -> str:
    return f"{at.scheme}_proxy or all_proxy"
