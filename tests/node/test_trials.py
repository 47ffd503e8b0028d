"""Canaries and shadows on a real node."""

import contextlib
from collections import Counter

import pytest

from tests.support.models import python_model
from tests.support.node import serving, tensor, wait_for
from tests.support.repository import Caller, scaler

CLIPPED = """
    import time
    class Model:
        inputs = {{"x": ("FP32", [-1, 4])}}
        outputs = {{"y": ("FP32", [-1, 4])}}
        def predict(self, inputs):
            assert not (inputs["x"] == -777).any()
            time.sleep({sleep_s})
            return {{"y": inputs["x"].clip(max=500) * 10}}
"""


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("repository")
    for name, settings in {
        "canary": 'canary = { 2 = "25%" }\nsticky_header = "X-User"',
        "promoted": 'canary = { 2 = "0%" }',
        "shadow": "shadow = 3",
        "slow": 'shadow = 3\ndeadline = "200ms"\nthreads = 4096',
    }.items():
        scaler(root / name / "1/model.onnx", 10)
        if "canary" in settings:
            scaler(root / name / "2/model.onnx", 20)
        else:
            python_model(root / name / "3/model.py", CLIPPED.format(sleep_s=0.15 * (name == "slow")))
        (root / name / "duetime.toml").write_text(settings)
    return root


@pytest.fixture(scope="module")
def node(root):
    with serving(root) as node:
        yield node


@pytest.fixture
def caller(node):
    with contextlib.closing(Caller(node)) as caller:
        yield caller


def test_a_canary_takes_its_share_of_one_connections_requests(node, caller):
    seen = Counter(caller.infer("canary") for _ in range(1000))
    assert set(seen) == {("1", 10), ("2", 20)} and 170 < seen["2", 20] < 330
    assert node.get("/v2/models/canary").json["versions"] == ["1", "2"]


def test_a_caller_with_a_key_stays_with_one_version(caller):
    versions = [{caller.infer("canary", headers={"X-User": f"u{n}"}) for _ in range(5)} for n in range(40)]
    assert {len(each) for each in versions} == {1} and len(set.union(*versions)) == 2


def test_a_named_version_is_not_subject_to_the_split(caller):
    assert {caller.infer("canary/versions/1") for _ in range(50)} == {("1", 10)}


def test_an_edit_moves_traffic_without_loading_anything(node, root, caller):
    assert {caller.infer("promoted") for _ in range(50)} == {("1", 10)}
    (root / "promoted/duetime.toml").write_text('canary = { 2 = "100%" }')
    wait_for(lambda: "'promoted' serves version 1, 2 (canary, 100%)" in node.stderr)
    assert {caller.infer("promoted") for _ in range(50)} == {("2", 20)}
    (root / "promoted/duetime.toml").unlink()
    wait_for(lambda: node.index()["promoted", "1"] == ("UNAVAILABLE", "unloaded"))
    assert caller.infer("promoted") == ("2", 20)


def results(node, model):
    kinds = ("agreed", "disagreed", "failed", "skipped")
    return [node.metric("duetime_shadow_requests_total", model=model, result=kind) for kind in kinds]


def test_a_shadow_is_compared_and_never_answers(node, caller):
    values = [1] * 5 + [600] * 3 + [-777]
    assert [caller.infer("shadow", tensor("x", [[x] * 4])) for x in values] == [("1", 10 * x) for x in values]
    wait_for(lambda: results(node, "shadow") == [5, 3, 1, 0])
    assert "shadow version 3 of model 'shadow' disagrees on output 'y', by up to 1e+03" in node.stderr
    assert node.metric("duetime_requests_total", model="shadow", version="3") == 0


def test_a_shadow_that_would_hold_up_callers_does_not_run(node, caller):
    assert {caller.infer("slow", headers={"Duetime-Deadline": "none"}) for _ in range(5)} == {("1", 10)}
    wait_for(lambda: results(node, "slow") == [0, 0, 0, 5])
    assert "runs too long to share its cores" in node.stderr
