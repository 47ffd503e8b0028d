"""Real Triton, MLServer and Feast. Each `with_*.py` runs where there is no network but loopback."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.foreign.feast_server import FEAST
from tests.foreign.servers import MLSERVER, TRITON
from tests.support.node import need, unavailable

# Triton's shared memory goes with the private /dev/shm, and every process with the first.
SETTING_UP = ["sh", "-c", 'mount -t tmpfs tmpfs /dev/shm && "$@"', "sh"]
PROGRAMS = {"triton": TRITON, "mlserver": MLSERVER, "feast": FEAST}


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_works_with_the_real_server(name, tmp_path):
    if not PROGRAMS[name].exists():
        unavailable(f"{name} is not installed; run make foreign")
    isolated = [need("unshare"), "--net", "--mount", "--pid", "--kill-child", "--mount-proc"]
    isolated += ["--user", "--map-root-user"] * (os.geteuid() != 0) + SETTING_UP
    if (trial := subprocess.run([*isolated, "true"], capture_output=True, text=True)).returncode:
        unavailable(f"network namespaces are not allowed here: {trial.stderr.strip()}")
    cases = Path(__file__).with_name(f"with_{name}.py")
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", "--basetemp", tmp_path / "inside"]
    ended = subprocess.run(
        [*isolated, sys.executable, "-m", "pytest", *options, cases], capture_output=True, text=True
    )
    if ended.returncode:
        pytest.fail(ended.stdout + ended.stderr, pytrace=False)
