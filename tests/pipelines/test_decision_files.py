"""The decision log's files and its writer, with real folders. Only the disk's failures are staged."""

import errno
import json
import os
import stat
import threading
from functools import partial
from types import SimpleNamespace

import pytest

from duetime.config.log_settings import LogSettings
from duetime.errors import SetupError
from duetime.pipelines.decisions.files import PRUNE_NS, SYNC_NS, Files
from duetime.pipelines.decisions.recorder import Author, gap_line
from duetime.pipelines.decisions.writer import CASE_BYTES, STUCK_NS, Writer
from tests.support.decisions import records_in
from tests.support.node import wait_for

DAY_NS = 24 * 3600 * 10**9


class Clock:
    now_ns = 0

    def __call__(self):
        return self.now_ns


def contents(folder):
    return [path.read_bytes() for path in sorted(folder.iterdir())]


def closed_file(folder, text, *, pipeline="p", days_old=0):
    before = set(folder.iterdir())
    files = Files(pipeline, LogSettings(folder))
    files.append([text])
    files.close()
    (path,) = set(folder.iterdir()) - before
    os.utime(path, ns=(0, path.stat().st_mtime_ns - days_old * DAY_NS))
    return path


def test_files_rotate_between_lines_and_are_private(tmp_path):
    files = Files("a/b", LogSettings(folder := tmp_path / "log", rotate_size=8))
    files.append([b"one\n", b"two\n", b"3\n", b"far over the size\n", b"5\n"])
    files.append([b"6\n"])
    assert contents(folder) == [b"one\ntwo\n", b"3\n", b"far over the size\n", b"5\n6\n"]
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()} == {0o600}
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700


def test_an_old_file_is_closed_and_an_empty_one_removed(tmp_path):
    files = Files("p", LogSettings(tmp_path, rotate_age_ns=100), clock := Clock())
    files.open()
    for clock.now_ns, line in ((100, b"a\n"), (199, b"b\n"), (200, b"c\n")):
        files.tend()
        files.append([line])
    assert contents(tmp_path) == [b"a\nb\n", b"c\n"]


def test_a_file_or_folder_that_was_deleted_is_made_again(tmp_path):
    files = Files("p", LogSettings(folder := tmp_path / "log"))
    files.append([b"a\n"])
    files.tend()
    next(folder.iterdir()).unlink()
    folder.rmdir()
    files.append([b"b\n"])
    files.close()
    assert contents(folder) == [b"b\n"]


def test_by_default_nothing_is_deleted(tmp_path):
    closed_file(tmp_path, b"old\n", days_old=5000)
    Files("p", LogSettings(tmp_path)).tend()
    assert contents(tmp_path) == [b"old\n"]


def test_retention_by_age_spares_open_files_and_all_that_are_not_its_own(tmp_path):
    closed_file(tmp_path, b"old\n", days_old=8)
    zipped = closed_file(tmp_path, b"zipped\n", days_old=8)
    zipped.rename(f"{zipped}.gz")
    closed_file(tmp_path, b"recent\n", days_old=6)
    closed_file(tmp_path, b"another's\n", pipeline="p-2", days_old=8)
    (tmp_path / "p-notes.jsonl").write_bytes(b"notes\n")
    Files("p", LogSettings(tmp_path)).append([b"open\n"])
    for path in tmp_path.iterdir():
        if path.read_bytes() in (b"open\n", b"notes\n"):
            os.utime(path, (0, 0))
    Files("p", LogSettings(tmp_path, keep_age_ns=7 * DAY_NS)).tend()
    assert sorted(contents(tmp_path)) == [b"another's\n", b"notes\n", b"open\n", b"recent\n"]


def test_retention_by_size_deletes_the_oldest_and_looks_again_later(tmp_path):
    for days_old, text in enumerate([b"new\n", b"mid\n", b"old\n"], 1):
        closed_file(tmp_path, text, days_old=days_old)
    files = Files("p", LogSettings(tmp_path, keep_size=8), clock := Clock())
    files.tend()
    assert sorted(contents(tmp_path)) == [b"mid\n", b"new\n"]
    closed_file(tmp_path, b"now\n")
    clock.now_ns += PRUNE_NS
    files.tend()
    assert sorted(contents(tmp_path)) == [b"new\n", b"now\n"]


