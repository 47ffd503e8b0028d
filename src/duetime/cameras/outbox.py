"""The verdicts that wait for a broker or a webhook. This is pure.

Rules:
- They leave in order.
- One that is past its deadline is dropped if there is a later one. The last is kept, and `Verdict.at` makes
  it a fail-safe.
"""

from collections import Counter, deque

from duetime.cameras.verdicts import Verdict

MAX_WAITING = 64


class Outbox:
    def __init__(self) -> None:
        self.results: Counter[str] = Counter()
        self._waiting: deque[Verdict] = deque()

    def __len__(self) -> int:
        return len(self._waiting)

    def put(self, now_ns: int, verdict: Verdict) -> None:
        self._waiting.append(verdict)
        self._drop_old(now_ns)

    def take(self, now_ns: int) -> Verdict:
        self._drop_old(now_ns)
        return self._waiting.popleft()

    def _drop_old(self, now_ns: int) -> None:
        waiting = self._waiting
        while len(waiting) > MAX_WAITING or (len(waiting) > 1 and waiting[0].until_ns < now_ns):
            waiting.popleft()
            self.results["dropped"] += 1
