"""What the names in an XML or JSON document say about its lists. The setting `records` overrules all of it."""

from __future__ import annotations

import re

from feedkit.records.formats.outline import ANY_KEY, ITEM, NodePath

RECORD_NAMES = {"article", "entry", "entries", "feature", "item", "offer", "product", "record", "shopitem"}
PRODUCT_CONTAINERS = {"articles", "offers", "products"}
CONTAINERS = {*PRODUCT_CONTAINERS, "data", "entries", "features", "items", "records", "results", "rows"}

# The lists that shops and news feeds have beside their records, or around them.
_SIDE_LIST = re.compile(
    r"categor(?:y|ies)|currenc(?:y|ies)|links?|authors?|contributors?|channel"
    r"|catalog_structure|classification_\w+|feature_(?:system|group)|\w+_to_cataloggroup_map"  # BMEcat
)
# Lists of records that are gone or not in use, and selections from the others. Each must be a whole word of the name.
_SET_APART = re.compile(
    r"(?:delet|remov|archiv|exclud)e[ds]?|deletions?|removals?|discontinued|expired|inactive|sold(?:out)?|withdrawn"
    r"|cancell?ed|disabled|unavailable|hidden|drafts|blocked|allowed|(?:block|allow|white|black)list"
    r"|related|featured|recommend(?:ed|ations)|suggest(?:ed|ions)|similar"
)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")  # also in "soldItems"


def local_name(name: str) -> str:
    """A name without its prefix, such as `g:`."""
    return name.rpartition(":")[2]


def names_in(path: NodePath) -> list[str]:
    return [step for step in path if step not in (ITEM, ANY_KEY)]


def item_name(path: NodePath) -> str:
    """The name of an XML record, or of the array that holds JSON records, in lower case."""
    return local_name("".join(names_in(path)[-1:])).lower()


def has_usual_name(path: NodePath) -> bool:
    """True for `offer` and `products`."""
    return not RECORD_NAMES.isdisjoint((item_name(path), item_name(path).removesuffix("s")))


def is_general_name(name: str) -> bool:
    """True for `results` or `offer`, and false for `men`."""
    return item_name((name,)) in CONTAINERS or has_usual_name((name,))


def is_named_as_records(path: NodePath) -> bool:
    """Whether it is a list such as `offer` or `results`, or an array that is the whole document."""
    return has_usual_name(path) or (path[-1:] == (ITEM,) and (len(path) == 1 or item_name(path) in CONTAINERS))


def is_side_list(path: NodePath) -> bool:
    """Whether it is a list such as `category`, or `item` inside `categories`."""
    names = names_in(path)
    if names[-1:] == ["item"] and names[-2:-1] != ["channel"]:
        names.pop()
    return "HEADER" in names or _SIDE_LIST.fullmatch(item_name(tuple(names))) is not None


def is_set_apart(name: str) -> bool:
    """True for `sold` and `deleted_shoes`, and false for `soldes`. A `draft` is one too, but not `draft_beers`."""
    return name.lower() == "draft" or any(_SET_APART.fullmatch(word.lower()) for word in _WORD.findall(name))
