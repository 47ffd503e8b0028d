"""Bad input gets a 4xx that says what was expected and what came, and harms nobody else."""

import gzip
import json
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

from duetime.config.settings import ServerSettings
from tests.support.models import doubler, onnx_model, python_model
from tests.support.node import serving, tensor

X = tensor("x", [[1, 2, 3, 4]])
A, B = tensor("a", [1], "INT8"), tensor("b", [1], "INT8")
JSON_LENGTH = "Inference-Header-Content-Length"
CODES = {400: "invalid", 404: "not_found", 413: "too_large", 415: "unsupported"}


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    models = [
        doubler(folder / "doubler.onnx"),
        onnx_model(folder / "text.onnx", "text (string[N] s) => (string[N] t) { t = Identity(s) }"),
        onnx_model(folder / "sum.onnx", "sum (int8[N] a, int8[N] b) => (int8[N] c) { c = Add(a, b) }"),
        python_model(
            folder / "blob.py",
            """
            class Model:
                inputs = {"s": ("BYTES", [-1])}
                outputs = {"t": ("BYTES", [-1])}

                def predict(self, inputs):
                    return {"t": inputs["s"]}
            """,
        ),
    ]
    with serving(*models) as node:
        yield node


def raw(body, headers=None, model="doubler"):
    return f"/v2/models/{model}/infer", body, headers


def request(*inputs, model="doubler", headers=None, **fields):
    return raw(json.dumps({"inputs": inputs, **fields}), headers, model)


def binary(data, described=X, size=None, model="doubler", **fields):
    given = {key: value for key, value in described.items() if key != "data"}
    given["parameters"] = {"binary_data_size": len(data) if size is None else size}
    text = json.dumps({"inputs": [given], **fields}).encode()
    return raw(text + data, {JSON_LENGTH: str(len(text))}, model)


def strings(data, count=1, model="text", **fields):
    return binary(data, {"name": "s", "datatype": "BYTES", "shape": [count]}, model=model, **fields)


def prefixed(*elements):
    return b"".join(struct.pack("<I", len(element)) + element for element in elements)


def zeros_in_gzip(size):
    return raw(gzip.compress(bytes(size), 1), {"Content-Encoding": "gzip"})


