"""The `log` table of a pipeline."""

from collections.abc import Callable
from pathlib import Path

from duetime.config import values
from duetime.config.keys import Keys, read_table, require
from duetime.config.log_settings import LogSettings

_KEYS: Keys = {"path": ("path", values.text)}


def read_log(table: object, where: str, locate: Callable[[str], Path], secrets: list[str]) -> LogSettings:
    fields = read_table(table, _KEYS, where)
    require(fields, _KEYS, ["path"], where)
    return LogSettings(locate(fields["path"]))
