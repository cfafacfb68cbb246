"""Reaching into a cache's catalog, to set up what the public API can't."""

import contextlib
import threading


def run_sql(cache, sql, *values):
    return cache.store.write(lambda transitions: transitions.catalog.execute(sql, values))


@contextlib.contextmanager
def write_lock(cache):
    """Hold the catalog's write lock, as another process in a long commit would."""
    taken, release = threading.Event(), threading.Event()
    holder = threading.Thread(target=cache.store.write, args=[lambda _: taken.set() or release.wait()])
    holder.start()
    try:
        assert taken.wait(30)
        yield
    finally:
        release.set()
        holder.join()
