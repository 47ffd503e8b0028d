"""Reads one model's folder, in Triton's layout, as the state that it asks for."""

import os
from functools import lru_cache
from pathlib import Path
from typing import Any

from duetime.config.load import read_model_file
from duetime.config.settings import Source, Traffic
from duetime.errors import SetupError
from duetime.runtimes.declared import Declared
from duetime.runtimes.sources import FoundModel, stamp_of
from duetime.runtimes.triton_config import read_triton_config
from duetime.serving.desired import Desired

TRITON_FILE = "config.pbtxt"
OWN_FILE = "duetime.toml"
MAX_VERSIONS = 32  # served at once
MAX_FALLBACKS = 3  # older versions to try, when the latest do not load


def version_folders(folder: Path) -> dict[str, str]:
    """Their paths by version, highest first."""
    with os.scandir(folder) as entries:
        numbered = [(int(e.name), e.path) for e in entries if _is_version(e.name) and e.is_dir()]
    return {str(number): path for number, path in sorted(numbered, reverse=True)}


def read_model_folder(name: str, folder: Path, source: Source) -> Desired:
    try:
        return _read(name, folder, source)
    except SetupError as error:
        return Desired(name, problem=str(error))
    except OSError as error:
        return Desired(name, problem=f"cannot read {error.filename}: {error.strerror}")


def _is_version(name: str) -> bool:
    return name.isascii() and name.isdecimal() and len(name) < 19


def _read(name: str, folder: Path, source: Source) -> Desired:
    with os.scandir(folder) as entries:
        files = {entry.name.lower(): entry for entry in entries if entry.is_file()}
    described = _Described()
    if TRITON_FILE in files or OWN_FILE in files:
        # Label files lie beside the configuration, so a change to any file here counts.
        stamps = tuple(stamp_of(entry.path) for _, entry in sorted(files.items()))
        paths = (files[file].path if file in files else None for file in (TRITON_FILE, OWN_FILE))
        described = _describe(*paths, stamps)
    if described.problem:
        raise SetupError(described.problem)
    settings, traffic = source.layered(described.from_triton, described.own)
    folders = version_folders(folder)
    if not folders:
        raise SetupError(f"{folder} has no numbered version folder, such as 1/model.onnx")

    def found(version: str) -> FoundModel:
        path = folders[version]
        return FoundModel(
            name, version, path, settings, stamp_of(path), 0, described.model_file, described.declared
        )

    trials = [*traffic.canary, *filter(None, [traffic.shadow])]
    notes = [
        f"{folder} has no version {v} yet" for v in (*traffic.versions.listed, *trials) if v not in folders
    ]
    candidates, count = _candidates(folders, trials, traffic)
    if count > MAX_VERSIONS:
        notes.append(f"{folder} has too many versions to serve; only the latest {MAX_VERSIONS} are")
        count = MAX_VERSIONS
    return Desired(
        name,
        tuple(map(found, candidates[: count + MAX_FALLBACKS])),
        count,
        tuple(found(version) for version in trials if version in folders),
        traffic,
        notes=(*described.notes, *notes),
    )


def _candidates(folders: dict[str, str], trials: list[str], traffic: Traffic) -> tuple[list[str], int]:
    policy = traffic.versions
    versions = [v for v in folders if v not in trials and (v in policy.listed or not policy.listed)]
    return versions, len(versions) if policy.listed or policy.latest is None else policy.latest


class _Described:
    """What a folder's configuration files say."""

    def __init__(self) -> None:
        self.from_triton: dict[str, Any] = {}
        self.own: dict[str, Any] = {}
        self.model_file: str | None = None
        self.declared = Declared()
        self.notes: list[str] = []
        self.problem: str | None = None


@lru_cache(maxsize=4096)
def _describe(triton_file: str | None, own_file: str | None, _stamps: tuple[str, ...]) -> _Described:
    described = _Described()
    try:
        if triton_file is not None:
            config = read_triton_config(Path(triton_file))
            described.from_triton = config.settings | (
                {"versions": config.versions} if config.versions else {}
            )
            described.model_file, described.declared = config.model_file, config.declared
            described.problem = config.unsupported
            if config.ignored:
                described.notes.append(
                    f"{triton_file}: these fields are ignored: {', '.join(config.ignored)}"
                )
        if own_file is not None:
            described.own = read_model_file(Path(own_file))
    except SetupError as error:
        described.problem = str(error)
    return described
