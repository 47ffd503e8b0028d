"""Tensors that were meant for one version of a model, made fit for another."""

from duetime.tensors import DTYPES, Signature, Tensor, Tensors, object_tensor


def refit(inputs: Tensors, signature: Signature) -> Tensors | None:
    """None if the signature takes other inputs."""
    fitted = {}
    for name, spec in signature.inputs.items():
        tensor = inputs.get(name)
        if tensor is None or tensor.dtype != DTYPES[spec.datatype] or not spec.accepts(tensor.shape):
            return None
        fitted[name] = recoded(tensor, text=spec.text) if spec.datatype == "BYTES" else tensor
    return fitted


def recoded(tensor: Tensor, *, text: bool) -> Tensor:
    """A BYTES tensor with `str` elements, as ONNX has them, or `bytes`, as Python models do."""
    raw = [element.encode() if isinstance(element, str) else element for element in tensor.flat]
    return object_tensor([element.decode(errors="replace") for element in raw] if text else raw, tensor.shape)
