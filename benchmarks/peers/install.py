"""Installs the peers in virtual environments of their own, since their pins conflict with Duetime's."""

import json
import shutil
import subprocess
import sys
import venv
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import onnxruntime

from benchmarks.errors import BenchmarkError
from benchmarks.paths import BUILD, SOURCES

PYTHON_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
ENVIRONMENT = BUILD / "peers"
PYTHON = ENVIRONMENT / "bin" / "python"
SITE_PACKAGES = ENVIRONMENT / "lib" / f"python{PYTHON_VERSION}" / "site-packages"
TRITON_HOME = SITE_PACKAGES / "pytriton" / "tritonserver"
FASTAPI_ENVIRONMENT = BUILD / "fastapi"
FASTAPI_PYTHON = FASTAPI_ENVIRONMENT / "bin" / "python"
FASTAPI_SITE_PACKAGES = FASTAPI_ENVIRONMENT / SITE_PACKAGES.relative_to(ENVIRONMENT)
TREES_FASTAPI_ENVIRONMENT = BUILD / "fastapi-lightgbm"
MLSERVER_ENVIRONMENT = BUILD / "mlserver-lightgbm"


def install_peers() -> None:
    _install("mosec and Triton", ENVIRONMENT, "requirements.txt", _place_stub)


def install_fastapi() -> None:
    _install("FastAPI", FASTAPI_ENVIRONMENT, "fastapi.txt")


def install_tree_peers() -> None:
    _install("FastAPI with LightGBM", TREES_FASTAPI_ENVIRONMENT, "fastapi.txt", package="lightgbm")
    _install("MLServer", MLSERVER_ENVIRONMENT, "mlserver.txt", package="lightgbm")


def _install(
    title: str, environment: Path, pins: str, finish: Callable[[], None] = lambda: None, package: str = ""
) -> None:
    """With `package`, or else ONNX Runtime, at the version that Duetime is running on."""
    requirements = SOURCES / "peers" / pins
    runtime = f"{package}=={version(package)}" if package else f"onnxruntime=={onnxruntime.__version__}"
    wanted = json.dumps([PYTHON_VERSION, runtime, requirements.read_text()])
    receipt = environment / "receipt.json"
    if receipt.exists() and receipt.read_text() == wanted:
        return
    print(f"Installing {title} in {environment}", file=sys.stderr)
    venv.create(environment, clear=True, symlinks=True, with_pip=True)
    python = environment / "bin" / "python"
    install = subprocess.run(
        [python, "-m", "pip", "install", "--quiet", "--requirement", requirements, runtime],
        capture_output=True,
        text=True,
    )
    if install.returncode:
        raise BenchmarkError(f"the peers did not install; --no-peers runs without them\n{install.stderr}")
    finish()
    receipt.write_text(wanted)


def _place_stub() -> None:
    # The wheel holds a stub for each Python version, and Triton looks for one beside its backend.
    stub = TRITON_HOME / "python_backend_stubs" / PYTHON_VERSION / "triton_python_backend_stub"
    shutil.copy(stub, TRITON_HOME / "backends" / "python")
