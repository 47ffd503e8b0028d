"""When each stage of a request must end. This is pure.

Rules:
- A stage may run until the budgets before it and its own are spent. So unused time passes on, and no stage
  takes any from those after it. Stages that run at once count as the longer of them.
- A request that enters late has all its cut-offs put back, and a stage that begins late still gets its
  budget. That comes out of the buffer and any time that was never budgeted. Once those have gone, the stages
  that are left share what remains.
- The network's reserve is left alone, unless a request is so late that it would otherwise surely fail.
- Another deadline scales every figure.
"""

from collections.abc import Collection, Sequence

from duetime.config.pipeline_settings import PipelineSettings, place_of
from duetime.config.units import format_duration
from duetime.errors import SetupError
from duetime.routing.attempt import TIMER_LAG_NS

MAX_SCALES = 1024


def timing_entry(stage: str, label: str) -> str:
    """Of Server-Timing, with places for milliseconds and microseconds: a float is slow to write."""
    return f', {stage};dur=%d.%03d;desc="{label}"'


class Timetable:
    """For one deadline. Times count from a request's arrival, and lists are by stage."""

    __slots__ = (
        "_chains_ns",
        "_end_ns",
        "_final_ns",
        "_slack_ns",
        "budgets_ns",
        "finishes_ns",
        "labels",
        "timing",
    )

    def __init__(self, budgets: "Budgets", deadline_ns: int) -> None:
        settings = budgets.settings

        def scaled(time_ns: int) -> int:
            return max(time_ns * deadline_ns // settings.budget_ns, 1)

        self._final_ns = deadline_ns - min(TIMER_LAG_NS, deadline_ns // 10)  # a default must still be on time
        self._end_ns = min(scaled(settings.budget_ns - settings.network_ns), self._final_ns)
        self._chains_ns = list(map(scaled, budgets.chains_ns))
        self.budgets_ns = [scaled(stage.budget_ns) for stage in settings.stages]
        self.finishes_ns = [min(scaled(each), self._final_ns) for each in budgets.finishes_ns]
        self._slack_ns = max(self._end_ns - max(self.finishes_ns), 0)
        self.labels = [f"budget {format_duration(each)}" for each in self.budgets_ns]
        named = zip(settings.stages, self.labels, strict=True)
        self.timing = "".join(timing_entry(stage.name, label) for stage, label in named)

    def cut_off_ns(self, index: int, entered_ns: int, began_ns: int) -> int:
        budget_ns, finish_ns = self.budgets_ns[index], self.finishes_ns[index]
        finish_ns += entered_ns if entered_ns < self._slack_ns else self._slack_ns
        if began_ns + budget_ns <= finish_ns:
            return finish_ns
        left_ns = max(self._end_ns - began_ns, (self._final_ns - began_ns) // 2)
        return max(began_ns + min(budget_ns, left_ns * budget_ns // self._chains_ns[index]), finish_ns)


class Budgets:
    def __init__(self, settings: PipelineSettings, needs: Sequence[Collection[int]]) -> None:
        """`needs` has the earlier stages that each waits for. Raises SetupError if they do not add up."""
        self.settings = settings
        own_ns = [stage.budget_ns for stage in settings.stages]
        self.finishes_ns = own_ns.copy()
        """Of the longest chain that ends with each stage."""
        self.chains_ns = own_ns.copy()
        """Of the longest that starts with it."""
        for index, earlier in enumerate(needs):
            self.finishes_ns[index] += max((self.finishes_ns[each] for each in earlier), default=0)
        for index, earlier in reversed(list(enumerate(needs))):
            for each in earlier:
                self.chains_ns[each] = max(self.chains_ns[each], own_ns[each] + self.chains_ns[index])
        self._check(needs)
        self._timetables: dict[int, Timetable] = {}

    def timetable(self, deadline_ns: int) -> Timetable:
        if (timetable := self._timetables.get(deadline_ns)) is None:
            if len(self._timetables) >= MAX_SCALES:
                self._timetables.clear()
            timetable = self._timetables[deadline_ns] = Timetable(self, deadline_ns)
        return timetable

    def _check(self, needs: Sequence[Collection[int]]) -> None:
        settings, finishes_ns = self.settings, self.finishes_ns
        reserve_ns = settings.network_ns + settings.buffer_ns
        chain = [finishes_ns.index(max(finishes_ns))]
        if (total_ns := finishes_ns[chain[0]] + reserve_ns) <= settings.budget_ns:
            return
        while needs[chain[0]]:
            chain.insert(0, max(needs[chain[0]], key=finishes_ns.__getitem__))
        first_over = next(each for each in chain if finishes_ns[each] + reserve_ns > settings.budget_ns)
        parts = [(settings.stages[each].name, settings.stages[each].budget_ns) for each in chain]
        parts += [("reserve", reserve_ns)] * bool(reserve_ns)
        raise SetupError(
            f"{place_of(settings.name, settings.stages[first_over].name)}: the budgets do not add up: "
            f"{' + '.join(f'{name} {format_duration(each)}' for name, each in parts)} "
            f"= {format_duration(total_ns)}, which is {format_duration(total_ns - settings.budget_ns)} over "
            f"the deadline of {format_duration(settings.budget_ns)}; shorten a budget, or allow longer"
        )
