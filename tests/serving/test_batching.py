"""A long batch window holds requests until they fill a batch, and the model notes each batch that it gets."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from duetime.config.settings import ModelSettings
from duetime.errors import SetupError
from duetime.serving.padding import Padding
from duetime.tensors import Signature, TensorSpec
from tests.support.models import python_model
from tests.support.node import serving, tensor, wait_for

RECORDER = """
    import pathlib
    class Model:
        inputs = {"x": ("FP32", [-1, -1])}
        outputs = {"twice": ("FP32", [-1, -1]), "first": ("FP32", [-1, 1])}
        def predict(self, inputs):
            x = inputs["x"]
            with pathlib.Path(__file__).with_name("batches").open("a") as file:
                print(x.tolist(), file=file)
            if (x == 666).any():
                raise ValueError("unlucky")
            return {"twice": 2 * x, "first": x[:, :1]}
"""
FUSSY = """
    import pathlib
    class Model:
        inputs = {"x": ("FP32", [-1, 1])}
        outputs = {"y": ("FP32", [-1, 1])}
        def predict(self, inputs):
            x = inputs["x"]
            if x.min() < 100:
                raise ValueError("prices start at 100")
            with pathlib.Path(__file__).with_name("batches").open("a") as file:
                print(x.tolist(), file=file)
            return {"y": RESULT}
"""
CONFIG = """
    [defaults]
    batch_window = "1s"
    max_batch = 6

    [models]
    plain = { path = "recorder.py" }
    padded = { path = "recorder.py", pad_to_multiple = 32, pad_values = { x = -1 } }
    fussy = { path = "fussy.py" }
    centred = { path = "centred.py" }
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("batching")


@pytest.fixture(scope="module")
def node(folder):
    python_model(folder / "recorder.py", RECORDER)
    python_model(folder / "fussy.py", FUSSY.replace("RESULT", "x"))
    python_model(folder / "centred.py", FUSSY.replace("RESULT", "x - x.mean()"))
    (folder / "duetime.toml").write_text(CONFIG)
    with serving("--config", folder / "duetime.toml") as node:
        yield node


@pytest.fixture
def together(node, folder):
    """Send arrays at once. Gives the replies, and the batches that the model saw."""

    def send(model, arrays, outputs=()):
        def infer(index):
            named = {"outputs": [{"name": name} for name in outputs[index]]} if outputs else {}
            return node.infer(model, tensor("x", arrays[index]), **named)

        (folder / "batches").write_text("")
        with ThreadPoolExecutor(len(arrays)) as pool:
            replies = list(pool.map(infer, range(len(arrays))))
        return replies, [np.array(json.loads(line)) for line in (folder / "batches").read_text().splitlines()]

    return send


def distinct(*shapes):
    return [
        1000 * number + np.arange(np.prod(shape)).reshape(shape) for number, shape in enumerate(shapes, 1)
    ]


def assert_doubled(replies, arrays):
    assert [reply.output("twice").tolist() for reply in replies] == [(2 * x).tolist() for x in arrays]


def test_a_request_that_makes_the_model_raise_fails_alone(together):
    arrays = distinct(*[(1, 2)] * 5)
    (failed, *replies), batches = together("plain", [[[666, 0]], *arrays])
    assert len(batches[0]) == 6
    assert failed.status == 500 and "unlucky" in failed.json["error"]
    assert_doubled(replies, arrays)


def test_each_request_gets_only_its_own_rows_and_outputs(together):
    arrays, outputs = distinct((1, 2), (2, 2), (3, 2)), [["twice"], ["first"], ["first", "twice"]]
    replies, batches = together("plain", arrays, outputs)
    assert [len(batch) for batch in batches] == [6]
    for reply, x, names in zip(replies, arrays, outputs, strict=True):
        assert [output["name"] for output in reply.json["outputs"]] == names
        for name in names:
            assert reply.output(name).tolist() == {"twice": 2 * x, "first": x[:, :1]}[name].tolist()


def test_the_limit_counts_rows_and_a_larger_request_runs_alone(together):
    arrays = distinct(*[(3, 2)] * 4, (9, 2))
    replies, batches = together("plain", arrays)
    sizes = sorted(len(batch) for batch in batches)
    assert sizes[-2:] == [6, 9] and sum(sizes) == 21
    assert_doubled(replies, arrays)


def test_requests_are_grouped_by_shape(together):
    arrays = distinct(*[(1, 16), (1, 20)] * 6)
    replies, batches = together("plain", arrays)
    assert sorted(batch.shape for batch in batches) == [(6, 16), (6, 20)]
    assert_doubled(replies, arrays)


def test_padding_joins_lengths_and_is_trimmed(together):
    arrays = distinct(*[(1, 16), (1, 20), (1, 32)] * 2)
    replies, (batch,) = together("padded", arrays)
    assert batch.shape == (6, 32) and (batch == -1).sum() == 2 * (16 + 12)
    assert_doubled(replies, arrays)
    assert [reply.output("first").tolist() for reply in replies] == [x[:, :1].tolist() for x in arrays]


@pytest.mark.parametrize(("values", "message"), [({"idz": 1}, "names 'idz'"), ({"ids": 0.5}, "is INT64")])
def test_pad_values_must_fit_the_inputs(values, message):
    signature = Signature([TensorSpec("ids", "INT64", (-1, -1))], [])
    with pytest.raises(SetupError, match=message):
        Padding("m", signature, ModelSettings(pad_to_multiple=8, pad_values=values))


@pytest.mark.parametrize(
    ("model", "verdict", "sizes", "factor"),
    [
        ("fussy", "is batched from now on", [6], 1),
        ("centred", "is not batched, because its rows", [1] * 6, 0),
    ],
)
def test_a_model_that_cannot_be_warmed_learns_from_traffic(node, together, model, verdict, sizes, factor):
    assert "prices start at 100" in node.stdout.split(f"{model} (version")[1].split("curl")[0]
    arrays = distinct(*[(1, 1)] * 6)
    for x in arrays[:3]:
        assert node.infer(model, tensor("x", x)).output("y") == factor * x
    wait_for(lambda: f"model {model!r} {verdict}" in node.stderr)
    replies, batches = together(model, arrays)
    assert [len(batch) for batch in batches] == sizes
    assert [reply.output("y").tolist() for reply in replies] == [(factor * x).tolist() for x in arrays]
