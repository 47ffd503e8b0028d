"""`duetime serve`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from duetime.config.load import load_settings


def serve(
    models: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="MODEL",
            help="An ONNX or Python file, a folder in Triton's layout, or hf://OWNER/REPO/FILE.",
            show_default=False,
        ),
    ] = None,
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="A TOML configuration file.")] = None,
    deadline: Annotated[
        str | None,
        typer.Option(
            metavar="DURATION", help="The time a request may take, such as 20ms.", show_default="none"
        ),
    ] = None,
    max_batch: Annotated[
        int | None, typer.Option(metavar="N", help="The most rows in one batch.", show_default="64")
    ] = None,
    host: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="The address to listen on.", show_default="127.0.0.1"),
    ] = None,
    port: Annotated[
        int | None, typer.Option(metavar="N", help="The HTTP port; 0 picks a free one.", show_default="8000")
    ] = None,
) -> None:
    """Serve models over the Open Inference Protocol."""
    settings = load_settings(
        models or [], config, deadline=deadline, max_batch=max_batch, host=host, port=port
    )
    # Unless told before its import, NumPy starts a thread for every core of the host. The node needs none.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    from duetime.node.node import serve as run_node

    run_node(settings)
