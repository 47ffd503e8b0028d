"""From what the user named to the models that it holds."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from duetime.config.settings import ModelSettings, Source
from duetime.errors import SetupError
from duetime.runtimes import hugging_face

log = logging.getLogger(__name__)

_MODEL_FILES = ("model.onnx", "model.py")


@dataclass(frozen=True)
class FoundModel:
    name: str
    version: str
    location: str
    settings: ModelSettings
    required: bool = True
    """One model of a repository may fail to load while the rest serve."""

    def fetch(self) -> Path:
        if self.location.startswith(hugging_face.SCHEME):
            return hugging_face.download(self.location)
        path = Path(self.location)
        while path.is_dir():  # a version's folder, in which model.onnx may be a folder too
            path = _model_file(path)
        return path


def find_models(sources: Iterable[Source]) -> list[FoundModel]:
    models: dict[str, FoundModel] = {}
    for source in sources:
        try:
            found = _find(source)
        except OSError as error:
            raise SetupError(f"cannot read {error.filename}: {error.strerror}") from None
        for model in found:
            if not model.name.isprintable():
                raise SetupError(f"{model.name!r} cannot be a model's name; name it in a --config file")
            if other := models.get(model.name):
                raise SetupError(
                    f"{other.location} and {model.location} would both be served as {model.name!r}; "
                    "give them different names in a --config file"
                )
            models[model.name] = model
    return list(models.values())


def _find(source: Source) -> list[FoundModel]:
    location, settings = source.location, source.settings
    if location.startswith(hugging_face.SCHEME):
        stem = PurePosixPath(hugging_face.parse(location).file).stem
        return [FoundModel(source.name or stem, "1", location, settings)]
    path = Path(location)
    if path.is_file():
        return [FoundModel(source.name or path.stem, "1", location, settings)]
    if not path.is_dir():
        hint = "; the only kind of address is hf://OWNER/REPO/FILE" if "://" in location else ""
        raise SetupError(f"{location}: no such file or folder{hint}")
    # A numbered folder that holds versions, and no model file, is a model named by a number.
    if (latest := _latest_version(path)) and (any(latest.glob("model.*")) or not _latest_version(latest)):
        _note_ignored_config(path)
        return [FoundModel(source.name or path.resolve().name, str(int(latest.name)), str(latest), settings)]
    if source.name:
        raise SetupError(f"{path} has no numbered version folder, such as 1/model.onnx")
    return _find_in_repository(path, settings)


def _find_in_repository(repository: Path, settings: ModelSettings) -> list[FoundModel]:
    entries = sorted(entry for entry in repository.iterdir() if not entry.name.startswith("."))
    versions = {entry: _latest_version(entry) for entry in entries if entry.is_dir()}
    if entries and not any(versions.values()):
        raise SetupError(
            f"{repository} holds no NAME/VERSION/model.onnx; name a model file, or a model repository"
        )
    models = []
    for folder, latest in versions.items():
        if latest is None:
            log.warning("%s is left out: it has no numbered version folder", folder)
            continue
        _note_ignored_config(folder)
        models.append(FoundModel(folder.name, str(int(latest.name)), str(latest), settings, required=False))
    return models


def _latest_version(folder: Path) -> Path | None:
    numbered = [entry for entry in folder.iterdir() if entry.name.isdecimal() and entry.is_dir()]
    return max(numbered, key=lambda entry: int(entry.name), default=None)


def _note_ignored_config(folder: Path) -> None:
    if (folder / "config.pbtxt").exists():
        log.info("%s is not read; the signature comes from the model itself", folder / "config.pbtxt")


def _model_file(folder: Path) -> Path:
    entries = {entry.name.lower(): entry for entry in folder.iterdir()}
    for name in _MODEL_FILES:
        if name in entries:
            return entries[name]
    graphs = [entry for name, entry in entries.items() if name.endswith(".onnx")]
    if len(graphs) != 1:
        held = ", ".join(sorted(entries)[:5]) or "nothing"
        raise SetupError(f"{folder} has no {' or '.join(_MODEL_FILES)}; it holds {held}")
    return graphs[0]
