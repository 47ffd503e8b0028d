"""A pipeline on a real node, as its callers see it."""

import json
import re
import shlex
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc as triton

import duetime
from tests.support.node import need, serving, tensor, wait_for
from tests.support.pipelines import lay_out, pay, payment, timing

INFER = "/v2/models/payment/infer"


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with serving(
        "--config", lay_out(tmp_path_factory.mktemp("payment"), payment()), "--grpc-port", 0
    ) as node:
        yield node


def test_it_takes_tensors_like_any_model(node):
    reply = node.infer("payment", tensor("card", ["a", "b"], "BYTES"), tensor("amount", [1, 2]), id="7")
    assert reply.output("risk").tolist() == [[321], [542]]
    assert reply.json.keys() == {"model_name", "model_version", "id", "outputs"}
    assert reply.headers["Duetime-Quality"] == "full"


def test_records_get_records(node):
    assert pay(node).json == {"risk": 321}
    records = [{"card": "a", "amount": 1, "note": "extra"}, {"amount": "2.5", "card": "b"}]
    assert node.post(INFER, json.dumps(records)).json == [{"risk": 321}, {"risk": 542.5}]


def test_it_is_described_like_any_model(node):
    metadata = node.get("/v2/models/payment").json
    assert metadata["platform"] == "pipeline"
    assert [tuple(each.values()) for each in metadata["inputs"] + metadata["outputs"]] == [
        ("card", "BYTES", [-1]),
        ("amount", "FP32", [-1]),
        ("risk", "FP32", [-1, 1]),
    ]
    assert node.index()["payment", "1"] == ("READY", "")
    for path in ("ready", "config", "stats", "versions/1", "versions/1/ready"):
        assert node.get(f"/v2/models/payment/{path}").status == 200
    assert node.get("/v2/models/payment/versions/2").status == 404
    assert "'payment'" in node.get("/v2/models/paymnet").json["error"]
    assert "is a pipeline" in node.post("/v2/repository/models/payment/unload").json["error"]


def test_start_up_prints_a_request_that_works(node):
    need("curl")
    line = re.search(r"curl \S+/payment/infer.*", node.stdout)[0]
    assert "risk" in json.loads(subprocess.run(shlex.split(line), capture_output=True, check=True).stdout)


def test_each_stage_is_timed_against_its_budget(node):
    stages = timing(pay(node))
    assert [(name, told) for name, (_, told) in stages.items()] == [
        (name, "budget 1s") for name in ("features", "score", "safety")
    ]
    assert all(took_ms > 0 for took_ms, _ in stages.values())
    assert timing(pay(node, deadline="2500ms"))["score"][1] == "budget 500ms"
    assert timing(pay(node, deadline="none"))["score"][1] == "no deadline"


def test_a_default_degrades_only_its_row_and_says_so(node):
    reply = node.infer("payment", tensor("card", ["new", "a", "torn"], "BYTES"), tensor("amount", [1, 1, 1]))
    assert reply.output("risk").tolist() == [[1], [321], [61]]
    assert reply.headers["Duetime-Quality"] == "degraded"
    assert reply.json["parameters"].items() >= {"quality": "degraded", "degraded_stages": "features"}.items()
    assert timing(reply)["features"][1] == "budget 1s (default: missing)"
    assert pay(node, "new").json == {"risk": 1, "degraded": True}


def test_a_caller_may_refuse_a_default(node):
    reply = pay(node, "new", degrade="no")
    assert reply.status == 500
    assert "stage 'features'" in reply.json["error"]
    assert "new" not in reply.json["error"]


@pytest.mark.parametrize("card", ["a", "new"])
@pytest.mark.parametrize(
    ("amount", "status", "code"),
    [(5000, 422, "blocked"), (13, 500, "failed"), (14, 504, "expired"), (15, 500, "failed")],
)
def test_a_check_fails_closed_even_for_a_degraded_answer(node, card, amount, status, code):
    reply = pay(node, card, amount, deadline="1500ms")
    assert (reply.status, reply.json["code"]) == (status, code)
    assert reply.json["error"].startswith("pipeline 'payment', stage 'safety': ")
    assert reply.json.get("reason") == ("over_limit" if status == 422 else None)
    assert "risk" not in reply.json
    assert list(timing(reply)) == ["features", "score", "safety"]


def test_a_stuck_check_holds_up_nobody_else(node):
    with ThreadPoolExecutor(16) as pool:
        replies = list(pool.map(lambda n: pay(node, amount=14 if n == 3 else 1), range(200)))
    assert [n for n, reply in enumerate(replies) if reply.status != 200] == [3]


