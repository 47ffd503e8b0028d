"""A user and candidates in, the best rows out, on a real node."""

import json
import re
import shlex
import subprocess

import jsonschema_rs
import lightgbm
import numpy as np
import pytest
import tritonclient.grpc as triton

import duetime
from duetime.config.load import load_settings
from duetime.errors import SetupError
from tests.support.models import python_model
from tests.support.node import COMMAND, serving, tensor, wait_for
from tests.support.pipelines import scorer, stage, timing
from tests.support.redis import redis_server

HEAD = """
[models.score]
path = "score.onnx"

[pipelines.ads]
deadline = "20s"
inputs = { user = "BYTES", slots = "INT32", ad = "INT64", bid = "FP32" }
per_request = ["user", "slots"]
outputs = ["ad", "worth", "position", "mood"]
rank = { by = "worth", k = "slots", where = "live", index = "position" }
"""
FIELDS = 'fields = { appeal = "FP32", live = "BOOL" }'
ADS = f'table = {{ path = "ads.csv", key = "{{ad}}", key_column = "id", {FIELDS} }}'
USERS = 'table = { path = "users.csv", key = "{user}", key_column = "id", fields = ["taste"] }'
SCORE = 'model = "score"\ninputs = { input = ["bid", "appeal", "taste"] }\noutputs = { worth = "risk[0]" }'
RULES = """
    def mood(values):
        return values["taste"] + 1000 * len(values["taste"])

    def known(values):
        assert len(values["user"]) == len(values["ad"])
        return (values["ad"] < 100) & (values["user"] != b"barred")
"""
SLOW = """
    import time

    class Model:
        inputs = {"bid": ("FP32", [-1])}
        outputs = {"worth": ("FP32", [-1])}

        def predict(self, inputs):
            time.sleep(0.004 * len(inputs["bid"]))
            return {"worth": inputs["bid"]}
"""
OTHERS = """
[models.slow]
path = "slow.py"
independent_rows = true

[models.trees]
path = "trees.txt"

[pipelines.part]
deadline = "1s"
inputs = { bid = "FP32" }
outputs = ["worth"]

[pipelines.cheapest]
deadline = "20s"
inputs = { user = "BYTES", ad = "INT64", bid = "FP64" }
per_request = ["user"]
outputs = ["prediction", "bid"]
rank = { by = "bid", order = "lowest" }
"""


def ads(head=HEAD, users=USERS, table=ADS, score=SCORE):
    stages = {
        "user": [users],
        "mood": ['python = "rules.py:mood"', 'inputs = ["taste"]', 'outputs = { mood = "FP32" }'],
        "ads": [table],
        "score": [score],
        "known": ['check = "rules.py:known"'],
    }
    return head + "".join(stage(name, *lines, budget="4s", pipeline="ads") for name, lines in stages.items())


def lay_out(folder, config):
    """An ad is worth its bid + 10 x appeal + 100 x taste. Ad 5 is not live."""
    scorer(folder / "score.onnx")
    python_model(folder / "rules.py", RULES)
    (folder / "users.csv").write_text("id,taste\nann,1\nbarred,2\n")
    (folder / "ads.csv").write_text("id,appeal,live\n1,1,true\n2,3,true\n3,2,true\n4,3,true\n5,9,false\n")
    (path := folder / "duetime.toml").write_text(config)
    return path


@pytest.fixture(scope="module")
def trees():
    rows = np.random.default_rng(0).uniform(0, 4, (500, 3))
    data = lightgbm.Dataset(rows, rows @ [1, 10, 100], feature_name=["appeal", "taste", "bid"])
    return lightgbm.train({"verbose": -1, "num_threads": 1}, data, 20)


@pytest.fixture(scope="module")
def node(tmp_path_factory, trees):
    folder = tmp_path_factory.mktemp("ads")
    python_model(folder / "slow.py", SLOW)
    trees.save_model(folder / "trees.txt")
    config = ads() + OTHERS + stage("score", 'model = "slow"', "partial = true", pipeline="part")
    for name, lines in {"u": [USERS], "a": [ADS, "skip_missing = true"], "s": ['model = "trees"']}.items():
        config += stage(name, *lines, budget="5s", pipeline="cheapest")
    with serving("--config", lay_out(folder, config), "--grpc-port", 0) as node:
        yield node


def ask(node, name="ads", headers=None, **fields):
    return node.post(f"/v2/models/{name}/infer", json.dumps({"user": "ann", "slots": 3} | fields), headers)


def test_the_best_rows_come_first_and_ties_keep_their_order(node):
    reply = ask(node, ad=[1, 4, 5, 3, 2], bid=[0, 0, 0, 0.5, 0])
    assert reply.json == {"mood": 1001, "ad": [4, 2, 3], "worth": [130, 130, 120.5], "position": [1, 4, 3]}
    assert reply.headers["Duetime-Quality"] == "full"


