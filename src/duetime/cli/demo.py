"""`duetime demo`."""

import sys
from typing import Annotated

import typer

from duetime.config.units import parse_duration
from duetime.errors import SetupError, quoted

SHORTEST_NS, LONGEST_NS = 4 * 10**9, 600 * 10**9


def demo(
    duration: Annotated[
        str,
        typer.Option(
            "--duration", metavar="DURATION", help="How long traffic lasts, plus the centre's restart."
        ),
    ] = "20s",
    as_json: Annotated[bool, typer.Option("--json", help="Print only a summary, as JSON.")] = False,
) -> None:
    """Watch an edge node and a central node meet a burst and an outage."""
    try:
        duration_ns = parse_duration(duration)
        if not SHORTEST_NS <= duration_ns <= LONGEST_NS:
            raise ValueError(f"expected from 4s to 10m, got {quoted(duration)}")
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--duration") from None
    if sys.stdout is None:
        raise SetupError("standard output is closed, so the demo has nowhere to show its results")
    from duetime.demo.run import run

    raise typer.Exit(run(duration_ns, as_json=as_json))
