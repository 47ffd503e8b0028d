"""The models of a replay. Each is loaded as a node would, and asked with no canary, upstream or ladder."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from duetime.config.pipeline_settings import ModelCall
from duetime.config.settings import ModelSettings
from duetime.errors import SetupError
from duetime.metrics.meter import Meter
from duetime.node.hardware import Hardware
from duetime.node.replay.setup import Setup
from duetime.runtimes.identity import model_digest
from duetime.runtimes.sources import FoundModel, stamp_of
from duetime.serving.background import in_thread
from duetime.serving.loading import Room, load_instances
from duetime.serving.model import ServedModel
from duetime.serving.model_folder import version_folders
from duetime.serving.repository import Repository
from duetime.serving.version import Version


class Models:
    def __init__(self, setup: Setup, hardware: Hardware) -> None:
        self.loaded: dict[tuple[str, str | None], Version] = {}
        self._chosen, self._hardware = setup.versions, hardware
        self._sources = {source.name: source for source in setup.sources if source.name}
        self._desired = Repository(source for source in setup.sources if not source.name).scan()

    async def load(self, call: ModelCall) -> None:
        if (call.model, call.version) not in self.loaded:
            found = self._found(call.model, self._chosen.get(call.model, call.version))
            self.loaded[call.model, call.version] = await self._load(found)

    def find(self, name: str, pinned: str | None, headers: Mapping[bytes, bytes] | None = None) -> Version:
        return self.loaded[name, pinned]

    def varies(self, name: str) -> bool:
        return False

    def close(self) -> None:
        for version in self.loaded.values():
            version.close()

    def _found(self, name: str, version: str | None) -> FoundModel:
        if name in self._sources:  # only now, so that the file of a model that is not asked need not be here
            self._desired |= Repository([self._sources[name]]).scan()
        if (desired := self._desired.get(name)) is None:
            raise SetupError(f"model {name!r} has no file here; give --model {name}=FILE, or --repository")
        if desired.problem or not (known := (*desired.candidates, *desired.trials)):
            raise SetupError(f"model {name!r}: {desired.problem or 'it has none of the versions to serve'}")
        if not version or version == known[0].version:
            return known[0]
        place = Path(known[0].location)
        folders = version_folders(place.parent) if place.is_dir() else {known[0].version: ""}
        if version not in folders:
            raise SetupError(f"model {name!r} has no version {version}; it has {', '.join(folders)}")
        return replace(known[0], version=version, location=folders[version], stamp=stamp_of(folders[version]))

    async def _load(self, found: FoundModel) -> Version:
        settings = replace(found.settings, max_queue=ModelSettings.max_queue, window_ns=0, instances=1)
        found, hardware = replace(found, settings=settings), self._hardware
        room = Room(hardware.share.cores, 1, hardware.share.gpus, None, hardware.courtesy())
        path = await in_thread(found.fetch)
        (loaded,) = await in_thread(lambda: load_instances(found, path, room))
        served = ServedModel(loaded, hardware.dispatcher(loaded.gpu), meter := Meter())
        return Version(found, [served], meter, None, model_digest(found, path, None))
