"""Starts a server on its core, proves that it answers correctly, and stops it.

No server is timed until its answer to the benchmark request equals that of ONNX Runtime called directly.
"""

import contextlib
import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from http import HTTPStatus
from pathlib import Path
from typing import Protocol

import numpy as np

from benchmarks.errors import BenchmarkError
from benchmarks.models import Workload

DEADLINE_MS = 50
START_TIMEOUT_S = 30
POLL_S = 0.005
LOG_TAIL_LINES = 15


@dataclass(frozen=True)
class Launch:
    command: list[str | Path]
    ready_route: str
    environment: dict[str, str] = field(default_factory=dict)


class Setting(Protocol):
    """One way to run one server."""

    @property
    def server(self) -> str: ...

    @property
    def max_batch(self) -> int | None: ...

    def launch(self, workload: Workload, port: int, scratch: Path) -> Launch: ...


@dataclass(frozen=True)
class Duetime:
    max_batch: int | None = None

    @property
    def server(self) -> str:
        return "duetime" if self.max_batch is None else f"duetime --max-batch {self.max_batch}"

    def __str__(self) -> str:
        return self.server

    def launch(self, workload: Workload, port: int, scratch: Path) -> Launch:
        flags = ["--deadline", f"{DEADLINE_MS}ms", "--port", str(port)]
        if self.max_batch is not None:
            flags += ["--max-batch", str(self.max_batch)]
        command: list[str | Path] = [sys.executable, "-m", "duetime", "serve", workload.model_path, *flags]
        return Launch(command, "/v2/health/ready")


@dataclass(frozen=True)
class Server:
    port: int
    pid: int
    first_answer_s: float  # counted from just before the process was created


@contextlib.contextmanager
def serve(setting: Setting, workload: Workload, core: int) -> Iterator[Server]:
    port = _unused_port()
    with tempfile.TemporaryDirectory(prefix="duetime-benchmark-") as scratch:
        launch = setting.launch(workload, port, Path(scratch))
        log_path = Path(scratch, "server.log")
        started_s = time.monotonic()
        with log_path.open("wb") as log:
            process = subprocess.Popen(
                ["taskset", "--cpu-list", str(core), *launch.command],
                env=os.environ | launch.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            try:
                _await_ready(process, port, launch.ready_route)
                status, answer = _call(port, "POST", workload.route, workload.body)
                first_answer_s = time.monotonic() - started_s
                _check_answer(workload, status, answer)
            except (BenchmarkError, OSError, http.client.HTTPException) as error:
                tail = log_path.read_text(errors="replace").splitlines()[-LOG_TAIL_LINES:]
                raise BenchmarkError("\n".join([f"{setting}, on {workload.name}: {error}", *tail])) from error
            yield Server(port, process.pid, first_answer_s)
        finally:
            _stop(process)


def _unused_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _call(port: int, method: str, route: str, body: bytes | None = None) -> tuple[int, bytes]:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=START_TIMEOUT_S)) as client:
        client.request(method, route, body, {"Content-Type": "application/json"})
        reply = client.getresponse()
        return reply.status, reply.read()


def _await_ready(process: subprocess.Popen[bytes], port: int, route: str) -> None:
    give_up_s = time.monotonic() + START_TIMEOUT_S
    while time.monotonic() < give_up_s:
        if process.poll() is not None:
            raise BenchmarkError(f"it exited with status {process.returncode} before it was ready")
        with contextlib.suppress(ConnectionError):
            if _call(port, "GET", route)[0] == HTTPStatus.OK:
                return
        time.sleep(POLL_S)
    raise BenchmarkError(f"it was not ready after {START_TIMEOUT_S} s")


def _check_answer(workload: Workload, status: int, answer: bytes) -> None:
    if status != HTTPStatus.OK:
        raise BenchmarkError(f"its first reply was {status}: {answer.decode(errors='replace')}")
    outputs = {tensor["name"]: np.ravel(tensor["data"]) for tensor in json.loads(answer)["outputs"]}
    for name, expected in workload.expected.items():
        got = outputs.get(name, np.empty(0))
        if got.size != expected.size or not np.allclose(got, expected.ravel(), rtol=1e-4, atol=1e-6):
            raise BenchmarkError(f"output {name!r} is {got}, but ONNX Runtime gives {expected.ravel()}")


def _stop(process: subprocess.Popen[bytes]) -> None:
    # A graceful stop takes each peer over a second, and what they leave behind is in private folders.
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)  # the group was made for this server and holds only its own
    process.wait()
