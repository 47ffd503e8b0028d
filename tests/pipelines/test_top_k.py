import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from duetime.config.built_in_settings import TopKSettings
from duetime.errors import Invalid, SetupError
from duetime.pipelines.built_in.top_k import TopKRuntime
from duetime.tensors import DTYPES, TensorSpec, datatype_of

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

THREE = TensorSpec("logits", "FP32", (-1, 3))
NUMBERS = [dtype for dtype in DTYPES.values() if dtype.kind in "fiu"]


def run(scores, spec=THREE, **options):
    runtime = TopKRuntime(TopKSettings("logits", **options), spec)
    assert runtime.may_run_inline and runtime.run(runtime.sample).keys() == runtime.signature.outputs.keys()
    outputs = runtime.run({"logits": np.asarray(scores, DTYPES[spec.datatype])})
    for name, declared in runtime.signature.outputs.items():
        assert declared.accepts(outputs[name].shape) and declared.datatype == datatype_of(outputs[name])
    return {name: tensor.tolist() for name, tensor in outputs.items()}


def test_the_best_come_first():
    assert run([[1, 3, 2], [5, 4, 5]], k=2, labels=("cat", "dog", "émeu"), prefix="top_") == {
        "top_labels": [[b"dog", "émeu".encode()], [b"cat", "émeu".encode()]],
        "top_scores": [[3, 2], [5, 5]],
        "top_indices": [[1, 2], [0, 2]],
    }
    assert run(np.zeros((0, 3)), softmax=True) == {"scores": [], "indices": []}


@settings(deadline=None)
@given(arrays(st.sampled_from(NUMBERS), array_shapes(min_dims=2, max_dims=2, max_side=9)), st.integers(1, 10))
def test_it_ranks_as_a_plain_sort_does(scores, k):
    def ranked(row):
        return sorted(range(len(row)), key=lambda i: (1, 0) if math.isnan(row[i]) else (0, -row[i]))[:k]

    outputs = run(scores, TensorSpec("logits", datatype_of(scores), None), k=k, softmax=k % 2 == 0)
    assert outputs["indices"] == [ranked(row) for row in scores.tolist()]


@pytest.mark.parametrize(
    ("row", "shares"),
    [
        (np.log([1, 6, 3]), [0.6, 0.3]),
        ([1e30, 1e30, 0], [0.5, 0.5]),
        ([0, np.inf, -np.inf], [1, 0]),
        ([np.nan, 2, np.nan], [1, np.nan]),
        ([np.nan] * 3, [np.nan] * 2),
    ],
)
def test_softmax_is_over_all_the_classes(row, shares):
    np.testing.assert_allclose(run([row], k=2, softmax=True)["scores"], [shares], rtol=1e-6)


def test_labels_come_from_the_settings_and_else_from_the_model():
    classes = TensorSpec("logits", "FP32", (-1, 2), classes=(7, 9))
    both = TensorSpec("logits", "FP32", (-1, 2), classes=(7, 9), labels=("no", "yes"))
    assert run([[0, 1]], classes)["labels"] == [[b"9", b"7"]]
    assert run([[0, 1]], both)["labels"] == [[b"yes", b"no"]]
    assert run([[0, 1]], both, labels=("off", "on"))["labels"] == [[b"on", b"off"]]


@pytest.mark.parametrize(
    "content",
    [
        "cat\nhot dog\némeu".encode(),
        "cat\r\nhot dog\r\némeu\r\n\r\n".encode("utf-8-sig"),
        "cat\r\nhot dog\r\némeu\r\n".encode("utf-16"),
        "\n cat\t\r\rhot\xa0dog\xa0\rémeu \n \n".encode(),
    ],
)
def test_a_label_file_reads_as_people_save_it(tmp_path, content):
    (path := tmp_path / "labels.txt").write_bytes(content)
    assert run([[3, 2, 1]], labels=path)["labels"] == [[b"cat", b"hot dog", "émeu".encode()]]


def test_a_blank_line_is_a_class_where_the_count_says_so(tmp_path):
    (path := tmp_path / "labels.txt").write_text("cat\n\nemu\n")
    assert run([[3, 2, 1]], labels=path)["labels"] == [[b"cat", b"", b"emu"]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "is missing"),
        (b" \n", "is empty"),
        (b"label\ncat\ndog\nemu", "has 4 labels, but 'logits' has 3 classes; write one label a line"),
        (b"cat\ndog\n\xe9meu", "line 3 is not UTF-8"),
    ],
)
def test_a_bad_label_file_says_why(tmp_path, content, cause):
    if content:
        (tmp_path / "labels.txt").write_bytes(content)
    with pytest.raises(SetupError, match=cause):
        run([], labels=tmp_path / "labels.txt")


@pytest.mark.parametrize(
    ("datatype", "shape"), [("BYTES", (-1, 3)), ("BOOL", (-1, 3)), ("FP32", (-1,)), ("FP32", (-1, 3, 1))]
)
def test_only_rows_of_numbers_are_scores(datatype, shape):
    with pytest.raises(SetupError, match=r"needs numbers of shape \[-1, classes\]"):
        run([], TensorSpec("logits", datatype, shape))


def test_a_shape_that_was_not_known_is_checked_when_it_comes():
    unknown = TensorSpec("logits", "FP32", None)
    with pytest.raises(Invalid, match=r"expected 2 scores.*got shape \[1, 3\]"):
        run([[1, 2, 3]], unknown, labels=("no", "yes"))
    for scores in [1, 2], [[]]:
        with pytest.raises(Invalid, match="expected a score for each class"):
            run(scores, unknown)
