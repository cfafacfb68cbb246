"""Deletes the files that nothing needs any more. It runs on the thread that has the write transaction.

| An object in the trash is        | Its plain file                | Its packed file                               |
|----------------------------------|-------------------------------|-----------------------------------------------|
| a feed's newest version, or held | stays                         | goes, unless it is a base or an older version |
| only an older version            | goes, once it has been packed | stays                                         |
| only a base                      | the same                      | stays; its patches are queued for packing     |
| none of these                    | goes                          | goes                                          |
"""

from __future__ import annotations

import logging

from feedkit.cache.catalog.feeds import Catalog
from feedkit.cache.files.objects import Objects

log = logging.getLogger("feedkit")


def empty(catalog: Catalog, objects: Objects) -> None:
    """What fails stays in the trash."""
    failed: set[str] = set()
    while names := set(catalog.due_trash()) - failed:  # deleting a patch puts its base there
        for name in names:
            try:
                _delete_needless_files(catalog, objects, name)
                catalog.drop_trash(name)
            except OSError as error:
                log.warning("cleaning the cache failed and will be tried again: %s", error)
                failed.add(name)


def _delete_needless_files(catalog: Catalog, objects: Objects, name: str) -> None:
    pack, patches, is_used = catalog.packs.get(name), catalog.packs.based_on(name), catalog.in_use(name)
    if is_used and catalog.needs_plain(name):
        if pack and not (patches or catalog.has_older_version(name)) and objects.plain_stamp(name):
            objects.remove_packed(name)
            catalog.set_pack(name, None)
    elif is_used or patches:
        if pack and not pack.has_plain:
            objects.remove_plain(name)
        elif is_used:
            catalog.packs.queue_users([name])
        if not is_used:
            catalog.packs.queue_users(patches)
    else:
        objects.remove_plain(name)
        objects.remove_packed(name)
        catalog.set_pack(name, None)
