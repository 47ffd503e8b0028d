"""Ties a child's life to its parent's. The child leads its own process group, and its stdin is a pipe."""

import contextlib
import fcntl
import os
import signal
import sys
import threading


def end_with_parent() -> None:
    """The parent holds the other end of the pipe and never writes. When it closes, kill our whole group."""
    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def watch() -> None:
        os.read(lifeline, 1)
        os.killpg(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
    if sys.platform == "linux":  # the thread needs the GIL, which a model may hold; the kernel does not
        with contextlib.suppress(OSError):
            fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
            fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
