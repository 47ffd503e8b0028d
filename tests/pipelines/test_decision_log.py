"""A real node's decision log."""

import contextlib
import hashlib
import hmac
import json
import os
import signal
import socket
import subprocess
from collections import Counter
from pathlib import Path

import grpc
import numpy as np
import pytest
from tritonclient.grpc.service_pb2 import ModelInferRequest
from tritonclient.grpc.service_pb2_grpc import GRPCInferenceServiceStub

from duetime.metrics.meter import OUTCOMES
from tests.support.decisions import log_table, record_of, records_in
from tests.support.models import python_model
from tests.support.node import COMMAND, serving, tensor, unavailable, wait_for
from tests.support.pipelines import HEAD, lay_out, pay, payment, scorer, stage

KEY = "a key of sixteen or more"
CARD = "4242424242424242"
ROUTE = "/v2/models/{}/infer"
LEAKY = """
    def check(values):
        card = values["card"][0].decode()
        if values["amount"][0] == 13:
            raise ValueError(f"no luck for {card}")
        return values["amount"] < 1000, f"ban_{card}" if values["amount"][0] == 2000 else "over_limit"
"""
MOODY = """
    class Model:
        inputs = {"input": ("FP32", [-1, 3])}
        outputs = {"risk": ("FP32", [-1, 1])}

        def predict(self, inputs):
            assert inputs["input"][0, 0] != 777
            return {"risk": inputs["input"][:, :1]}
"""
SECRET = payment().replace("payment", "secret").replace("rules.py:within_limits", "leaky.py:check")
SECRET = SECRET[SECRET.index("[pipelines") :] + log_table(
    'redact = ["card", "spend_1d"]', 'hash_key_env = "AUDIT_KEY"', pipeline="secret"
)
NARROW = HEAD[HEAD.index("[pipelines") :].replace("payment", "narrow").replace('["risk"]', '["card"]')
NARROW += "max_queue = 1\n" + stage("safety", 'check = "rules.py:within_limits"', pipeline="narrow")
NARROW += log_table('max_value = "1KiB"', pipeline="narrow")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("logged")


@pytest.fixture(scope="module")
def node(folder):
    python_model(folder / "leaky.py", LEAKY)
    text = '[server]\nname = "till-1"\n' + payment() + log_table() + SECRET + NARROW
    with serving(
        "--config", lay_out(folder, text), "--grpc-port", 0, env=os.environ | {"AUDIT_KEY": KEY}
    ) as node:
        node.log = folder / "decisions"
        yield node


@pytest.fixture
def stub(node):
    with grpc.insecure_channel(node.grpc_address) as channel:
        yield GRPCInferenceServiceStub(channel)


def logged(node, reply):
    return record_of(node.log, reply.headers["X-Request-Id"])


def message(card=b"a", amount=1, name="payment", **fields):
    inputs = [
        {"name": "card", "datatype": "BYTES", "shape": [1], "contents": {"bytes_contents": [card]}},
        {"name": "amount", "datatype": "FP32", "shape": [1], "contents": {"fp32_contents": [amount]}},
    ]
    return ModelInferRequest(model_name=name, inputs=inputs, **fields)


@contextlib.contextmanager
def hanging(node, name, request_id):
    """A request that is inside the pipeline's check. Its caller hangs up at the end."""
    body = b'{"card": "a", "amount": 14}'
    head = f"POST {ROUTE.format(name)} HTTP/1.1\r\nHost: x\r\nX-Request-Id: {request_id}\r\n"
    head += f"Duetime-Deadline: none\r\nContent-Length: {len(body)}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", node.port)) as connection:
        connection.sendall(head.encode() + body)
        yield


