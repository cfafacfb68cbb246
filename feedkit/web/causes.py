"""Rewords an error for people who don't know feedkit's settings. Runs on the server's request thread.

An error puts the names of settings and fields in backticks. A supplier's names of files stand in quotes, and may hold
any character.
"""

from __future__ import annotations

import re

import attrs

from feedkit.errors import ErrorFields, problem_text

# By error code. The error's finding is added to these.
SUPPLIER_FAULTS = {
    "feed_not_found": "The feed's file was not found",
    "feed_not_changed": "The feed is no longer being updated",
    "multiple_files_in_zip": "It is not clear which file is the feed",
    "feed_empty": "The feed has no data",
    "feed_too_large": "The feed is too large",
    "permission_denied": "Access to the feed was refused",
    "login_failed": "The login was not accepted",
    "broken_pipe": "The download did not complete",
    "source_unavailable": "The server did not deliver the feed",
    "untrusted_source": "The connection is not safe",
    "invalid_content": "The file is not a usable feed",
    "feed_held": "The new file looks wrong",
    "feed_shrank": "The new file looks wrong",
}
# These stand alone, because their findings are about our own side.
OWN_FAULTS = {
    "uri_missing": "No address has been set up for this feed",
    "config_error": "This feed is set up wrongly on our side",
    "cache_error": "Our own storage has a fault",
    "interrupted": "The download was interrupted on our side",
    "cancelled": "The download was cancelled",
    "feed_paused": "The feed is paused",
    "download_still_running": "A download of this feed is running. Wait for it, or cancel it",
    "version_not_found": "That file is no longer stored",
    "conflict": "Nothing was published, because what you saw is no longer the held download or the newest version",
    "unauthorized": "You are not logged in, or your login does not allow this",
    "forbidden": "This is not allowed from here",
    "not_found": "There is no such page",
}

NOT_CONFIGURED = "This feed is not configured on our side."

# As `repr` writes it. The apostrophe in "version's" opens no quote.
_QUOTED = re.compile(r"""(?<!\w)(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")""")


@attrs.frozen
class Cause:
    sentence: str  # names no setting, and can be passed on to the supplier
    advice: str  # the rest of the message, for whoever looks after the config
    is_ours: bool = False  # so only the advice says what has happened


def explain(code: str, error: ErrorFields) -> Cause:
    if code not in SUPPLIER_FAULTS:
        return Cause(OWN_FAULTS.get(code, "Something went wrong") + ".", problem_text(error), is_ours=True)
    if error["own_fault"]:
        return Cause("There is a fault on our side.", problem_text(error), is_ours=True)
    finding = '"'.join(split_outside_quotes(error["finding"], "`"))
    return Cause(f"{SUPPLIER_FAULTS[code]}: {finding}.", problem_text({**error, "finding": ""}))


def split_outside_quotes(text: str, separator: str) -> list[str]:
    masked = _QUOTED.sub(lambda quoted: "_" * len(quoted[0]), text)
    parts, start = [], 0
    for part in masked.split(separator):
        parts.append(text[start : start + len(part)])
        start += len(part) + len(separator)
    return parts
