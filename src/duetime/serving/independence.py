"""Whether a model's rows are independent. A variable first axis does not prove it, so it is tested.

The test runs a few requests alone and then together, and compares. Dynamic int8, for one, fails it: the
scale comes from the whole batch.
"""

from collections.abc import Callable, Sequence

import numpy as np

from duetime.errors import RequestError
from duetime.request import Request
from duetime.serving.batching import split, stack
from duetime.tensors import Signature, Tensor, Tensors

WITNESSES = 3
MAX_WITNESS_BYTES = 16 * 2**20
MAX_WITNESS_SHAPES = 8

Answered = tuple[Tensors, Tensors]  # a request's inputs, and the outputs that it got alone


def lacks_batch_axis(signature: Signature, *, outputs_too: bool = False) -> str | None:
    if not signature.inputs:
        return "it has no inputs"
    for side, specs in (("input", signature.inputs), ("output", signature.outputs if outputs_too else {})):
        for spec in specs.values():
            if not spec.shape or spec.shape[0] != -1:
                return f"{side} {spec.name!r} has no batch axis"
    return None


def unbatched_output(answered: Sequence[Answered]) -> str | None:
    """Why the requests could not share a batch, if an output has other rows than their inputs have."""
    for inputs, outputs in answered:
        for name, tensor in outputs.items():
            if tensor.shape[:1] != (_rows(inputs),):
                return f"output {name!r} has no batch axis"
    return None


def dependence(alone: Sequence[Answered], together: Tensors, *, on_gpu: bool) -> str | None:
    """Why the requests could not have shared a batch, if their joint run shows that."""
    if reason := unbatched_output([*alone, (stack([inputs for inputs, _ in alone]), together)]):
        return reason
    parts = split(together, [_rows(inputs) for inputs, _ in alone])
    for name in together:
        # Kernels round differently at different batch sizes. An element near zero is judged by its peers.
        tolerance = 1e-2 if on_gpu or together[name].dtype == np.float16 else 2e-4
        usual = float(np.median([_magnitude(outputs[name]) for _, outputs in alone]))
        for (_, outputs), part in zip(alone, parts, strict=True):
            if not _same(outputs[name], part[name], tolerance * max(usual, _magnitude(outputs[name]))):
                return f"its rows are not independent: output {name!r} changes with the other rows of a batch"
    return None


class TrafficTest:
    """Runs the test on real requests, for a model that made-up ones could not test. It costs one more run."""

    def __init__(
        self, submit: Callable[[Request], None], decide: Callable[[str | None], None], *, on_gpu: bool
    ) -> None:
        self._submit = submit
        self._decide = decide
        self._on_gpu = on_gpu
        self._witnesses: dict[object, list[Answered]] = {}
        self._trial: list[Answered] = []

    def observe(self, request: Request, outputs: Tensors) -> None:
        inputs = request.inputs
        size = sum(tensor.nbytes for tensor in (*inputs.values(), *outputs.values()))
        if (
            self._trial
            or size > MAX_WITNESS_BYTES
            or len({len(t) for t in inputs.values()}) != 1
            or not _rows(inputs)
        ):
            return
        shapes = frozenset((name, tensor.shape[1:]) for name, tensor in inputs.items())
        if shapes not in self._witnesses and len(self._witnesses) >= MAX_WITNESS_SHAPES:
            self._witnesses.popitem()
        witnesses = self._witnesses.setdefault(shapes, [])
        if any(all(np.array_equal(inputs[name], seen[name]) for name in inputs) for seen, _ in witnesses):
            return  # equal rows would hide what they do to each other
        witnesses.append((inputs, outputs))
        if len(witnesses) == WITNESSES:
            self._trial, self._witnesses = witnesses, {}
            self._submit(_Trial(self, stack([seen for seen, _ in witnesses]), request.arrival_ns))

    def conclude(self, result: Tensors | RequestError) -> None:
        trial, self._trial = self._trial, []
        if not isinstance(result, RequestError):
            self._decide(dependence(trial, result, on_gpu=self._on_gpu))
        elif result.code == "failed":
            self._decide(f"it fails on several requests at once: {result}")


class _Trial(Request):
    def __init__(self, test: TrafficTest, inputs: Tensors, arrival_ns: int) -> None:
        super().__init__(inputs, 0, arrival_ns, budget_ns=0, priority=1)
        self._test = test

    def answer(self, outputs: Tensors, queue_ns: int, run_ns: int) -> None:
        self._test.conclude(outputs)

    def fail(self, error: RequestError) -> None:
        self._test.conclude(error)


def _rows(inputs: Tensors) -> int:
    return len(next(iter(inputs.values())))


def _magnitude(tensor: Tensor) -> float:
    return float(np.abs(tensor[np.isfinite(tensor)]).max(initial=0)) if tensor.dtype.kind == "f" else 0.0


def _same(expected: Tensor, got: Tensor, tolerance: float) -> bool:
    if expected.shape != got.shape or expected.dtype.kind != "f":
        return np.array_equal(expected, got)
    return np.allclose(expected.astype(float), got.astype(float), rtol=0, atol=tolerance, equal_nan=True)
