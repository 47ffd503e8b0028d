"""Each key of the configuration file: the field that it sets, and how its value is read."""

from collections.abc import Callable, Iterable
from difflib import get_close_matches
from typing import Any

from duetime.config.units import parse_deadline, parse_duration, parse_size
from duetime.errors import SetupError, quoted

Reader = Callable[[Any], Any]
Keys = dict[str, tuple[str, Reader]]


def _shown(value: object) -> str:
    return quoted(value) if isinstance(value, str) else str(value)[:80]


def _text(value: object) -> str:
    if not isinstance(value, str) or not value.strip() or not value.isprintable():
        raise ValueError(f"expected one line of text in quotes, got {_shown(value)}")
    return value.strip()


def _flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"expected true or false, got {_shown(value)}")
    return value


def _whole(lowest: int, highest: int) -> Reader:
    def read(value: object) -> int:
        if type(value) is not int or not lowest <= value <= highest:
            raise ValueError(f"expected a whole number from {lowest} to {highest}, got {_shown(value)}")
        return value

    return read


def _with_unit(parse: Callable[[str], int], *, zero_allowed: bool = False) -> Reader:
    def read(value: object) -> int:
        amount = parse(str(value))
        if not (amount or zero_allowed):
            raise ValueError(f"expected more than zero, got {_shown(value)}")
        return amount

    return read


def _device(value: object) -> str:
    device = _text(value).lower()
    if device not in ("auto", "cpu", "gpu"):
        raise ValueError(f'expected "auto", "cpu" or "gpu", got {_shown(value)}')
    return device


def _numbers(value: object) -> dict[str, float]:
    if not isinstance(value, dict) or not all(
        isinstance(number, float) or (isinstance(number, int) and -(2**63) <= number < 2**64)
        for number in value.values()
    ):
        raise ValueError(f"expected a table of numbers, such as {{ input_ids = 1 }}, got {_shown(value)}")
    return value


SERVER_KEYS: Keys = {
    "host": ("host", _text),
    "port": ("port", _whole(0, 65535)),
    "name": ("name", _text),
    "threads": ("threads", _whole(1, 4096)),
    "max_body": ("max_body", _with_unit(parse_size)),
    "max_connections": ("max_connections", _whole(1, 2**20)),
    "idle_timeout": ("idle_timeout_ns", _with_unit(parse_duration)),
    "drain_timeout": ("drain_timeout_ns", _with_unit(parse_duration, zero_allowed=True)),
}
DEFAULT_KEYS: Keys = {
    "deadline": ("budget_ns", _with_unit(parse_deadline, zero_allowed=True)),
    "priority": ("priority", _whole(1, 2**31)),
    "max_batch": ("max_batch", _whole(1, 2**16)),
    "max_queue": ("max_queue", _whole(1, 2**20)),
    "batch_window": ("window_ns", _with_unit(parse_duration, zero_allowed=True)),
    "independent_rows": ("independent_rows", _flag),
    "pad_to_multiple": ("pad_to_multiple", _whole(1, 2**16)),
    "pad_values": ("pad_values", _numbers),
    "device": ("device", _device),
    "threads": ("threads", _whole(1, 4096)),
    "run_timeout": ("run_timeout_ns", _with_unit(parse_duration)),
}
MODEL_KEYS: Keys = {"path": ("path", _text), **DEFAULT_KEYS}
ALL_TABLES = {"[server]": SERVER_KEYS, "[defaults]": DEFAULT_KEYS, "[models.NAME]": MODEL_KEYS}


def known_keys(table: object, known: Iterable[str], where: str) -> dict[str, Any]:
    """The table under its keys' proper spellings. Letter case, and `-` for `_`, do not matter."""
    if not isinstance(table, dict):
        raise SetupError(f"{where} must be a table, got {_shown(table)}")
    names, spelled = list(known), {}
    for written, value in table.items():
        key = written.lower().replace("-", "_")
        if key not in names:
            raise SetupError(f"{where}: unknown key {quoted(written)}; {_suggestion(key, names)}")
        if key in spelled:
            raise SetupError(f"{where}: {key} is given twice")
        spelled[key] = value
    return spelled


def _suggestion(key: str, names: list[str]) -> str:
    if homes := [title for title, keys in ALL_TABLES.items() if key in keys]:
        return f"it belongs under {' or '.join(homes)}"
    if nearest := get_close_matches(key, names, n=1):
        return f"did you mean {nearest[0]!r}?"
    return f"the keys are {', '.join(names)}"


def read_table(table: object, keys: Keys, where: str) -> dict[str, Any]:
    """A table of the file, as values for the fields of a settings class."""
    return dict(
        read_key(keys, key, value, f"{where} {key}") for key, value in known_keys(table, keys, where).items()
    )


def read_key(keys: Keys, key: str, value: object, where: str) -> tuple[str, Any]:
    field, read = keys[key]
    try:
        return field, read(value)
    except ValueError as error:
        raise SetupError(f"{where}: {error}") from None
