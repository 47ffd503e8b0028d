"""From what the user named (files, addresses, model folders and repositories) to the state it asks for."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path, PurePosixPath

from duetime.config.settings import Source
from duetime.errors import SetupError
from duetime.runtimes import hugging_face
from duetime.runtimes.sources import FoundModel, stamp_of
from duetime.serving.desired import Desired
from duetime.serving.model_folder import OWN_FILE, TRITON_FILE, ModelFolder, version_folders

MAX_MODELS = 2048  # in one repository


class Repository:
    """Every method reads the disk, and blocks. Mistakes that are plain at the start are raised then."""

    def __init__(self, sources: Iterable[Source]) -> None:
        self._files: dict[str, tuple[Source, Desired]] = {}
        self._folders: dict[str, ModelFolder] = {}  # of every model that has one, as last seen
        self._roots: list[Source] = []
        self._devices: dict[str, int] = {}  # of each root
        self._generations: Counter[str] = Counter()
        for source in sources:
            try:
                self._add(source)
            except OSError as error:
                raise SetupError(f"cannot read {error.filename}: {error.strerror}") from None

    @property
    def has_folders(self) -> bool:
        return bool(self._folders or self._roots)

    def scan(self) -> dict[str, Desired]:
        clashes: dict[str, str] = {}
        for root in self._roots:
            clashes |= self._list_again(root)
        desired = {name: each for name, (_, each) in self._files.items()}
        desired |= {name: folder.read() for name, folder in self._folders.items()}
        for name, note in clashes.items():
            if name in desired:
                desired[name] = replace(desired[name], notes=(*desired[name].notes, note))
        return desired

    def read_again(self, name: str, *, anew: bool) -> None:
        """A single file is not watched. Its stamp does not cover its neighbours, hence `anew`."""
        if name in self._files:
            self._generations[name] += anew
            self._read_file(name, self._files[name][0])

    def _add(self, source: Source) -> None:
        location, path = source.location, Path(source.location)
        if location.startswith(hugging_face.SCHEME):
            stem = PurePosixPath(hugging_face.parse(location).file).stem
            self._read_file(self._claim(source.name or stem, location), source)
        elif path.is_file():
            self._read_file(self._claim(source.name or path.stem, location), source)
        elif not path.is_dir():
            hint = "; the only kind of address is hf://OWNER/REPO/FILE" if "://" in location else ""
            raise SetupError(f"{location}: no such file or folder{hint}")
        elif _is_model_folder(path):
            self._add_folder(source.name or path.resolve().name, path, source)
        elif source.name:
            raise SetupError(f"{path} has no numbered version folder, such as 1/model.onnx")
        else:
            entries = _listing(path)
            folders = [entry for entry in entries if entry.is_dir()]
            if entries and not any(map(_may_hold_a_model, folders)):
                raise SetupError(
                    f"{path} holds no NAME/VERSION/model.onnx; name a model file, or a model repository"
                )
            if len(folders) > MAX_MODELS:
                raise SetupError(f"{path} holds over {MAX_MODELS} models; split them between nodes")
            for folder in folders:
                self._add_folder(folder.name, folder, source)
            self._roots.append(source)
            self._devices[location] = path.stat().st_dev

    def _add_folder(self, name: str, path: Path, source: Source) -> None:
        self._folders[self._claim(name, str(path))] = ModelFolder(name, path, source)

    def _claim(self, name: str, location: str) -> str:
        if not name.isprintable():
            raise SetupError(f"{name!r} cannot be a model's name; name it in a --config file")
        if name in self._files or name in self._folders:
            other = self._files[name][0].location if name in self._files else self._folders[name].path
            raise SetupError(
                f"{other} and {location} would both be served as {name!r}; "
                "give them different names in a --config file"
            )
        return name

    def _read_file(self, name: str, source: Source) -> None:
        if source.traffic.canary or source.traffic.shadow:
            raise SetupError(f"model {name!r} has one version; a canary or a shadow needs a folder of them")
        stamp = "" if source.location.startswith(hugging_face.SCHEME) else stamp_of(source.location)
        found = FoundModel(name, "1", source.location, source.settings, stamp, self._generations[name])
        self._files[name] = (source, Desired(name, (found,), traffic=source.traffic, required=True))

    def _list_again(self, root: Source) -> dict[str, str]:
        """Follow the models that come and go. Returns a note for each name that is already taken."""
        try:
            folders = [entry for entry in _listing(Path(root.location)) if entry.is_dir()][:MAX_MODELS]
            device = Path(root.location).stat().st_dev
        except OSError:
            return {}  # its models stay, and each says that it cannot be read
        if not folders and device != self._devices.get(root.location):
            return {}  # the same: a mount has dropped, and this is the folder beneath it
        self._devices[root.location] = device
        present = {folder.name for folder in folders}
        for name, known in list(self._folders.items()):
            if known.source is root and name not in present:
                del self._folders[name]
        clashes = {}
        for folder in folders:
            if folder.name not in self._folders or self._folders[folder.name].source is not root:
                try:
                    self._add_folder(folder.name, folder, root)
                except SetupError as error:
                    clashes[folder.name] = str(error)
        return clashes


def _listing(folder: Path) -> list[Path]:
    return sorted(e for e in folder.iterdir() if not e.name.startswith(".") and e.name != "lost+found")


def _may_hold_a_model(folder: Path) -> bool:
    try:
        return bool(version_folders(folder)) or _is_model_folder(folder)
    except OSError:
        return False


def _is_model_folder(folder: Path) -> bool:
    if latest := next(iter(version_folders(folder).values()), None):
        # A numbered folder that holds versions, and no model file, is a model named by a number.
        return any(Path(latest).glob("model.*")) or not version_folders(Path(latest))
    return (folder / TRITON_FILE).is_file() or ((folder / OWN_FILE).is_file() and len(_listing(folder)) == 1)
