"""The bodies of the metadata and configuration routes."""

from typing import Any

from duetime.config.settings import ModelSettings, VersionPolicy
from duetime.protocol.between_nodes import tensor_parameters
from duetime.request import Answerer
from duetime.tensors import TensorSpec
from duetime.version import __version__

SERVER_METADATA = {
    "name": "duetime",
    "version": __version__,
    "extensions": [
        "binary_tensor_data",
        "classification",
        "model_configuration",
        "model_repository",
        "schedule_policy",
        "statistics",
    ],
}


def model_metadata(model: Answerer, versions: list[str]) -> dict[str, Any]:
    return {
        "name": model.name,
        "versions": versions,
        "platform": model.platform,
        "inputs": [_tensor_metadata(spec) for spec in model.signature.inputs.values()],
        "outputs": [_tensor_metadata(spec) for spec in model.signature.outputs.values()],
    }


def model_config(
    model: Answerer,
    settings: ModelSettings,
    policy: VersionPolicy,
    *,
    batches: bool,
    instances: int,
    on_gpu: bool,
) -> dict[str, Any]:
    """How the model is served, in the terms of Triton's model configuration."""
    signature = model.signature
    config: dict[str, Any] = {
        "name": model.name,
        "platform": model.platform,
        "backend": model.platform.partition("_")[0],
        "version_policy": _version_policy(policy),
        "max_batch_size": settings.max_batch if signature.batch_axis else 0,
        "input": [
            _tensor_config(spec, signature.batch_axis) | {"format": "FORMAT_NONE", "optional": False}
            for spec in signature.inputs.values()
        ],
        "output": [_tensor_config(spec, signature.batch_axis) for spec in signature.outputs.values()],
        "instance_group": [{"count": instances, "kind": "KIND_GPU" if on_gpu else "KIND_CPU"}],
    }
    if batches and signature.batch_axis:
        config["dynamic_batching"] = {
            "max_queue_delay_microseconds": settings.window_ns // 1000,
            "default_priority_level": settings.priority,
            "default_queue_policy": {
                "default_timeout_microseconds": settings.budget_ns // 1000,
                "max_queue_size": settings.max_queue,
            },
        }
    return config


def _version_policy(policy: VersionPolicy) -> dict[str, Any]:
    if policy.listed:
        return {"specific": {"versions": [int(version) for version in policy.listed]}}
    return {"all": {}} if policy.latest is None else {"latest": {"num_versions": policy.latest}}


def _tensor_config(spec: TensorSpec, batch_axis: bool) -> dict[str, Any]:
    datatype = "STRING" if spec.datatype == "BYTES" else spec.datatype
    return {"name": spec.name, "data_type": f"TYPE_{datatype}", "dims": spec.listed_shape[batch_axis:]}


def _tensor_metadata(spec: TensorSpec) -> dict[str, Any]:
    metadata: dict[str, Any] = {"name": spec.name, "datatype": spec.datatype, "shape": spec.listed_shape}
    if parameters := tensor_parameters(spec):
        metadata["parameters"] = parameters
    return metadata
