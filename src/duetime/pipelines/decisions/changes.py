"""How a replayed decision differs from the one that was logged."""

import json
from typing import Any, NamedTuple

import msgspec

from duetime.errors import Blocked, RequestError, one_line
from duetime.pipelines.decisions import values
from duetime.pipelines.decisions.format import REDACTED, Decision, Logged
from duetime.tensors import Tensors

ANSWERED = ("on_time", "degraded", "late")
MAX_SHOWN = 60  # characters of one value


class Verdict(msgspec.Struct, omit_defaults=True):
    """One side of a change."""

    verdict: str
    """`allowed`, `blocked` or `failed`; or `unknown`, once it has passed the check that had blocked it."""
    reason: str = ""
    outputs: Logged = {}

    def __str__(self) -> str:
        return f"{self.verdict} ({self.reason})" if self.reason else self.verdict


class Change(NamedTuple):
    kind: str
    """`verdict`, `reason`, `order` or `outputs`."""
    told: str
    before: Verdict
    after: Verdict


def logged_verdict(record: Decision) -> Verdict:
    if record.outcome in ANSWERED:
        return Verdict("allowed", outputs=record.outputs)
    return Verdict("blocked", record.error.reason if record.error else "")


def new_verdict(result: Tensors | RequestError, record: Decision) -> Verdict:
    """Each output is written as the log has it, so what is redacted there is not shown here."""
    if isinstance(result, Blocked):
        return Verdict("blocked", result.reason or "")
    if isinstance(result, RequestError):
        return Verdict("failed", one_line(result))
    outputs: Logged = {}
    for name, tensor in result.items():
        old = record.outputs.get(name) or record.withheld.get(name)
        if not isinstance(old, dict):
            outputs[name] = values.written(tensor, 2**63, spelled=True)
        else:
            outputs[name] = old if "redacted" in old else values.summary(tensor)
    return Verdict("allowed", outputs=outputs)


def change_between(before: Verdict, after: Verdict, tolerance: float, *, is_ranked: bool) -> Change | None:
    """Only the outputs that both have are compared."""
    if before.verdict != after.verdict:
        return Change("verdict", f"{before} -> {after}", before, after)
    if before.reason not in (after.reason, REDACTED):
        return Change("reason", f"{before} -> {after}", before, after)
    pairs = [
        (name, old, after.outputs[name]) for name, old in before.outputs.items() if name in after.outputs
    ]
    pairs = [(name, old, new) for name, old, new in pairs if not values.is_same(old, new, tolerance)]
    if not pairs:
        return None
    moved = [pair for pair in pairs if is_ranked and _is_label(pair[2])]
    told = ", ".join(_told(name, old, new, tolerance) for name, old, new in (moved or pairs)[:3])
    return Change("order" if moved else "outputs", told, before, after)


def _is_label(rows: Any) -> bool:
    return isinstance(rows, list) and bool(rows) and isinstance(rows[0], int | str | dict)


def _told(name: str, old: Any, new: Any, tolerance: float) -> str:
    if isinstance(old, dict) or isinstance(new, dict):
        return f"{name} has another digest"
    if not (isinstance(old, list) and len(old) == len(new)):
        return f"{name} {_shown(old)} -> {_shown(new)}"
    row = next(row for row in range(len(old)) if not values.is_same(old[row], new[row], tolerance))
    return f"{name}{f'[{row}]' * (len(old) > 1)} {_shown(old[row])} -> {_shown(new[row])}"


def _shown(value: object) -> str:
    text = f"{value:.7g}" if isinstance(value, float) else json.dumps(value)
    return text if len(text) <= MAX_SHOWN else f"{text[:MAX_SHOWN]}..."
