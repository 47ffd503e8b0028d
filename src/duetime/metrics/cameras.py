"""What is counted and known of a camera, and its metrics."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

FRAME_RESULTS = ("taken", "skipped")
DELIVERY_RESULTS = ("delivered", "late", "dropped", "failed")
REASONS = ("late", "refused", "blocked", "invalid", "failed", "unavailable", "silent", "stopped")
VERDICTS = (("full", ""), ("degraded", ""), *(("fail_safe", reason) for reason in REASONS))


@dataclass
class CameraCounts:
    frames: Counter[str] = field(default_factory=Counter)
    verdicts: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By quality and reason."""
    deliveries: dict[str, Counter[str]] = field(default_factory=dict)
    """By outlet and result."""
    reconnects: int = 0

    def add(self, other: "CameraCounts") -> None:
        self.frames += other.frames
        self.verdicts += other.verdicts
        for outlet, results in other.deliveries.items():
            self.deliveries.setdefault(outlet, Counter()).update(results)
        self.reconnects += other.reconnects


class OutletReport(NamedTuple):
    title: str
    problem: str | None


class CameraReport(NamedTuple):
    title: str
    pipeline: str
    problem: str | None
    outlets: dict[str, OutletReport]

    def orphaned(self) -> "CameraReport":
        problem = "its worker is restarting"
        outlets = {kind: OutletReport(each.title, problem) for kind, each in self.outlets.items()}
        return self._replace(problem=problem, outlets=outlets)


def camera_metrics(
    cameras: Mapping[str, CameraReport], counts: Mapping[str, CameraCounts]
) -> Iterator[tuple[str, str, str, Mapping[str, float]]]:
    if not cameras:
        return
    rows = [(f'camera="{name}"', view, counts[name]) for name, view in cameras.items()]
    up = {camera: int(view.problem is None) for camera, view, _ in rows}
    yield "duetime_camera_up", "gauge", "1 if frames are coming.", up
    frames = {f'{camera},result="{r}"': each.frames[r] for camera, _, each in rows for r in FRAME_RESULTS}
    yield "duetime_camera_frames_total", "counter", "Frames captured, as taken or skipped.", frames
    verdicts = {
        f'{camera},quality="{quality}",reason="{reason}"': each.verdicts[quality, reason]
        for camera, _, each in rows
        for quality, reason in VERDICTS
    }
    yield "duetime_camera_verdicts_total", "counter", "Verdicts, by quality and reason.", verdicts
    reconnects = {camera: each.reconnects for camera, _, each in rows}
    yield "duetime_camera_reconnects_total", "counter", "Connections that failed or ended.", reconnects
    outlets = [
        (f'{camera},outlet="{kind}"', outlet, each.deliveries[kind])
        for camera, view, each in rows
        for kind, outlet in view.outlets.items()
    ]
    reached = {labels: int(outlet.problem is None) for labels, outlet, _ in outlets}
    yield "duetime_camera_outlet_up", "gauge", "1 if verdicts reach the broker or the webhook.", reached
    sent = {f'{labels},result="{r}"': results[r] for labels, _, results in outlets for r in DELIVERY_RESULTS}
    yield "duetime_camera_deliveries_total", "counter", "What became of verdicts at an outlet.", sent