def test_a_record_holds_all_that_went_into_the_decision(node, folder):
    record = logged(node, pay(node, "a", 19.9))
    stages = record.pop("stages")
    assert all(each.pop("took_ms") >= 0 for each in (record, *stages.values()))
    assert abs(np.datetime64(record.pop("time")[:-1]) - np.datetime64("now")) < np.timedelta64(5, "m")
    assert len(record.pop("config")) == 64 and record.pop("id")
    assert record == {
        **{"kind": "decision", "format": 1, "node": "till-1", "worker": 0, "pipeline": "payment"},
        **{"outcome": "on_time", "deadline_ms": 5000, "rows": 1},
        "inputs": {"card": ["a"], "amount": [float(np.float32(19.9))]},
        "features": {"spend_1d": [2], "count_1d": [3]},
        "outputs": {"risk": [[pytest.approx(339.9)]]},
    }
    digest = hashlib.sha256((folder / "score.onnx").read_bytes()).hexdigest()
    model = {"model": "score", "version": "1", "digest": digest, "place": "local"}
    assert stages == {
        "features": {"kind": "sqlite", "outcome": "full"},
        "score": {"kind": "model", "outcome": "full", **model},
        "safety": {"kind": "check", "outcome": "full", "verdict": "allowed"},
    }


def test_a_degraded_record_says_why(node):
    record = logged(node, pay(node, "unknown"))
    assert (record["outcome"], record["features"]) == ("degraded", {"spend_1d": [0], "count_1d": [0]})
    assert record["stages"]["features"].items() >= {"place": "default", "reason": "missing"}.items()


def test_a_blocked_record_has_the_verdict_and_what_was_withheld(node):
    record = logged(node, pay(node, "a", 1000))
    assert (record["outcome"], record["error"]["reason"]) == ("blocked", "over_limit")
    assert record["stages"]["safety"].items() >= {"verdict": "blocked", "reason": "over_limit"}.items()
    assert record["withheld"] == {"risk": [[1320]]} and "outputs" not in record


def test_a_failure_and_an_expiry_keep_their_inputs(node):
    failed, expired = logged(node, pay(node, "a", 13)), logged(node, pay(node, "a", 2, deadline="1us"))
    assert (failed["outcome"], failed["stages"]["safety"]["outcome"]) == ("failed", "failed")
    assert "unlucky" in failed["error"]["message"] and "verdict" not in failed["stages"]["safety"]
    assert (expired["outcome"], expired["inputs"]["amount"]) == ("expired", [2])


def test_a_refusal_keeps_its_inputs_and_a_caller_that_hangs_up_is_logged(node):
    with hanging(node, "narrow", "gone"):
        reply = wait_for(
            lambda: (got := pay(node, "b", name="narrow", deadline="none")).status == 429 and got
        )
    refused, cancelled = logged(node, reply), record_of(node.log, "gone")
    assert (refused["outcome"], refused["inputs"]["card"]) == ("refused", ["b"])
    assert (cancelled["outcome"], cancelled["stages"]["safety"]["outcome"]) == ("cancelled", "cancelled")


def test_an_invalid_request_is_logged_by_its_id_without_its_body(node):
    reply = node.infer("payment", tensor("card", ["raw body"], "BYTES"), id="order-9")
    record = logged(node, reply)
    assert (reply.status, record["id"], record["outcome"]) == (400, "order-9", "invalid")
    assert "raw body" not in json.dumps(record)


def test_an_answer_that_cannot_be_sent_is_logged_as_the_error_that_the_caller_got(node):
    size = 5
    head = {"inputs": [tensor("amount", [1])]}
    head["inputs"] += [
        {"name": "card", "datatype": "BYTES", "shape": [1], "parameters": {"binary_data_size": size}}
    ]
    text = json.dumps(head).encode()
    reply = node.post(
        ROUTE.format("narrow"), text + b"\1\0\0\0\xff", {"Inference-Header-Content-Length": len(text)}
    )
    record = logged(node, reply)
    assert reply.status != 200 and record["error"]["code"] == reply.json["code"]
    assert record["inputs"]["card"] == record["withheld"]["card"] == [{"base64": "/w=="}]


