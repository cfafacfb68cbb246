"""Writes the TOML table that ends the output of `feedkit probe`. Runs on the main thread.

The table holds no secret, as people paste such output into tickets. It names environment variables in their place.
"""

from __future__ import annotations

import glob
import json
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from feedkit import ProbeResult
from feedkit.config.file import is_secret
from feedkit.download.masking import MASK
from feedkit.download.probe.run import ProbeReport
from feedkit.download.secrets import may_be_secret, may_hold_a_key
from feedkit.settings.feed import DECLARED

# The settings that need a person's decision: a value, in case the error gives none, and a comment.
_TO_DECIDE = {
    "host_key": ('"SHA256:..."', "once the supplier has confirmed it"),
    "client_cert": ('"client.pem"', "the certificate and key that the supplier gave you"),
    "strict": ("false", "see the result above"),
    "allow_html": ("true", "only if this page really is the feed"),
    "allow_empty": ("true", "only if an empty feed is normal"),
    "allow_private": ("true", "only if you trust whoever gives this address"),
    "max_size": ('"50GB"', "above the feed's size"),
    "timeout": ('"10m"', "if the server needs that long to answer"),
    "deadline": ('"12h"', "if the transfer needs that long"),
    "verify": ('"supplier-ca.pem"', "a file with the certificate of the supplier's CA"),
}


class _Line(NamedTuple):
    key: str
    value: str  # in TOML
    comment: str = ""
    is_active: bool = True  # a setting that needs a person's decision is written as a comment

    def __str__(self) -> str:
        line = f"{self.key} = {self.value}" + (f"  # {self.comment}" if self.comment else "")
        return line if self.is_active else f"# {line}"


def suggested_table(
    findings: ProbeReport, result: ProbeResult, given: Mapping[str, object], url: str | None
) -> list[str]:
    """For a URL, a whole feed. For an id, the settings to add to its table. `given` are those from --set."""
    name = _name_for(findings) if url else findings.feed_id
    prefix = re.sub(r"[^A-Z0-9]+", "_", name.upper()).strip("_")
    prefix = prefix if prefix[:1].isalpha() else f"FEED_{prefix}".rstrip("_")
    if url:
        given = {"location": url, **given}
    lines = {key: _given_line(findings, key, value, prefix) for key, value in given.items()}
    as_given = dict(lines)
    for line in (*_for_error(findings, result, prefix), *_for_content(findings, result)):
        may_replace_given = line.is_active and DECLARED[line.key].may_be_shown
        if may_replace_given or line.key not in lines:
            lines[line.key] = line
    if not lines:
        return ["# The feed needs no other settings." if result["ok"] else "# No setting is known to help."]
    table = f"[feeds.{_key(name)}]"
    purpose = "For feedkit.toml." if url else f"Put these into the table {table} in feedkit.toml."
    if not result["ok"]:
        purpose += " It does not work yet." if lines == as_given else " Try them first with --set KEY=VALUE."
    heading = [table] if url else []  # a configured feed has its table, and a second one would break the file
    return [f"# {purpose}", *heading, *map(str, lines.values())]


def _name_for(findings: ProbeReport) -> str:
    """An id from the host's name: shop for www.shop.example."""
    labels = findings.settings.location.host.split(".") if findings.settings else []
    names = [label for label in labels[:-1] if label not in ("www", "ftp", "sftp", "co", "com")]
    return names[-1] if names and not names[-1].isdecimal() else "feed"


def _given_line(findings: ProbeReport, key: str, value: object, prefix: str) -> _Line:
    settings, declared = findings.settings, DECLARED[key]
    if key == "username":  # without a password, it may be a key
        return _Line(key, _toml(value)) if settings and settings.password else _Line(key, '"..."', "as you gave it")
    if declared.names_files and isinstance(value, dict) and isinstance(value.get("password"), str):
        return _Line(key, _toml(value | {"password": _variable(prefix, key, "password")}), "put the password there")
    if declared.names_files or not declared.may_hold_secrets or is_secret(value):
        return _Line(key, _toml(value))
    if key == "location":
        if settings and not may_hold_a_key(settings.location) and "#" not in str(value):
            return _Line(key, _toml(value))
        return _Line(key, _toml(_variable(prefix, "url")), "the address may hold a key, so put it into this variable")
    hidden = _without_secrets(value, f"{prefix}_{key}", [])
    return _Line(key, _toml(hidden), "" if hidden == value else "put the value there")


