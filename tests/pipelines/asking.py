"""Asks a feature store directly, as a stage would."""

import asyncio
import contextlib
import functools
import time

import uvloop


class Asked(asyncio.Future):
    """A lookup that has been sent. Its result is the rows, or else the problem."""

    def __init__(self, store, *keys):
        super().__init__()
        self.store, self.keys, self.is_wanted = store, keys, True
        self.found = self.lost = self.set_result
        store.fetch(self)

    def give_up(self):
        self.is_wanted = False
        self.store.overdue(self)


def on_loop(test):
    @functools.wraps(test)
    def run(*arguments, **fixtures):
        uvloop.run(test(*arguments, **fixtures))

    return run


@contextlib.asynccontextmanager
async def opened(store):
    try:
        await store.open()
        yield store
    finally:
        store.close()


async def until(condition, timeout_s=30):
    give_up_s = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < give_up_s, f"still false after {timeout_s} s"
        await asyncio.sleep(0.005)
