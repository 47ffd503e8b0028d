"""The three ways to show a run: live on a terminal, as plain lines, or as JSON at its end."""

import codecs
import json
import os
import sys
from typing import Protocol

from duetime.demo import picture, report
from duetime.demo.output import STDOUT, Output
from duetime.demo.tally import Tally


class View(Protocol):
    def refresh(self) -> None: ...

    def end(self, *, is_complete: bool) -> None: ...


def choose_view(tally: Tally, output: Output, *, as_json: bool) -> View:
    if as_json:
        return Json(tally, output)
    if _can_draw(rows=len(picture.frame(tally, colour=False))):
        return Live(tally, output)
    return Plain(tally, output)


def _can_draw(rows: int) -> bool:
    if not os.isatty(STDOUT) or os.environ.get("TERM", "dumb") in ("dumb", "unknown", ""):
        return False
    size = os.get_terminal_size(STDOUT)  # zeros, from a terminal that does not say
    fits = (size.columns or 80) > report.WIDTH and (size.lines or 24) >= rows
    return fits and codecs.lookup(sys.stdout.encoding).name == "utf-8"


def _text(lines: list[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


class Live:
    def __init__(self, tally: Tally, output: Output) -> None:
        self._tally, self._output = tally, output
        self._colour = not os.environ.get("NO_COLOR")
        self._drawn: list[str] = []
        output.write(_text(report.opening()))

    def refresh(self) -> None:
        if not self._output.is_behind:
            self._draw(picture.frame(self._tally, colour=self._colour))

    def end(self, *, is_complete: bool) -> None:
        self._draw(picture.frame(self._tally, colour=self._colour, is_last=True))
        if is_complete:
            self._output.write(_text(report.closing(self._tally)))

    def _draw(self, lines: list[str]) -> None:
        if lines == self._drawn:
            return
        up = f"\x1b[{len(self._drawn) - 1}A" if self._drawn else ""
        body = "\n".join(f"{line}\x1b[K" for line in lines)
        # The cursor and wrapping are off only within a frame, so even SIGKILL leaves the terminal as it was.
        self._output.write(f"\x1b[?25l\x1b[?7l\r{up}{body}\x1b[?7h\x1b[?25h")
        self._drawn = lines


class Plain:
    def __init__(self, tally: Tally, output: Output) -> None:
        self._tally, self._output = tally, output
        self._begun = self._settled = 0
        output.write(_text(report.opening()))

    def refresh(self) -> None:
        for stretch in self._tally.stretches[self._settled :]:
            if self._begun == self._settled:
                self._output.write(f"{stretch.start_ns / 1e9:3.0f} s  {report.caption(stretch)}\n")
                self._begun += 1
            if not stretch.is_settled:
                return
            self._output.write(f"         {report.outcome(stretch.counts)}\n")
            self._settled += 1

    def end(self, *, is_complete: bool) -> None:
        if is_complete:
            self.refresh()
            self._output.write(_text(["", *report.table(self._tally), "", *report.closing(self._tally)]))


class Json:
    def __init__(self, tally: Tally, output: Output) -> None:
        self._tally, self._output = tally, output

    def refresh(self) -> None:
        pass

    def end(self, *, is_complete: bool) -> None:
        if is_complete:
            self._output.write(json.dumps(report.summary(self._tally), indent=2) + "\n")
