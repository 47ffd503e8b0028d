"""`duetime replay`."""

import logging
import math
import os
from pathlib import Path
from typing import Annotated

import typer

from duetime.errors import SetupError


def replay(
    logs: Annotated[
        list[Path],
        typer.Argument(metavar="LOG...", help="Files of a decision log, gzipped or not, or folders of them."),
    ],
    config: Annotated[Path, typer.Option(metavar="FILE", help="The TOML file with the pipeline to try.")],
    model: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=FILE|VERSION", help="Try this in place of a model. Repeatable."),
    ] = None,
    repository: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="What the node is given as MODEL, beside its file. Repeatable."),
    ] = None,
    tolerance: Annotated[
        float, typer.Option(metavar="X", help="Floats may differ by this, times their size if over 1.")
    ] = 1e-5,
    json: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the findings here too.")] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Exit with 2 if a decision was dropped or cannot be compared.")
    ] = False,
) -> None:
    """Run a decision log through a pipeline again, and list the decisions that change.

    The exit status is 0 if none changes, 1 if some do, and 2 for trouble.
    """
    if not (math.isfinite(tolerance) and tolerance >= 0):
        raise typer.BadParameter("expected 0 or more, such as 0.001", param_hint="--tolerance")
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as in a node
    from duetime.node.replay.findings import TROUBLE
    from duetime.node.replay.replay import replay_logs
    from duetime.node.replay.setup import read_setup

    try:
        setup = read_setup(config, repository or [], model or [])
        status = replay_logs(logs, setup, tolerance, json, strict=strict)
    except SetupError as error:
        logging.getLogger("duetime").error("%s", error)
        status = TROUBLE
    raise typer.Exit(status)
