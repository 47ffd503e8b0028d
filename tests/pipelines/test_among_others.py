"""Pipelines with real Redis, upstreams, gateways, new versions and several workers."""

import contextlib
import os
import signal

import pytest

from tests.support.models import onnx_model
from tests.support.node import serving, tensor, wait_for
from tests.support.pipelines import (
    DEFAULT,
    HEAD,
    SAFETY,
    SCORE,
    SQLITE,
    lay_out,
    pay,
    payment,
    scorer,
    stage,
    timing,
)
from tests.support.places import free_ports, upstream
from tests.support.redis import redis_server

REMOTE = HEAD.replace('path = "score.onnx"', "")
AS_DESIGNED = """
[models.score]
path = "score.onnx"

[pipelines.payment]
deadline = "50ms"
reserve = { network = "10ms", buffer = "10ms" }
inputs = { card = "BYTES", amount = "FP32" }
outputs = ["risk"]

[[pipelines.payment.stages]]
name = "features"
budget = "15ms"
redis = { url = "redis://127.0.0.1:6379", key = "card:{card}", fields = ["spend_1d", "count_1d"] }
default = { spend_1d = 0.0, count_1d = 0.0 }

[[pipelines.payment.stages]]
name = "score"
budget = "10ms"
model = "score"
inputs = { input = ["amount", "spend_1d", "count_1d"] }

[[pipelines.payment.stages]]
name = "safety"
budget = "5ms"
check = "rules.py:within_limits"
"""


def test_a_payment_check_outlives_its_redis(tmp_path):
    def fill():
        redis.client().hset("card:a", mapping={"spend_1d": 2, "count_1d": 3})

    def features():
        reply = pay(node, deadline="2s")
        return reply.json, timing(reply)["features"][1]

    full, default = ({"risk": 321}, "budget 600ms"), {"risk": 1, "degraded": True}
    with redis_server() as redis:
        fill()
        with serving("--config", lay_out(tmp_path, AS_DESIGNED.replace("6379", str(redis.port)))) as node:
            wait_for(lambda: pay(node).json == {"risk": 321})
            redis.freeze()
            assert features()[0] == default
            assert features() == (default, "budget 600ms (default: down)")
            assert pay(node, amount=5000, deadline="2s").status == 422
            assert node.metric("duetime_feature_store_up") == 0
            assert node.get("/v2/health/ready").status == 200
            wait_for(lambda: "stage 'features': Redis at" in node.stderr)
            redis.thaw()
            wait_for(lambda: features() == full)
            redis.kill()
            assert features()[0] == default
            redis.start()
            fill()
            wait_for(lambda: features() == full)
            wait_for(lambda: "is back" in node.stderr)


def test_a_password_comes_from_the_environment_and_is_kept_from_users_code(tmp_path):
    (tmp_path / "spy.py").write_text(
        'import os\ndef check(values): return "CARDS_PASSWORD" not in os.environ'
    )
    with redis_server("--requirepass", "hunter2") as redis:
        redis.client(password="hunter2").hset("card:a", mapping={"spend_1d": 2, "count_1d": 3})
        config = AS_DESIGNED.replace('6379"', f'{redis.port}", password_env = "CARDS_PASSWORD"')
        config = lay_out(tmp_path, config.replace("rules.py:within_limits", "spy.py:check"))
        with serving("--config", config, env=os.environ | {"CARDS_PASSWORD": "hunter2"}) as node:
            assert pay(node, deadline="5s").json == {"risk": 321}
            assert "hunter2" not in node.stdout + node.stderr + node.get("/status").body.decode()


def test_a_store_that_is_down_at_start_up_fails_a_stage_with_no_default_by_name(tmp_path):
    config = AS_DESIGNED.replace("6379", str(*free_ports(1))).replace(DEFAULT, "")
    with serving("--config", lay_out(tmp_path, config)) as node:
        reply = pay(node, deadline="5s")
    assert reply.status == 503
    assert reply.json["error"].startswith("pipeline 'payment', stage 'features': Redis at 127.0.0.1")


