"""The SQLite store on real files, and through it the batching that it shares with Feast's."""

import asyncio
import contextlib
import math
import shutil
import sqlite3
import subprocess
import sys
import threading

import pytest

from duetime.config.pipeline_settings import FeatureSettings, SqliteSettings, ValueType
from duetime.errors import SetupError
from duetime.pipelines.features import sqlite_table
from duetime.pipelines.features.sqlite import SqliteStore
from duetime.pipelines.features.store import MAX_ROW, MAX_WAITING_KEYS, SILENT_NS, Unreadable
from tests.pipelines.asking import Asked, on_loop, opened, until

CARDS = """
    CREATE TABLE cards (card TEXT PRIMARY KEY, spend REAL, seen INTEGER);
    INSERT INTO cards VALUES ('a', 1.5, 100), ('b', 2.5, 200), ('empty', NULL, NULL);
"""


def write(path, script, *rows):
    """Any rows go into the table `cards`."""
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        connection.executescript(script)
        for row in rows:
            connection.execute(f"INSERT INTO cards VALUES ({','.join('?' * len(row))})", row)
    return path


def store_of(path, *fields, table="cards", key_column=None, timestamp=None):
    types = dict.fromkeys(fields or ["spend"], ValueType("FP32"))
    where = SqliteSettings(path, table, key_column)
    return opened(SqliteStore(FeatureSettings(where, ("card",), ("", ""), types, timestamp=timestamp)))


@contextlib.contextmanager
def locked(path):
    with contextlib.closing(sqlite3.connect(path)) as writer:
        writer.execute("BEGIN EXCLUSIVE")
        yield


@pytest.fixture
def path(tmp_path):
    return tmp_path / "odd ?#% name.db"


@pytest.fixture
def batches(monkeypatch):
    seen, read = [], sqlite_table.Table.read
    monkeypatch.setattr(
        sqlite_table.Table, "read", lambda table, keys: seen.append(keys) or read(table, keys)
    )
    return seen


@on_loop
async def test_each_key_gets_its_row_and_then_the_timestamp(path):
    async with store_of(write(path, CARDS), "SPEND", table="Cards", timestamp="seen") as store:
        rows = await Asked(store, b"b", b"nobody", b"a", b"empty", b"b")
        assert rows == [[2.5, 200], None, [1.5, 100], [None, None], [2.5, 200]]


@pytest.mark.parametrize("encoding", ["UTF-8", "UTF-16le"])
@on_loop
async def test_values_come_back_as_they_are_stored(path, encoding):
    values = [0.1 + 0.2, -1e-30, 3.0, math.inf, -math.inf, 2**63 - 1, -(2**63), None]
    values += ["", 'é "\n\\', "[1, 2]", '{"hex": "00"}', b"", bytes(range(256))]
    script = f"PRAGMA encoding = '{encoding}'; CREATE TABLE cards (card TEXT PRIMARY KEY, spend)"
    async with store_of(write(path, script, *enumerate(values))) as store:
        rows = await Asked(store, *(b"%d" % index for index in range(len(values))))
        assert repr(rows) == repr([[value] for value in values])


@pytest.mark.parametrize(
    ("declared", "stored"),
    [
        ("TEXT", ["7", "007", "é", "it's", ""]),
        ("TEXT COLLATE NOCASE", ["A"]),
        ("INTEGER", [7, 0, -7, 2**63 - 1]),
        ("BLOB", [b"7", b"\xff\x00", b"a"]),
        ("", [7, "8", b"9", "a", b"\xff\x00"]),
    ],
)
@on_loop
async def test_a_key_matches_what_spells_it_exactly(path, declared, stored):
    script = f"CREATE TABLE cards (card {declared} PRIMARY KEY, spend)"
    write(path, script, *((key, index) for index, key in enumerate(stored)))
    spelled = [key if isinstance(key, bytes) else str(key).encode() for key in stored]
    others = [b"07", b"7.0", b" 7", b"-0", b"a", b"\xff", b"9" * 19, b"9" * 1024, b"7' OR '1"]
    others = [key for key in others if key not in spelled]
    async with store_of(path) as store:
        rows = await Asked(store, *spelled, *others)
        assert rows == [[index] for index in range(len(stored))] + [None] * len(others)


