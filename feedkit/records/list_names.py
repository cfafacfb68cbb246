"""What the names in an XML or JSON document say about its lists. Any thread may use this module."""

from __future__ import annotations

import re

from feedkit.records.outline import ANY_KEY, ITEM, RecordPath, has_usual_name

PRODUCT_CONTAINERS = {"articles", "offers", "products"}
CONTAINERS = {*PRODUCT_CONTAINERS, "data", "entries", "features", "items", "records", "results", "rows"}

# The lists that shops and news feeds have beside their records.
_SIDE_LIST = re.compile(
    r"categor(?:y|ies)|currenc(?:y|ies)|links?|authors?|contributors?"
    r"|catalog_structure|classification_\w+|feature_(?:system|group)|\w+_to_cataloggroup_map",  # BMEcat
    re.I,
)
_SET_APART = re.compile(
    r"delet|remov|discontinu|expired|inactive|archive|sold(?!er|ier)|withdrawn|cancel|disabled|unavailable|hidden"
    r"|draft|exclu[ds]e|block(?:ed|list)|whitelist|blacklist|related|featured|recommend|suggest|similar"
    r"|allow(?:ed|list|(?![a-z]))",  # not "halloween"
    re.I,
)


def names_in(path: RecordPath) -> list[str]:
    return [step for step in path if step not in (ITEM, ANY_KEY)]


def item_name(path: RecordPath) -> str:
    """The name of an XML record, or of the array that holds JSON records."""
    return "".join(names_in(path)[-1:])


def is_set_apart(name: str) -> bool:
    """Whether a list with this name has records that are gone, are not in use, or are a selection from the others."""
    return _SET_APART.search(name) is not None


def is_general_name(name: str) -> bool:
    """True for `products` or `offer`, and false for `men`."""
    return name.lower() in CONTAINERS or has_usual_name((name,))


def is_named_as_records(path: RecordPath) -> bool:
    """Whether it is a list such as `offer` or `results`, or an array that is the whole document."""
    is_container = path[-1:] == (ITEM,) and (len(path) == 1 or path[-2].lower() in CONTAINERS)
    return is_container or has_usual_name(path)


def is_side_list(path: RecordPath) -> bool:
    """Whether it is a list such as `category`, or `item` inside `categories`."""
    names = names_in(path)
    if names[-1:] == ["item"]:
        names.pop()
    return "HEADER" in names or any(_SIDE_LIST.fullmatch(name) for name in names[-1:])
