"""A warm-up beside traffic, on a simulated clock."""

from types import SimpleNamespace

import pytest

from duetime.config.settings import ModelSettings
from duetime.scheduling.work import NEVER, Workload
from duetime.serving import courtesy, warmup
from duetime.tensors import Signature, TensorSpec

MS = 10**6


class Device:
    """Its requests keep it busy for the first `busy_ms` of every 20 ms. The new model takes 1 ms a row."""

    platform, on_gpu, may_run_inline = "python", False, False
    signature = Signature(*[[TensorSpec("x", "FP32", (-1, 4))]] * 2)

    def __init__(self, busy_ms):
        self.now_ns, self.busy_ms, self.runs, self.scheduler = 0, busy_ms, [], self
        self.tenants = [Workload(max_queue=1)]
        self.tenants[0].run_cap.expect(32 * MS)

    @property
    def idle(self):
        return self.now_ns // MS % 20 >= self.busy_ms

    @property
    def finished_ns(self):
        return self.now_ns if self.busy_ms else -NEVER

    def sleep(self, seconds):
        self.now_ns += int(seconds * 1e9)

    def run(self, inputs):
        self.runs.append((self.idle, len(inputs["x"])))
        self.now_ns += len(inputs["x"]) * MS
        return inputs

    def wait_ready(self, timeout_s):
        return True

    def rehearse_with(self, inputs):
        pass


@pytest.mark.parametrize(("busy_ms", "in_lulls", "most_rows"), [(0, True, 64), (15, True, 4), (20, False, 4)])
def test_it_runs_in_lulls_and_keeps_its_batches_short_but_is_never_starved(
    monkeypatch, busy_ms, in_lulls, most_rows
):
    device = Device(busy_ms)
    for module in (courtesy, warmup):
        monkeypatch.setattr(
            module, "time", SimpleNamespace(monotonic_ns=lambda: device.now_ns, sleep=device.sleep)
        )
    profile = warmup.WarmUp(device, ModelSettings(), warmup.LIMIT_NS, courtesy.Courtesy([device])).run()
    assert profile.independent and {was_idle for was_idle, _ in device.runs} == {in_lulls}
    assert max(rows for _, rows in device.runs) == most_rows
