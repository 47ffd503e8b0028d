"""Takes records from the event loop, and has a thread encode and write them.

Rules:
- The loop never waits for the disk, until the node stops.
- Every record is counted once: as written, as dropped, or as refused. Those that are missing from the files
  are told of there by a gap record, once the disk takes one.
- Failing closed, it drops nothing while the node runs. Its owner must then take no new work.
"""

import errno
import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from duetime.config.log_settings import LogSettings
from duetime.config.units import format_duration, format_size
from duetime.errors import SetupError
from duetime.metrics.meter import LOG_RESULTS
from duetime.pipelines.decisions.case import Case
from duetime.pipelines.decisions.files import Files

log = logging.getLogger(__name__)

BUSY_S, IDLE_S, RETRY_S = 0.004, 0.1, 0.25  # between writes; records that wait longer leave the cache
STUCK_NS = 5 * 10**9
MAX_BATCH_BYTES = 2**21
CASE_BYTES = 4096  # what a waiting record holds, beside its tensors

_FULL = (errno.ENOSPC, errno.EDQUOT)


class Gap(NamedTuple):
    since_ns: int
    """Wall-clock time, as is the next."""
    until_ns: int
    dropped: int
    refused: int
    cause: str


class Writer:
    encode: Callable[[Case], bytes]
    """Set before the first case is added."""

    def __init__(
        self,
        title: str,
        settings: LogSettings,
        files: Files,
        gap_line: Callable[[Gap], bytes],
        clock_ns: Callable[[], int] = time.monotonic_ns,
    ) -> None:
        self.counts = dict.fromkeys(LOG_RESULTS, 0)
        self.fails_closed = settings.on_full == "refuse"
        self._title, self._settings, self._files = title, settings, files
        self._gap_line, self._clock_ns = gap_line, clock_ns
        self._queue: deque[Case] = deque()
        self._lines: list[bytes] = []
        self._bytes_in = self._bytes_out = self._added = 0  # each has one thread that changes it
        self._failure: str | None = None
        self._at_disk_since_ns: int | None = None
        self._gap: Gap | None = None
        self._gap_lock = threading.Lock()  # never held at the disk
        self._lost = self._lost_when_tended = self._settled = 0
        self._is_troubled = False
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="decision log", daemon=True)

    @property
    def problem(self) -> str | None:
        """Why records are not reaching the disk."""
        if self._bytes_in - self._bytes_out >= self._settings.buffer:
            return self._failure or f"{format_size(self._settings.buffer)} of records wait for the disk"
        if (since_ns := self._at_disk_since_ns) is not None and self._clock_ns() - since_ns > STUCK_NS:
            return f"the disk has not answered for {format_duration(STUCK_NS)}"
        return self._failure

    def open(self, *, forgiving: bool = False) -> None:
        """This blocks. A full disk is an outage, and anything else a mistake, unless it is `forgiving`."""
        try:
            self._files.open()
        except OSError as error:
            if not (forgiving or error.errno in _FULL):
                cause = "it is not a folder" if error.errno == errno.EEXIST else error.strerror
                raise SetupError(f"{self._title}: cannot write in {self._settings.path}: {cause}") from None
        self._thread.start()

    def add(self, case: Case) -> None:
        if self._bytes_in - self._bytes_out >= self._settings.buffer and not self.fails_closed:
            self._lose(1, 0, self.problem or "the buffer was full")
        else:
            self._added += 1
            self._bytes_in += case.size + CASE_BYTES
            self._queue.append(case)

    def refused(self, cause: str) -> None:
        """A request was turned away, because it could have no record."""
        self._lose(0, 1, cause)

    def tend(self) -> None:
        """Tell the node's log when an outage begins, and when it ends."""
        gap, problem, lost = self._gap, self.problem, self._lost
        was_troubled, self._is_troubled = self._is_troubled, bool(problem) or lost > self._lost_when_tended
        self._lost_when_tended = lost
        if self._is_troubled and not was_troubled:
            cause = problem or (gap.cause if gap else "the disk fell behind")
            effect = "requests are refused" if self.fails_closed else "records are dropped"
            log.error(
                "%s: %s, in %s; %s until that is mended", self._title, cause, self._settings.path, effect
            )
        elif was_troubled and not self._is_troubled:
            log.info("%s: the disk takes records again", self._title)

    def stop(self) -> None:
        """Have it write what it holds, and end."""
        self._stop.set()

    def wait(self, timeout_s: float) -> None:
        if self._thread.is_alive():
            self._thread.join(timeout_s)
        if left := self._added - self._settled:
            cause = self.problem or "the disk was too slow"
            log.error("%s: %d records were lost at the stop: %s", self._title, left, cause)

    def _lose(self, dropped: int, refused: int, cause: str) -> None:
        now_ns = time.time_ns()
        with self._gap_lock:
            self._lost += dropped + refused
            self.counts["dropped"] += dropped
            self.counts["refused"] += refused
            gap = self._gap or Gap(now_ns, now_ns, 0, 0, cause)
            self._gap = Gap(gap.since_ns, now_ns, gap.dropped + dropped, gap.refused + refused, gap.cause)

    def _run(self) -> None:
        pause_s = BUSY_S
        while not self._stop.wait(pause_s):
            pause_s = BUSY_S if self._queue else IDLE_S
            if not self._flush(self._files.tend):
                pause_s = RETRY_S
        self._flush(self._files.close)

    def _flush(self, then: Callable[[], None]) -> bool:
        """It leaves for next time those that come meanwhile, so that `then` has its turn."""
        goal = self._bytes_in
        try:
            while self._lines or self._bytes_out < goal:
                if not self._lines and not self._encode_some():
                    break
                self._write_lines()
            self._at_disk_since_ns = self._clock_ns()
            if self._gap is not None:
                self._write_gap(self._gap)
            then()
        except OSError as error:
            self._failure = cause = error.strerror or type(error).__name__
            if not self.fails_closed:
                self._drop_all(cause)
            return False
        finally:
            self._at_disk_since_ns = None
        self._failure = None
        return True

    def _encode_some(self) -> bool:
        queue, lines, size = self._queue, self._lines, 0
        while queue and size < MAX_BATCH_BYTES:
            case = queue.popleft()
            size += case.size + CASE_BYTES
            try:
                lines.append(self.encode(case))
            except Exception:  # the others must still be written
                if not self.counts["dropped"]:
                    log.exception("%s: failed while encoding a record", self._title)
                self._settled += 1
                self._lose(1, 0, "a record could not be encoded")
        self._bytes_out += size
        return size > 0

    def _write_lines(self) -> None:
        before, self._at_disk_since_ns = len(self._lines), self._clock_ns()
        try:
            self._files.append(self._lines)
        finally:
            self._settled += before - len(self._lines)
            self.counts["written"] += before - len(self._lines)

    def _write_gap(self, told: Gap) -> None:
        self._files.append([self._gap_line(told)])
        with self._gap_lock:
            gap = self._gap or told
            rest = told.until_ns, gap.until_ns, gap.dropped - told.dropped, gap.refused - told.refused
            self._gap = None if gap is told else Gap(*rest, gap.cause)

    def _drop_all(self, cause: str) -> None:
        waiting = [self._queue.popleft() for _ in range(len(self._queue))]
        self._bytes_out += sum(case.size + CASE_BYTES for case in waiting)
        if count := len(waiting) + len(self._lines):
            self._lines.clear()
            self._settled += count
            self._lose(count, 0, cause)