def failing(code):
    def fail(*_):
        raise OSError(code, os.strerror(code))

    return fail


def test_lines_whose_sync_failed_are_written_again(tmp_path, monkeypatch):
    files = Files("p", LogSettings(tmp_path), clock := Clock())
    files.append([b"safe\n"])
    files.tend()
    files.append([b"doubtful\n"])
    clock.now_ns += SYNC_NS
    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(os, "fsync", failing(errno.EIO))
        files.tend()
    files.tend()
    assert contents(tmp_path) == [b"safe\ndoubtful\n", b"doubtful\n"]


class HungFiles(Files):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.is_hung, self.goes_on = threading.Event(), threading.Event()

    def append(self, lines):
        self.is_hung.set()
        self.goes_on.wait()
        super().append(lines)


def hung_writer(folder, on_full):
    """It has room for three records, beside the one that it is stuck on."""
    settings = LogSettings(folder, on_full=on_full, buffer=3 * CASE_BYTES)
    files, clock = HungFiles("p", settings), Clock()
    writer = Writer("the log", settings, files, partial(gap_line, Author("n", 0, "p")), clock)
    writer.encode = lambda case: json.dumps({"kind": "decision", "id": case.id}).encode() + b"\n"
    writer.open()
    add(writer, 0)
    assert files.is_hung.wait(30)
    return writer, files, clock


def add(writer, number):
    writer.add(SimpleNamespace(size=0, id=number))


def finish(writer):
    writer.stop()
    writer.wait(30)


def test_with_a_hung_disk_it_drops_what_has_no_room_and_says_so(tmp_path, caplog):
    writer, files, _ = hung_writer(tmp_path, "drop")
    for number in range(1, 10):
        add(writer, number)
        writer.tend()
    assert writer.counts == {"written": 0, "dropped": 6, "refused": 0}
    assert ["records are dropped" in message for message in caplog.messages] == [True]
    files.goes_on.set()
    finish(writer)
    assert [record["id"] for record in records_in(tmp_path)] == [0, 1, 2, 3]
    assert [(gap["dropped"], gap["cause"]) for gap in records_in(tmp_path, "gap")] == [
        (6, "12KiB of records wait for the disk")
    ]


def test_failing_closed_it_notices_a_hung_disk_and_keeps_everything(tmp_path):
    writer, files, clock = hung_writer(tmp_path, "refuse")
    assert writer.problem is None
    clock.now_ns += STUCK_NS + 1
    assert "has not answered" in writer.problem
    for number in range(1, 10):
        add(writer, number)
    files.goes_on.set()
    wait_for(lambda: writer.problem is None)
    finish(writer)
    assert [record["id"] for record in records_in(tmp_path)] == list(range(10))


def test_a_stop_does_not_wait_for_ever_and_says_what_is_lost(tmp_path, caplog):
    writer, files, _ = hung_writer(tmp_path, "refuse")
    add(writer, 1)
    writer.stop()
    writer.wait(0.01)
    assert "2 records were lost" in caplog.text
    files.goes_on.set()
    finish(writer)


def test_a_record_that_cannot_be_encoded_spoils_no_other(tmp_path):
    writer, files, _ = hung_writer(tmp_path, "drop")
    add(writer, object())
    add(writer, 2)
    files.goes_on.set()
    finish(writer)
    assert [record["id"] for record in records_in(tmp_path)] == [0, 2]
    assert writer.counts["dropped"] == 1


def test_a_path_that_is_a_file_is_a_mistake(tmp_path):
    (path := tmp_path / "taken").touch()
    writer = Writer("the log", LogSettings(path), Files("p", LogSettings(path)), bytes)
    with pytest.raises(SetupError, match="taken: it is not a folder"):
        writer.open()
