"""Before a model is ready: run it, time it, and find out whether it can be batched."""

import contextlib
import time
from dataclasses import dataclass, field
from statistics import median_low

from duetime.config.settings import ModelSettings
from duetime.errors import RequestError
from duetime.runtimes.runtime import Runtime
from duetime.serving import made_up
from duetime.serving.batching import stack
from duetime.serving.courtesy import Courtesy
from duetime.serving.independence import dependence, lacks_batch_axis, unbatched_output
from duetime.tensors import Tensors

LIMIT_NS = 5 * 10**9  # no new run starts after this
RUNS_PER_SIZE = 5
TIME_PER_SIZE_NS = 30_000_000
LONG_RUN_NS = 100_000_000  # larger batches than one that takes this long are left to extrapolation


@dataclass
class Profile:
    sample: Tensors | None = None
    """A request that the model accepts."""
    cold_because: str = "no made-up input of a reasonable size fits its signature"
    independent: bool | None = None
    """None if that could not be tested."""
    unbatched_because: str = ""
    timings_ns: dict[int, list[int]] = field(default_factory=dict)
    """By rows."""

    def median_ns(self, rows: int) -> int:
        return median_low(self.timings_ns[rows])

    def allow_for_traffic(self, expected_ns: int) -> None:
        """Warm-up shared its cores with requests, and times that are too long would refuse the first ones.

        `expected_ns` is one row's time on the version before. Sharing can explain at most half of the time.
        """
        if 1 in self.timings_ns:
            scale = min(max(expected_ns / min(self.timings_ns[1]), 0.5), 1)
            self.timings_ns = {rows: [int(min(ns) * scale)] * len(ns) for rows, ns in self.timings_ns.items()}


class _OutOfTime(Exception):
    pass


class WarmUp:
    def __init__(
        self, runtime: Runtime, settings: ModelSettings, ends_ns: int, courtesy: Courtesy | None = None
    ) -> None:
        self._courtesy = courtesy or Courtesy([])
        self._runtime = runtime
        self._settings = settings
        self._ends_ns = ends_ns
        self._profile = Profile()
        self._last_run_ns = 0

    def run(self) -> Profile:
        profile = self._profile
        self._read_declarations()
        with contextlib.suppress(_OutOfTime):
            self._find_sample()
            if profile.sample is not None:
                self._time(profile.sample, 1)
                if profile.independent is None:
                    self._test_independence(profile.sample)
                if profile.independent:
                    self._time_batches(profile.sample)
        self._runtime.rehearse_with(profile.sample)
        self._runtime.wait_ready(LIMIT_NS / 1e9)  # made-up input may have crashed its runner
        return profile

    def _read_declarations(self) -> None:
        told = self._settings.independent_rows
        # A Python model's shapes are a declaration. An exporter's output shapes are often just wrong.
        reason = lacks_batch_axis(self._runtime.signature, outputs_too=self._runtime.platform == "python")
        if told is False or reason:
            self._rule_out_batching(reason or "independent_rows is false")
        else:
            self._profile.independent = told

    def _rule_out_batching(self, reason: str) -> None:
        self._profile.independent, self._profile.unbatched_because = False, reason

    def _run(self, inputs: Tensors) -> Tensors:
        self._courtesy.wait_for_lull()
        left_ns = self._ends_ns - time.monotonic_ns()
        if left_ns <= 0 or not self._runtime.wait_ready(left_ns / 1e9):
            raise _OutOfTime
        started_ns = time.monotonic_ns()
        outputs = self._runtime.run(inputs)
        self._last_run_ns = time.monotonic_ns() - started_ns
        return outputs

    def _find_sample(self) -> None:
        for attempt, inputs in enumerate(made_up.plain_inputs(self._runtime.signature)):
            try:
                self._run(inputs)
            except RequestError as error:
                if attempt == 0:
                    self._profile.cold_because = str(error)
            else:
                self._profile.sample = inputs
                self._profile.timings_ns[1] = [self._last_run_ns]
                return

    def _time(self, inputs: Tensors, rows: int) -> bool:
        """The first run of a size is the slowest; the estimates take a median, which passes over it."""
        spent_ns = 0
        for _ in range(RUNS_PER_SIZE):
            try:
                self._run(inputs)
            except RequestError:
                return False
            timings = self._profile.timings_ns.setdefault(rows, [])
            timings.append(self._last_run_ns)
            spent_ns += self._last_run_ns
            if spent_ns > TIME_PER_SIZE_NS and (len(timings) > 1 or spent_ns > LONG_RUN_NS):
                break
        return True

    def _test_independence(self, sample: Tensors) -> None:
        # A graph can take any values. A user's code may sleep on them, or loop over them.
        for wide in (True, False) if self._runtime.may_run_inline else (False,):
            rows = made_up.varied_rows(self._runtime.signature, sample, wide=wide)
            try:
                alone = [(inputs, self._run(inputs)) for inputs in rows]
            except RequestError:
                continue
            try:
                # An input that is really a shape shows here, before stacking could multiply its lengths.
                reason = unbatched_output(alone) or dependence(
                    alone, self._run(stack(rows)), on_gpu=self._runtime.on_gpu
                )
            except RequestError as error:
                reason = f"it fails on several rows at once: {error}"
            if reason:
                self._rule_out_batching(reason)
            else:
                self._profile.independent = True
            return

    def _time_batches(self, sample: Tensors) -> None:
        row_elements = sum(tensor.size for tensor in sample.values())
        most = min(self._settings.max_batch, made_up.MAX_ELEMENTS // max(row_elements, 1))
        long_ns = min(self._settings.budget_ns or LONG_RUN_NS, self._courtesy.long_run_ns())
        rows = 1
        while rows < most and (rows == 1 or self._profile.median_ns(rows) < long_ns):
            rows = min(2 * rows, most)
            if not self._time(stack([sample] * rows), rows):
                return
