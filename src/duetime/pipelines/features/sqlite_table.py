"""A table or view of a SQLite file, opened read-only. Every call may block.

Rules:
- No transaction outlasts a batch, so what others write shows at once.
- The file is opened again when its path leads to another one.
- SQLite's own words are passed on only from `open`: about a caller's row, they may quote a value.
"""

import logging
import math
import os
import sqlite3
import stat
from collections.abc import Sequence
from difflib import get_close_matches
from time import monotonic

from duetime.config.pipeline_settings import SqliteSettings, ValueType
from duetime.datafiles.sqlite import named
from duetime.errors import SetupError, one_line
from duetime.pipelines.features.batched import Down, Rejected
from duetime.pipelines.features.sqlite_query import parameters, rows_of, statement
from duetime.pipelines.features.store import Row

MAX_BATCH_KEYS = 1024 if sqlite3.sqlite_version_info >= (3, 32) else 128  # older ones take 999 parameters
MAX_BATCH_VALUES = 2**18
MAX_NAMES_SHOWN = 10
LOCK_TIMEOUT_S = 1
WATCH_S = 0.5  # between looks at whether the file has been replaced

log = logging.getLogger(__name__)


class Table:
    def __init__(self, settings: SqliteSettings, fields: dict[str, ValueType], timestamp: str | None) -> None:
        self._path, self._table, self._key_column = settings.path, settings.table, settings.key_column
        self._columns = [*fields, *filter(None, [timestamp])]
        values = sum(math.prod(each.shape[1:]) for each in fields.values())
        self.max_keys = max(min(MAX_BATCH_KEYS, MAX_BATCH_VALUES // max(values, 1)), 1)
        self._connection: sqlite3.Connection | None = None
        self._file: os.stat_result | None = None
        self._watched_s = 0.0
        self._key = ""
        self._statements: dict[int, str] = {}
        self._has_warned = False

    def open(self) -> sqlite3.Connection:
        """Raises Down or SetupError."""
        self.close()
        self._file = self._status()
        try:
            uri = f"{self._path.absolute().as_uri()}?mode=ro"
            self._connection = connection = sqlite3.connect(uri, timeout=LOCK_TIMEOUT_S, uri=True)
            connection.text_factory = bytes
            self._key, self._statements = self._checked_key(connection), {}
            self._select(connection, [b""])
            self._check_index(connection)
        except sqlite3.Error as error:
            _raise_if_locked(error)
            raise SetupError(
                f"cannot read {self._path} ({one_line(error)}); give a sound SQLite database that this user "
                "may read, and for WAL mode let it write to the folder"
            ) from None
        return connection

    def read(self, keys: Sequence[bytes]) -> list[Row]:
        """Raises Down, Rejected or SetupError."""
        try:
            return rows_of(self._select(self._current(), keys), keys)
        except sqlite3.Error as error:
            _raise_if_locked(error)
            raise Rejected("fails to read a row; try the view, or run PRAGMA integrity_check") from None

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def _select(self, connection: sqlite3.Connection, keys: Sequence[bytes]) -> bytes | None:
        places = len(forms := parameters(keys))
        if places not in self._statements:
            self._statements[places] = statement(self._table, self._key, self._columns, places)
        result: bytes | None = connection.execute(self._statements[places], forms).fetchall()[0][0]
        return result

    def _current(self) -> sqlite3.Connection:
        if self._connection is None or self._file is None:
            return self.open()
        if monotonic() - self._watched_s >= WATCH_S:
            before, self._file = self._file, self._status()
            if not os.path.samestat(before, self._file):
                return self.open()
            if before.st_mtime_ns != self._file.st_mtime_ns:
                # A copy over the file may have the same change counter, and SQLite would trust its cache.
                self._connection.execute("PRAGMA shrink_memory")
        return self._connection

    def _status(self) -> os.stat_result:
        self._watched_s = monotonic()
        try:
            status = self._path.stat()
        except OSError as error:
            raise SetupError(f"cannot open {self._path} ({error.strerror}); check path") from None
        if not stat.S_ISREG(status.st_mode):
            raise SetupError(f"{self._path} is not a file; give the path of a SQLite database")
        return status

    def _checked_key(self, connection: sqlite3.Connection) -> str:
        found = connection.execute("SELECT name, pk FROM pragma_table_xinfo(?)", [self._table]).fetchall()
        if not found:
            tables = connection.execute("SELECT name FROM sqlite_master WHERE type IN ('table', 'view')")
            advice = _advice(self._table, [name for (name,) in tables])
            raise SetupError(f"{self._path} has no table or view {self._table!r}; {advice}")
        names = [name for name, _ in found]
        known = {name.lower() for name in names}  # as bytes, since SQLite folds the case of ASCII alone
        for column in [*filter(None, [self._key_column]), *self._columns]:
            if column.encode().lower() not in known:
                advice = _advice(column, names)
                raise SetupError(f"{self._table!r} in {self._path} has no column {column!r}; {advice}")
        primary = [name.decode(errors="replace") for name, place in found if place]
        if not self._key_column and len(primary) != 1:
            raise SetupError(
                f'{self._table!r} in {self._path} has no primary key of one column; give key_column = "NAME"'
            )
        return self._key_column or primary[0]

    def _check_index(self, connection: sqlite3.Connection) -> None:
        table, key = named(self._table), named(self._key)
        plan = connection.execute(
            f"EXPLAIN QUERY PLAN SELECT 1 FROM {table} WHERE {key} = ?", [""]
        ).fetchall()
        if self._has_warned or any(step[-1].startswith(b"SEARCH") for step in plan):
            return
        self._has_warned = True
        views = "SELECT 1 FROM sqlite_master WHERE type = 'view' AND name = ? COLLATE NOCASE"
        if connection.execute(views, [self._table]).fetchall():
            remedy = "run CREATE INDEX on the column that the view takes it from"
        else:
            remedy = f"run: CREATE INDEX {_quoted(f'{self._table}_{self._key}')} ON {_quoted(self._table)} "
            remedy += f"({_quoted(self._key)})"
        log.warning(
            "%s: column %r of %r has no index, so a lookup reads every row; %s",
            *(self._path, self._key, self._table, remedy),
        )


def _quoted(name: str) -> str:
    """For a person to paste. A shell would run what is in backticks."""
    return '"' + name.replace('"', '""') + '"'


def _advice(name: str, stored: list[bytes]) -> str:
    names = {(text := each.decode(errors="replace")).lower(): text for each in stored}
    if nearest := get_close_matches(name.lower(), names, n=1):
        return f"did you mean {names[nearest[0]]!r}?"
    shown = ", ".join(map(repr, list(names.values())[:MAX_NAMES_SHOWN]))
    return (
        f"it has {shown}{', ...' * (len(names) > MAX_NAMES_SHOWN)}" if names else "create it, or check path"
    )


def _raise_if_locked(error: sqlite3.Error) -> None:
    if str(error).startswith("database is locked"):  # Python 3.10 gives no error code
        raise Down("is locked; keep writes short, or use PRAGMA journal_mode = WAL") from None
