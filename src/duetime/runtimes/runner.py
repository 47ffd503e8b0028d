"""The child process that runs a user's Python model: `python runner.py FILE SOCKET`.

It sends the signature, then one reply for each batch. A string in place of either is an error.
"""

import contextlib
import fcntl
import os
import pickle
import signal
import sys
import threading
import traceback
from multiprocessing.connection import Connection
from pathlib import Path

from duetime.errors import SetupError, one_line
from duetime.runtimes.user_model import UserModel

PICKLE_PROTOCOL = 4  # 5 would keep an array read-only, and a model may well write to its inputs
MAX_TRACEBACKS = 20


def main(path: Path, channel: Connection) -> None:
    try:
        model = UserModel(path)
    except SetupError as error:
        channel.send(str(error))
        return
    except BaseException as error:
        channel.send(f"{path} failed to load: {_describe(error, path)}")
        return
    channel.send(model.signature)
    logged: set[str] = set()
    while True:
        inputs, rehearsal = channel.recv()
        reply: object
        try:
            reply = model.predict(inputs)
        except Exception as error:
            reply = f"the model raised {_describe(error, path)}"
            kind = f"{type(error)}{_line_in(error, path)}"
            if not rehearsal and kind not in logged and len(logged) < MAX_TRACEBACKS:
                logged.add(kind)
                traceback.print_exc()
        channel.send_bytes(pickle.dumps(reply, PICKLE_PROTOCOL))


def _describe(error: BaseException, path: Path) -> str:
    return f"{type(error).__name__}: {one_line(error)}{_line_in(error, path)}"


def _line_in(error: BaseException, path: Path) -> str:
    lines = [
        frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)
    ]
    return f" ({path.name}, line {lines[-1]})" if lines else ""


def _end_with_parent(lifeline: int) -> None:
    """The parent holds the other end of this pipe and never writes. When it closes, kill our whole group."""

    def watch() -> None:
        os.read(lifeline, 1)
        os.killpg(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
    if sys.platform == "linux":  # the thread needs the GIL, which a model may hold; the kernel does not
        with contextlib.suppress(OSError):
            fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
            fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


if __name__ == "__main__":
    # A service manager signals every process at once, but the parent needs this one in order to drain.
    signal.signal(signal.SIGTERM, lambda *_: None)
    _end_with_parent(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    file, descriptor = Path(sys.argv[1]), int(sys.argv[2])
    os.set_inheritable(descriptor, False)
    sys.argv = [str(file)]
    # The model imports its neighbours, as a script would, and not this file's.
    here = Path(__file__).resolve().parent
    sys.path[:] = [str(file.resolve().parent), *(entry for entry in sys.path if Path(entry) != here)]
    with contextlib.suppress(EOFError, BrokenPipeError):
        main(file, Connection(descriptor))
