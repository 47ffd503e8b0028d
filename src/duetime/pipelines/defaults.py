"""A stage's `default` and `missing`, as tensors."""

from collections.abc import Mapping

from duetime.errors import SetupError
from duetime.protocol.layout import listed, shortened
from duetime.serving.ladder import row_of
from duetime.serving.refit import recoded
from duetime.tensors import Tensors, TensorSpec


def rows_of(given: object, specs: dict[str, TensorSpec], key: str, *, whole: bool = True) -> Tensors:
    """One row of each value, with its first axis. `given` is a table, or one value for all."""
    table = given if isinstance(given, Mapping) else dict.fromkeys(specs, given)
    if unknown := next((name for name in table if name not in specs), None):
        raise SetupError(f"its {key} names {unknown!r}, but the stage makes {shortened(listed(specs))}")
    if whole and (absent := {name: spec for name, spec in specs.items() if name not in table}):
        raise SetupError(
            f"its {key} must give all that the stage makes, and lacks {shortened(listed(absent))}"
        )
    rows = {name: row_of(value, specs[name], key)[None] for name, value in table.items()}
    return {name: recoded(row, text=False) if row.dtype.kind == "O" else row for name, row in rows.items()}