def test_a_python_stage_runs_beside_the_lookup_and_has_a_default(tmp_path):
    ratio = (
        'python = "rules.py:ratio"',
        'inputs = ["amount"]',
        'outputs = { ratio = "FP64" }',
        "default = -1",
    )
    config = HEAD + stage("features", SQLITE) + stage("halve", *ratio)
    config += stage("score", SCORE.replace("amount", "ratio"), 'outputs = { risk = "risk[0]" }') + stage(
        "safety", SAFETY
    )
    with serving("--config", lay_out(tmp_path, config)) as node:  # in a row, its budgets would not add up
        assert pay(node, amount=8).json == {"risk": 324}
        assert pay(node, amount=16).json == {"risk": 319, "degraded": True}


def test_a_model_stage_fails_over_and_back(tmp_path):
    (port,) = free_ports(1)
    config = lay_out(tmp_path, upstream(port) + payment(score=(SCORE, "default = 7"), head=REMOTE))
    with serving("--config", config) as edge:
        assert (pay(edge).status, edge.index()["payment", "1"][0]) == (503, "UNAVAILABLE")
        assert "stage 'score'" in pay(edge).json["error"]
        with serving(tmp_path / "score.onnx", port=port) as centre:
            wait_for(lambda: pay(edge).json == {"risk": 321})
            assert timing(pay(edge))["score"][1] == "budget 1s (central: no_copy)"
            answered = centre.metric("duetime_requests_total")
            assert pay(edge, local_only="true").json == {"risk": 7, "degraded": True}
            assert centre.metric("duetime_requests_total") == answered
        assert pay(edge).json == {"risk": 7, "degraded": True}
        assert pay(edge, amount=5000).status == 422


def test_a_local_only_pipeline_forwards_nothing(tmp_path):
    with serving(scorer(tmp_path / "score.onnx")) as centre:
        config = upstream(centre.port) + payment(head=HEAD + "local_only = true\n")
        with serving("--config", lay_out(tmp_path, config)) as edge:
            assert pay(edge, deadline="none").json == {"risk": 321}  # patient work would go to the centre
        assert centre.metric("duetime_requests_total") == 0


def test_a_models_own_default_degrades_the_pipeline(tmp_path):
    with serving(scorer(tmp_path / "score.onnx")) as centre:
        head = HEAD.replace('path = "score.onnx"', "default = { risk = 5 }")
        with serving("--config", lay_out(tmp_path, upstream(centre.port) + payment(head=head))) as edge:
            centre.process.kill()
            centre.process.wait()
            assert pay(edge).json == {"risk": 5, "degraded": True}


def test_a_gateway_passes_on_records_and_verdicts_and_never_goes_round_a_check(tmp_path):
    config = lay_out(tmp_path, payment())
    with serving("--config", config) as one, serving("--config", config) as other:
        own = tmp_path / "gateway.toml"
        own.write_text(upstream(one.port) + upstream(other.port) + "[models.payment]\ndefault = { risk = 0 }")
        with serving("--config", own) as gateway:
            assert pay(gateway, deadline="none").json == {"risk": 321}  # patient, and so never hedged
            assert pay(gateway, "new", deadline="none").json == {"risk": 1, "degraded": True}
            blocked = pay(gateway, amount=5000, deadline="none")
            assert (blocked.status, blocked.json["reason"]) == (422, "over_limit")
            assert sum(each.metric("duetime_requests_total", model="payment") for each in (one, other)) == 3
            assert pay(gateway, amount=13).status == 500


def test_a_new_version_is_followed_unless_its_tensors_differ(tmp_path):
    scorer(tmp_path / "score" / "1" / "model.onnx")
    config = payment(head=HEAD.replace("score.onnx", "score"))
    with serving("--config", lay_out(tmp_path, config)) as node:
        scorer(tmp_path / "score" / "2" / "model.onnx", "0, 0, 1")
        wait_for(lambda: pay(node).json == {"risk": 3})
        scorer(tmp_path / "score" / "3" / "model.onnx", "1, 1")
        wait_for(lambda: pay(node).status == 500)
        assert "stage 'score': version 3 of model 'score' is not like" in pay(node).json["error"]
        node.post("/v2/repository/models/score/unload")
        assert (pay(node).status, node.get("/v2/models/payment/ready").status) == (503, 503)


