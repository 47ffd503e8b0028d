"""The users, the ads, the node's configuration, and requests with the answers that they must get."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet

from benchmarks.models import INPUT, SEED, Workload, load_workload, run_directly
from benchmarks.servers import DEADLINE_MS

USERS, ADS, CANDIDATES, BEST, REQUESTS, CHECKED = 10_000, 100_000, 200, 10, 2000, 50
UNKNOWN_SHARE = 0.01
USER_FIELDS, AD_FIELDS = [f"user_{n}" for n in range(10)], [f"ad_{n}" for n in range(20)]


@dataclass(frozen=True)
class Auction:
    users: np.ndarray
    ads: np.ndarray
    load: Workload
    checked: list[Workload]

    def save_table(self, path: Path, marker: int) -> None:
        """`marker` is the id of one more ad, by which to tell when this table serves."""
        rows = np.vstack([self.ads, self.ads[:1]])
        columns = {"id": np.append(np.arange(ADS), marker), **dict(zip(AD_FIELDS, rows.T, strict=True))}
        pyarrow.parquet.write_table(pyarrow.table(columns), draft := path.with_suffix(".new"))
        draft.replace(path)

    def configuration(self, redis_port: int, table: Path) -> str:
        return f"""
[models.fraud]
path = {json.dumps(str(self.load.model_path))}

[pipelines.ads]
deadline = "{DEADLINE_MS}ms"
inputs = {{ user = "BYTES", ad = "INT64" }}
per_request = ["user"]
outputs = ["ad", "score"]
rank = {{ by = "score", k = {BEST} }}

[[pipelines.ads.stages]]
name = "user"
budget = "20ms"
redis = {{ url = "redis://127.0.0.1:{redis_port}", key = "user:{{user}}", fields = {USER_FIELDS} }}
default = 0.0

[[pipelines.ads.stages]]
name = "ads"
budget = "1ms"
skip_missing = true

[pipelines.ads.stages.table]
path = {json.dumps(str(table))}
key = "{{ad}}"
key_column = "id"
fields = {AD_FIELDS}
refresh = "1s"

[[pipelines.ads.stages]]
name = "score"
budget = "30ms"
model = "fraud"
inputs = {{ {INPUT} = {USER_FIELDS + AD_FIELDS} }}
outputs = {{ score = "probabilities[1]" }}
partial = true
"""


def made_up() -> Auction:
    rng, fraud = np.random.default_rng(SEED), load_workload("fraud")
    users = rng.standard_normal((USERS, len(USER_FIELDS)), np.float32)
    ads = rng.standard_normal((ADS, len(AD_FIELDS)), np.float32)
    asked = [
        (rng.integers(USERS), rng.choice(round(ADS / (1 - UNKNOWN_SHARE)), CANDIDATES, replace=False))
        for _ in range(REQUESTS)
    ]
    bodies = [json.dumps({"user": f"u{user}", "ad": ids.tolist()}).encode() for user, ids in asked]

    def workload(number: int, others: tuple[bytes, ...] = ()) -> Workload:
        user, ids = asked[number]
        ids = ids[ids < ADS]
        rows = np.hstack([np.tile(users[user], (len(ids), 1)), ads[ids]])
        scores = run_directly(fraud.model_path, {INPUT: rows})["probabilities"][:, 1]
        best = np.argsort(-scores, kind="stable")[:BEST]
        expected = {"ad": ids[best], "score": scores[best]}
        return Workload("ads", fraud.model_path, fraud.features, bodies[number], expected, others)

    return Auction(users, ads, workload(0, tuple(bodies[1:])), [workload(n) for n in range(CHECKED)])
