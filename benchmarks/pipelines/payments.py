"""A request for each card, and the reply that it must get, worked out without any server."""

import json
from dataclasses import dataclass
from http import HTTPStatus

import numpy as np

from benchmarks.calls import call, checked_answer
from benchmarks.errors import BenchmarkError
from benchmarks.models import INPUT, SEED, Workload, run_directly
from benchmarks.pipelines.credit import FEATURES, Clients, model_rows, trained_model
from benchmarks.pipelines.rules import within_limits

NAME = "payment"
PASSED_SAMPLE, BLOCKED_SAMPLE = 200, 20


@dataclass(frozen=True)
class Payments:
    load: Workload  # every card that passes
    passed: list[Workload]
    blocked: list[Workload]

    def verify(self, port: int) -> None:
        for one in self.passed:
            checked_answer(one, *call(port, "POST", one.route, one.body))
        for one in self.blocked:
            status, _ = call(port, "POST", one.route, one.body)
            if status != HTTPStatus.UNPROCESSABLE_ENTITY:
                raise BenchmarkError(f"the check should block {one.body.decode()}, but it got {status}")


def payments_of(clients: Clients) -> Payments:
    model_path = trained_model(clients)

    def judged(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        outputs = run_directly(model_path, {INPUT: model_rows(clients.amounts, features)})
        values = dict(zip(FEATURES, features.T, strict=True))
        risks = outputs["probabilities"][:, 1]
        return risks, within_limits(values | {"amount": clients.amounts, "risk": risks})

    def body(row: int) -> bytes:
        return json.dumps({"card": clients.cards[row], "amount": float(clients.amounts[row])}).encode()

    def workload(row: int, *others: int) -> Workload:
        expected = {"risk": risks[row : row + 1]}
        return Workload(NAME, model_path, len(FEATURES) + 1, body(row), expected, tuple(map(body, others)))

    risks, passes = judged(clients.features)
    # Otherwise a right 422 would count as a failure while Redis is frozen.
    _, passes_by_default = judged(np.broadcast_to(clients.typical, clients.features.shape))
    rows = np.random.default_rng(SEED).permutation(np.flatnonzero(passes & passes_by_default))
    if not len(rows):
        raise BenchmarkError(
            "the check blocks every client of the credit file; check that it is the right one"
        )
    return Payments(
        load=workload(*rows),
        passed=[workload(row) for row in rows[:PASSED_SAMPLE]],
        blocked=[workload(row) for row in np.flatnonzero(~passes)[:BLOCKED_SAMPLE]],
    )
