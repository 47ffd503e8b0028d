"""Tells from a file's first bytes which library saved it."""

import codecs
import contextlib
import re
from collections.abc import Iterable
from pathlib import Path

from duetime.errors import SetupError
from duetime.tensors import LIGHTGBM, XGBOOST

SUFFIXES = (".json", ".ubj", ".txt", ".model", ".bst", ".xgb", ".lgb", ".lgbm", ".bin")
HEAD = 4096

_PICKLE_SUFFIXES = (".pkl", ".pickle", ".joblib")
_USUAL_STEMS = ("model", "xgboost", "checkpoint")
_XGBOOST = re.compile(rb'\s*\{.{0,40}?(?:"version"[^]]*\]\s*,\s*")?learner', re.DOTALL)
_OLD_XGBOOST = re.compile(rb"binf|.{100,300}\0\0\0(?:gbtree|gblinear|dart)", re.DOTALL)
_DUMP = re.compile(rb'\s*(?:booster\[0\]|\[\s*\{\s*"nodeid"|\{\s*"name"\s*:\s*"tree")')
_PICKLE = re.compile(rb"\x80[\x02-\x05]")


def library_of(path: Path) -> str | None:
    """None for what may be another kind of model. Raises SetupError for a file that could only be trees."""
    suffix = path.suffix.lower()
    try:
        with path.open("rb") as file:
            head = file.read(HEAD)
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}") from None
    text = as_utf8(head)
    if re.match(rb"\s*tree[ \t]*[\r\n]", text):
        return LIGHTGBM
    if _XGBOOST.match(text) or is_old_xgboost(head):
        return XGBOOST
    if _PICKLE.match(head) or suffix in _PICKLE_SUFFIXES:
        raise SetupError(
            f"{path} is a pickle, which could run any code; load it where you trust it, and run "
            'model.save_model("model.ubj") for XGBoost or model.booster_.save_model("model.txt") for LightGBM'
        )
    if _DUMP.match(text):
        raise SetupError(f"{path} was written by dump_model, and cannot be loaded; use save_model instead")
    if suffix == ".tl":
        raise SetupError(f"{path} is a Treelite checkpoint, which is not supported; use the model's own file")
    if suffix in SUFFIXES and not head.startswith(b"\x08"):  # as an ONNX file does
        cause = "is not an ONNX model, nor one of XGBoost or LightGBM" if head else "is empty"
        raise SetupError(f"{path} {cause}; for trees, use the file that save_model writes")
    return None


def is_old_xgboost(content: bytes) -> bool:
    return _OLD_XGBOOST.match(content) is not None


def as_utf8(content: bytes) -> bytes:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", errors="replace").encode()
    return content.removeprefix(codecs.BOM_UTF8)


def tree_files(entries: Iterable[Path]) -> list[Path]:
    """Those of a version's folder that may be its model. A broken one counts if it has a usual name."""
    files = [each for each in entries if each.suffix.lower() in (*SUFFIXES, *_PICKLE_SUFFIXES, ".tl")]
    usual = [each for each in files if each.stem.lower() in _USUAL_STEMS]
    return list(filter(_holds_trees, usual)) or list(filter(_holds_trees, files)) or usual[:1]


def _holds_trees(path: Path) -> bool:
    with contextlib.suppress(SetupError):
        return path.is_file() and library_of(path) is not None
    return False