def _without_secrets(value: object, variable: str, names: list[str]) -> object:
    """Name an environment variable in the place of each value that may be secret. `names` lead to it in its table."""
    if is_secret(value) or isinstance(value, bool):
        return value
    if isinstance(value, dict):
        return {name: _without_secrets(inner, f"{variable}_{name}", [*names, name]) for name, inner in value.items()}
    if isinstance(value, list):
        return [_without_secrets(inner, f"{variable}_{number}", names) for number, inner in enumerate(value, 1)]
    return value if names and not may_be_secret(names, str(value)) else _variable(variable)


def _variable(*words: str) -> dict[str, str]:
    return {"env": re.sub(r"[^A-Z0-9]+", "_", "_".join(words).upper())}


def _for_error(findings: ProbeReport, result: ProbeResult, prefix: str) -> Iterator[_Line]:
    error, settings = findings.error, findings.settings
    if not (error and (key := error.setting)):
        return
    if key == "member" and result["members"]:
        _, largest = max(zip(findings.transcript.members.values(), result["members"], strict=False))
        pattern = "*".join(map(glob.escape, largest.split(MASK)))
        pattern = "".join(char if char.isprintable() else "?" for char in pattern)
        yield _Line("member", _toml(pattern), "the largest file; if its name changes, use a * in it")
    elif key == "oauth2":
        client = {
            "token_url": "https://auth.example/token",
            "client_id": "...",
            "client_secret": _variable(prefix, "secret"),
        }
        yield _Line("oauth2", _toml(client), "if the supplier gave you a client id", is_active=False)
        header = {"Authorization": _variable(prefix, "authorization")}
        yield _Line("headers", _toml(header), 'if it gave you a token: "Bearer TOKEN"', is_active=False)
    elif key == "username" and not (settings and (settings.username or settings.password)):
        yield _Line("username", '"..."', "from the supplier")
        yield _Line("password", _toml(_variable(prefix, "password")))
    elif key == "pages" and not error.value:
        yield _Line(key, "false", "only if the first page is all that you want", is_active=False)
    elif key == "link" and error.value:
        yield _Line(key, error.value, "a guess")
    elif key in _TO_DECIDE:
        example, comment = _TO_DECIDE[key]
        yield _Line(key, error.value or example, comment, is_active=False)
    elif error.value:
        is_certain = not error.transient
        yield _Line(key, error.value, "" if is_certain else "see the result above", is_certain)


def _for_content(findings: ProbeReport, result: ProbeResult) -> Iterator[_Line]:
    found, settings = findings.description, findings.record_settings
    if not found or result["error_code"] == "invalid_content":
        return
    if found.needs_encoding and found.encoding and found.encoding != settings.encoding:
        yield _Line("encoding", _toml(found.encoding), "a guess")
    if result["key"] and (not settings.key or found.key_problem):
        yield _Line("key", _toml(result["key"]), "a guess")
    if unread := result["unread_lists"]:
        lists = [*found.lists, *unread] if found.extension != "xlsx" else unread[:1]
        comment = "if those are records too" if found.extension != "xlsx" else "to read that sheet instead"
        yield _Line("records", _toml(lists if len(lists) > 1 else lists[0]), comment, is_active=False)


def _key(name: str) -> str:
    return name if re.fullmatch(r"[\w-]+", name, re.A) else _toml(name)


def _toml(value: object) -> str:
    """Write a value on one line, with an escape for each character that a terminal might act on."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_key(name)} = {_toml(inner)}" for name, inner in value.items()) + " }"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    text = json.dumps(value, ensure_ascii=False, default=str)
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in text)
