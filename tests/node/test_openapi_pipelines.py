"""What the OpenAPI description says of pipelines, held against a live node."""

import io
import json

import pytest
import schemathesis
from PIL import Image
from schemathesis.specs.openapi import checks

from tests.node.test_openapi import run_schemathesis
from tests.support.models import python_model
from tests.support.node import serving, tensor
from tests.support.pipelines import HEAD, SAFETY, lay_out, payment, stage

CONFORMANCE = [
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
    checks.negative_data_rejection,
]
FUNCTIONS = """
    def copy(values):
        return {"copy": values["count"]}

    def is_small(values):
        return ~(values["amount"] > 1000), "over_limit"

    def is_never(values):
        return values["amount"] != values["amount"]
"""
KINDS = """
[pipelines.kinds]
deadline = "30s"
outputs = ["flag", "copy", "id", "half", "pair", "one"]

[pipelines.kinds.inputs]
flag = "BOOL"
count = "UINT8"
id = "INT64"
half = "FP16"
pair = ["FP64", [-1, 2]]
one = ["FP32", [-1, 1]]
""" + stage(
    "copy", 'python = "functions.py:copy"', 'outputs = { copy = "UINT8" }', budget="20s", pipeline="kinds"
)
CAMERA = """
[pipelines."front door"]
deadline = "30s"
inputs = { image = "BYTES" }
outputs = ["pixels"]
""" + stage("decode", 'image = { input = "image", size = 2 }', budget="20s", pipeline='"front door"')
NEVER = """
[pipelines.never]
deadline = "30s"
inputs = { amount = "FP32" }
outputs = ["amount"]
""" + stage("safety", 'check = "functions.py:is_never"', budget="20s", pipeline="never")


def lay_out_with(folder, others):
    """Its check has no amount at which it raises or hangs, and no slow machine misses its budgets."""
    python_model(folder / "functions.py", FUNCTIONS)
    config = payment(head=HEAD.replace('"5s"', '"60s"')).replace('budget = "1s"', 'budget = "15s"')
    return lay_out(folder, config.replace(SAFETY, 'check = "functions.py:is_small"') + others)


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    config = lay_out_with(tmp_path_factory.mktemp("pipelines"), KINDS + CAMERA + NEVER)
    with serving("--config", config) as node:
        yield node


@pytest.fixture(scope="module")
def document(node):
    return node.get("/openapi.json").json


def operation(document, name):
    return schemathesis.openapi.from_dict(document)[f"/v2/models/{name}/infer"]["POST"]


def call(node, infer, body, media_type="application/json", **more):
    case = infer.Case(body=body, media_type=media_type, **more)
    response = case.call(base_url=f"http://{node.address}")
    case.validate_response(response, checks=CONFORMANCE)
    return response.status_code, response.json()


def test_schemathesis_passes_and_reaches_real_answers(tmp_path):
    # No schema can say what a check will block; nor which names are of pipelines, which cannot be loaded.
    (tmp_path / "schemathesis.toml").write_text(
        '[checks.positive_data_acceptance]\nexpected-statuses = ["2xx", 404, 422]\n'
    )
    with serving("--config", lay_out_with(tmp_path, KINDS)) as node:
        answered = run_schemathesis(node, tmp_path, "--exclude-path-regex=load$")
    assert {"/v2/models/payment/infer", "/v2/models/kinds/infer", "/v2/models/payment/stats"} <= answered


@pytest.mark.parametrize(
    ("body", "answer"),
    [
        ({"card": "a", "amount": 1}, {"risk": 321}),
        ({"card": 7, "amount": "1.5", "note": None}, {"risk": 1.5, "degraded": True}),
        ([{"card": "a", "amount": "NaN"}, {"card": "b", "amount": 2}], [{"risk": "NaN"}, {"risk": 542}]),
    ],
)
def test_records_and_their_answers_are_as_described(node, document, body, answer):
    infer = operation(document, "payment")
    assert infer.body[0].is_valid(body)
    assert call(node, infer, body) == (200, answer)


@pytest.mark.parametrize(
    "body", [[], {"card": "a"}, {"card": "a", "amount": "much"}, {"card": [], "amount": 1}]
)
def test_what_the_node_finds_wrong_does_not_fit_the_schema(node, document, body):
    assert not operation(document, "payment").body[0].is_valid(body)
    assert node.post("/v2/models/payment/infer", json.dumps(body)).status == 400


def test_a_column_of_one_is_a_plain_number_in_an_answer(document):
    answer = document["paths"]["/v2/models/payment/infer"]["post"]["responses"]["200"]
    one, many = answer["content"]["application/json"]["schema"]["anyOf"]
    assert one["properties"]["risk"] == {"$ref": "#/components/schemas/FP32"}
    assert one["required"] == ["risk"] and many["items"] == one
    assert 'desc="budget' in answer["headers"]["Server-Timing"]["description"]


def test_the_example_is_answered(node, document):
    body = document["paths"]["/v2/models/kinds/infer"]["post"]["requestBody"]["content"]["application/json"]
    status, answer = call(node, operation(document, "kinds"), body["example"])
    assert (status, answer["pair"], answer["one"]) == (200, [0.5, 0.5], 0.5)


@pytest.mark.parametrize(("name", "reason"), [("payment", "over_limit"), ("never", None)])
def test_a_blocked_reply_is_as_described(node, document, name, reason):
    status, error = call(node, operation(document, name), {"card": "a", "amount": 5000})
    assert (status, error["code"], error.get("reason")) == (422, "blocked", reason)
    assert error.keys() <= document["components"]["schemas"]["Error"]["properties"].keys()


def test_tensors_go_by_the_general_route(node, document):
    def pay(card, amount):
        body = {"inputs": [tensor("card", [card], "BYTES"), tensor("amount", [amount])]}
        return call(node, operation(document, "{model}"), body, path_parameters={"model": "payment"})

    described = document["components"]["schemas"]["InferAnswer"]["properties"]["parameters"]["properties"]
    assert pay("new", 1)[1]["parameters"].keys() | {"forwarded_stages"} == described.keys()
    assert pay("a", 5000)[0] == 422


def test_only_a_pipeline_of_one_bytes_input_takes_images(node, document):
    def media_types(name):
        return list(document["paths"][f"/v2/models/{name}/infer"]["post"]["requestBody"]["content"])

    assert media_types("payment") == media_types("never") == ["application/json"]
    assert media_types("front%20door") == ["application/json", "image/jpeg", "image/png"]
    for kind in ("jpeg", "png"):
        Image.new("RGB", (8, 8)).save(file := io.BytesIO(), kind)
        status, answer = call(node, operation(document, "front%20door"), file.getvalue(), f"image/{kind}")
        assert (status, len(answer["pixels"])) == (200, 3)
