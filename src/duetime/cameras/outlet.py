"""What MQTT and a webhook have in common: an outbox, a task that empties it, and a state to report."""

import asyncio
import logging
import time

from duetime.cameras.outbox import Outbox
from duetime.cameras.verdicts import Verdict, Writer
from duetime.serving.background import spawn

log = logging.getLogger(__name__)

FLUSH_S = 1.0  # that a stopping node waits for its last verdict to be delivered
QUIET_S = 10.0  # after a warning, since a webhook may fail every other verdict


class Outlet:
    kind: str

    def __init__(self, camera: str, title: str, writer: Writer) -> None:
        self.title = title
        self.outbox = Outbox()
        self.problem: str | None = "not reached yet"
        self._camera, self._writer = camera, writer
        self._has_warned, self._quiet_until_s = False, 0.0
        self._sending = spawn(self._keep_sending())

    def send(self, verdict: Verdict) -> None:
        self.outbox.put(time.monotonic_ns(), verdict)
        self._hurry()

    async def drain(self) -> None:
        give_up_s = time.monotonic() + FLUSH_S
        while (self.outbox or self._is_sending()) and time.monotonic() < give_up_s:
            await asyncio.sleep(0.005)

    def close(self) -> None:
        self._sending.cancel()

    async def _keep_sending(self) -> None:
        raise NotImplementedError

    def _hurry(self) -> None:
        """The outbox has a new verdict."""
        raise NotImplementedError

    def _is_sending(self) -> bool:
        raise NotImplementedError

    def _payload(self, verdict: Verdict) -> tuple[bytes, str]:
        """What to write at this instant, and the result to count once that is delivered."""
        now_ns = time.monotonic_ns()
        sent = verdict.at(now_ns)
        return self._writer.write(sent, now_ns, time.time_ns()), "delivered" if sent is verdict else "late"

    def _note(self, problem: str | None) -> None:
        """Only an outage's beginning and its end are logged."""
        self.problem = problem
        if problem and not self._has_warned and time.monotonic() >= self._quiet_until_s:
            self._has_warned, self._quiet_until_s = True, time.monotonic() + QUIET_S
            log.warning("camera %r: no verdict reaches %s: %s", self._camera, self.title, problem)
        elif self._has_warned and not problem:
            self._has_warned = False
            log.info("camera %r: verdicts reach %s again", self._camera, self.title)
