"""A Python model, run in a supervised runner so that it can neither stall the node nor take it down."""

import contextlib
import logging
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from duetime.config.settings import ModelSettings
from duetime.config.units import format_duration
from duetime.errors import Failed, SetupError, Unavailable
from duetime.runtimes import gpus, runner
from duetime.runtimes.runtime import Crashed
from duetime.tensors import Signature, Tensors

log = logging.getLogger(__name__)

LOAD_TIMEOUT_NS = 600 * 10**9
FIRST_RETRY_S, LAST_RETRY_S = 0.1, 10.0

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_GPU_DEVICES = ("nvidia[0-9]*", "nvhost-gpu", "nvgpu", "kfd", "dxg")


class _Runner:
    def __init__(self, path: Path, environment: dict[str, str]) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            # By path: with -m, a random.py in the working folder would replace the standard library's.
            self.process = subprocess.Popen(
                [sys.executable, "-u", runner.__file__, str(path), str(theirs.fileno())],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                env=environment,
                start_new_session=True,  # Ctrl-C is for the node, which drains first
            )
        self._socket = ours
        self._channel = Connection(os.dup(ours.fileno()))

    def exchange(self, message: object, timeout_ns: int) -> Any:
        """Send a message, if there is one, and wait for the reply."""
        try:
            if message is not None:
                self._channel.send_bytes(pickle.dumps(message, runner.PICKLE_PROTOCOL))
            if self._channel.poll(timeout_ns / 1e9):
                return self._channel.recv()
            cause = f"gave no answer in {format_duration(timeout_ns)}, and was killed"
        except (EOFError, OSError):
            cause = "died"
        self.kill()
        raise Crashed(f"the model's process {cause}")

    def kill(self) -> None:
        """End the runner and whatever it started, and wake whoever waits on it."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        with contextlib.suppress(OSError):
            os.killpg(self.process.pid, signal.SIGKILL)

    def release(self) -> None:
        self.kill()
        self.process.communicate()
        self._socket.close()
        self._channel.close()


class PythonModel:
    platform = "python"
    may_run_inline = False

    def __init__(self, path: Path, settings: ModelSettings, threads: int, *, gpu: int | None = 0) -> None:
        self.threads = threads
        self.on_gpu = settings.device == "gpu"
        if self.on_gpu and gpu is None:
            raise gpus.not_owned(path)
        if (
            self.on_gpu
            and sys.platform == "linux"
            and not any(any(Path("/dev").glob(d)) for d in _GPU_DEVICES)
        ):
            raise SetupError(f'{path} is set to device = "gpu", but this machine shows no GPU')
        self.description = "Python in a runner process"
        self._path = path
        self._run_timeout_ns = settings.run_timeout_ns
        self._environment = os.environ | dict.fromkeys(_THREAD_VARIABLES, str(threads))
        if settings.device == "cpu" or gpu is None:
            self._environment[gpus.VISIBLE] = ""
        elif self.on_gpu:
            self._environment[gpus.VISIBLE] = gpus.only(gpu) or ""
        self._rehearsal: Tensors | None = None
        self._warming = True
        self._ready, self._closed, self._in_use = threading.Event(), threading.Event(), threading.Lock()
        self._runner = _Runner(path, self._environment)
        try:
            self.signature = self._await_load()
        except SetupError:
            self._runner.release()
            raise
        self._ready.set()
        threading.Thread(target=self._supervise, name=f"supervise {path.name}", daemon=True).start()

    @property
    def ready(self) -> bool:
        return self._ready.is_set()

    def wait_ready(self, timeout_s: float) -> bool:
        return self._ready.wait(timeout_s)

    def run(self, inputs: Tensors) -> Tensors:
        with self._in_use:
            if not self.ready:
                raise Unavailable("the model's process is restarting; retry shortly")
            try:
                reply: Tensors | str = self._runner.exchange((inputs, self._warming), self._run_timeout_ns)
            except Crashed:
                self._ready.clear()
                raise
        if isinstance(reply, str):
            raise Failed(reply)
        return reply

    def rehearse_with(self, inputs: Tensors | None) -> None:
        self._rehearsal, self._warming = inputs, False

    def close(self) -> None:
        self._closed.set()
        self._runner.kill()

    def _await_load(self) -> Signature:
        try:
            reply: Signature | str = self._runner.exchange(None, LOAD_TIMEOUT_NS)
        except Crashed as error:
            raise SetupError(f"{self._path} failed to load: {error}") from None
        if isinstance(reply, str):
            raise SetupError(reply)
        return reply

    def _supervise(self) -> None:
        pause_s = FIRST_RETRY_S
        while True:
            status = self._runner.process.wait()
            self._ready.clear()
            self._runner.kill()
            with self._in_use:
                self._runner.release()
            if self._closed.wait(pause_s):
                return
            how = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
            log.warning("the runner of %s %s; starting another", self._path, how)
            # A request that kills a healthy runner must not buy a long outage; only failed starts back off.
            pause_s = FIRST_RETRY_S if self._restart() else min(pause_s * 2, LAST_RETRY_S)

    def _restart(self) -> bool:
        while True:
            try:
                self._runner = _Runner(self._path, self._environment)
                break
            except OSError as error:
                log.error("cannot start a runner for %s: %s", self._path, error)
                time.sleep(LAST_RETRY_S)
        try:
            signature = self._await_load()
            if (signature.inputs, signature.outputs) != (self.signature.inputs, self.signature.outputs):
                raise SetupError(f"{self._path} now declares other tensors; restart the node to serve it")
            if self._rehearsal is not None:
                self._runner.exchange((self._rehearsal, True), self._run_timeout_ns)
        except (SetupError, Crashed) as error:
            log.error("%s", error)
            self._runner.kill()
            return False
        if self._closed.is_set():
            self._runner.kill()
        else:
            self._ready.set()
        return True
