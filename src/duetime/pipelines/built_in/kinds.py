"""Makes the runtime of a built-in stage."""

from collections.abc import Sequence

from duetime.config.built_in_settings import (
    BoxesSettings,
    BuiltInSettings,
    ImageSettings,
    TextSettings,
    TopKSettings,
)
from duetime.pipelines.built_in.base import BuiltIn
from duetime.pipelines.built_in.boxes import BoxesRuntime
from duetime.pipelines.built_in.image import ImageRuntime
from duetime.pipelines.built_in.text import TextRuntime
from duetime.pipelines.built_in.top_k import TopKRuntime
from duetime.tensors import TensorSpec


def shaped_by(settings: BuiltInSettings) -> tuple[str, ...]:
    """The values whose types it must know. With none it is made at start-up, on a thread."""
    if isinstance(settings, BoxesSettings):
        return settings.values
    return (settings.input,) if isinstance(settings, TopKSettings) else ()


def make(settings: BuiltInSettings, specs: Sequence[TensorSpec]) -> BuiltIn:
    """`specs` are of the values that `shaped_by` names."""
    if isinstance(settings, ImageSettings):
        return ImageRuntime(settings)
    if isinstance(settings, TextSettings):
        return TextRuntime(settings)
    if isinstance(settings, BoxesSettings):
        return BoxesRuntime(settings, specs)
    return TopKRuntime(settings, *specs)
