"""One camera at work. It joins the feed, the pipeline and the outlets; `referee.py` decides."""

import asyncio
import logging
import os
import time
from collections import Counter
from collections.abc import Callable
from time import monotonic_ns

import msgspec

from duetime.cameras.feed import Feed
from duetime.cameras.frames import Form, Frame
from duetime.cameras.glimpses import Glimpse, Glimpses
from duetime.cameras.messages import Ended, Picture
from duetime.cameras.outlet import Outlet
from duetime.cameras.referee import Referee, working_time_ns
from duetime.cameras.verdicts import Verdict, Writer
from duetime.cameras.webhook import Webhook
from duetime.config.camera_settings import CameraSettings
from duetime.config.pipeline_settings import PipelineSettings
from duetime.errors import Expired, RequestError, Unavailable
from duetime.metrics.cameras import CameraCounts, CameraReport, OutletReport
from duetime.serving.version import Target

log = logging.getLogger(__name__)

_REASONS = {"expired": "late"} | {code: code for code in ("refused", "blocked", "failed", "unavailable")}


class Camera:
    def __init__(
        self,
        settings: CameraSettings,
        pipeline: PipelineSettings,
        find: Callable[[], Target],
        node: str,
        client_id: str,
    ) -> None:
        """`find` gives the pipeline, or raises why it does not serve."""
        self.settings, self._find = settings, find
        name, deadline_ns = settings.name, pipeline.budget_ns
        working_ns = working_time_ns(deadline_ns, pipeline.network_ns)
        self._form = Form(settings, pipeline, working_ns)
        self._writer = Writer(node, name, os.urandom(4).hex(), deadline_ns, settings.fail_safe)
        self._referee = Referee(monotonic_ns(), deadline_ns, working_ns, settings.max_silence_ns)
        self._outlets: list[Outlet] = []
        if settings.mqtt:
            from duetime.cameras.mqtt import Mqtt

            self._outlets.append(Mqtt(name, settings.mqtt, self._writer, client_id, deadline_ns))
        if settings.webhook:
            self._outlets.append(Webhook(name, settings.webhook, self._writer))
        self._counts = CameraCounts()
        self._glimpses = Glimpses()
        self._problem: str | None = "no frame has come yet"
        self._logged: str | None = None
        self._frame: Frame | None = None
        self._picture: tuple[Picture, bytes] | None = None  # of the frame that is taken
        self._loop = asyncio.get_running_loop()
        self._timer = self._loop.call_soon(self._wake)
        self._feed = Feed(self._form.brief, settings.max_silence_ns, self._came, self._disconnected)
        if settings.source.kind == "file":
            self._problem = "the file waits for its pipeline to load"
            self._referee.disconnected(monotonic_ns(), self._problem)
        else:
            self._feed.start()

    def pipeline_serves(self) -> None:
        """A file is played only from now, so that its first frames are not lost."""
        self._feed.start()

    def report(self) -> CameraReport:
        outlets = {each.kind: OutletReport(each.title, each.problem) for each in self._outlets}
        return CameraReport(self.settings.source.title, self.settings.pipeline, self._problem, outlets)

    def counts(self) -> CameraCounts:
        counts = CameraCounts()
        counts.add(self._counts)
        counts.deliveries = {each.kind: Counter(each.outbox.results) for each in self._outlets}
        return counts

    async def glimpse(self) -> Glimpse | None:
        return await self._glimpses.latest()

    async def drain(self) -> None:
        self._feed.close()
        while self._referee.is_busy:
            await asyncio.sleep(0.005)
        self._give(self._referee.stopped(monotonic_ns()))
        self._timer.cancel()
        await asyncio.gather(*(outlet.drain() for outlet in self._outlets))

    def close(self) -> None:
        self._feed.close()
        if self._frame is not None:
            self._frame.give_up(Unavailable("the node has stopped"))
        self._timer.cancel()
        for outlet in self._outlets:
            outlet.close()

    def _came(self, picture: Picture, pixels: bytes) -> None:
        self._note(None)
        is_taken = self._referee.takes(monotonic_ns(), picture.captured_ns, picture.skipped)
        self._counts.frames.update(taken=int(is_taken), skipped=picture.skipped + (not is_taken))
        if not is_taken:
            self._feed.want(self._referee.max_age_ns)
            self._wake()
            return
        self._set_timer()
        self._picture = picture, pixels
        try:
            target = self._find()
        except RequestError as error:
            self._give(self._referee.failed(monotonic_ns(), "unavailable", str(error)))
            return
        frame_id = self._writer.id_of(self._referee.next_seq)
        self._frame = Frame(frame_id, target, self._form.inputs(picture, pixels), picture, self._ended)
        target.model.submit(self._frame)

    def _ended(self, frame: Frame, outcome: msgspec.Raw | RequestError) -> None:
        if frame is not self._frame:
            return
        self._frame, now_ns = None, monotonic_ns()
        if isinstance(outcome, RequestError):
            self._give(self._referee.failed(now_ns, _REASONS.get(outcome.code, "invalid"), str(outcome)))
        else:
            degraded = bool(frame.course and frame.course.degraded)
            self._give(self._referee.answered(now_ns, outcome, degraded=degraded))

    def _disconnected(self, ended: Ended) -> None:
        self._counts.reconnects += not ended.is_final
        self._note(ended.problem)
        self._referee.disconnected(monotonic_ns(), ended.problem)
        self._wake()

    def _wake(self) -> None:
        if (verdict := self._referee.wake(monotonic_ns())) is None:
            self._set_timer()
            return
        frame, self._frame = self._frame, None
        if verdict.reason == "silent":
            self._note(self._problem or verdict.detail, quietly=True)
        self._give(verdict)
        if frame is not None:
            frame.give_up(Expired(verdict.detail))

    def _give(self, verdict: Verdict) -> None:
        for outlet in self._outlets:
            outlet.send(verdict)
        self._counts.verdicts[verdict.quality, verdict.reason or ""] += 1
        self._glimpses.note(self._writer.write(verdict, monotonic_ns(), time.time_ns()), self._picture)
        if self._picture is not None:
            self._picture = None
            self._feed.want(self._referee.max_age_ns)
        self._set_timer()

    def _set_timer(self) -> None:
        self._timer.cancel()
        delay_s = max(self._referee.wake_ns - monotonic_ns(), 0) / 1e9
        self._timer = self._loop.call_later(delay_s + 0.0005, self._wake)  # uvloop rounds to a millisecond

    def _note(self, problem: str | None, *, quietly: bool = False) -> None:
        """Only a change is logged."""
        self._problem, name, title = problem, self.settings.name, self.settings.source.title
        if not quietly and problem != self._logged:
            self._logged = problem
            if problem:
                log.warning("camera %r (%s) gives no frames: %s", name, title, problem)
            else:
                log.info("camera %r (%s) gives frames again", name, title)
