"""Reads OpenSSH's known_hosts files. Runs on a worker thread.

paramiko's own reader fails on a file that has a marker such as @revoked.
"""

from __future__ import annotations

import base64
import fnmatch
import hmac
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from feedkit.settings.location import Location

FILES = ("~/.ssh/known_hosts", "/etc/ssh/ssh_known_hosts")


def known_keys(at: Location) -> dict[str, str]:
    """The keys on record for a server, in base64, each with its type."""
    host = at.host if at.port == 22 else f"[{at.host}]:{at.port}"
    keys, revoked = {}, set()
    for fields in _lines():
        match fields:
            case ["@revoked", _, _, key, *_]:
                revoked.add(key)
            case [names, key_type, key, *_] if names[0] not in "#@":
                hits = [name for name in names.split(",") if _is_host(name.removeprefix("!"), host)]
                if hits and not any(name.startswith("!") for name in hits):
                    keys[key] = key_type
    return {key: key_type for key, key_type in keys.items() if key not in revoked}


def _lines() -> Iterator[list[str]]:
    for path in FILES:
        with suppress(OSError):
            yield from map(str.split, Path(os.path.expanduser(path)).read_text("latin-1").split("\n"))


def _is_host(name: str, host: str) -> bool:
    if name.startswith("|1|"):
        with suppress(ValueError):
            salt, digest = map(base64.b64decode, name[3:].split("|"))
            return hmac.digest(salt, host.encode(), "sha1") == digest
    return fnmatch.fnmatchcase(host, name.lower().replace("[", "[[]"))
