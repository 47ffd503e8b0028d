"""A table stage with no node round it. Its file is read by the real child process."""

import contextlib
import os
import time

import numpy as np

from duetime.config.load import load_settings
from duetime.pipelines.features.layout import Layout
from duetime.pipelines.features.table.step import TableStep
from duetime.pipelines.step import Value
from duetime.request import Terms
from duetime.tensors import DTYPES, TensorSpec, object_tensor

NOW_S = 1_800_000_000


class Asking:
    """A leg. Its outcome is the values, the rows that were kept, and why it is degraded; or the error."""

    def __init__(self, step, inputs, may_degrade=True):
        self.step, self.inputs, self.may_degrade = step, inputs, may_degrade
        self.rows = len(next(iter(inputs.values())))
        self.place = self.origin = self.kept = self.outcome = None
        step.submit(self)

    def terms(self):
        return Terms()._replace(may_degrade=self.may_degrade)

    def answer(self, slots, queue_ns, run_ns):
        values = {}
        for spec, slot, column, *_ in self.step.values:
            tensor = slots[slot] if column is None else slots[slot][:, column]
            assert tensor.dtype == DTYPES[spec.datatype]
            assert spec.accepts(tensor.shape)
            values[spec.name] = tensor.tolist()
        assert self.origin is None or self.origin.degraded
        kept = None if self.kept is None else self.kept.tolist()
        self.outcome = values, kept, self.origin and f"{self.origin.place}: {self.origin.reason}"

    def fail(self, error):
        self.outcome = error


def put(path, content):
    """By a rename, and dated so that nothing waits for it to settle."""
    (new := path.with_suffix(".new")).write_bytes(content.encode() if isinstance(content, str) else content)
    os.utime(new, (time.time() - 60,) * 2)
    new.replace(path)


def stage_of(folder, table, *lines, inputs='ad = "INT64"'):
    (config := folder / "duetime.toml").write_text(
        f'[pipelines.p]\ndeadline = "1s"\ninputs = {{ {inputs} }}\noutputs = ["ad"]\n'
        f'[[pipelines.p.stages]]\nname = "s"\nbudget = "1s"\ntable = {{ path = "ads", {table} }}\n'
        + "\n".join(lines)
    )
    (pipeline,) = load_settings([], config).pipelines
    return pipeline, pipeline.stages[0]


class Table:
    def __init__(self, pipeline, stage, may_leave_out, is_declared):
        self.types = {name: each.datatype for name, each in pipeline.inputs.items()}
        layout = Layout("s", stage.work, stage.default)
        self.step = TableStep("here", stage.work, layout, self.types if is_declared else {}, lambda: NOW_S)
        parts = [Value(TensorSpec(name, self.types[name], (-1,)), name) for name in stage.work.key_values]
        self.step.bind(parts, may_leave_out)
        self.store = self.step.store

    def get(self, *columns, may_degrade=True):
        inputs = {
            name: object_tensor(keys, (len(keys),))
            if datatype == "BYTES"
            else np.array(keys, DTYPES[datatype])
            for (name, datatype), keys in zip(self.types.items(), columns, strict=True)
        }
        return Asking(self.step, inputs, may_degrade).outcome


@contextlib.asynccontextmanager
async def table_of(folder, content, *stage, may_leave_out=False, is_declared=True, forgiving=False, **more):
    if content is not None:
        put(folder / "ads", content)
    table = Table(*stage_of(folder, *stage, **more), may_leave_out, is_declared)
    try:
        await table.store.open(forgiving=forgiving)
        yield table
    finally:
        table.store.close()
