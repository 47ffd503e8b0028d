"""Installs the peers in a virtual environment of their own, since their pins conflict with Duetime's."""

import json
import shutil
import subprocess
import sys
import venv

import onnxruntime

from benchmarks.errors import BenchmarkError
from benchmarks.paths import BUILD, SOURCES

PYTHON_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
ENVIRONMENT = BUILD / "peers"
PYTHON = ENVIRONMENT / "bin" / "python"
SITE_PACKAGES = ENVIRONMENT / "lib" / f"python{PYTHON_VERSION}" / "site-packages"
TRITON_HOME = SITE_PACKAGES / "pytriton" / "tritonserver"


def install_peers() -> None:
    requirements = SOURCES / "peers" / "requirements.txt"
    runtime = f"onnxruntime=={onnxruntime.__version__}"
    wanted = json.dumps([PYTHON_VERSION, runtime, requirements.read_text()])
    receipt = ENVIRONMENT / "receipt.json"
    if receipt.exists() and receipt.read_text() == wanted:
        return
    print(f"Installing mosec and Triton in {ENVIRONMENT}", file=sys.stderr)
    venv.create(ENVIRONMENT, clear=True, symlinks=True, with_pip=True)
    install = subprocess.run(
        [PYTHON, "-m", "pip", "install", "--quiet", "--requirement", requirements, runtime],
        capture_output=True,
        text=True,
    )
    if install.returncode:
        raise BenchmarkError(f"the peers did not install; --no-peers runs without them\n{install.stderr}")
    # The wheel holds a stub for each Python version, and Triton looks for one beside its backend.
    stub = TRITON_HOME / "python_backend_stubs" / PYTHON_VERSION / "triton_python_backend_stub"
    shutil.copy(stub, TRITON_HOME / "backends" / "python")
    receipt.write_text(wanted)
