"""Shows the figures as a table, and saves them with their runs, the hardware and the package versions."""

import math
import os
import platform
import sys
from datetime import datetime, timezone
from importlib import metadata
from pathlib import Path
from typing import Any

import msgspec
from rich.console import Console
from rich.table import Column, Table

from benchmarks.measure import Figure, Options, Result
from benchmarks.peers.install import FASTAPI_SITE_PACKAGES, SITE_PACKAGES

FORMAT = 1
OWN_PACKAGES = {
    "duetime",
    "grpcio",
    "hiredis",
    "httptools",
    "msgspec",
    "numpy",
    "onnx",
    "onnxruntime",
    "scikit-learn",
    "uvloop",
}
PEER_PACKAGES = {"mosec", "msgspec", "numpy", "nvidia-pytriton", "onnxruntime"}
FASTAPI_PACKAGES = {"fastapi", "hiredis", "onnxruntime", "pydantic", "redis", "uvicorn"}
VERDICTS = {None: "", True: "[green]met[/]", False: "[bold red]missed[/]"}
PIPED_WIDTH = 160


def print_table(results: dict[str, Result]) -> None:
    table = Table("Measure", Column("Figure", justify="right"), "Target", "Verdict", "Note")
    for result in results.values():
        for figure in result.figures:
            target = f"{figure.bound} {_with_unit(f'{figure.target:g}', figure.unit)}" if figure.bound else ""
            table.add_row(figure.measure, _value(figure), target, VERDICTS[figure.met], figure.note)
        table.add_section()
    Console(width=None if sys.stdout.isatty() else PIPED_WIDTH).print(table)


def save_json(path: Path, results: dict[str, Result], options: Options) -> None:
    document = {
        "format": FORMAT,
        "taken": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "options": options,
        "hardware": _hardware(),
        "versions": {
            "python": platform.python_version(),
            "duetime": _versions(OWN_PACKAGES, sys.path),
            "peers": _versions(PEER_PACKAGES, [str(SITE_PACKAGES)]) if options.peers else {},
            "fastapi": _versions(FASTAPI_PACKAGES, [str(FASTAPI_SITE_PACKAGES)]) if options.peers else {},
        },
        "measures": {
            name: {"figures": [vars(f) | {"met": f.met} for f in result.figures], "runs": result.runs}
            for name, result in results.items()
        },
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(msgspec.json.format(msgspec.json.encode(document)) + b"\n")


def _value(figure: Figure) -> str:
    if figure.value is None:
        return "none"
    if math.isinf(figure.value):
        return "never"
    whole = isinstance(figure.value, int) or figure.value >= 1000
    decimals = 0 if whole else 3 if figure.value < 1 or figure.unit == "%" else 2
    return _with_unit(f"{figure.value:,.{decimals}f}", figure.unit)


def _with_unit(number: str, unit: str) -> str:
    return f"{number} {unit}" if unit in {"ms", "s", "MB"} else number + unit


def _hardware() -> dict[str, Any]:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return {
        "processor": next(names, "unknown"),
        "architecture": platform.machine(),
        "cores": os.cpu_count(),
        "memory_bytes": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        "kernel": platform.release(),
    }


def _versions(packages: set[str], search_path: list[str]) -> dict[str, str]:
    return {
        package: distribution.version
        for package in sorted(packages)
        for distribution in metadata.distributions(name=package, path=search_path)
    }