INVALID = {
    "the body is empty": raw(b""),
    "the body is not valid JSON": raw(b'{"inputs": [{"name": "x"'),
    "Expected `object`, got `array`": raw(b"[1, 2, 3, 4]"),
    "missing required field `inputs`": raw(b'{"instances": [[1, 2, 3, 4]]}'),
    "input 'x': Object missing required field `shape`": request({"name": "x", "datatype": "FP32"}),
    "input 'x': Expected `int`, got `str`": request(X | {"shape": ["N", 4]}),
    "unknown input 'z'; the model takes 'x'": request(X | {"name": "z"}),
    "input 'b': expected INT8 [-1], but it is missing": request(A, model="sum"),
    "input 'x': expected once, got 2 times": request(X, X),
    "input 'x': expected datatype FP32, got 'FP64'": request(X | {"datatype": "FP64"}),
    "input 'x': expected shape [-1, 4], got [4]": request(X | {"shape": [4]}),
    "input 'x': expected shape [-1, 4], got [2, 2]": request(X | {"shape": [2, 2]}),
    "input 'x': expected a shape with no negative length, got [-1, 4]": request(X | {"shape": [-1, 4]}),
    "input 'x': expected 2000000000 values for shape [500000000, 4], got 4": request(
        X | {"shape": [500_000_000, 4]}
    ),
    f"input 'x': expected a shape that spans at most {2**31} elements, got [{2**62}, 4]": request(
        X | {"shape": [2**62, 4]}
    ),
    "input 'x': expected 4 values for shape [1, 4], got 3": request(X | {"data": [1, 2, 3]}),
    "input 'x': expected data of shape [1, 4], got lists nested as [2, 2]": request(
        X | {"data": [[1, 2], [3, 4]]}
    ),
    "input 'x': expected FP32 values, got null at index 2": request(X | {"data": [1, 2, None, 4]}),
    "input 'x': expected values in the range of FP32, got 1e+39 at index 0": request(
        X | {"data": [1e39] * 4}
    ),
    "input 'x': expected data or binary_data_size, got neither": request({k: X[k] for k in X if k != "data"}),
    "input 'x': expected data or binary_data_size, got both": request(
        X | {"parameters": {"binary_data_size": 16}}
    ),
    "input 'x': expected its data in the body, got shared memory": request(
        X | {"parameters": {"shared_memory_region": "r"}}
    ),
    "input 'b': expected values in the range of INT8, got 128": request(A, B | {"data": [128]}, model="sum"),
    "input 'b': expected INT8 values, got 0.5": request(A, B | {"data": [0.5]}, model="sum"),
    "input 'b': expected 1 rows, as 'a' has, got 2": request(A, tensor("b", [1, 2], "INT8"), model="sum"),
    "input 'x': expected 16 bytes for shape [1, 4], got 12": binary(bytes(12)),
    "input 'x': expected 16 bytes, as binary_data_size says, got 12": binary(bytes(12), size=16),
    "input 'x': expected 8000000000 bytes for shape": binary(bytes(16), X | {"shape": [500_000_000, 4]}),
    "4 bytes after its last binary tensor": binary(bytes(20), size=16),
    f"input 'x': expected an {JSON_LENGTH} header": raw(binary(b"", size=16)[1]),
    f"{JSON_LENGTH} is 9, but the body has 2 bytes": raw(b"{}", {JSON_LENGTH: "9"}),
    f"{JSON_LENGTH}: expected a number of bytes, got '-1'": raw(b"{}", {JSON_LENGTH: "-1"}),
    "input 's': expected 4294967295 bytes for element 0, as its prefix says, got 2": strings(
        b"\xff" * 4 + b"ab"
    ),
    "input 's': expected 2000000000 elements for shape [2000000000], got data that ends after 1": strings(
        prefixed(b"a"), 2_000_000_000
    ),
    "input 's': expected 1 elements for shape [1], got 5 more bytes": strings(prefixed(b"a", b"b")),
    "input 's': expected UTF-8 text, got other bytes in element 0": strings(prefixed(b"\xff")),
    "input 's': expected strings, got 7 at index 0": request(tensor("s", [7], "BYTES"), model="text"),
    "input 's': expected strings, got NaN": request(tensor("s", [float("nan")], "BYTES"), model="text"),
    "input 's': expected JSON values in UTF-8": raw(
        b'{"inputs": [{"name": "s", "datatype": "BYTES", "shape": [1], "data": ["caf\xe9"]}]}', model="text"
    ),
    "output 't' is not UTF-8": strings(prefixed(b"\xff"), model="blob"),
    "unknown output 'z'; the model gives 'y'": request(X, outputs=[{"name": "z"}]),
    "output 'y' is asked for twice": request(X, outputs=[{"name": "y"}] * 2),
    "parameter 'timeout': expected 0 or more, got -1": request(X, parameters={"timeout": -1}),
    "got `str` - at `$.parameters.priority`": request(X, parameters={"priority": "high"}),
    "header Duetime-Deadline": request(X, headers={"Duetime-Deadline": "20"}),
    "not the gzip data": request(X, headers={"Content-Encoding": "gzip"}),
}
BAD = {message: (400, call) for message, call in INVALID.items()} | {
    "no model 'absent'; this node serves 'blob', 'doubler'": (404, request(X, model="absent")),
    "'br' is not supported": (415, request(X, headers={"Content-Encoding": "br"})),
    "once decompressed": (413, zeros_in_gzip(ServerSettings.max_body + 1)),
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_request_is_explained(node, message):
    status, call = BAD[message]
    reply = node.call("POST", *call)
    assert (reply.status, reply.headers["Content-Type"]) == (status, "application/json")
    assert reply.json["code"] == CODES[status]
    assert message in reply.json["error"]


def test_good_requests_among_bad_ones_are_unharmed(node):
    with ThreadPoolExecutor(16) as pool:
        pairs = [
            (
                pool.submit(node.call, "POST", *call),
                pool.submit(node.infer, "doubler", tensor("x", [[n] * 4])),
            )
            for n, call in enumerate([*INVALID.values()] * 3)
        ]
    for n, (bad, good) in enumerate(pairs):
        assert bad.result().status == 400
        assert good.result().output("y").tolist() == [[2 * n] * 4]
    assert "Traceback" not in node.stderr


@pytest.mark.parametrize("model", ["text", "blob"])
def test_awkward_strings_are_not_bad(node, model):
    texts = ["", "café", "🙂", "a\0", "\0"]
    assert node.infer(model, tensor("s", texts, "BYTES")).output("t").tolist() == texts
    data = prefixed(*map(str.encode, texts))
    reply = node.call("POST", *strings(data, len(texts), model, parameters={"binary_data_output": True}))
    assert reply.body[int(reply.headers[JSON_LENGTH]) :] == data
