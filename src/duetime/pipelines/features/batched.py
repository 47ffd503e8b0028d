"""A store that is asked for a batch of keys at a time, with a task for each batch and none for a lookup.

Rules:
- Lookups of one pass of the loop go together, and so do those that come while no more batches may be at work.
- A key is asked for once in a batch, and a lookup that is no longer wanted is left out.
- A batch that is rejected is tried again in halves. A lookup that is rejected alone is to blame only if the
  store then answers a probe.
- The store is down when it fails, or when a lookup is overdue and it has been silent with work to do. Then
  every lookup is lost, those at work too. It is back with the first answer, to a probe or to an old batch.
"""

import asyncio
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Hashable
from time import monotonic_ns
from typing import Generic, TypeVar, cast

from duetime.errors import SetupError
from duetime.pipelines.features.store import MAX_WAITING_KEYS, RETRY_S, SILENT_NS, Lookup, Row, Unreadable

OPEN_TIMEOUT_S = 3
SILENT = "does not answer"

Key = TypeVar("Key", bound=Hashable)


class Down(Exception):
    """The message follows the store's title."""


class Rejected(Exception):
    """The store answered with an error that one key may have caused. The message follows its title."""


class BatchedStore(ABC, Generic[Key]):
    def __init__(self, title: str, max_batches: int, max_batch_keys: int) -> None:
        self.title = title
        self.problem: str | None = None
        self._max_batches, self._max_batch_keys = max_batches, max_batch_keys
        self._loop = asyncio.get_running_loop()
        self._waiting: deque[Lookup] = deque()
        self._halves: list[list[Lookup]] = []
        self._at_work: dict[asyncio.Task[None], list[Lookup]] = {}
        self._starting: asyncio.Task[None] | None = None
        self._probing: asyncio.Task[None] | None = None
        self._held_keys = self._heard_ns = 0
        self._is_closed = False

    @abstractmethod
    async def _ask(self, keys: list[Key]) -> list[Row]:
        """Raises Down or Rejected."""

    @abstractmethod
    async def _probe(self) -> None:
        """Raises Down or SetupError."""

    async def open(self, *, forgiving: bool = False) -> None:
        try:
            await asyncio.wait_for(self._probe(), OPEN_TIMEOUT_S)
        except asyncio.TimeoutError:
            self._go_down(SILENT)
        except Down as error:
            self._go_down(str(error))
        except SetupError as error:
            if not forgiving:
                raise
            self._go_down(_problem(error))

    def fetch(self, lookup: Lookup) -> None:
        if self.problem is not None:
            lookup.lost(self.problem)
        elif self._held_keys + len(lookup.keys) > MAX_WAITING_KEYS:
            lookup.lost(f"has no room for more than {MAX_WAITING_KEYS} waiting keys; send fewer at once")
        else:
            self._held_keys += len(lookup.keys)
            self._waiting.append(lookup)
            self._start()

    def overdue(self, lookup: Lookup) -> None:
        if self.problem is None and self._at_work and monotonic_ns() - self._heard_ns >= SILENT_NS:
            self._go_down(SILENT)

    def close(self) -> None:
        self._is_closed = True
        self._go_down("is closed")
        for task in [*self._at_work, *filter(None, [self._probing])]:
            task.cancel()

    def _start(self) -> None:
        if self._starting is None and len(self._at_work) < self._max_batches:
            self._starting = self._loop.create_task(self._work())

    async def _work(self) -> None:
        self._starting = None
        if not self._at_work:
            self._heard_ns = monotonic_ns()
        task = cast("asyncio.Task[None]", asyncio.current_task())
        try:
            while self._halves or self._waiting:
                self._at_work[task] = batch = self._halves.pop() if self._halves else self._take()
                if self._halves or self._waiting:
                    self._start()
                try:
                    await self._answer(batch)
                except (Down, SetupError) as error:
                    if batch:  # otherwise it was given up, and the store may have come back since
                        self._go_down(_problem(error))
        finally:
            self._at_work.pop(task, None)

    def _take(self) -> list[Lookup]:
        batch: list[Lookup] = []
        room, waiting = self._max_batch_keys, self._waiting
        while waiting and (len(waiting[0].keys) <= room or not batch):
            if (lookup := waiting.popleft()).is_wanted:
                room -= len(lookup.keys)
                batch.append(lookup)
            else:
                self._held_keys -= len(lookup.keys)
        return batch

    async def _answer(self, batch: list[Lookup]) -> None:
        wanted = (key for lookup in batch if lookup.is_wanted for key in lookup.keys)
        rows: dict[Hashable, Row] = dict.fromkeys(wanted)
        keys = cast(list[Key], list(rows))
        try:
            for start in range(0, len(keys), self._max_batch_keys):
                part = keys[start : start + self._max_batch_keys]
                rows.update(zip(part, await self._ask(part), strict=True))
                self._heard()
                if not any(lookup.is_wanted for lookup in batch):
                    break
        except Rejected as error:
            self._heard_ns = monotonic_ns()
            if middle := len(batch) // 2:
                self._halves += [batch[middle:], batch[:middle]]
                batch.clear()
                return
            await self._probe()
            self._heard()
            if len(keys) > 1:  # a row may be cached, so none is called unreadable for its neighbour's fault
                _lose(self._release(batch), str(error))
            rows = dict.fromkeys(keys, Unreadable(f"the store {error}"))
        for lookup in self._release(batch):
            if lookup.is_wanted:
                lookup.found([rows[key] for key in lookup.keys])

    def _release(self, lookups: list[Lookup] | deque[Lookup]) -> list[Lookup]:
        """Done before any is told, as that may call `fetch` or `overdue`."""
        released = list(lookups)
        lookups.clear()
        self._held_keys -= sum([len(lookup.keys) for lookup in released])
        return released

    def _heard(self) -> None:
        self._heard_ns = monotonic_ns()
        if not self._is_closed:
            self.problem = None

    def _go_down(self, problem: str) -> None:
        self.problem = problem
        if not self._is_closed and (self._probing is None or self._probing.done()):
            self._probing = self._loop.create_task(self._probe_until_back())
        lost = self._release(self._waiting)
        for batch in [*self._at_work.values(), *self._halves]:
            lost += self._release(batch)
        self._halves.clear()
        _lose(lost, problem)

    async def _probe_until_back(self) -> None:
        while self.problem is not None:
            await asyncio.sleep(RETRY_S)
            if self.problem is None:
                return
            try:
                await self._probe()
            except (Down, SetupError) as error:
                if self.problem is not None:
                    self.problem = _problem(error)
            else:
                if self.problem is not None:
                    for task in self._at_work:  # they may wait on connections that lead nowhere
                        task.cancel()
                    self._at_work.clear()
                self._heard()


def _lose(lookups: list[Lookup], problem: str) -> None:
    for lookup in lookups:
        if lookup.is_wanted:
            lookup.lost(problem)


def _problem(error: Down | SetupError) -> str:
    return str(error) if isinstance(error, Down) else f"cannot be used: {error}"
