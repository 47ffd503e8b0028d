"""One frame of the live display: a lane of bars for each place, over the table.

It is drawn by hand, because the loop that draws also sends the traffic and carries the link, and a layout
library takes milliseconds over a frame. Colour only repeats what position and labels say.
"""

from duetime.demo import report
from duetime.demo.script import PEAK_RATE
from duetime.demo.tally import Tally

COLUMNS = 62  # more than the planned ticks, since the outage also lasts while the centre starts
BARS = " ▁▂▃▄▅▆▇█"

_MARGIN = 9
_STEPS = len(BARS) - 1
_BOLD, _DIM = "1", "2"
_LANES = {"edge": "32", "centre": "36", "fallback": "33", "missed": "31"}


def frame(tally: Tally, *, colour: bool, is_last: bool = False) -> list[str]:
    def paint(text: str, style: str) -> str:
        return f"\x1b[{style}m{text}\x1b[0m" if colour and text else text

    shown = range(max(tally.whole_ticks - COLUMNS, 0), tally.whole_ticks)
    lines = [paint(f"{'answers':<{_MARGIN}}{_ruler(tally, shown.start)}", _DIM)]
    for lane, style in _LANES.items():
        rates = [tally.ticks[tick][lane] * 1e9 / tally.tick_ns for tick in shown]
        heights = [max(round(2 * _STEPS * rate / PEAK_RATE), 1) if rate else 0 for rate in rates]
        upper = "".join(BARS[min(max(height - _STEPS, 0), _STEPS)] for height in heights)
        lower = "".join(paint(BARS[min(h, _STEPS)], style) if h else paint("·", _DIM) for h in heights)
        latest = f" {rates[-1]:.0f}/s" if rates and not is_last else ""
        lines += [
            " " * _MARGIN + paint(upper.rstrip(), style),
            paint(f"{lane:<{_MARGIN}}", style) + lower + latest,
        ]
    heading, *rows = report.table(tally)
    current = len(rows) - 1 if is_last else len(tally.stretches) - 1
    rows = [paint(row, _BOLD) if number == current else row for number, row in enumerate(rows)]
    return [*lines, "", paint(heading, _DIM), *rows, "", "" if is_last else paint(_status(tally), _BOLD)]


def _ruler(tally: Tally, first_tick: int) -> str:
    ruler = ""
    for stretch in tally.stretches:
        column = stretch.start_ns // tally.tick_ns - first_tick
        ruler = ruler[: max(column, 0)].ljust(column) + ("│" if column >= 0 else "") + stretch.phase.name
    return ruler[: report.WIDTH - _MARGIN]


def _status(tally: Tally) -> str:
    if not tally.stretches:
        return "starting the two nodes"
    if tally.is_restarting:
        return f"{tally.stretches[-1].phase.name}: a new centre is starting"
    return report.caption(tally.stretches[-1])
