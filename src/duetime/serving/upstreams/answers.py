"""What an upstream's answer must be like before a caller is given it."""

from collections.abc import Sequence
from dataclasses import dataclass

from duetime.errors import Failed
from duetime.request import Request
from duetime.tensors import DTYPES, Signature, Tensors, datatype_of


@dataclass(frozen=True, slots=True)
class Expected:
    signature: Signature
    row_for_row: bool
    """Each output is known to have as many rows as the inputs."""
    classifies: bool
    """The upstream turns scores into classes, as only it has the labels."""
    version: str = ""
    digest: str = ""
    """With either of these, no other version will do."""

    def is_the_version(self, version: str | None, digest: str) -> bool:
        if self.digest and digest:
            return digest == self.digest
        return not self.version or version == self.version

    def rows(self, inputs: Tensors) -> int:
        return len(next(iter(inputs.values()))) if self.signature.batch_axis and inputs else 1

    def check(self, outputs: Tensors, named: Sequence[tuple[str, int]], request: Request | None) -> Tensors:
        """The outputs that were asked for. Raises Failed."""
        specs, checked = self.signature.outputs, {}
        if self.signature.is_open and any(name not in outputs and name not in specs for name, _ in named):
            named = ()  # the caller's mistake, which the front end reports, must not count against it
        for name, classes in named or [(name, 0) for name in specs or outputs]:
            if (tensor := outputs.get(name)) is None:
                raise Failed(f"it has no output {name!r}")
            spec = specs.get(name)
            if spec is not None and not (classes and self.classifies and tensor.dtype.kind == "O"):
                if not spec.accepts(tensor.shape) and tensor.shape[-1:] == (1,):
                    tensor = tensor.reshape(tensor.shape[:-1])  # Triton and MLServer make a vector a column
                rows = (self.rows(request.inputs),) if self.row_for_row and request else tensor.shape[:1]
                if (
                    tensor.dtype != DTYPES[spec.datatype]
                    or not spec.accepts(tensor.shape)
                    or tensor.shape[:1] != rows
                ):
                    got = f"{datatype_of(tensor)} {list(tensor.shape)}"
                    wanted = [*rows, *spec.listed_shape[1:]] if self.row_for_row else spec.listed_shape
                    raise Failed(f"output {name!r} is {got}, not {spec.datatype} {wanted}")
            checked[name] = tensor
        if not checked:
            raise Failed("it has no outputs")
        return checked