@on_loop
async def test_a_bad_row_spoils_no_other(path):
    script = """
        CREATE TABLE cards (card TEXT, spend, more);
        INSERT INTO cards VALUES ('twice', 1, 1), ('twice', 2, 2), ('latin', CAST(x'e9' AS TEXT), 0);
    """
    half = bytes(MAX_ROW // 2)
    write(path, script, ("fits", half, half), ("large", half, half + b"!"))
    async with store_of(path, "spend", "more", key_column="card") as store:
        twice, latin, fits, large = await Asked(store, b"twice", b"latin", b"fits", b"large")
    assert fits == [half, half]
    assert "several rows" in twice.because and "UTF-8" in latin.because and "1MiB" in large.because


@on_loop
async def test_a_row_that_breaks_a_view_fails_only_its_own_lookup(path):
    script = """
        CREATE TABLE cards (card TEXT PRIMARY KEY, doc);
        CREATE VIEW flat AS SELECT card, json_extract(doc, '$.spend') AS spend FROM cards;
    """
    write(path, script, ("a", '{"spend": [1, 2]}'), ("bad", "{secret"))
    async with store_of(path, table="flat", key_column="card") as store:
        before, (bad,), after = await asyncio.gather(*(Asked(store, key) for key in (b"a", b"bad", b"a")))
        assert before == after == [["[1,2]"]]
        assert isinstance(bad, Unreadable) and "secret" not in bad.because and store.problem is None


@on_loop
async def test_names_are_only_ever_names(path):
    script = """
        CREATE TABLE "a`b"" ?" (line PRIMARY KEY, "select", "x`; --", "é" AS (2 * "select"));
        INSERT INTO "a`b"" ?" VALUES ('a', 1, 3);
    """
    async with store_of(write(path, script), "select", "x`; --", "é", "line", table='a`b" ?') as store:
        assert await Asked(store, b"a") == [[1, 3, 2, "a"]]


@on_loop
async def test_a_wide_table_and_more_keys_than_one_statement_takes(path):
    names = [f"f{index}" for index in range(1200)]
    write(
        path,
        f"CREATE TABLE cards (card PRIMARY KEY, {','.join(names)}); INSERT INTO cards (card) VALUES (2999)",
    )
    for fields in (names, names[:1]):
        async with store_of(path, *fields) as store:
            rows = await Asked(store, *(b"%d" % key for key in range(3000)))
            assert rows == [None] * 2999 + [[None] * len(fields)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"table": "CARD"}, "no table or view 'CARD'; did you mean 'cards'"),
        ({"table": "zzz"}, "it has 'cards', 'pairs', 'broken'"),
        ({"key_column": "crad"}, "no column 'crad'; did you mean 'card'"),
        ({"timestamp": "sen"}, "no column 'sen'; did you mean 'seen'"),
        ({"table": "pairs"}, "no primary key of one column; give key_column"),
        ({"table": "broken"}, "no such table"),
    ],
)
@on_loop
async def test_a_wrong_name_is_a_setup_error(path, options, message):
    more = "CREATE TABLE pairs (a, b, spend, PRIMARY KEY (a, b)); CREATE VIEW broken AS SELECT * FROM gone"
    with pytest.raises(SetupError, match=message):
        async with store_of(write(path, CARDS + more), **options):
            pass


@on_loop
async def test_a_wrong_file_is_a_setup_error(tmp_path):
    (tmp_path / "cards.csv").write_text("card,spend\n" * 100)
    for name, message in {"gone.db": "No such file", "cards.csv": "not a database", "": "not a file"}.items():
        with pytest.raises(SetupError, match=message):
            async with store_of(tmp_path / name):
                pass
    assert not (tmp_path / "gone.db").exists()


@on_loop
async def test_the_warning_of_a_missing_index_gives_its_remedy(path, caplog):
    write(path, CARDS + "CREATE VIEW totals AS SELECT seen, sum(spend) AS spend FROM cards GROUP BY seen")

    async def warnings(table):
        caplog.clear()
        async with store_of(path, table=table, key_column="seen") as store:
            assert await Asked(store, b"200") == [[2.5]]
        return caplog.messages

    (of_view,), (of_table,) = await warnings("totals"), await warnings("cards")
    assert "the view takes it from" in of_view
    write(path, of_table.partition("run: ")[2])
    assert await warnings("totals") == await warnings("cards") == []


