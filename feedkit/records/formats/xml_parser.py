"""Loads lxml, and sets it up so that it loads nothing from files or the network."""

from __future__ import annotations

import functools
from contextlib import suppress
from typing import Any

from feedkit.errors import ConfigError
from feedkit.records.text import BLANK

Element = Any  # lxml's stubs lack much of what is used here

TO_ASCII = bytes(range(128)) + b"x" * 128  # for a look at the tags while the encoding is not known
NO_OUTSIDE = {"resolve_entities": False, "no_network": True, "load_dtd": False, "collect_ids": False}
ONLY_ELEMENTS = {**NO_OUTSIDE, "remove_comments": True, "remove_pis": True}


@functools.cache
def etree() -> Any:
    """lxml loads into only one interpreter of a process. Importing it on first use keeps other feeds working."""
    try:
        from lxml import etree
    except ImportError as error:
        advice = "under mod_wsgi, set `WSGIApplicationGroup %{GLOBAL}`, or give each app its own daemon process"
        raise ConfigError(f"checking XML needs lxml, which cannot be loaded ({error})", advice=advice) from None
    return etree


def root_of(head: bytes) -> Element | None:
    """As much of the document as its first bytes hold, despite any errors."""
    with suppress(etree().XMLSyntaxError):
        parser = etree().XMLParser(recover=True, encoding="utf-8", **ONLY_ELEMENTS)
        return etree().fromstring(head.lstrip(BLANK).translate(TO_ASCII), parser)
    return None


def begins_as_xml(head: bytes) -> bool:
    head = head.strip(BLANK)
    if head.startswith(b"<?xml"):
        return True
    if not head.startswith(b"<") or (root := root_of(head)) is None:
        return False
    # Without a declaration it takes more than a tag: <TICKER>,<DATE> is a table's header, and <b>Hat</b>;9 is a row.
    if not len(root):
        with suppress(etree().XMLSyntaxError):
            return etree().fromstring(head.translate(TO_ASCII), etree().XMLParser(**ONLY_ELEMENTS)) is not None
        return False
    gap = root.text or ""  # between the first two tags
    if gap.strip():
        return False
    if root.attrib or root.nsmap:
        return True
    return (not gap or "\n" in gap) and (b"</" in head or b"/>" in head)
