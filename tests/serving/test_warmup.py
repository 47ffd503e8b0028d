import re
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from duetime.config.settings import ModelSettings
from duetime.serving import warmup
from duetime.tensors import Signature, TensorSpec
from tests.support.models import onnx_model, python_model
from tests.support.node import serving, tensor

GRAPHS = {
    "centred": "g (float[N, 4] x) => (float[N, 4] y) { mean = ReduceMean<axes=[0]>(x) y = Sub(x, mean) }",
    "summed": "g (float[N, 4] x) => (float[4] y) { y = ReduceMax<axes=[0], keepdims=0>(x) }",
    "fixed": "g (float[1, 4] x) => (float[1, 4] y) { y = Neg(x) }",
    "dense": "g (float[N, 2] x) => (float[N, 2] y) <float[2, 2] w = {0.3, -1, 2, 0.7}> { y = MatMul(x, w) }",
    "flags": """g (bool[N, 2] x) => (float[N, 2] y) {
        f = Cast<to=1>(x) mean = ReduceMean<axes=[0]>(f) y = Sub(f, mean) }""",
    "div": "g (int64[N] a, int64[N] b) => (int64[N] y) { y = Div(a, b) }",
    "mod": "g (int32[N] a, int32[N] b) => (int32[N] y) { y = Mod(a, b) }",
    "masked": """g (int64[N, L] mask) => (int64[N, L] y) <int64[2] table = {5, 7}, int64[1] axis = {1}> {
        picked = Gather(table, mask) count = ReduceSum(mask, axis) y = Div(picked, count) }""",
    "shape": """g (int64[N, 5] x) => (float[A, B] y) <int64[1] flat = {-1}> {
        lengths = Reshape(x, flat) block = ConstantOfShape(lengths) y = Flatten(block) }""",
    "trips": """g (int64 n, float[1] x) => (float[1] y) { y = Loop(n, "", x) <
        body = b (int64 i, bool go, float[1] v) => (bool on, float[1] w) {
            on = Identity(go) w = Neg(v) }> }""",
    # Doubles x until it reaches 100, which zero never does.
    "until": """g (float[1] x) => (float[1] y) <bool yes = {1}, float[1] goal = {100}> {
        y = Loop("", yes, x) <body = b (int64 i, bool go, float[1] v) => (bool[1] on, float[1] w) {
            w = Add(v, v) on = Less(w, goal) }> }""",
}
SLOW = """
    import time
    class Model:
        inputs = outputs = {"x": ("FP32", [-1])}
        def predict(self, inputs):
            time.sleep(0.02)
            return inputs
"""
CONFIG = """
    [models]
    slow = { path = "slow.py", deadline = "5ms" }
    hasty = { path = "models/until/1/model.onnx", run_timeout = "200ms" }
    trusted = { path = "models/centred/1/model.onnx", independent_rows = true }
    distrusted = { path = "models/dense/1/model.onnx", independent_rows = false }
    windowed = { path = "models/centred/1/model.onnx", batch_window = "200ms" }
"""


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    from onnxruntime.quantization import quantize_dynamic

    root = tmp_path_factory.mktemp("warmup")
    paths = {name: onnx_model(root / f"models/{name}/1/model.onnx", graph) for name, graph in GRAPHS.items()}
    dense = onnx.load(paths["dense"])
    (root / "models/int8/1").mkdir(parents=True)
    quantize_dynamic(dense, root / "models/int8/1/model.onnx")
    python_model(root / "slow.py", SLOW)
    (root / "duetime.toml").write_text(CONFIG)
    with serving(root / "models", "--config", root / "duetime.toml") as node:
        yield node


@pytest.mark.parametrize(
    ("name", "batching"),
    [
        ("dense", "up to 64 rows"),
        ("trusted", "up to 64 rows"),
        ("div", "up to 64 rows"),
        ("mod", "up to 64 rows"),
        ("masked", "up to 64 rows"),
        ("distrusted", "not batched, because independent_rows is false"),
        ("centred", "not batched, because its rows are not independent: output 'y'"),
        ("int8", "not batched, because its rows are not independent: output 'y'"),
        ("flags", "not batched, because its rows are not independent: output 'y'"),
        ("summed", "not batched, because output 'y' has no batch axis"),
        ("shape", "not batched, because output 'y' has no batch axis"),
        ("fixed", "not batched, because input 'x' has no batch axis"),
        ("trips", "not batched, because input 'n' has no batch axis"),
    ],
)
def test_start_up_says_whether_a_model_is_batched_and_why_not(node, name, batching):
    assert re.search(rf"(?ms)^{name} \(version.*?batching +([^\n]*)", node.stdout)[1].startswith(batching)


def test_dependent_rows_never_meet_even_with_a_window(node):
    with ThreadPoolExecutor(8) as pool:
        replies = pool.map(lambda value: node.infer("windowed", tensor("x", [[value] * 4])), range(8))
        assert not any(reply.output("y").any() for reply in replies)


def test_a_loop_that_never_ends_is_stopped(node):
    reply = node.infer("hasty", tensor("x", [0]))
    assert reply.status == 500 and "no answer in 200ms" in reply.json["error"]
    for name in ("hasty", "until"):
        assert node.infer(name, tensor("x", [3])).output("y") == 192


def test_a_model_too_slow_for_its_deadline_is_warned_about(node):
    assert re.findall(r"warning: model (\S+) cannot meet its deadline of 5ms", node.stderr) == ["'slow'"]


@pytest.mark.parametrize(("run_s", "runs", "independent"), [(6, 1, None), (2, 3, None), (0.75, 7, True)])
def test_no_run_starts_after_the_limit(monkeypatch, run_s, runs, independent):
    seen = []
    monkeypatch.setattr(warmup, "time", SimpleNamespace(monotonic_ns=lambda: int(len(seen) * run_s * 1e9)))
    specs = [TensorSpec("x", "FP32", (-1, 4))]
    stand_in = SimpleNamespace(
        signature=Signature(specs, specs),
        platform="python",
        on_gpu=False,
        may_run_inline=False,
        run=lambda inputs: seen.append(inputs) or inputs,
        wait_ready=lambda timeout_s: True,
        rehearse_with=lambda inputs: None,
    )
    profile = warmup.WarmUp(stand_in, ModelSettings(budget_ns=10**11), warmup.LIMIT_NS).run()
    assert (len(seen), profile.independent) == (runs, independent)
    assert np.array_equal(profile.sample["x"], np.zeros((1, 4)))


@pytest.mark.parametrize(("before_ns", "alone_ns"), [(1000, 80), (60, 60), (1, 40)])
def test_times_taken_beside_traffic_move_toward_the_version_before_but_at_most_by_half(before_ns, alone_ns):
    profile = warmup.Profile(timings_ns={1: [200, 80, 160], 2: [160, 400]})
    profile.allow_for_traffic(before_ns)
    assert (profile.median_ns(1), profile.median_ns(2)) == (alone_ns, 2 * alone_ns)
