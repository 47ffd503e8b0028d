"""The bodies of the metadata routes."""

from typing import Any

from duetime.request import Answerer
from duetime.tensors import TensorSpec
from duetime.version import __version__

SERVER_METADATA = {
    "name": "duetime",
    "version": __version__,
    "extensions": ["binary_tensor_data", "schedule_policy"],
}


def model_metadata(model: Answerer) -> dict[str, Any]:
    return {
        "name": model.name,
        "versions": [model.version],
        "platform": model.platform,
        "inputs": [_tensor_metadata(spec) for spec in model.signature.inputs.values()],
        "outputs": [_tensor_metadata(spec) for spec in model.signature.outputs.values()],
    }


def _tensor_metadata(spec: TensorSpec) -> dict[str, Any]:
    metadata: dict[str, Any] = {"name": spec.name, "datatype": spec.datatype, "shape": spec.listed_shape}
    if spec.classes:
        metadata["parameters"] = {"classes": spec.classes}
    return metadata
