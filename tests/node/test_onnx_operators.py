"""ONNX's own operator test cases, sent through a node. The answers must equal ONNX Runtime's, exactly."""

import warnings
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
import pytest
import tritonclient.http as triton
from onnx.backend.test.case.node import collect_testcases
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from duetime.tensors import DTYPES
from tests.support.node import serving

MIN_CASES = 1000
RANDOM_OPERATORS = ("Bernoulli", "Multinomial", "Random")


@dataclass
class Case:
    name: str
    model: bytes
    inputs: dict
    outputs: dict


def as_tensor(value):
    """None for a sequence, an optional, or an element type that the protocol lacks."""
    if isinstance(value, onnx.TensorProto):
        value = onnx.numpy_helper.to_array(value)
    if not isinstance(value, np.ndarray | np.generic):
        return None
    array = np.asarray(value, object if value.dtype.kind == "U" else None)
    return array if array.dtype in DTYPES.values() else None


def is_random(case):
    operators = (node.op_type for node in case.model.graph.node)
    return "training_dropout" in case.name or any(name.startswith(RANDOM_OPERATORS) for name in operators)


def run_directly(case):
    """None unless the protocol can carry the case, and ONNX Runtime gets it right."""
    inputs, expected = (list(map(as_tensor, values)) for values in case.data_sets[0])
    if is_random(case) or any(array is None for array in [*inputs, *expected]):
        return None
    model, graph = case.model.SerializeToString(), case.model.graph
    feed = {value.name: array for value, array in zip(graph.input, inputs, strict=True)}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        outputs = session.run(None, feed)
        for got, wanted in zip(outputs, expected, strict=True):
            if wanted.dtype.kind == "f":
                np.testing.assert_allclose(got, wanted, case.rtol, case.atol, strict=True)
            else:
                np.testing.assert_array_equal(got, wanted, strict=True)
    except Exception:
        return None
    return Case(
        case.name, model, feed, dict(zip((value.name for value in graph.output), outputs, strict=True))
    )


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the cases overflow and divide by zero on purpose
        collected = collect_testcases(None)
    return [case for case in map(run_directly, collected) if case]


@pytest.fixture(scope="module")
def client(cases, tmp_path_factory):
    repository = tmp_path_factory.mktemp("operators")
    for case in cases:
        (repository / case.name / "1").mkdir(parents=True)
        (repository / case.name / "1" / "model.onnx").write_bytes(case.model)
    with serving(repository) as node, triton.InferenceServerClient(node.address) as client:
        yield client


def check(client, case, binary):
    inputs = [
        triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(
            array, binary
        )
        for name, array in case.inputs.items()
    ]
    outputs = [triton.InferRequestedOutput(name, binary) for name in case.outputs]
    result = client.infer(case.name, inputs, outputs=outputs)
    for name, expected in case.outputs.items():
        got = result.as_numpy(name)
        if binary and expected.dtype == object:
            got = np.vectorize(bytes.decode, otypes=[object])(got)
        np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize("binary", [True, False], ids=["binary", "json"])
def test_answers_equal_onnx_runtimes(client, cases, binary):
    failures = {}
    for case in cases:
        try:
            check(client, case, binary)
        except (AssertionError, InferenceServerException) as error:
            failures[case.name] = str(error)
    assert not failures, "\n".join(f"{name}: {error}" for name, error in failures.items())
    assert len(cases) >= MIN_CASES
