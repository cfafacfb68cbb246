"""Keeps OAuth2 access tokens in memory. Worker threads share one TokenStore."""

from __future__ import annotations

import threading
import time
from collections.abc import Hashable

import attrs
import cachetools

from feedkit.errors import ErrorFields

MOST_CLIENTS = 10_000


@attrs.define(repr=False)
class TokenSlot:
    """One client's token. A thread holds `lock` while it renews the token, so that the others wait and use it too."""

    token: str = ""
    renew_at: float = 0
    refresh_token: str = ""  # the latest that the endpoint has given in place of the configured one
    secret_in_body: bool = False  # whether the token endpoint has refused a Basic login and accepted this
    refusal: ErrorFields | None = None  # of the last refused login
    refused_at: float = 0
    lock: threading.Lock = attrs.Factory(threading.Lock)

    def usable_token(self, rejected: str) -> str:
        return self.token if time.time() < self.renew_at and self.token != rejected else ""


class TokenStore:
    def __init__(self) -> None:
        self._slots: cachetools.LRUCache[Hashable, TokenSlot] = cachetools.LRUCache(MOST_CLIENTS)
        self._lock = threading.Lock()

    def slot(self, client: Hashable) -> TokenSlot:
        with self._lock:
            return self._slots.setdefault(client, TokenSlot())