@pytest.mark.parametrize(("pin", "risks"), [("", {321, 3}), ("version = 1", {321})])
def test_a_canary_takes_its_share_unless_the_stage_pins_a_version(tmp_path, pin, risks):
    scorer(tmp_path / "score" / "1" / "model.onnx")
    scorer(tmp_path / "score" / "2" / "model.onnx", "0, 0, 1")
    config = payment(score=(SCORE, pin), head=HEAD.replace('score.onnx"', 'score"\ncanary = { 2 = "50%" }'))
    with serving("--config", lay_out(tmp_path, config)) as node:
        assert {pay(node).json["risk"] for _ in range(60)} == risks
        assert len({pay(node, sticky_key="someone").json["risk"] for _ in range(20)}) == 1


def test_a_restarted_worker_serves_the_pipeline_and_the_counts_add_up(tmp_path):
    with serving("--config", lay_out(tmp_path, payment()), "--workers", 2) as node:
        assert [pay(node).json for _ in range(10)] == [{"risk": 321}] * 10
        assert node.metric("duetime_pipeline_stages_total", stage="safety", outcome="full") == 10
        (tmp_path / "rules.py").write_text("half saved (")
        for pid in node.children():
            os.kill(pid, signal.SIGKILL)
        wait_for(lambda: node.stderr.count("starting another") == 2)
        wait_for(lambda: node.get("/v2/health/ready").status == 200)
        assert [pay(node).json for _ in range(10)] == [{"risk": 321}] * 10
        assert node.metric("duetime_pipeline_stages_total", stage="safety", outcome="full") == 20


def test_a_restarted_worker_takes_a_missing_store_for_an_outage(tmp_path):
    with serving("--config", lay_out(tmp_path, payment()), "--workers", 2) as node:
        (tmp_path / "cards.db").rename(tmp_path / "away.db")
        for pid in node.children():
            os.kill(pid, signal.SIGKILL)
        wait_for(lambda: node.stderr.count("starting another") == 2)
        wait_for(lambda: pay(node).json == {"risk": 1, "degraded": True})
        (tmp_path / "away.db").rename(tmp_path / "cards.db")
        wait_for(lambda: pay(node).json == {"risk": 321})


def test_a_pipeline_is_not_wired_to_a_fallback_that_takes_less(tmp_path):
    wide = "m (float[N] amount, float[N] age) => (float[N] risk) { risk = Add(amount, age) }"
    onnx_model(tmp_path / "small.onnx", "m (float[N] amount) => (float[N] risk) { risk = Neg(amount) }")
    (port,) = free_ports(1)
    head = HEAD.replace('path = "score.onnx"', 'fallback = "small"\n[models.small]\npath = "small.onnx"')
    config = (
        upstream(port) + head.replace('card = "BYTES"', 'age = "FP32"') + stage("score", 'model = "score"')
    )

    def ask():
        return edge.post("/v2/models/payment/infer", '{"amount": 1, "age": 2}')

    with serving("--config", lay_out(tmp_path, config)) as edge:
        assert ask().status == 503
        with serving(onnx_model(tmp_path / "centre" / "score.onnx", wide), port=port):
            wait_for(lambda: ask().json == {"risk": 3})
        assert ask().json == {"risk": -1, "degraded": True}


def test_a_gateway_keeps_its_fallback_from_a_pipeline_that_is_gone_for_a_while(tmp_path):
    small = (
        "m (float[N] amount) => (float[N, 1] risk) <int64[1] last = {1}> { risk = Unsqueeze(amount, last) }"
    )
    onnx_model(tmp_path / "small.onnx", small)
    (port,) = free_ports(1)
    ladder = '[models.payment]\nfallback = "small"\n[models.small]\npath = "small.onnx"'
    (own := tmp_path / "gateway.toml").write_text(upstream(port) + ladder)
    with contextlib.ExitStack() as stack:
        with serving("--config", lay_out(tmp_path, payment()), port=port):
            gateway = stack.enter_context(serving("--config", own))
            assert pay(gateway, amount=5000).status == 422
        with serving(tmp_path / "score.onnx", port=port):
            wait_for(lambda: gateway.get("/v2/models/score/ready").status == 200)
            assert gateway.infer("payment", tensor("amount", [5000])).status == 404
