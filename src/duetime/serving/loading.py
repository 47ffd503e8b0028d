"""From a model that was found to one that is warm. All of this blocks, so it runs off the event loop."""

import time
from dataclasses import dataclass
from pathlib import Path

from duetime.errors import SetupError
from duetime.runtimes.runtime import Runtime
from duetime.runtimes.sources import FoundModel
from duetime.serving import warmup
from duetime.serving.padding import Padding

SMALL_RUN_NS = 500_000


@dataclass(frozen=True)
class LoadedModel:
    found: FoundModel
    runtime: Runtime
    profile: warmup.Profile
    padding: Padding | None


def load_model(found: FoundModel, threads: int) -> LoadedModel:
    """Load a model with at most `threads` threads."""
    try:
        loaded = _load(found, path := found.fetch(), threads)
        runtime, profile = loaded.runtime, loaded.profile
        is_small = runtime.may_run_inline and 1 in profile.timings_ns and profile.median_ns(1) < SMALL_RUN_NS
        if is_small and threads > 1 and found.settings.threads is None and not runtime.on_gpu:
            runtime.close()
            return _load(found, path, threads=1)  # waking helper threads would cost it more than they save
    except OSError as error:
        raise SetupError(f"cannot load {found.location}: {error}") from None
    return loaded


def _load(found: FoundModel, path: Path, threads: int) -> LoadedModel:
    runtime, settings = _open(found, path, threads), found.settings
    try:
        padding = Padding(found.name, runtime.signature, settings) if settings.pad_to_multiple > 1 else None
        profile = warmup.WarmUp(runtime, settings, time.monotonic_ns() + warmup.LIMIT_NS).run()
    except BaseException:
        runtime.close()
        raise
    return LoadedModel(found, runtime, profile, padding)


def _open(found: FoundModel, path: Path, threads: int) -> Runtime:
    if path.suffix.lower() == ".py":
        from duetime.runtimes.python_model import PythonModel

        return PythonModel(path, found.settings, threads)
    from duetime.runtimes.onnx_model import OnnxModel

    return OnnxModel(path, found.settings, threads)
