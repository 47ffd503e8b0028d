"""Standard output, written by a thread, so that a slow or paused terminal cannot hold up the traffic."""

import os
import queue
import select
import threading
from collections.abc import Callable

STDOUT = 1


class Output:
    def __init__(self, broke: Callable[[OSError], None]) -> None:
        self.error: OSError | None = None
        self._broke = broke
        self._texts: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._write_all, name="output", daemon=True)
        self._thread.start()

    @property
    def is_behind(self) -> bool:
        return not self._texts.empty()

    @property
    def is_writing(self) -> bool:
        return self._thread.is_alive()

    def write(self, text: str) -> None:
        self._texts.put(text.encode())

    def finish(self) -> None:
        self._texts.put(None)

    def wait(self, timeout_s: float) -> None:
        self._thread.join(timeout_s)

    def _write_all(self) -> None:
        try:
            while (data := self._texts.get()) is not None:
                while data:
                    try:
                        data = data[os.write(STDOUT, data) :]
                    except BlockingIOError:  # another program left the terminal non-blocking
                        select.select([], [STDOUT], [])
        except OSError as error:
            self.error = error
            self._broke(error)
