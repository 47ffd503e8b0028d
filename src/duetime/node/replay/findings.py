"""What a replay finds, for people on standard output and for programs in a JSON file, as it goes."""

import logging
from collections import Counter
from typing import Any, BinaryIO

import msgspec

from duetime.errors import encodable, quoted
from duetime.pipelines.decisions.changes import Change
from duetime.pipelines.decisions.format import Decision
from duetime.pipelines.decisions.reading import BadLine, Place

log = logging.getLogger(__name__)

FORMAT = 1  # of the JSON file
SAME, CHANGED, TROUBLE = 0, 1, 2  # exit statuses
MAX_BAD_LINES_NAMED = 20
MAX_CAUSES = 100


class Findings:
    def __init__(self, report: BinaryIO | None) -> None:
        self.replayed = self.missing = self.bad_lines = 0
        self.changed: Counter[str] = Counter()
        self.undecided: Counter[str] = Counter()
        self.uncompared: set[str] = set()
        self.may_hide_changes = False
        self._not_replayed: Counter[str] = Counter()
        self._report = report
        self._write(b'{"format":%d,"changes":[' % FORMAT)

    def compared(self, place: Place, record: Decision, change: Change | None) -> None:
        self.replayed += 1
        if change is None:
            return
        shown = record.id if record.id.isprintable() else quoted(record.id)
        print(f"{quoted(record.time)[1:-1]}  {record.pipeline}  {shown}  {change.told}")
        entry = {"id": record.id, "time": record.time, "pipeline": record.pipeline, "change": change.kind}
        where = {"file": encodable(str(place.file)), "line": place.line}
        self._write(b",\n" if self.changed else b"\n")
        self._write(msgspec.json.encode(entry | where | {"before": change.before, "after": change.after}))
        self.changed[change.kind] += 1

    def not_replayed(self, cause: str) -> None:
        is_listed = cause in self._not_replayed or len(self._not_replayed) < MAX_CAUSES
        self._not_replayed[encodable(cause) if is_listed else "other causes"] += 1

    def bad(self, place: Place, line: BadLine) -> None:
        if line.is_torn:
            log.warning("%s: the last line was never finished, so it is passed over", place)
            return
        self.bad_lines += 1
        if self.bad_lines <= MAX_BAD_LINES_NAMED:
            log.error("%s: %s", place, line.cause)

    def conclude(self, models: list[dict[str, str]], *, strict: bool) -> int:
        """Print the summary, and return the exit status."""
        changed, left_out = sum(self.changed.values()), sum(self._not_replayed.values())
        lines = [""] if changed else []
        lines += ["Model {model!r}: version {version}, digest {digest:.12}".format(**each) for each in models]
        lines.append(f"Replayed: {self.replayed:,}")
        lines.append(f"Changed: {changed:,}{_parts(self.changed)}")
        if self.uncompared:
            lines.append(
                f"Not compared: {', '.join(map(quoted, sorted(self.uncompared)))}, redacted or not in both"
            )
        if left_out:
            lines.append(f"Could not be replayed: {left_out:,}")
            lines += [f"  {count:,}: {cause}" for cause, count in self._not_replayed.most_common()]
        if self.undecided:
            lines.append(f"Ended with no decision: {sum(self.undecided.values()):,}{_parts(self.undecided)}")
        if self.missing:
            lines.append(f"Dropped by the log: {self.missing:,}")
        if self.bad_lines:
            lines.append(f"Bad lines: {self.bad_lines:,}")
        print("\n".join(lines))
        summary: dict[str, Any] = {"models": models, "replayed": self.replayed, "changed": changed}
        summary |= {"not_compared": sorted(self.uncompared), "not_replayed": dict(self._not_replayed)}
        summary |= {"no_decision": dict(self.undecided), "dropped": self.missing, "bad_lines": self.bad_lines}
        self._write(b"\n]," + msgspec.json.encode(summary)[1:] + b"\n")
        if not self.replayed:
            log.error("no decision was replayed, so nothing has been compared")
        is_partial = left_out or self.missing or self.may_hide_changes
        if self.bad_lines or not self.replayed or (strict and is_partial):
            return TROUBLE
        return CHANGED if changed else SAME

    def _write(self, text: bytes) -> None:
        if self._report is not None:
            self._report.write(text)


def _parts(counts: Counter[str]) -> str:
    return f" ({', '.join(f'{kind} {count:,}' for kind, count in counts.most_common())})" if counts else ""
