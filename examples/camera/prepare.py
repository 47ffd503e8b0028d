"""Leave in a folder all that the example needs: a conveyor's video, two models, and the configuration.

    python examples/camera/prepare.py build/camera

ResNet-18's graph is built from the published weights, so PyTorch is not needed. README.md gives the credits.
"""

import json
import os
import shlex
import shutil
import sys
from importlib.resources import files
from pathlib import Path

import conveyor
import numpy as np
from detector import detector
from graphs import Graph
from onnx import ModelProto
from safetensors.numpy import load_file

HERE = Path(__file__).parent
WEIGHTS = ("timm/resnet18.a1_in1k", "model.safetensors", "491b427b45c94c7fb0e78b5474cc919aff584bbf")
LABELS = ("microsoft/resnet-50", "config.json", "34c2154c194f829b11125337b98c8f5f9965ff19")
BATCH_NORM_EPSILON = 1e-5


def download(repository: str, file: str, revision: str) -> Path:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # read on import
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repository, file, revision=revision))
    except Exception as error:
        cause = " ".join(str(error.__cause__ or error).split())
        sys.exit(f"Cannot download {file} from {repository} ({cause}); check that huggingface.co is in reach")


def resnet18(weights: dict[str, np.ndarray]) -> ModelProto:
    graph = Graph()
    node, constant = graph.node, graph.constant

    def convolution(x: str, name: str, norm: str, stride: int) -> str:
        """With the batch normalisation that follows it folded in."""
        scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + BATCH_NORM_EPSILON)
        kernel = weights[f"{name}.weight"] * scale[:, None, None, None]
        bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * scale
        inputs = [x, constant(f"{name}.weight", kernel), constant(f"{name}.bias", bias)]
        return node("Conv", inputs, strides=[stride] * 2, pads=[kernel.shape[-1] // 2] * 4)

    x = node("Relu", [convolution("pixels", "conv1", "bn1", 2)])
    x = node("MaxPool", [x], kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{layer}.{number}" for layer in (1, 2, 3, 4) for number in (0, 1)):
        shrinks = f"{block}.downsample.0.weight" in weights
        y = node("Relu", [convolution(x, f"{block}.conv1", f"{block}.bn1", 2 if shrinks else 1)])
        y = convolution(y, f"{block}.conv2", f"{block}.bn2", 1)
        if shrinks:
            x = convolution(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = node("Relu", [node("Add", [y, x])])
    x = node("Flatten", [node("GlobalAveragePool", [x])])
    node(
        "Gemm", [x, *(constant(name, weights[name]) for name in ("fc.weight", "fc.bias"))], "logits", transB=1
    )
    return graph.model("resnet18", {"pixels": [3, 224, 224]}, {"logits": [len(weights["fc.bias"])]})


def model() -> bytes:
    return resnet18(load_file(download(*WEIGHTS))).SerializeToString()


def labels() -> bytes:
    """The first of each class's names."""
    names = json.loads(download(*LABELS).read_bytes())["id2label"]
    return "".join(names[str(index)].split(",")[0] + "\n" for index in range(len(names))).encode()


def photo() -> bytes:
    return (files("sklearn.datasets.images") / "china.jpg").read_bytes()


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    makers = {
        "resnet18.onnx": model,
        "labels.txt": labels,
        "photo.jpg": photo,
        "detector.onnx": lambda: detector().SerializeToString(),
        "conveyor.mp4": conveyor.video,
        "conveyor.jpg": conveyor.still,
    }
    for name, make in makers.items():
        if not (path := folder / name).exists():
            partial = path.with_suffix(".partial")  # an interrupted run must not look like a finished one
            partial.write_bytes(make())
            partial.replace(path)
    if not folder.samefile(HERE):
        for name in ("duetime.toml", "rules.py"):
            shutil.copyfile(HERE / name, folder / name)
    node = f"http://127.0.0.1:{os.environ.get('PORT', 8000)}"
    print(f"Once `duetime serve --config {shlex.quote(str(folder / 'duetime.toml'))}` is ready,")
    print(f"watch the line at {node}/ and try:\n")
    for file, pipeline in ("conveyor.jpg", "inspect"), ("photo.jpg", "camera"):
        print(
            f"  curl --data-binary {shlex.quote(f'@{folder}/{file}')} -H 'Content-Type: image/jpeg' "
            f"{node}/v2/models/{pipeline}/infer\n"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "build/camera"))
