"""Opens an ONNX Runtime session on the best device that works."""

import logging
import os
import re
from functools import cache
from pathlib import Path

from duetime.config.settings import Device
from duetime.errors import SetupError, one_line
from duetime.runtimes.gpus import not_owned
from duetime.runtimes.onnx_graph import not_a_model

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when the library loads

import onnxruntime

log = logging.getLogger(__name__)

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
TENSORRT = "TensorrtExecutionProvider"
DEVICE_NAMES = {TENSORRT: "the GPU (TensorRT)", CUDA: "the GPU (CUDA)", CPU: "the CPU"}

_FATAL_ONLY = 4  # errors reach us as exceptions, and a bad request must not be able to fill the log


def open_session(
    source: str | bytes, path: Path, device: Device, threads: int, gpu: int | None = 0
) -> onnxruntime.InferenceSession:
    _prepare_library()
    if gpu is None:
        if device == "gpu":
            raise not_owned(path)
        device = "cpu"
    available = onnxruntime.get_available_providers()
    gpus = [provider for provider in (TENSORRT, CUDA) if provider in available and device != "cpu"]
    cause = "this build of ONNX Runtime has no CUDA; install onnxruntime-gpu in its place"
    for index, provider in enumerate(gpus):
        try:
            session = _create(source, [*gpus[index:], CPU], threads, gpu)
            if session.get_providers()[0] == provider:  # one that fails to start is dropped in silence
                return session
            cause = f"{provider} did not start; check the driver and the CUDA libraries"
        except Exception as error:
            cause = f"{provider} failed: {explain(error)}"
    if device == "gpu":
        raise SetupError(f'{path} is set to device = "gpu", but {cause}')
    try:
        session = _create(source, [CPU], threads)
    except Exception as error:
        if re.search("INVALID_PROTOBUF|No graph was found|does not have a graph|Missing opset", str(error)):
            raise not_a_model(path) from None
        raise SetupError(f"ONNX Runtime cannot load {path}: {explain(error)}") from None
    if gpus:
        log.warning("%s runs on the CPU, because %s", path, cause)
    return session


def run_options() -> onnxruntime.RunOptions:
    options = onnxruntime.RunOptions()
    options.log_severity_level = _FATAL_ONLY
    return options


def explain(error: Exception) -> str:
    """ONNX Runtime's message, less its status code and the C++ source lines."""
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", one_line(error, 4000))
    function = r"(?:\w+ (?=[A-Z])|.{0,600}?\)(?: const)?(?: \[with [^\]]*\])? )"  # its name, or its signature
    return re.sub(rf"\S+\.(?:cc|h|cpp):\d+ {function}", "", text)[:500]


def _create(
    source: str | bytes, providers: list[str], threads: int, gpu: int | None = None
) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.log_severity_level = _FATAL_ONLY
    options.add_session_config_entry("session.force_spinning_stop", "1")  # spin within a run, never between
    chosen = [{} if provider == CPU else {"device_id": str(gpu)} for provider in providers]
    session = onnxruntime.InferenceSession(
        source, options, providers=providers, provider_options=chosen, enable_fallback=0
    )
    session.disable_fallback()
    return session


@cache
def _prepare_library() -> None:
    onnxruntime.disable_telemetry_events()
    onnxruntime.set_default_logger_severity(_FATAL_ONLY)
    site = Path(onnxruntime.__file__).parent.parent
    if any(site.glob("onnxruntime-*.dist-info")) and any(site.glob("onnxruntime_gpu-*.dist-info")):
        log.warning(
            "onnxruntime and onnxruntime-gpu are both installed, and overwrite each other; "
            "run: pip uninstall -y onnxruntime onnxruntime-gpu && pip install onnxruntime-gpu"
        )
    if CUDA in onnxruntime.get_available_providers() and hasattr(onnxruntime, "preload_dlls"):
        onnxruntime.preload_dlls()  # finds CUDA and cuDNN where pip put them
