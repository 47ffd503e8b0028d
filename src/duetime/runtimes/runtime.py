"""What every kind of model has in common."""

from typing import Protocol

from duetime.errors import Failed
from duetime.tensors import Signature, Tensors


class Crashed(Failed):
    """The run took its process with it, so there is nothing to retry on."""


class Runtime(Protocol):
    platform: str
    signature: Signature
    description: str
    """What runs the model and on which device, for people."""
    threads: int
    on_gpu: bool
    may_run_inline: bool
    """Its run time follows from the input's shape, so short runs are safe on the event loop."""

    @property
    def ready(self) -> bool: ...

    def wait_ready(self, timeout_s: float) -> bool: ...

    def run(self, inputs: Tensors) -> Tensors:
        """Blocks, one call at a time. Raises a RequestError."""

    def rehearse_with(self, inputs: Tensors | None) -> None:
        """Warm-up is over. Keep the inputs that worked, should the model ever have to start again."""

    def close(self) -> None: ...
