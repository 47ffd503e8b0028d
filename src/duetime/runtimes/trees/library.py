"""Opens a library's compiled part without its Python package, which would import SciPy and pandas."""

import contextlib
import ctypes
import os
import sys
import threading
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from duetime.errors import SetupError, needs_extra, one_line
from duetime.tensors import LIGHTGBM, XGBOOST

TITLES = {LIGHTGBM: "LightGBM", XGBOOST: "XGBoost"}

_STEMS = {LIGHTGBM: "lib_lightgbm", XGBOOST: "libxgboost"}
# Left alone, OpenMP starts a thread for each core of the host, and they spin between runs.
_OPENMP = {"OMP_NUM_THREADS": "1", "OMP_WAIT_POLICY": "passive"}
_opening = threading.Lock()


class LibraryError(Exception):
    """The library's own message, less its time, source line and stack."""


def find_library(name: str) -> Path:
    if (spec := find_spec(name)) is None or spec.origin is None:
        raise needs_extra(f"a model of {TITLES[name]}", name)
    package = Path(spec.origin).parent
    file = _STEMS[name] + (".dylib" if sys.platform == "darwin" else ".so")
    for folder in (package / "lib", package, Path(sys.prefix, "lib"), Path(sys.base_prefix, "lib")):
        if (folder / file).is_file():
            return folder / file
    raise SetupError(f"{package} has no lib/{file}; install {name} again")


@cache
def open_library(name: str) -> ctypes.CDLL:
    path = find_library(name)
    with _opening:
        ours = {key: value for key, value in _OPENMP.items() if key not in os.environ}
        os.environ.update(ours)
        try:
            with contextlib.suppress(AttributeError):  # unlike CDLL itself, a call through it frees the GIL
                ctypes.CDLL(None).dlopen(os.fsencode(path), os.RTLD_NOW)
            library = ctypes.CDLL(str(path))
            with contextlib.suppress(AttributeError):
                library.omp_get_max_threads()  # LLVM's OpenMP reads its settings at the first call
        except OSError as error:
            raise SetupError(
                f"{TITLES[name]} does not start: {one_line(error, 200)}; it needs OpenMP, which is "
                "libgomp1 on Debian and libomp in Homebrew"
            ) from None
        finally:
            for key in ours:
                del os.environ[key]  # users' runners would inherit it
    return library