def test_the_id_is_the_protocols_then_the_headers_and_stays_text(node):
    inputs = {"inputs": [tensor("card", ["a"], "BYTES"), tensor("amount", [1])]}
    for fields, shown in [
        ({}, "header"),
        ({"id": "own"}, "own"),
        ({"id": "é\r\nA: b"}, "%C3%A9%0D%0AA%3A%20b"),
    ]:
        reply = node.post(ROUTE.format("payment"), json.dumps(inputs | fields), {"X-Request-Id": "header"})
        assert reply.headers["X-Request-Id"] == shown
        assert record_of(node.log, fields.get("id", "header"))["outcome"] == "on_time"
    assert "X-Request-Id" not in node.infer("score", tensor("input", [[1, 2, 3]])).headers


def test_odd_and_large_values(node):
    assert logged(node, pay(node, "a", "-Infinity"))["outputs"] == {"risk": [["-Infinity"]]}
    record = logged(node, pay(node, "x" * 1025, name="narrow"))
    assert record["inputs"]["card"]["sha256"] == hashlib.sha256(b"x" * 1025).hexdigest()


def test_grpc_is_logged_and_gives_the_id_back(node, stub):
    _, call = stub.ModelInfer.with_call(message())
    assert record_of(node.log, dict(call.trailing_metadata())["x-request-id"])["outcome"] == "on_time"
    bad = ModelInferRequest(model_name="payment")
    for request, outcome in ((message(amount=1000), "blocked"), (bad, "invalid")):
        with pytest.raises(grpc.RpcError) as caught:
            stub.ModelInfer(request, metadata=[("x-request-id", f"grpc-{outcome}")])
        assert dict(caught.value.trailing_metadata())["x-request-id"] == f"grpc-{outcome}"
        assert record_of(node.log, f"grpc-{outcome}")["outcome"] == outcome
    replies = stub.ModelStreamInfer(iter([message(), message(amount=1000), bad]))
    outcomes = [record_of(node.log, reply.infer_response.id)["outcome"] for reply in replies]
    assert outcomes == ["on_time", "blocked", "invalid"]


def test_redacted_values_reach_the_disk_in_no_form_but_their_keyed_hash(node):
    amounts = (1, 13, 1000, 2000, CARD + " euros")
    records = [logged(node, pay(node, CARD, amount, name="secret")) for amount in amounts]
    assert [each["outcome"] for each in records] == ["degraded", "failed", "blocked", "blocked", "invalid"]
    assert [each["error"]["reason"] for each in records[2:4]] == ["over_limit", "[redacted]"]
    assert not any(CARD.encode() in path.read_bytes() for path in node.log.iterdir())

    def hashed(text):
        return {"redacted": True, "hmac": [hmac.new(KEY.encode(), text.encode(), "sha256").hexdigest()]}

    assert records[0]["inputs"] == {"card": hashed(CARD), "amount": [1]}
    assert records[0]["features"] == {"spend_1d": hashed("0.0"), "count_1d": [0]}


@pytest.mark.parametrize("name", ["payment", "narrow"])
def test_there_is_one_record_for_each_outcome_that_was_counted(node, name):
    pay(node, name=name)
    counted = Counter(
        {each: node.metric("duetime_requests_total", model=name, outcome=each) for each in OUTCOMES}
    )
    wait_for(lambda: node.metric("duetime_decision_records_total", model=name) == counted.total())
    assert Counter(each["outcome"] for each in records_in(node.log) if each["pipeline"] == name) == counted


def test_workers_and_restarts_share_a_folder_and_a_stop_loses_nothing(tmp_path):
    config = lay_out(
        tmp_path, '[server]\ndrain_timeout = "100ms"\n' + payment() + log_table('rotate_size = "4KiB"')
    )
    ids = []
    for workers in (2, 1):
        with (
            serving("--config", config, "--workers", workers) as node,
            hanging(node, "payment", f"cut-{workers}"),
        ):
            ids += [pay(node).headers["X-Request-Id"] for _ in range(30)]
            node.process.send_signal(signal.SIGTERM)
            assert node.process.wait(30) == 0
    records = records_in(tmp_path / "decisions")
    assert sorted(each["id"] for each in records) == sorted([*ids, "cut-1", "cut-2"])
    assert {each["worker"] for each in records} == {0, 1} and len({each["config"] for each in records}) == 1
    assert max(path.stat().st_size for path in (tmp_path / "decisions").iterdir()) <= 4096


