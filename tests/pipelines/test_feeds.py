import random

import numpy as np
import pytest

from duetime.errors import Failed, Invalid, SetupError
from duetime.pipelines.feeds import Feed, Picks
from duetime.pipelines.step import Value
from duetime.tensors import DTYPES, TensorSpec, object_tensor


def value(datatype, *shape, name="v"):
    return Value(TensorSpec(name, datatype, (-1, *shape)), name)


@pytest.mark.parametrize("seed", range(50))
def test_values_are_stacked_in_the_order_given(seed):
    dice, numbers = random.Random(seed), np.random.default_rng(seed)
    slots = {
        "block": numbers.normal(size=(3, 6)).astype(np.float32),
        "count": numbers.integers(0, 99, 3),
        "flag": numbers.random(3) < 0.5,
        "pair": numbers.normal(size=(3, 2)),
    }
    known = [Value(TensorSpec(f"f{column}", "FP32", (-1,)), "block", column) for column in range(6)]
    known += [value("INT64", name="count"), value("BOOL", name="flag"), value("FP64", 2, name="pair")]
    chosen = dice.choices(known, k=dice.randint(1, 8)) if seed % 2 else known[dice.randint(0, 5) :]
    columns = [slots[v.slot] if v.column is None else slots[v.slot][:, v.column] for v in chosen]
    expected = np.column_stack(columns).astype(np.float32)
    made = Feed(TensorSpec("input", "FP32", (-1, expected.shape[1])), chosen)(slots)
    assert made.dtype == np.float32
    assert made.flags.c_contiguous
    np.testing.assert_array_equal(made, expected)


@pytest.mark.parametrize(("made", "taken"), [((), (1,)), ((1,), ())])
def test_a_vector_and_a_column_pass_for_each_other(made, taken):
    feed = Feed(TensorSpec("input", "FP32", (-1, *taken)), [value("FP32", *made)])
    assert feed({"v": np.ones((2, *made), np.float32)}).shape == (2, *taken)


@pytest.mark.parametrize(
    ("made", "taken"), [("FP32", "INT64"), ("BYTES", "FP32"), ("INT8", "BYTES"), ("INT8", "BOOL")]
)
def test_a_datatype_that_would_lose_its_meaning_is_a_mistake(made, taken):
    with pytest.raises(SetupError, match=f"'v' is {made}"):
        Feed(TensorSpec("input", taken, (-1,)), [value(made)])


def test_what_the_types_leave_open_is_checked_for_each_request():
    feed = Feed(TensorSpec("input", "INT32", (-1, 2)), [value("INT64", -1)])
    assert feed({"v": np.int64([[1, 2]])}).dtype == DTYPES["INT32"]
    with pytest.raises(Invalid, match="out of that range"):
        feed({"v": np.int64([[1, 2**31]])})
    with pytest.raises(Invalid, match=r"makes it \[1, 3\]"):
        feed({"v": np.int64([[1, 2, 3]])})


def test_text_is_bytes_between_stages_and_str_for_onnx():
    spec = TensorSpec("word", "BYTES", (-1,), text=True)
    assert Feed(spec, [value("BYTES")])({"v": object_tensor(["é".encode()], (1,))}).tolist() == ["é"]
    assert Picks({"word": spec}, None)({"word": object_tensor(["é"], (1,))}, 1)["word"].tolist() == [
        "é".encode()
    ]


def test_outputs_are_picked_by_name_or_column_and_must_have_the_rows():
    outputs = {"p": TensorSpec("p", "FP32", (-1, 2)), "total": TensorSpec("total", "FP32", ())}
    assert [each.spec.name for each in Picks(outputs, None).values] == ["p"]
    picks = Picks(outputs, {"risk": "p[1]"})
    assert picks({"p": np.float32([[1, 2], [3, 4]])}, 2)["risk"].tolist() == [2, 4]
    with pytest.raises(Failed, match=r"has shape \[1, 2\], for 2 rows"):
        picks({"p": np.float32([[1, 2]])}, 2)
