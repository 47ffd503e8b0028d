"""The keys of a stage's `table`, besides `key` and `fields`."""

from typing import Any

from duetime.config import value_types, values
from duetime.config.keys import Keys
from duetime.config.table_settings import MAX_ROWS, TableSettings
from duetime.config.units import format_duration, parse_duration, parse_size
from duetime.errors import SetupError

MIN_REFRESH_NS = 10**7

TABLE_KEYS: Keys = {
    "path": ("path", values.text),
    "table": ("table", values.text),
    "key_column": ("key_columns", value_types.names),
    "refresh": ("refresh_ns", values.with_unit(parse_duration)),
    "min_rows": ("min_rows", values.whole(1, MAX_ROWS)),
    "max_size": ("max_size", values.with_unit(parse_size)),
}


def table_settings(fields: dict[str, Any], key_texts: tuple[str, ...], where: str) -> TableSettings:
    settings = TableSettings(**fields)
    if settings.refresh_ns < MIN_REFRESH_NS:
        raise SetupError(f"{where} refresh: expected {format_duration(MIN_REFRESH_NS)} or more")
    columns = len(settings.key_columns)
    if columns > 1 and (len(key_texts) != columns + 1 or key_texts[0] or key_texts[-1]):
        raise SetupError(
            f"{where}: key_column lists {columns} columns, so key must be as many values, in their order, "
            'such as "{campaign}:{ad}"'
        )
    return settings
