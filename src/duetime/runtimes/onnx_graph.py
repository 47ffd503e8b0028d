"""The questions about an ONNX file that ONNX Runtime does not answer.

Parsing a graph costs an import and a copy of the weights, so most models are only scanned for a few bytes.
"""

import mmap
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from duetime.errors import SetupError, one_line, quoted

if TYPE_CHECKING:
    import onnx

# As protobuf writes them: the field's tag, the length, the text.
_EXTERNAL_DATA = b"\x0a\x08location"
_ZIPMAP = b"\x22\x06ZipMap"
_LOOP = b"\x22\x04Loop"


class OnnxFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.classes: dict[str, tuple[int | str, ...]] = {}
        self._parsed: onnx.ModelProto | None = None
        try:
            with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                found = [content.find(marker) >= 0 for marker in (_EXTERNAL_DATA, _ZIPMAP, _LOOP)]
        except ValueError:
            raise SetupError(f"{path} is empty, so it is not an ONNX model") from None
        except OSError as error:
            raise SetupError(f"cannot read {path}: {error.strerror}") from None
        self._has_external_data, self._has_zipmap, self.has_loop = found

    def external_files(self) -> list[str]:
        """The weight files that the graph names, relative to its folder."""
        if not self._has_external_data:
            return []
        entries = (entry for tensor in _tensors(self._parse()) for entry in tensor.external_data)
        locations = sorted({entry.value for entry in entries if entry.key == "location"})
        for location in locations:
            if Path(location).is_absolute() or ".." in Path(location).parts:
                raise self._outside(location)
        return locations

    def check_external_files(self) -> None:
        # A download cache or a Kubernetes volume links the model and its weights into one other folder.
        homes = (self.path.parent.resolve(), self.path.resolve().parent)
        for location in self.external_files():
            weights = self.path.parent / location
            if not weights.is_file():
                raise SetupError(f"{self.path} keeps its weights in {weights}, which is missing")
            if not any(weights.resolve().is_relative_to(home) for home in homes):
                raise self._outside(location)

    def source(self) -> str | bytes:
        """What to give ONNX Runtime: the path, or the graph with each ZipMap replaced by its tensor."""
        if not self._has_zipmap:
            return str(self.path)
        import onnx

        model = self._parse()
        outputs = {output.name: output for output in model.graph.output}
        # A pipeline's ZipMap may reach its output through Identity nodes.
        aliases = {node.input[0]: node.output[0] for node in model.graph.node if node.op_type == "Identity"}
        for node in model.graph.node:
            if node.op_type != "ZipMap":
                continue
            chain = [node.output[0]]
            while chain[-1] not in outputs and chain[-1] in aliases and len(chain) <= len(aliases):
                chain.append(aliases[chain[-1]])
            if (name := chain[-1]) not in outputs:
                continue
            labels: list[int | str] = []
            for attribute in node.attribute:
                labels += [*attribute.ints, *(label.decode(errors="replace") for label in attribute.strings)]
            self.classes[name] = tuple(labels)
            node.CopyFrom(onnx.helper.make_node("Identity", node.input, node.output))
            for value in (*model.graph.value_info, outputs[name]):
                if value.name in chain:
                    value.type.CopyFrom(
                        onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [None, len(labels)])
                    )
        if not any(opset.domain in ("", "ai.onnx") for opset in model.opset_import):
            model.opset_import.append(onnx.helper.make_opsetid("", 13))
        try:
            onnx.load_external_data_for_model(model, str(self.path.parent))
            return bytes(model.SerializeToString())
        except Exception as error:
            raise SetupError(f"cannot load the weights of {self.path}: {one_line(error)}") from None

    def is_scalar(self, name: str) -> bool:
        """ONNX Runtime reports the shape of a scalar and of a tensor of unknown rank alike."""
        graph = self._parse().graph
        return any(
            value.name == name and value.type.tensor_type.HasField("shape")
            for value in (*graph.input, *graph.output)
        )

    def _parse(self) -> "onnx.ModelProto":
        if self._parsed is None:
            import onnx

            try:
                self._parsed = onnx.load(self.path, format="protobuf", load_external_data=False)
            except Exception as error:
                raise not_a_model(self.path) from error
        return self._parsed

    def _outside(self, location: str) -> SetupError:
        return SetupError(
            f"{self.path} names weights outside its folder, {quoted(location)}; that is not allowed"
        )


def not_a_model(path: Path) -> SetupError:
    with path.open("rb") as file:
        if file.read(32).startswith(b"version https://git-lfs"):
            return SetupError(f"{path} is a Git LFS pointer, not the model; run git lfs pull")
    return SetupError(f"{path} is not an ONNX model, or is cut short; Duetime serves .onnx and .py files")


def _tensors(message: Any) -> Iterator["onnx.TensorProto"]:
    """Every tensor at any depth: initialisers, attributes, subgraphs and functions."""
    if message.DESCRIPTOR.name == "TensorProto":
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type is not None and field.message_type.name != "ValueInfoProto":
            for child in [value] if hasattr(value, "ListFields") else value:
                yield from _tensors(child)