@pytest.mark.parametrize("mode", ["DELETE", "WAL"])
@on_loop
async def test_what_another_process_writes_shows_at_once(path, mode):
    script = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript('UPDATE cards SET spend = 9')"
    async with store_of(write(path, f"PRAGMA journal_mode = {mode}; {CARDS}")) as store:
        assert await Asked(store, b"a") == [[1.5]]
        subprocess.run([sys.executable, "-c", script, path], check=True)
        assert await Asked(store, b"a") == [[9.0]]


@pytest.mark.parametrize("replace", [shutil.move, shutil.copyfile])
@on_loop
async def test_a_replaced_file_is_picked_up(path, tmp_path, replace):
    async with store_of(write(path, CARDS)) as store:
        assert await Asked(store, b"a") == [[1.5]]
        await asyncio.sleep(0.02)  # a file's time is coarse
        replace(write(tmp_path / "next.db", CARDS.replace("1.5", "7.5")), path)
        await asyncio.sleep(sqlite_table.WATCH_S + 0.01)
        assert await Asked(store, b"a") == [[7.5]]


@on_loop
async def test_a_column_that_goes_takes_the_store_down_until_it_is_back(path):
    async with store_of(write(path, CARDS)) as store:
        write(path, "ALTER TABLE cards RENAME spend TO spent")
        assert "no column 'spend'" in await Asked(store, b"a")
        write(path, "ALTER TABLE cards RENAME spent TO spend")
        await until(lambda: store.problem is None)
        assert await Asked(store, b"a") == [[1.5]]


@on_loop
async def test_lookups_go_together_without_those_that_are_not_wanted(path, batches):
    async with store_of(write(path, CARDS)) as store:
        with locked(path):
            first = [Asked(store, b"a"), Asked(store, b"b", b"a")]
            await until(lambda: batches)
            later = [Asked(store, b"c")]
            await asyncio.sleep(0)
            dropped = Asked(store, b"d")
            later.append(Asked(store, b"e"))
            dropped.is_wanted = False
        await asyncio.gather(*first, *later)
        assert batches == [[b"a", b"b"], [b"c", b"e"]] and not dropped.done()


@on_loop
async def test_the_keys_that_wait_are_limited(path):
    async with store_of(write(path, CARDS)) as store:
        for _ in range(2):
            most, last, over = (
                Asked(store, *[b"a"] * (MAX_WAITING_KEYS - 1)),
                Asked(store, b"b"),
                Asked(store, b"b"),
            )
            assert "no room" in over.result() and store.problem is None
            assert len(await most) == MAX_WAITING_KEYS - 1 and await last == [[2.5]]


@on_loop
async def test_a_locked_file_is_not_waited_for_again(path, batches, monkeypatch):
    monkeypatch.setattr(sqlite_table, "LOCK_TIMEOUT_S", 60)
    async with store_of(write(path, CARDS)) as store:
        await asyncio.sleep(2 * SILENT_NS / 1e9)
        Asked(store, b"a").give_up()
        assert store.problem is None  # it had no work, so its silence says nothing
        with locked(path):
            hasty, patient = Asked(store, b"a"), Asked(store, b"b")
            await until(lambda: batches)
            await asyncio.sleep(2 * SILENT_NS / 1e9)
            hasty.give_up()
            assert patient.result() == Asked(store, b"a").result() == store.problem == "does not answer"
        await until(lambda: store.problem is None)
        assert await Asked(store, b"a") == [[1.5]] and not hasty.done()


@on_loop
async def test_a_file_that_is_locked_at_the_start_is_no_error(path, monkeypatch):
    monkeypatch.setattr(sqlite_table, "LOCK_TIMEOUT_S", 0.01)
    async with contextlib.AsyncExitStack() as stack:
        with locked(write(path, CARDS)):
            store = await stack.enter_async_context(store_of(path))
            assert "is locked" in Asked(store, b"a").result()
        await until(lambda: store.problem is None)
        assert await Asked(store, b"a") == [[1.5]]


@on_loop
async def test_closing_loses_the_lookups_and_ends_the_thread(path):
    before = set(threading.enumerate())
    async with store_of(write(path, CARDS)) as store:
        waiting = Asked(store, b"a")
    assert waiting.result() == Asked(store, b"a").result() == "is closed"
    await until(lambda: set(threading.enumerate()) <= before and len(asyncio.all_tasks()) == 1)
