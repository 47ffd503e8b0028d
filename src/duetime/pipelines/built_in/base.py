"""What the built-in stages have in common."""

from duetime.tensors import Signature, Tensors


class BuiltIn:
    """A runtime in this process, on one core, that is ready once it is made."""

    platform = "duetime"
    threads = 1
    on_gpu = False
    may_run_inline = False
    signature: Signature
    description: str
    sample: Tensors
    """A realistic request of one row, for warm-up."""

    @property
    def ready(self) -> bool:
        return True

    def wait_ready(self, timeout_s: float) -> bool:
        return True

    def run(self, inputs: Tensors) -> Tensors:
        raise NotImplementedError

    def rehearse_with(self, inputs: Tensors | None) -> None:
        pass

    def close(self) -> None:
        pass


def row_of(name: str, row: int) -> str:
    """How messages point at one element of a request."""
    return f"{name!r}, row {row}"
