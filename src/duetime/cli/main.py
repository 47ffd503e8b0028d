"""The `duetime` command."""

import logging
import os
import sys
import threading
from typing import Annotated

import typer

from duetime import __version__
from duetime.cli.serve import serve
from duetime.errors import SetupError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command()(serve)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"duetime {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Duetime serves machine-learning models on a deadline."""


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"{record.levelname.lower()}: {super().format(record)}"


def main() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    log = logging.getLogger("duetime")
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    status = 0
    try:
        app(prog_name="duetime")
    except SetupError as error:
        log.error("%s", error)
        status = 1
    except SystemExit as stop:
        status = stop.code if isinstance(stop.code, int) else 1
    if threading.active_count() > 1:
        # A thread may still be inside a model. Finalising the interpreter under it would abort the process.
        sys.stdout.flush()
        os._exit(status)
    sys.exit(status)
