"""A whole table or view of a SQLite file, as it was at one moment."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from duetime.datafiles.batch import BATCH_ROWS, BadFile, Batch, Busy, no_such, positions
from duetime.errors import one_line

LOCK_TIMEOUT_S = 2


def named(name: str) -> str:
    """In backticks: SQLite reads an unknown name in double quotes as a string."""
    return "`" + name.replace("`", "``") + "`"


def batches(path: Path, table: str, wanted: Sequence[str]) -> Iterator[Batch]:
    uri, first = f"{path.absolute().as_uri()}?mode=ro", 1
    try:
        with closing(sqlite3.connect(uri, timeout=LOCK_TIMEOUT_S, uri=True)) as database:
            names = [name for (name,) in database.execute("SELECT name FROM pragma_table_xinfo(?)", [table])]
            if not names:
                tables = database.execute("SELECT name FROM sqlite_master WHERE type IN ('table', 'view')")
                raise no_such("table or view", table, [name for (name,) in tables])
            picked = ", ".join(named(names[at]) for at in positions(wanted, names))
            cursor = database.execute(f"SELECT {picked} FROM {named(table)}")
            while rows := cursor.fetchmany(BATCH_ROWS):
                yield Batch(range(first, first + len(rows)), list(zip(*rows, strict=True)))
                first += len(rows)
    except sqlite3.Error as error:
        if str(error).startswith("database is locked"):  # Python 3.10 gives no error code
            raise Busy("it is locked; keep writes short, or use PRAGMA journal_mode = WAL") from None
        if str(error).startswith("Could not decode"):  # which goes on to quote the cell
            raise BadFile("it has text that is not UTF-8; store such bytes as a BLOB") from None
        raise BadFile(
            f"SQLite cannot read it ({one_line(error)}); give a sound database, and for WAL mode let this "
            "user write to the folder"
        ) from None
