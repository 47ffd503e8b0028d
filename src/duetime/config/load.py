"""Joins the configuration file and the flags. A model's own key beats a flag, which beats `[defaults]`."""

import codecs
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from duetime.config.keys import DEFAULT_KEYS, MODEL_KEYS, SERVER_KEYS, Keys, known_keys, read_key, read_table
from duetime.config.settings import ModelSettings, NodeSettings, ServerSettings, Source
from duetime.errors import SetupError, one_line, quoted

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MAX_FILE_BYTES = 2**20


def load_settings(models: Sequence[str], config: Path | None, **flags: object) -> NodeSettings:
    """`flags` are named as the file's keys are. One that is None was not given."""
    tables = known_keys(_read_toml(config), ("server", "defaults", "models"), str(config)) if config else {}
    server = read_table(tables.get("server", {}), SERVER_KEYS, f"{config}: [server]")
    defaults = read_table(tables.get("defaults", {}), DEFAULT_KEYS, f"{config}: [defaults]")
    server |= _read_flags(flags, SERVER_KEYS)
    defaults |= _read_flags(flags, DEFAULT_KEYS)
    sources = _read_models(tables.get("models", {}), defaults, config) if config else []
    sources += [Source(location, ModelSettings(**defaults)) for location in models]
    return NodeSettings(ServerSettings(**server), sources)


def _read_flags(flags: dict[str, object], keys: Keys) -> dict[str, Any]:
    given = {key: value for key, value in flags.items() if key in keys and value is not None}
    return dict(read_key(keys, key, value, f"--{key.replace('_', '-')}") for key, value in given.items())


def _read_models(tables: object, defaults: dict[str, Any], config: Path) -> list[Source]:
    if not isinstance(tables, dict):
        raise SetupError(f"{config}: write each model as a table, [models.NAME]")
    sources = []
    for name, table in tables.items():
        if not name or not name.isprintable():
            raise SetupError(f"{config}: {quoted(name)} cannot be a model's name")
        where = f"{config}: [models.{name}]"
        fields = read_table(table, MODEL_KEYS, where)
        location = fields.pop("path", None)
        if location is None:
            raise SetupError(f'{where} needs a path, such as path = "{name}.onnx"')
        if "://" not in location:
            location = str(config.parent / os.path.expanduser(location))  # noqa: PTH111 (Path's raises)
        sources.append(Source(location, ModelSettings(**defaults | fields), name))
    return sources


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > MAX_FILE_BYTES:
        raise SetupError(f"{path} is over 1MiB; --config takes a TOML file")
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise SetupError(f"{path}: line {line} is not UTF-8 text; save the file as UTF-8") from None
    try:
        return tomllib.loads(text.replace("\r\n", "\n").replace("\r", "\n"))
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{path} is not valid TOML: {one_line(error)}") from None
