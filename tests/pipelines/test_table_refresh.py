"""A table follows its file, and never takes a bad one."""

import asyncio
import json
import logging
import os
import signal
import sqlite3
import sys
from contextlib import closing

import pytest

from duetime.pipelines.features.table import reading, store
from duetime.pipelines.features.table.reading import Priority
from tests.pipelines.asking import on_loop, until
from tests.pipelines.tables import put, table_of
from tests.support.node import serving, wait_for

TABLE = 'key = "{ad}", key_column = "id", fields = ["a"], refresh = "1h"'
ON_LINUX = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has this")


@pytest.fixture
def readings(monkeypatch):
    """The priority that each asked for. They get a normal one, so that a loaded machine is no slower."""
    asked = []

    def read(order, priority):
        asked.append(priority)
        return reading.read(order, Priority.NORMAL)

    monkeypatch.setattr(store, "read", read)
    return asked


def value(table):
    return table.get([1])[0]["a"][0]


@on_loop
async def test_a_file_is_read_again_only_when_it_has_changed(tmp_path, readings):
    async with table_of(tmp_path, "id,a\n1,1\n", TABLE) as ads:
        await ads.store.refresh()
        old, before = ads.store.snapshot, (tmp_path / "ads").stat()
        (tmp_path / "ads").write_text("id,a\n1,2\n")
        os.utime(tmp_path / "ads", ns=(before.st_atime_ns, before.st_mtime_ns))
        await ads.store.refresh()
        assert (value(ads), readings) == (2, [Priority.NORMAL, Priority.IDLE])
        assert sys.platform != "linux" or not any(old.memory[:])  # its pages have been given back


@on_loop
async def test_a_bad_file_never_replaces_a_good_table(tmp_path, readings, caplog):
    path = tmp_path / "ads"
    spoiled = {
        "it is empty": "",
        "line 3 has 1 cell": "id,a\n1,5\n2\n",
        "cut short": "id,a\n1,5\n2,1",
        "No such": None,
    }
    async with table_of(tmp_path, "id,a\n1,1\n", TABLE) as ads:
        for words, content in spoiled.items():
            path.unlink() if content is None else put(path, content)
            caplog.clear()
            await ads.store.refresh()
            await ads.store.refresh()
            assert value(ads) == 1
            assert words in ads.store.problem
            assert [words in each.message for each in caplog.records if each.levelno >= logging.WARNING] == [
                True
            ]
        assert len(readings) == 4
        put(path, "id,a\n1,3\n")
        await ads.store.refresh()
        assert (value(ads), ads.store.problem) == (3, None)


@ON_LINUX
@on_loop
async def test_a_file_is_not_taken_while_its_writer_pauses(tmp_path, readings, monkeypatch):
    async with table_of(tmp_path, "id,a\n1,1\n", TABLE) as ads:
        with (tmp_path / "ads").open("w") as file:
            print("id,a\n1,2", file=file, flush=True)
            await ads.store.refresh()
            assert (value(ads), ads.store.problem) == (1, None)
            monkeypatch.setattr(store, "WRITER_PATIENCE_S", 0)
            await ads.store.refresh()
            assert "still being written" in ads.store.problem
        await ads.store.refresh()
        assert (value(ads), ads.store.problem) == (2, None)


@on_loop
async def test_a_commit_in_wal_mode_is_seen(tmp_path, readings):
    with closing(sqlite3.connect(tmp_path / "ads", isolation_level=None)) as database:
        database.executescript(
            "PRAGMA journal_mode = WAL; CREATE TABLE t (id, a); INSERT INTO t VALUES (1, 1)"
        )
        async with table_of(tmp_path, None, f'{TABLE}, table = "t"') as ads:
            await ads.store.refresh()
            database.execute("UPDATE t SET a = 2")
            await ads.store.refresh()
            assert (value(ads), len(readings)) == (2, 2)


@on_loop
async def test_a_reader_that_dies_is_tried_again_and_none_outlives_its_store(tmp_path, readings, monkeypatch):
    readers, talks, start, exchange = [], [], reading._start, reading._exchange

    def frozen(channel, priority):
        (child := start(channel, priority)).send_signal(signal.SIGSTOP)
        readers.append(child)
        return child

    async with table_of(tmp_path, "id,a\n1,1\n", TABLE) as ads:
        put(tmp_path / "ads", "id,a\n1,2\n")
        with monkeypatch.context() as patch:
            patch.setattr(reading, "_start", frozen)
            patch.setattr(reading, "_exchange", lambda *given: talks.append(given) or exchange(*given))
            for stop in ("kill", "cancel"):
                refresh = asyncio.ensure_future(ads.store.refresh())
                await until(lambda: talks)
                readers[0].kill() if stop == "kill" else refresh.cancel()
                await asyncio.wait([refresh])
                assert "its reader died" in ads.store.problem
                await until(lambda: readers[0].returncode is not None)
                readers.clear()
                talks.clear()
        await ads.store.refresh()
        assert (value(ads), ads.store.problem) == (2, None)


@ON_LINUX
@on_loop
async def test_a_starved_reader_is_given_a_share(tmp_path, monkeypatch):
    started, start = [], reading._start

    def noting(channel, priority):
        child = start(channel, priority)
        started.append((os.sched_getscheduler(child.pid), os.getpriority(os.PRIO_PROCESS, child.pid)))
        return child

    async with table_of(tmp_path, "id,a\n1,1\n", TABLE) as ads:
        monkeypatch.setattr(reading, "_start", noting)
        monkeypatch.setattr(reading, "_is_starved", lambda pid: True)
        monkeypatch.setattr(reading, "LOOK_EVERY_S", 0.001)
        put(tmp_path / "ads", "id,a\n1,2\n")
        await ads.store.refresh()
        assert value(ads) == 2
    low = min(os.nice(0) + reading.NICENESS, 19)
    assert started == [(os.SCHED_IDLE, low), (os.SCHED_OTHER, low)]


def test_a_node_serves_whole_snapshots_as_its_file_changes(tmp_path):
    def write(generation):
        put(tmp_path / "ads.csv", "id,bid\n" + "".join(f"{ad},{generation}\n" for ad in range(3000)))

    def bids():
        reply = node.post("/v2/models/ads/infer", json.dumps([{"ad": ad} for ad in range(0, 3000, 100)]))
        assert reply.status == 200, reply.body
        (bid,) = {record["bid"] for record in reply.json}
        return bid

    write(1)
    (config := tmp_path / "duetime.toml").write_text("""
        [pipelines.ads]
        deadline = "20s"
        inputs = { ad = "INT64" }
        outputs = ["bid"]

        [[pipelines.ads.stages]]
        name = "ads"
        budget = "10s"
        table = { path = "ads.csv", key = "{ad}", key_column = "id", fields = ["bid"], refresh = "50ms" }
    """)
    with serving("--config", config, "--workers", 1) as node:
        assert bids() == 1
        write(2)
        wait_for(lambda: bids() == 2, 120)
        (tmp_path / "ads.csv").unlink()
        wait_for(lambda: node.metric("duetime_feature_store_up") == 0)
        assert bids() == 2
        assert wait_for(lambda: node.stderr.count("its earlier rows serve")) == 1
