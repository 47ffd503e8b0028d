"""Features in a SQLite file. Only its own thread touches it, so a lock or a slow disk stalls nothing."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from duetime.config.pipeline_settings import FeatureSettings, SqliteSettings
from duetime.pipelines.features.batched import BatchedStore
from duetime.pipelines.features.sqlite_table import Table
from duetime.pipelines.features.store import Row

Result = TypeVar("Result")


class SqliteStore(BatchedStore[bytes]):
    def __init__(self, settings: FeatureSettings) -> None:
        assert isinstance(settings.store, SqliteSettings)
        self._table = Table(settings.store, settings.fields, settings.timestamp)
        super().__init__(f"SQLite file {settings.store.path}", 1, self._table.max_keys)
        # It holds at most a batch, a probe, and one of each that was given up.
        self._calls: SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]] | None] = SimpleQueue()
        # Not an executor, whose threads are waited for at exit: a dead mount would hold the process.
        threading.Thread(target=self._run, name="duetime-sqlite", daemon=True).start()

    def close(self) -> None:
        super().close()
        self._calls.put(None)

    async def _ask(self, keys: list[bytes]) -> list[Row]:
        return await self._on_thread(partial(self._table.read, keys))

    async def _probe(self) -> None:
        await self._on_thread(self._table.open)

    async def _on_thread(self, call: Callable[[], Result]) -> Result:
        future: asyncio.Future[Result] = self._loop.create_future()
        self._calls.put((call, future))
        return await future

    def _run(self) -> None:
        for call, future in iter(self._calls.get, None):
            try:
                settle = partial(future.set_result, call())
            except Exception as error:
                settle = partial(future.set_exception, error)
            with contextlib.suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(_unless_cancelled, future, settle)
        self._table.close()


def _unless_cancelled(future: asyncio.Future[Any], settle: Callable[[], None]) -> None:
    if not future.cancelled():
        settle()
