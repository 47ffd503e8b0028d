"""How long a Python model is out when its runner is killed, with and without `spare_runner = true`.

The model sleeps for a second as it loads, and names its process in each answer. Each round starts a server
each way, kills the runner that answered, and asks every 5 ms until another process answers correctly.
"""

import os
import signal
import statistics
import time
from http import HTTPStatus
from pathlib import Path

from benchmarks.calls import checked_answer, infer
from benchmarks.errors import BenchmarkError
from benchmarks.folders import scratch_folder
from benchmarks.measure import Figure, Result, in_turn, progress, ratio
from benchmarks.models import Workload
from benchmarks.processes import process_tree
from benchmarks.python_model import python_workload
from benchmarks.servers import POLL_S, Duetime, Server, serve

LOAD_S = 1
GIVE_UP_S = 20


def runner_loss(rounds: int, core: int) -> Result:
    without_s: list[float] = []
    with_s: list[float] = []
    with scratch_folder() as scratch:
        workload = python_workload(scratch, LOAD_S)
        for index in range(rounds):
            for spare, outages_s in in_turn([(False, without_s), (True, with_s)], index):
                with serve(Duetime(serving=("--config", _config(workload, spare))), workload, core) as server:
                    outages_s.append(_outage_s(server, workload))
            progress(f"runner killed: out for {without_s[-1]:.3f} s; with a spare, {with_s[-1]:.3f} s")
    name = "Python model: runner killed to next answer"
    figures = [
        Figure(name, statistics.median(without_s), "s", note=f"the model takes {LOAD_S} s to load"),
        Figure(f"{name}, with a spare", statistics.median(with_s), "s"),
        Figure(f"{name}, spare over none", ratio(with_s, without_s), "x"),
    ]
    return Result(figures, {"without_spare_s": without_s, "with_spare_s": with_s})


def _config(workload: Workload, spare: bool) -> Path:
    path = workload.model_path.with_suffix(".toml")
    keys = f'path = "{workload.model_path.name}"\nspare_runner = {str(spare).lower()}\n'
    path.write_text(f"[models.{workload.name}]\n{keys}")
    return path


def _outage_s(server: Server, workload: Workload) -> float:
    runner = _answering_process(server, workload)
    if runner is None or runner not in process_tree(server.pid)[1:]:
        raise BenchmarkError("the Python model was not answered by one of the server's child processes")
    killed_s = time.monotonic()
    os.kill(runner, signal.SIGKILL)
    while _answering_process(server, workload) in (None, runner):
        if time.monotonic() > killed_s + GIVE_UP_S:
            raise BenchmarkError(
                f"the Python model gave no answer for {GIVE_UP_S} s after its runner was killed"
            )
        time.sleep(POLL_S)
    return time.monotonic() - killed_s


def _answering_process(server: Server, workload: Workload) -> int | None:
    status, body = infer(server.port, workload)
    if status != HTTPStatus.OK:
        return None
    outputs = checked_answer(workload, status, body)["outputs"]
    return next(int(tensor["data"][0]) for tensor in outputs if tensor["name"] == "pid")