def test_candidates_as_records_get_records(node):
    reply = ask(node, slots="1", candidates=[{"ad": 1, "bid": 2}, {"ad": "3", "bid": "1.5", "note": ""}])
    assert reply.json == {"mood": 1001, "candidates": [{"ad": 3, "worth": 121.5, "position": 1}]}


def test_stock_clients_send_one_row_of_the_user(node):
    shapes = {each["name"]: each["shape"] for each in node.get("/v2/models/ads").json["inputs"]}
    assert shapes == {"user": [1], "slots": [1], "ad": [-1], "bid": [-1]}
    sent = {"user": np.array([b"ann"], object), "slots": np.int32([2]), "ad": np.int64([1, 2, 3])}
    sent["bid"] = np.float32([0, 0, 0])
    with duetime.Client(f"http://{node.address}") as client:
        assert client.infer("ads", sent)["ad"].tolist() == [2, 3]
    inputs = [
        triton.InferInput(name, each.shape, kind).set_data_from_numpy(each)
        for (name, each), kind in zip(sent.items(), ["BYTES", "INT32", "INT64", "FP32"], strict=True)
    ]
    with triton.InferenceServerClient(node.grpc_address) as client:
        assert client.infer("ads", inputs).as_numpy("position").tolist() == [1, 2]


def test_start_up_prints_a_request_of_the_right_form(node):
    body = json.loads(shlex.split(re.search(r"curl \S+/ads/infer.*", node.stdout)[0])[-1])
    assert ask(node, **body | {"user": "ann", "slots": 1}).status == 200
    assert re.search(r"input +user +BYTES \[1\]", node.stdout)


def test_an_unknown_candidate_is_left_out_before_any_check_sees_it(node):
    reply = ask(node, ad=[777, 1, 888, 2], bid=[50, 0, 50, 0])
    assert reply.json == {
        "mood": 1001,
        "ad": [2, 1],
        "worth": [130, 110],
        "position": [3, 1],
        "degraded": True,
    }
    assert "left out: missing" in timing(reply)["ads"][1]
    assert ask(node, headers={"Duetime-Degrade": "false"}, ad=[777, 1], bid=[0, 0]).status == 500


def test_with_no_candidate_left_the_answer_is_empty(node):
    assert ask(node, "cheapest", ad=[777], bid=[1]).json == {"prediction": [], "bid": []}
    assert ask(node, candidates=[{"ad": 5, "bid": 1}]).json == {"mood": 1001, "candidates": []}
    inputs = tensor("user", ["ann"], "BYTES"), tensor("ad", [777], "INT64"), tensor("bid", [1], "FP64")
    assert node.infer("cheapest", *inputs).output("prediction").shape == (0,)


def test_unknown_candidates_are_no_way_round_a_check(node):
    reply = ask(node, user="barred", ad=[777], bid=[1])
    assert (reply.status, reply.json["reason"]) == (422, "no_candidates")


def test_an_unknown_user_is_not_left_out_and_a_check_still_blocks(node):
    assert "stage 'user'" in ask(node, user="nobody", ad=[1], bid=[0]).json["error"]
    assert ask(node, user="barred", ad=[1], bid=[0]).status == 422


def test_a_tree_model_takes_values_by_the_names_of_its_features(node, trees):
    reply = ask(node, "cheapest", ad=[1, 999, 2, 3], bid=[3.3, 0.1, float("nan"), 0.7])
    assert reply.json["bid"] == [0.7, 3.3, "NaN"]
    assert reply.json["prediction"] == trees.predict([[2, 1, 0.7], [1, 1, 3.3], [3, 1, np.nan]]).tolist()
    assert reply.headers["Duetime-Quality"] == "full"


def test_only_the_first_rows_that_fit_are_scored(node):
    body = json.dumps([{"bid": bid} for bid in range(1000)])  # four seconds of work

    def scored():
        return (reply := node.post("/v2/models/part/infer", body)).status == 200 and reply

    reply = wait_for(scored)
    count = len(reply.json)
    assert 0 < count < 250
    assert reply.json == [{"worth": bid, "degraded": True} for bid in range(count)]
    assert f"partial: {count} of 1000 rows" in timing(reply)["score"][1]
    whole = node.post("/v2/models/part/infer", '[{"bid": 1}, {"bid": 2}]', {"Duetime-Deadline": "30s"})
    assert whole.json == [{"worth": 1}, {"worth": 2}]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"ad": [1, 2], "bid": [0]}, "'bid': expected 2 rows, as 'ad' has"),
        ({"ad": [], "bid": []}, "at least one row"),
        ({"ad": 1, "bid": 1}, "'ad' is not a list; expected a JSON object with 'user', 'slots', and either"),
        ({"bid": [1]}, "'ad' is missing"),
        (
            {"ad": [1, None], "bid": [1, 1]},
            "'ad': expected INT64, but it is missing or null in the record at index 1",
        ),
        ({"ad": [2**70], "bid": [1]}, "in the range of INT64"),
        ({"user": ["a", "b"], "ad": [1], "bid": [1]}, "input 'user'"),
        ({"slots": 0, "ad": [1], "bid": [1]}, "'slots' is the number of rows to answer with"),
        ({"candidates": [1, 2]}, "'candidates' holds no record"),
        ({"candidates": [{"ad": 1}]}, "'bid': expected FP32"),
    ],
)
def test_a_bad_request_names_its_fault(node, fields, words):
    reply = ask(node, **fields)
    assert (reply.status, words in reply.json["error"]) == (400, True), reply.json


