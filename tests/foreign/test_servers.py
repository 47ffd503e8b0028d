"""Real Triton and MLServer as upstreams. Each `with_*.py` runs where there is no network but loopback."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.foreign.servers import MLSERVER, TRITON
from tests.support.node import need, unavailable

# Triton's shared memory goes with the private /dev/shm, and every process with the first.
SETTING_UP = ["sh", "-c", 'mount -t tmpfs tmpfs /dev/shm && "$@"', "sh"]


@pytest.mark.parametrize(
    ("name", "program"), [("triton", TRITON), ("mlserver", MLSERVER)], ids=["triton", "mlserver"]
)
def test_a_real_server_is_an_upstream(name, program, tmp_path):
    if not program.exists():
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