def test_concurrent_callers_get_their_own_answers_from_shared_batches(node):
    def counts():
        (stats,) = node.get("/v2/models/score/stats").json["model_stats"]
        return stats["inference_count"], stats["execution_count"]

    before = counts()
    body = '{"card":"a","amount":%d}'
    requests = "".join(
        f"POST {INFER} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body % n)}\r\n\r\n{body % n}"
        for n in range(100, 132)
    )
    with socket.create_connection(("127.0.0.1", node.port)) as connection:
        connection.sendall(requests.encode())
        received = b""
        while len(risks := re.findall(rb'{"risk":(\d+)\.0}', received)) < 32:
            received += connection.recv(2**16)
    assert list(map(int, risks)) == list(range(420, 452))
    rows, runs = (after - earlier for after, earlier in zip(counts(), before, strict=True))
    assert rows == 32
    assert runs < 16


def test_outcomes_are_counted_for_the_pipeline_and_each_stage(node):
    def counts():
        whole = [("duetime_requests_total", {"outcome": o}) for o in ("on_time", "degraded", "blocked")]
        stages = [("features", "full"), ("features", "degraded"), ("safety", "full"), ("safety", "blocked")]
        parts = [("duetime_pipeline_stages_total", {"stage": s, "outcome": o}) for s, o in stages]
        timed = [("duetime_pipeline_stage_seconds_count", {"stage": "score"})]
        return [node.metric(name, model="payment", **labels) for name, labels in whole + parts + timed]

    before = counts()
    assert [pay(node).status, pay(node, "new").status, pay(node, amount=5000).status] == [200, 200, 422]
    assert [after - earlier for after, earlier in zip(counts(), before, strict=True)] == [
        1,
        1,
        1,
        2,
        1,
        2,
        1,
        3,
    ]
    assert node.metric("duetime_pipeline_stage_budget_seconds", stage="score") == 1
    assert node.metric("duetime_feature_store_up", model="payment", stage="features") == 1


def test_a_caller_who_hangs_up_is_counted_once(node):
    before = node.metric("duetime_requests_total", model="payment", outcome="cancelled")
    begun = node.metric("duetime_pipeline_stages_total", stage="score")
    body = '{"card":"a","amount":14}'
    with socket.create_connection(("127.0.0.1", node.port)) as connection:
        connection.sendall(f"POST {INFER} HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        wait_for(lambda: node.metric("duetime_pipeline_stages_total", stage="score") > begun)
    wait_for(
        lambda: node.metric("duetime_requests_total", model="payment", outcome="cancelled") == before + 1
    )


@pytest.mark.parametrize(
    ("cards", "amounts", "status", "words"),
    [
        (["a", "b"], [1], 400, "input 'amount': expected 2 rows"),
        ([], [], 400, "at least one row"),
        (["a"] * 1025, [1] * 1025, 413, "raise max_rows"),
        (["a" * 1025], [1], 400, "stage 'features': a key is over 1024 bytes"),
    ],
)
def test_bad_input_is_never_hidden_by_a_default(node, cards, amounts, status, words):
    reply = node.infer("payment", tensor("card", cards, "BYTES"), tensor("amount", amounts))
    assert reply.status == status
    assert words in reply.json["error"]


def test_the_client_sees_stages_and_reasons(node):
    with duetime.Client(node.address) as client:
        answer = client.infer("payment", {"card": ["new"], "amount": [1]})
        assert answer.degraded
        assert list(answer.timing_ms) == ["queue", "run", "features", "score", "safety"]
        with pytest.raises(duetime.Blocked) as caught:
            client.infer("payment", {"card": ["a"], "amount": [5000]})
    assert caught.value.reason == "over_limit"


def test_it_is_served_over_grpc(node):
    def infer(card, amount):
        inputs = [triton.InferInput("card", [1], "BYTES"), triton.InferInput("amount", [1], "FP32")]
        inputs[0].set_data_from_numpy(np.array([card], object))
        inputs[1].set_data_from_numpy(np.float32([amount]))
        return client.infer("payment", inputs)

    with triton.InferenceServerClient(node.grpc_address) as client:
        assert client.is_model_ready("payment")
        assert infer("a", 1).as_numpy("risk").tolist() == [[321]]
        assert infer("new", 1).get_response().parameters["degraded_stages"].string_param == "features"
        with pytest.raises(triton.InferenceServerException, match=r"FAILED_PRECONDITION.*over_limit"):
            infer("a", 5000)
