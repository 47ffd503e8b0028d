"""Leave in a folder all that the ranking pipeline needs: a click model, users, ads and the configuration.

    python examples/ranking/prepare.py build/ranking

The users, the ads and the clicks are synthetic.
"""

import argparse
import json
import os
import shlex
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd

HERE = Path(__file__).parent
TOPICS = ["cooking", "finance", "games", "gardening", "music", "sport", "tools", "travel"]
USERS, ADS, IMPRESSIONS, CANDIDATES = 10_000, 50_000, 100_000, 200


def made_up(rng: np.random.Generator) -> tuple[pd.DataFrame, pd.DataFrame]:
    users = {
        "id": [f"u{number}" for number in range(USERS)],
        "interest": rng.choice(TOPICS, USERS),
        "clicks_7d": rng.poisson(3, USERS).astype(float),
    }
    ads = {"id": np.arange(ADS), "topic": rng.choice(TOPICS, ADS), "appeal": rng.random(ADS).round(3)}
    return pd.DataFrame(users), pd.DataFrame(ads)


def trained_model(rng: np.random.Generator, users: pd.DataFrame, ads: pd.DataFrame) -> lightgbm.Booster:
    """People click on appealing ads about what interests them, and more so in the evening."""
    sides = [
        side.drop(columns="id").sample(IMPRESSIONS, replace=True, random_state=rng) for side in (users, ads)
    ]
    shown = pd.concat([side.reset_index(drop=True) for side in sides], axis=1)
    shown["hour"] = rng.integers(0, 24, IMPRESSIONS)
    odds = -4 + 2 * (shown.interest == shown.topic) + 2 * shown.appeal + 0.1 * shown.clicks_7d
    clicked = rng.random(IMPRESSIONS) < 1 / (1 + np.exp(-odds - 0.5 * (shown.hour >= 18)))
    shown.loc[rng.random(IMPRESSIONS) < 0.1, ["interest", "clicks_7d"]] = np.nan  # new users
    data = lightgbm.Dataset(shown.astype({"interest": "category", "topic": "category"}), clicked)
    return lightgbm.train({"objective": "binary", "num_threads": 1, "verbose": -1}, data, 60)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, nargs="?", default=Path("build/ranking"))
    folder, rng = parser.parse_args().folder, np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    if folder.samefile(HERE):
        parser.error("that would overwrite the example; give another folder, such as build/ranking")
    users, ads = made_up(rng)
    trained_model(rng, users, ads).save_model(folder / "clicks.txt")
    ads.to_csv(folder / "ads.csv", index=False)
    with closing(sqlite3.connect(folder / "users.db")) as database, database:
        users.to_sql("users", database, if_exists="replace", index=False, dtype={"id": "TEXT PRIMARY KEY"})
    request = {"user": "u1", "hour": 20, "ad": rng.choice(ADS, CANDIDATES, replace=False).tolist()}
    (folder / "request.json").write_text(json.dumps(request))
    shutil.copyfile(HERE / "duetime.toml", folder / "duetime.toml")

    url = f"http://127.0.0.1:{os.environ.get('PORT', 8000)}/v2/models/ads/infer"
    print(f"Trained LightGBM on synthetic clicks, and made up {USERS:,} users and {ADS:,} ads")
    print(f"Once `duetime serve --config {shlex.quote(str(folder / 'duetime.toml'))}` is ready, try:\n")
    print(f"  # The best 5 of {CANDIDATES}\n  curl -i {url} -d {shlex.quote(f'@{folder}/request.json')}\n")
    print(
        f"""  # One ad is unknown\n  curl {url} -d '{{"user": "u1", "hour": 20, "ad": [1, 999999, 2]}}'\n"""
    )


if __name__ == "__main__":
    main()