def test_the_openapi_description_has_both_forms(node):
    described = node.get("/openapi.json").json
    post = described["paths"]["/v2/models/ads/infer"]["post"]

    def check(content, value):
        schema = content["application/json"]["schema"] | {"components": described["components"]}
        return jsonschema_rs.is_valid(schema, value)

    for fields in ({"ad": [1, 777], "bid": [1, 1]}, {"candidates": [{"ad": 1, "bid": 1}]}):
        assert check(post["requestBody"]["content"], {"user": "ann", "slots": 3} | fields)
        assert check(post["responses"]["200"]["content"], ask(node, **fields).json)
    assert not check(post["requestBody"]["content"], {"user": "ann", "slots": 3, "ad": 1, "bid": 1})


def test_a_gateway_takes_the_same_bodies(node):
    with serving("--upstream", f"http://{node.address}") as gateway:
        reply = wait_for(lambda: (r := ask(gateway, ad=[1, 777, 2], bid=[0, 0, 0])).status == 200 and r)
    assert reply.json == ask(node, ad=[1, 777, 2], bid=[0, 0, 0]).json


def test_the_users_features_are_fetched_once(tmp_path):
    with redis_server() as server:
        client = server.client()
        client.hset("ann", "taste", 7)
        users = f'redis = {{ url = "{server.url}", key = "{{user}}", fields = ["taste"] }}'
        with serving("--config", lay_out(tmp_path, ads(users=users))) as node:
            assert ask(node, ad=[1], bid=[0]).json["worth"] == [710]
            before = client.info("stats")["keyspace_hits"]
            assert ask(node, ad=[1, 2] * 100, bid=[0] * 200).json["worth"] == [730] * 3
            assert client.info("stats")["keyspace_hits"] == before + 1


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('["user", "slots"]', '["usr"]', "per_request: 'usr' is not one of its inputs"),
        ('["user", "slots"]', '["user", "slots", "ad", "bid"]', "it lists every input"),
        ('by = "worth", ', "", "rank needs by"),
        ('k = "slots"', "k = 0", "rank k: expected a whole number from 1"),
        ('model = "score"', 'model = "score"\nmin_rows = 5', "min_rows needs partial = true"),
        (
            'model = "score"',
            'model = "score"\npartial = true\nmin_rows = 1025',
            "over the pipeline's max_rows",
        ),
    ],
)
def test_a_mistake_in_the_file(tmp_path, old, new, words):
    with pytest.raises(SetupError, match=words):
        load_settings([], lay_out(tmp_path, ads().replace(old, new, 1)))


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (
            'by = "worth"',
            'by = "taste"',
            "rank: by needs a number for each candidate, but 'taste' is a value of the whole",
        ),
        ('where = "live"', 'where = "bid"', "rank: where needs a BOOL for each candidate, but 'bid' is FP32"),
        ('k = "slots"', 'k = "ad"', "rank: k needs a whole number that is listed in per_request"),
        ('index = "position"', 'index = "bid"', "rank: it makes 'bid', which is an input too"),
        (
            '["bid", "appeal", "taste"] }',
            '["taste", "taste", "taste"] }\npartial = true',
            "leave partial out",
        ),
        (
            SCORE,
            'model = "trees"\ninputs = { input = ["taste", "appeal", "bid"] }',
            "'taste' stands where the model takes 'appeal'",
        ),
    ],
)
def test_a_mistake_in_the_wiring(tmp_path, trees, old, new, words):
    trees.save_model(tmp_path / "trees.txt")
    config = lay_out(tmp_path, ads().replace(old, new, 1) + '[models.trees]\npath = "trees.txt"')
    done = subprocess.run(
        [*COMMAND, "serve", "--config", config, "--port", "0"], capture_output=True, text=True, timeout=120
    )
    assert (done.returncode, words in done.stderr) == (1, True), done.stderr
