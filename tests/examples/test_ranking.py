"""The ranking example, against LightGBM's own predictions."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest

from tests.support.node import serving, wait_for

EXAMPLE = Path(__file__).parents[2] / "examples" / "ranking"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranking")
    subprocess.run([sys.executable, EXAMPLE / "prepare.py", folder], check=True, capture_output=True)
    return folder


@pytest.fixture(scope="module")
def rank(folder):
    request = json.loads((folder / "request.json").read_text())
    with serving("--config", folder / "duetime.toml") as node:
        yield (
            lambda **fields: (
                node.post(
                    "/v2/models/ads/infer", json.dumps(request | fields), {"Duetime-Deadline": "20s"}
                ).json
            )
        )


def expected(folder, user):
    request = json.loads((folder / "request.json").read_text())
    with closing(sqlite3.connect(folder / "users.db")) as database:
        row = database.execute("SELECT interest, clicks_7d FROM users WHERE id = ?", [user]).fetchone()
    interest, clicks = row or (None, np.nan)
    ads = pd.read_csv(folder / "ads.csv", index_col="id", dtype={"appeal": np.float32}).loc[request["ad"]]
    model = lightgbm.Booster(model_file=folder / "clicks.txt")
    shown = ads.assign(interest=interest, clicks_7d=clicks, hour=request["hour"])[model.feature_name()]
    chances = model.predict(shown.astype({"interest": "category", "topic": "category"}))
    best = np.argsort(-chances, kind="stable")[:5]
    return {"ad": ads.index[best].tolist(), "click": chances[best].tolist()}


@pytest.mark.parametrize("user", ["u1", "u2", "somebody-new"])
def test_the_best_five_are_lightgbms(folder, rank, user):
    assert rank(user=user) == expected(folder, user)


def test_an_unknown_ad_spoils_nothing(rank):
    assert rank(ad=[1, 999999, 2]) == rank(ad=[1, 2])


def test_a_saved_table_takes_over(folder, rank):
    best = rank()["ad"][0]
    ads = pd.read_csv(folder / "ads.csv", index_col="id")
    ads.loc[best, "appeal"] = 0
    ads.to_csv(folder / "ads.csv")
    wait_for(lambda: best not in rank()["ad"], 120)  # the reader yields to all else on a busy machine
    assert rank() == expected(folder, "u1")