def test_a_fallback_is_named_with_its_own_digest(tmp_path):
    python_model(tmp_path / "moody.py", MOODY)
    scorer(spare := tmp_path / "spare.onnx", "1, 1, 1")
    text = payment().replace(
        '"score.onnx"', '"moody.py"\nfallback = "spare"\n[models.spare]\npath = "spare.onnx"'
    )
    with serving("--config", lay_out(tmp_path, text + log_table())) as node:
        score = record_of(tmp_path / "decisions", pay(node, "a", 777).headers["X-Request-Id"])["stages"][
            "score"
        ]
    assert (score["outcome"], score["place"], score["model"]) == ("degraded", "fallback", "spare")
    assert score["digest"] == hashlib.sha256(spare.read_bytes()).hexdigest()


def test_an_unknown_name_to_redact_stops_start_up(tmp_path):
    config = lay_out(tmp_path, payment() + log_table('redact = ["crad"]'))
    command = [*COMMAND, "serve", "--config", config, "--port", "0"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1 and "did you mean 'card'?" in done.stderr
    assert not list((tmp_path / "decisions").iterdir())


def test_on_a_full_disk_one_pipeline_drops_and_counts_while_the_other_fails_closed(tmp_path):
    """The node has a small tmpfs of its own, which the test reaches through /proc."""
    (disk := tmp_path / "decisions").mkdir()
    prefix = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=256k none "$0" && exec "$@"', disk]
    if not Path("/proc").exists() or subprocess.run(["env", *prefix, "true"], capture_output=True).returncode:
        unavailable("a tmpfs cannot be mounted in a user namespace here")
    closed = payment().replace("payment", "closed") + log_table('on_full = "refuse"', pipeline="closed")
    text = payment() + log_table() + closed[closed.index("[pipelines") :]
    with serving("--config", lay_out(tmp_path, text), prefix=prefix) as node:
        disk = Path(f"/proc/{node.process.pid}/root{disk}")
        replies = {name: [pay(node, name=name)] for name in ("payment", "closed")}
        wait_for(lambda: len(records_in(disk)) == 2)  # so that a later line is cut by the end of a page
        with pytest.raises(OSError, match="No space"):
            (disk / "filler").write_bytes(bytes(2**20))

        def count(name, result):
            return node.metric("duetime_decision_records_total", model=name, result=result)

        def ask(name):
            replies[name].append(reply := pay(node, name=name))
            return reply.status

        wait_for(lambda: ask("payment") and count("payment", "dropped"))
        assert node.get("/v2/health/ready").status == 200
        wait_for(lambda: ask("closed") == 503)
        assert "No space left" in replies["closed"][-1].json["error"]
        for route in ("/v2/health/ready", "/v2/models/closed/ready"):
            assert node.get(route).status != 200
        assert "decision log" in node.index()["closed", "1"][1]
        wait_for(lambda: "records are dropped" in node.stderr and "requests are refused" in node.stderr)

        (disk / "filler").unlink()
        wait_for(lambda: ask("closed") == 200 and node.get("/v2/health/ready").status == 200)
        wait_for(lambda: node.stderr.count("takes records again") == 2)
        answered = {reply.headers["X-Request-Id"] for reply in replies["closed"] if reply.status == 200}
        wait_for(lambda: count("closed", "written") == len(answered))
        assert all(path.read_bytes().endswith(b"\n") for path in disk.iterdir())
        records, gaps = records_in(disk), records_in(disk, "gap")

        def told(name, field):
            return sum(gap[field] for gap in gaps if gap["pipeline"] == name)

        assert sorted(each["id"] for each in records if each["pipeline"] == "closed") == sorted(answered)
        assert (
            told("closed", "refused") == count("closed", "refused") == len(replies["closed"]) - len(answered)
        )
        assert told("closed", "dropped") == 0
        kept = sum(each["pipeline"] == "payment" for each in records)
        assert told("payment", "dropped") == count("payment", "dropped") == len(replies["payment"]) - kept
        assert {reply.status for reply in replies["payment"]} == {200}
