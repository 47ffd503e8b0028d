"""Makes it an error to compare `bytes` with `str`, in a runner that was started with `python -b`.

To Python they are simply unequal, so the check `values["card"] != "stolen"` would pass every card. Libraries
may do it on purpose, and are left alone, except for NumPy, which compares on the user's behalf.
"""

import sysconfig
import warnings
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

_COMPARISON = "Comparison between bytes and string"


def forbid_mixed_text() -> None:
    show = warnings.showwarning

    def judge(message: Warning | str, category: type[Warning], filename: str, *place: Any) -> None:
        if category is BytesWarning and _is_library(filename):
            return
        if category is BytesWarning and str(message) == _COMPARISON:
            raise TypeError('bytes never equal a str; write b"...", or call .decode() on the element')
        show(message, category, filename, *place)

    warnings.filterwarnings("always", _COMPARISON, BytesWarning)
    warnings.showwarning = judge  # type: ignore[assignment]


@cache
def _is_library(filename: str) -> bool:
    folders = Path(filename).parents
    if Path(np.__file__).parent in folders:
        return False
    is_installed = any(folder.name in ("site-packages", "dist-packages") for folder in folders)
    return is_installed or filename.startswith("<frozen ") or Path(sysconfig.get_path("stdlib")) in folders
