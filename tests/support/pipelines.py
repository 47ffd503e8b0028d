"""A small payment pipeline, in pieces that tests rearrange."""

import json
import re
import sqlite3
import textwrap
from contextlib import closing

from tests.support.models import onnx_model, python_model

RULES = """
    import os, time

    def within_limits(values):
        amount = values["amount"]
        if amount[0] == 13:
            raise ValueError("unlucky")
        if amount[0] == 14:
            time.sleep(30)
        if amount[0] == 15:
            os._exit(1)
        return amount < 1000, "over_limit"

    def ratio(values):
        if values["amount"][0] == 16:
            raise ValueError("no ratio")
        return {"ratio": values["amount"] / 2}
"""
HEAD = """
[models.score]
path = "score.onnx"

[pipelines.payment]
deadline = "5s"
reserve = { network = "1s", buffer = "1s" }
inputs = { card = "BYTES", amount = "FP32" }
outputs = ["risk"]
"""
SQLITE = 'sqlite = { path = "cards.db", table = "cards", key = "{card}", fields = ["spend_1d", "count_1d"] }'
DEFAULT = "default = { spend_1d = 0.0, count_1d = 0.0 }"
SCORE = 'model = "score"\ninputs = { input = ["amount", "spend_1d", "count_1d"] }'
SAFETY = 'check = "rules.py:within_limits"'


def stage(name, *lines, budget="1s", pipeline="payment"):
    return (
        f'\n[[pipelines.{pipeline}.stages]]\nname = "{name}"\nbudget = "{budget}"\n' + "\n".join(lines) + "\n"
    )


def payment(features=(SQLITE, DEFAULT), score=(SCORE,), head=HEAD):
    return head + stage("features", *features) + stage("score", *score) + stage("safety", SAFETY)


def scorer(path, weights="1, 10, 100"):
    """Its risk is amount + 10 x spend_1d + 100 x count_1d."""
    width = weights.count(",") + 1
    return onnx_model(
        path,
        f"score (float[N, {width}] input) => (float[N, 1] risk) <float[{width}, 1] w = {{{weights}}}>"
        " { risk = MatMul(input, w) }",
    )


def lay_out(folder, config):
    """Card `a` has spent 2, in 3 payments."""
    scorer(folder / "score.onnx")
    python_model(folder / "rules.py", RULES)
    with closing(sqlite3.connect(folder / "cards.db")) as database, database:
        database.execute("CREATE TABLE IF NOT EXISTS cards (card TEXT PRIMARY KEY, spend_1d, count_1d)")
        database.execute("REPLACE INTO cards VALUES ('a', 2, 3), ('b', 4, 5), ('torn', 6, NULL)")
    (path := folder / "duetime.toml").write_text(textwrap.dedent(config))
    return path


def pay(node, card="a", amount=1, *, name="payment", **headers):
    headers = {f"Duetime-{key.replace('_', '-')}": value for key, value in headers.items()}
    return node.post(f"/v2/models/{name}/infer", json.dumps({"card": card, "amount": amount}), headers)


def timing(reply):
    """Stage -> (milliseconds, description)."""
    entries = re.findall(r'([\w.-]+);dur=([\d.]+);desc="([^"]*)"', reply.headers["Server-Timing"])
    return {name: (float(took), told) for name, took, told in entries}
