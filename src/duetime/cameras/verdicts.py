"""A verdict, and the JSON that carries it."""

import math
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from typing import Any

import msgspec

from duetime.protocol.json_tensors import spell_non_finite

FORMAT = 1
MAX_DETAIL = 300  # characters


@dataclass(frozen=True, slots=True)
class Verdict:
    seq: int | None
    until_ns: int
    """Its deadline."""
    captured_ns: int | None = None
    skipped: int = 0
    outputs: msgspec.Raw | None = None
    """None for the fail-safe."""
    degraded: bool = False
    reason: str | None = None
    detail: str | None = None

    @property
    def quality(self) -> str:
        return "fail_safe" if self.outputs is None else "degraded" if self.degraded else "full"

    def at(self, now_ns: int) -> "Verdict":
        """What may be sent for it now."""
        if self.outputs is None or now_ns <= self.until_ns:
            return self
        return replace(self, outputs=None, reason="late", detail="the result could not be sent in time")


LAST_WILL = Verdict(None, 0, reason="lost", detail="the broker has lost the node")


class Writer:
    def __init__(self, node: str, camera: str, run: str, deadline_ns: int, fail_safe: dict[str, Any]) -> None:
        """`run` is new whenever `seq` starts again."""
        self._head = {"format": FORMAT, "node": node, "camera": camera}
        self._id = f"{camera}-{run}"
        self._deadline_ms = deadline_ns / 1e6
        self._fail_safe = as_json(fail_safe)

    def id_of(self, seq: int) -> str:
        return f"{self._id}-{seq}"

    def write(self, verdict: Verdict, now_ns: int, epoch_ns: int) -> bytes:
        """`epoch_ns` is now too, by the calendar."""
        captured_at = age_ms = None
        if verdict.captured_ns is not None:
            age_ns = now_ns - verdict.captured_ns
            when = datetime.fromtimestamp((epoch_ns - age_ns) / 1e9, timezone.utc)
            captured_at = when.isoformat(timespec="milliseconds").replace("+00:00", "Z")
            age_ms = round(age_ns / 1e6, 1)
        fields = {
            "seq": verdict.seq,
            "id": verdict.seq and self.id_of(verdict.seq),
            "captured_at": captured_at,
            "age_ms": age_ms,
            "deadline_ms": self._deadline_ms,
            "skipped": verdict.skipped,
            "quality": verdict.quality,
            "reason": verdict.reason,
            "detail": verdict.detail and verdict.detail[:MAX_DETAIL],
            "outputs": self._fail_safe if verdict.outputs is None else verdict.outputs,
        }
        return msgspec.json.encode(self._head | fields)


def as_json(outputs: dict[str, Any]) -> msgspec.Raw:
    text = msgspec.json.encode(outputs)
    if b"null" in text:
        text = msgspec.json.encode({name: _spelled(value) for name, value in outputs.items()})
    return msgspec.Raw(text)


def _spelled(value: object) -> object:
    if isinstance(value, list):
        return list(map(_spelled, value))
    return spell_non_finite([value])[0] if isinstance(value, float) and not math.isfinite(value) else value
