"""What stops start-up, and how the message points at the stage."""

import subprocess

import pytest

from duetime.config.load import load_settings
from duetime.errors import SetupError
from tests.support.node import COMMAND, serving, wait_for
from tests.support.pipelines import DEFAULT, HEAD, SAFETY, SCORE, SQLITE, lay_out, payment, stage

REDIS = 'redis = { url = "redis://127.0.0.1:1", key = "card:{card}", fields = ["spend_1d", "count_1d"] }'


def changed(old, new, config=None):
    config = config or payment()
    assert old in config
    return config.replace(old, new, 1)


def with_redis(more, *lines):
    return payment(features=(REDIS.replace(" }", f", {more} }}" if more else " }"), *lines))


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (changed('deadline = "5s"', ""), r"\[pipelines.payment\] needs deadline"),
        (HEAD, r"needs 1 to 64 stages"),
        (changed("buffer", "bufer"), "reserve: unknown key 'bufer'; did you mean 'buffer'"),
        (changed('"FP32"', '"FLOAT"'), "inputs: 'amount': expected one of BOOL"),
        (changed('"FP32"', '["FP32", [4]]'), "starting with -1 for the rows"),
        (changed('budget = "1s"', "budget = 15"), "stage 'features' budget: expected a duration with a unit"),
        (changed('budget = "1s"', ""), "stage 'features' needs budget"),
        (changed('name = "score"', ""), "stage 2 needs name"),
        (changed('name = "score"', 'name = "features"'), "another stage has that name"),
        (changed('name = "score"', 'name = "run"'), "Server-Timing"),
        (changed('name = "score"', 'name = "a\\r\\nb"'), "name: expected one line"),
        (changed("model =", "modle ="), "stage 'score': unknown key 'modle'; did you mean 'model'"),
        (payment(score=(SCORE, SAFETY)), "stage 'score' needs exactly one of .* not model and check"),
        (payment() + "default = true", "stage 'safety': a check fails closed"),
        (payment() + 'after = "later"', "stage 'safety': after: no stage before it is named 'later'"),
        (changed("rules.py:", "rules.py"), "stage 'safety' check: expected \"FILE.py:FUNCTION\""),
        (changed("rules.py", "rulez.py"), "stage 'safety': cannot read .*rulez.py"),
        (
            payment() + stage("more", 'python = "rules.py:ratio"'),
            "stage 'more' needs the values that it makes",
        ),
        (
            changed('"{card}"', '"{card"'),
            "stage 'features': sqlite key: expected a text with values in braces",
        ),
        (changed('"count_1d"] }', '"spend_1d"] }'), "'spend_1d' is listed twice"),
        (changed("redis://", "redis://:hunter2@", with_redis("")), "no user, password or query"),
        (payment(features=('redis = "redis://:hunter2@host"',)), "redis must be a table: redis = { url ="),
        (changed('model = "score"', 'model = "payment"'), "stage 'score': 'payment' is a pipeline"),
        (with_redis('password = "hunter2"'), "name its environment variable in password_env"),
        (with_redis('password_env = "hunter2"'), "password_env names is not set"),
        (with_redis("missing = 0"), "missing belongs to the stage"),
        (with_redis('sentinel = "main", cluster = true'), "not both"),
        (with_redis("", 'max_age = "7d"'), "give both max_age and the field"),
        (with_redis("", 'cache = { size = "1MiB" }'), "cache needs ttl or stale"),
    ],
    ids=lambda each: each[-40:],
)
def test_a_mistake_in_the_file(tmp_path, config, words):
    with pytest.raises(SetupError, match=words) as caught:
        load_settings([], lay_out(tmp_path, config))
    assert "hunter2" not in str(caught.value)


def test_a_deadline_may_come_from_the_flag(tmp_path):
    config = lay_out(tmp_path, changed('deadline = "5s"', ""))
    assert load_settings([], config, deadline="7s").pipelines[0].budget_ns == 7 * 10**9


@pytest.mark.parametrize(
    ("config", "where", "words"),
    [
        (changed('"5s"', '"4.5s"'), "stage 'safety'", "features 1s + score 1s + safety 1s + reserve 2s = 5s"),
        (changed('"amount", "spend', '"amont", "spend'), "stage 'score'", "did you mean 'amount'?"),
        (HEAD + stage("score", SCORE) + stage("features", SQLITE), "stage 'score'", "no earlier stage makes"),
        (changed('["risk"]', '["risky"]'), "outputs", "did you mean 'risk'?"),
        (changed('"{card}"', '"{shop}"'), "stage 'features'", "it needs 'shop'"),
        (
            changed('["amount", "spend', '["card", "spend'),
            "stage 'score'",
            "FP32 [-1, 3], but 'card' is BYTES",
        ),
        (changed('"amount", "spend', '"spend'), "stage 'score'", "its 2 values make [-1, 2]"),
        (changed("{ input =", "{ x ="), "stage 'score'", "no input 'x'; it takes 'input'"),
        (payment(score=(SCORE, 'outputs = { risk = "risk[1]" }')), "stage 'score'", "has no column 1"),
        (payment(score=(SCORE, 'outputs = { amount = "risk" }')), "stage 'score'", "is an input too"),
        (changed('model = "score"', 'model = "scor"'), "stage 'score'", "no model 'scor'"),
        (changed(DEFAULT, "default = { spend_1d = 0 }"), "stage 'features'", "lacks 'count_1d'"),
        (changed(DEFAULT, 'default = "zero"'), "stage 'features'", "one row of FP32"),
        (changed(DEFAULT, "missing = { spend = 0 }"), "stage 'features'", "missing names 'spend'"),
        (changed('"cards"', '"card"'), "stage 'features'", "table"),
        (changed("within_limits", "limits"), "stage 'safety'", "limits"),
    ],
    ids=lambda each: each[-30:],
)
def test_a_mistake_stops_the_node(tmp_path, config, where, words):
    ended = start(tmp_path, config)
    assert f"pipeline 'payment', {where}: " in ended
    assert words in ended


def test_a_mistake_stops_a_node_of_several_workers(tmp_path):
    assert "stage 'safety'" in start(tmp_path, changed('"5s"', '"4.5s"'), "--workers", "2")


def test_a_pipeline_cannot_have_the_name_of_a_model(tmp_path):
    assert "both a pipeline and a model" in start(tmp_path, changed("models.score", "models.payment"))


def start(folder, config, *flags):
    command = [*COMMAND, "serve", "--port", "0", "--config", lay_out(folder, config), *flags]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert ended.returncode == 1
    (line,) = ended.stderr.splitlines()
    return line


@pytest.mark.parametrize(
    ("key", "words"), [("card", "'card' for every request"), ("${card}", "the $ is part")]
)
def test_a_key_that_is_probably_wrong_is_warned_of(tmp_path, key, words):
    with serving("--config", lay_out(tmp_path, changed("{card}", key))) as node:
        wait_for(lambda: words in node.stderr)
        assert "stage 'features'" in node.stderr
