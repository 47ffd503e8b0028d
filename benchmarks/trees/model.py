"""A binary classifier of 200 trees of 31 leaves on 23 features, from a fixed seed, and requests for it."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.calls import accepted, call
from benchmarks.errors import BenchmarkError
from benchmarks.models import INPUT, SEED, Workload
from benchmarks.paths import BUILD, is_stale

NAME = "trees"
TREES, FEATURES, TRAINING_ROWS = 200, 23, 30_000
REQUESTS, CHECKED = 2000, 200  # unlike rows, or the processor would learn one path through the trees


@dataclass(frozen=True)
class Requests:
    model_path: Path
    bodies: list[bytes]
    risks: np.ndarray  # from LightGBM's own predict

    def workload(self, output: str) -> Workload:
        """`probabilities` has a column for each class. Any other output is the risk alone."""
        risk = self.risks[0]
        expected = {output: np.array([1 - risk, risk] if output == "probabilities" else [risk])}
        return Workload(NAME, self.model_path, FEATURES, self.bodies[0], expected, tuple(self.bodies[1:]))

    def verify(self, port: int, route: str) -> None:
        for body, risk in zip(self.bodies[:CHECKED], self.risks.tolist(), strict=False):
            got = json.loads(accepted(route, *call(port, "POST", route, body)))["outputs"][0]["data"][-1]
            if got != risk:
                raise BenchmarkError(f"a server answered {got!r} where LightGBM gives {risk!r}")


def make_requests() -> Requests:
    import lightgbm  # these take seconds, and no other measure needs them
    from sklearn import datasets

    rows, labels = datasets.make_classification(
        TRAINING_ROWS + REQUESTS, FEATURES, n_informative=15, weights=[0.8], flip_y=0.05, random_state=SEED
    )
    path = BUILD / "models" / f"{NAME}.txt"
    if is_stale(path, Path(__file__)):
        path.parent.mkdir(parents=True, exist_ok=True)
        names = [f"x{column}" for column in range(FEATURES)]
        data = lightgbm.Dataset(rows[:TRAINING_ROWS], labels[:TRAINING_ROWS], feature_name=names)
        options = {
            "objective": "binary",
            "seed": SEED,
            "deterministic": True,
            "num_threads": 1,
            "verbose": -1,
        }
        lightgbm.train(options, data, TREES).save_model(path)
    asked = rows[TRAINING_ROWS:].round(4)
    tensor = {"name": INPUT, "datatype": "FP64", "shape": [1, FEATURES]}
    bodies = [json.dumps({"inputs": [tensor | {"data": row}]}).encode() for row in asked.tolist()]
    return Requests(path, bodies, lightgbm.Booster(model_file=path).predict(asked, num_threads=1))
