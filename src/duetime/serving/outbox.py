"""Work that is gathered so that it can be sent together, such as the lookups of many requests.

It leaves with the next pass of the event loop at the latest. Whoever has just moved a whole batch on sends it
at once, since a pass of a busy loop takes milliseconds and nothing else would join it.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from weakref import WeakKeyDictionary

_OUTBOXES: "WeakKeyDictionary[asyncio.AbstractEventLoop, Outbox]" = WeakKeyDictionary()


class Outbox:
    def __init__(self) -> None:
        self.senders: deque[Callable[[], None]] = deque()

    def add(self, sender: Callable[[], None]) -> None:
        self.senders.append(sender)
        asyncio.get_running_loop().call_soon(self.send)

    def send(self) -> None:
        while self.senders:
            self.senders.popleft()()


def outbox_of_this_loop() -> Outbox:
    return _OUTBOXES.setdefault(asyncio.get_running_loop(), Outbox())
