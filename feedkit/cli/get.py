"""Implements `feedkit get`. Runs on the main thread."""

from __future__ import annotations

import os
import secrets
import shutil
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from feedkit import FeedError
from feedkit._util import display
from feedkit.cli import urls
from feedkit.cli.managers import require_known


def get(args: Namespace) -> int:
    try:
        return _get(args)
    except FeedError as error:
        raise (urls.with_hint(error) if urls.is_url(args) else error) from None


def _get(args: Namespace) -> int:
    manager, feed_id = urls.manager_and_id(args)
    with manager:
        history = None
        if args.history is not None:
            require_known(manager, feed_id)
            history = display.version_choice(args.history)
        with manager.get_feed(feed_id, args.force, history=history) as stream, _output(args.output) as output:
            shutil.copyfileobj(stream, output, 1 << 20)
    return 0


@contextmanager
def _output(name: str | None) -> Iterator[BinaryIO]:
    """Open the output of `get`. A regular file is replaced atomically, and only if all went well."""
    if name is None or name in ("-", "/dev/stdout"):
        yield sys.stdout.buffer
    elif os.path.exists(name) and not os.path.isfile(name):  # such as /dev/null, or a pipe
        with open(name, "wb") as file:
            yield file
    else:
        target = Path(os.path.realpath(name))
        draft = target.with_name(f".feedkit-{secrets.token_hex(8)}")
        try:
            with open(draft, "xb") as file:
                with suppress(FileNotFoundError):
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, target)
        except OSError as error:
            raise OSError(f"cannot write {name!r}: {error.strerror}") from None
        finally:
            with suppress(OSError):
                draft.unlink()
