import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from duetime.runtimes.cores import available_cores
from tests.support.models import python_model
from tests.support.node import need, serving, tensor

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="affinity and cgroups are Linux's")


def version_1(folder, quota_us):
    return {f"{folder}/cpu.cfs_quota_us": f"{quota_us}\n", f"{folder}/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("", {}, 16),
        ("0::/", {"cpu.max": "max 100000\n"}, 16),
        ("0::/", {"cpu.max": "200000 100000\n"}, 2),
        ("0::/", {"cpu.max": "250000 100000\n"}, 2),
        ("0::/", {"cpu.max": "50000 100000\n"}, 1),
        ("0::/", {"cpu.max": "6400000 100000\n"}, 16),
        ("0::/pod/box", {"pod/cpu.max": "300000 100000\n", "pod/box/cpu.max": "800000 100000\n"}, 3),
        ("3:cpu,cpuacct:/box\n2:cpuset:/\n0::/", version_1("cpu/box", 400000), 4),
        ("3:cpu,cpuacct:/seen/from/the/host", version_1("cpu", 200000), 2),
        ("3:cpu:/", version_1("cpu", -1), 16),
    ],
)
def test_the_budget_is_the_least_of_affinity_and_quota(tmp_path, monkeypatch, membership, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)))
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()} | {"proc/self/cgroup": membership}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert available_cores(tmp_path) == cores


def test_three_models_on_two_cores_share_one_budget(tmp_path):
    source = """
        import os, time
        class Model:
            inputs = {"x": ("FP32", [1])}
            outputs = {"span": ("FP64", [2]), "threads": ("INT32", [])}
            def predict(self, inputs):
                began = time.monotonic()
                time.sleep(0.02)
                return {"span": [began, time.monotonic()], "threads": int(os.environ["OMP_NUM_THREADS"])}
    """
    paths = [python_model(tmp_path / f"{name}.py", source) for name in "abc"]
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    with serving(*paths, prefix=[need("taskset"), "-c", cores]) as node, ThreadPoolExecutor(12) as pool:
        replies = list(pool.map(lambda name: node.infer(name, tensor("x", [0])), "abc" * 4))
        assert re.findall(r"(\d+) threads?\n", node.stdout) == ["1"] * 3
    assert all(reply.output("threads") == 1 for reply in replies)
    spans = [reply.output("span") for reply in replies]
    assert max(sum(began <= moment < ended for began, ended in spans) for moment, _ in spans) <= 2
