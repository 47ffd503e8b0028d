"""Runs open-loop load while something else is done, and tells what each stretch of time got.

The generator and the harness read one clock. A request belongs to the stretch in which it was planned, and is
timed from that plan. Any reply but a 200, or none, is a failure. A failure counts as infinitely slow, and so
does a degraded answer.
"""

import contextlib
import math
import subprocess
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from http import HTTPStatus

import numpy as np

from benchmarks.errors import BenchmarkError
from benchmarks.load import GENERATOR, NO_REPLY, ORIGIN, RECORD, http_requests
from benchmarks.models import Workload


@dataclass(frozen=True)
class Stretch:
    records: np.ndarray

    @classmethod
    def joined(cls, stretches: Sequence["Stretch"]) -> "Stretch":
        return cls(np.concatenate([stretch.records for stretch in stretches]))

    @property
    def offered(self) -> int:
        return len(self.records)

    @property
    def answered(self) -> int:
        return self.offered - self.failures.total()

    @property
    def failures(self) -> Counter[int]:
        statuses = self.records["status"]
        return Counter(statuses[statuses != HTTPStatus.OK].tolist())

    @property
    def places(self) -> Counter[str]:
        """Where the answers say that they came from."""
        return Counter(place.decode() for place in self.records["place"].tolist() if place)

    @property
    def waits_ms(self) -> np.ndarray:
        in_full = (self.records["status"] == HTTPStatus.OK) & (self.records["degraded"] == 0)
        return np.where(in_full, 1e3 * (self.records["finished_s"] - self.records["planned_s"]), math.inf)

    def latency_ms(self, percent: float) -> float | None:
        return float(np.percentile(self.waits_ms, percent, method="higher")) if self.offered else None

    def percent_within(self, limit_ms: float) -> float | None:
        return 100 * float(np.mean(self.waits_ms <= limit_ms)) if self.offered else None

    @property
    def behind_ms(self) -> float:
        """The most that the generator itself fell behind its plan, which the latencies include."""
        sent = self.records[self.records["starved"] == 0]
        return 1e3 * float(np.max(sent["sent_s"] - sent["planned_s"], initial=0))

    def as_json(self) -> dict[str, object]:
        latencies = {f"p{percent}_ms": self.latency_ms(percent) for percent in (50, 99, 100)}
        return {"offered": self.offered, "failures": self.failures, "behind_ms": self.behind_ms, **latencies}


@dataclass
class Timeline:
    """Has its records once the load has ended."""

    origin_s: float
    records: np.ndarray = field(init=False)

    def between(self, start_s: float, end_s: float) -> Stretch:
        """The times are those of `time.monotonic`."""
        first, last = np.searchsorted(self.records["planned_s"] + self.origin_s, [start_s, end_s])
        return Stretch(self.records[first:last])


@contextlib.contextmanager
def in_background(workload: Workload, *arguments: object, cut_short: bool) -> Iterator[Timeline]:
    """Runs the generator. As the block ends, its plan is either cut short or waited for."""
    command = [str(part) for part in (GENERATOR, *arguments)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as generator:
        assert generator.stdin is not None and generator.stdout is not None
        try:
            generator.stdin.write(http_requests(workload))
            generator.stdin.close()
            if not (origin := generator.stdout.read(ORIGIN.size)):
                raise BenchmarkError("the load generator did not start; see its message above")
            timeline = Timeline(*ORIGIN.unpack(origin))
            yield timeline
            if cut_short:
                generator.terminate()
            timeline.records = np.frombuffer(generator.stdout.read(), RECORD)
        except BaseException:
            generator.kill()
            raise
    if generator.returncode:
        raise BenchmarkError(f"the load generator ended with status {generator.returncode}")


def failure_kinds(failures: Counter[int], offered: int) -> str:
    kinds = [
        f"{count:,} unanswered" if status == NO_REPLY else f"{count:,} got {status}"
        for status, count in failures.most_common()
    ]
    return ", ".join([f"of {offered:,}", *kinds])
