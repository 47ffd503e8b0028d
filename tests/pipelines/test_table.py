"""What a table stage answers."""

import io
import json
import math
import sqlite3
import struct
from contextlib import closing
from datetime import datetime, timezone

import numpy as np
import pytest

from duetime.errors import Failed, Invalid, SetupError, Unavailable
from duetime.pipelines.features.table.index import Duplicate, Index, build_index, key_words
from duetime.pipelines.features.table.order import FIRST_ROW
from duetime.tensors import object_tensor
from tests.pipelines.asking import on_loop
from tests.pipelines.tables import NOW_S, stage_of, table_of
from tests.support.node import unavailable

KEY = 'key = "{ad}", key_column = "id"'
TWO = f'{KEY}, fields = ["a", "b"]'
ADS = "id,a,b\n0,1,2\n-7,3,4\n9,5,n/a\n"


@pytest.mark.parametrize("count", [1, 2, 17, 50_000])
@pytest.mark.parametrize("step", [1, -1, 2**16, 2**44, 1_000_003])
def test_the_index_finds_every_key_and_no_other(count, step):
    keys = key_words([np.arange(2 * count) * step], [0])
    index = Index(build_index(keys[1::2], np.random.default_rng(count)))
    rows = index.find(keys)
    assert rows[1::2].tolist() == list(range(FIRST_ROW, FIRST_ROW + count))
    assert not rows[::2].any()


def test_the_index_places_keys_that_few_multipliers_move():
    keys = np.array([0, 2**63, 2**62, 3 * 2**62, *range(1, 7)], np.uint64)
    for seed in range(200):
        rows = Index(build_index(keys, np.random.default_rng(seed))).find(keys)
        assert rows.tolist() == list(range(FIRST_ROW, FIRST_ROW + len(keys)))


def test_the_index_matches_text_byte_for_byte():
    def words(*keys):
        return key_words([object_tensor(keys, (len(keys),))], [4])

    index = Index(build_index(words(b"ab", b"ab\0", b"\xffbcd"), np.random.default_rng(0)))
    found = index.find(words(b"ab\0", b"ab", b"\xffbcd", b"\xffbcde", b"ab\0\0", b"AB", b""))
    assert found.tolist() == [FIRST_ROW + 1, FIRST_ROW, FIRST_ROW + 2, 0, 0, 0, 0]
    with pytest.raises(Duplicate, match=r"\(1, 2\)"):
        build_index(words(b"a", b"b", b"b", b"a"), np.random.default_rng(0))


def _written(kind, folder, records):
    if kind == "jsonl":
        return "".join(json.dumps(record) + "\n" for record in records)
    if kind == "parquet":
        try:
            import pyarrow.parquet
        except ImportError:
            unavailable("pyarrow is not installed")
        table = pyarrow.Table.from_pylist(records)
        times = pyarrow.array([datetime.fromtimestamp(each["at"], timezone.utc) for each in records])
        times = times.cast(pyarrow.timestamp("ns", "Asia/Tokyo"))
        pyarrow.parquet.write_table(table.drop(["at"]).append_column("at", times), file := io.BytesIO())
        return file.getvalue()
    rows = [list(record.values()) for record in records]
    if kind == "csv":
        lines = [list(records[0]), *(["" if cell is None else str(cell) for cell in row] for row in rows)]
        return "".join("\t".join(line) + "\n" for line in lines)
    with closing(sqlite3.connect(folder / "made.db")) as database, database:
        database.execute(f"CREATE TABLE ads ({', '.join(records[0])})")
        rows = [
            [struct.pack("<2f", *cell) if isinstance(cell, list) else cell for cell in row] for row in rows
        ]
        database.executemany(f"INSERT INTO ads VALUES ({','.join('?' * len(rows[0]))})", rows)
    return (folder / "made.db").read_bytes()


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet", "sqlite"])
@on_loop
async def test_every_source_gives_the_same_values(tmp_path, kind):
    names = ("id", "a", "n", "city", "live", "taste", "at")
    rows = [
        (2**62 + 1, 0.5, 2**53 + 1, "Köln", True, [1.0, 2.5], NOW_S),
        (-1, None, None, "NA", False, None, NOW_S - 59),
        (3, 1.0, 1, "old", True, [0.0, 0.0], NOW_S - 61),
    ]
    content = _written(kind, tmp_path, [dict(zip(names, row, strict=True)) for row in rows])
    fields = 'a = "FP32", n = "INT64", city = "BYTES", live = "BOOL", taste = ["FP32", [-1, 2]]'
    stage = (
        f"{KEY}, fields = {{ {fields} }}" + ', table = "ads"' * (kind == "sqlite"),
        'missing = { a = 7, n = 8, city = "?", live = false, taste = [9, 9] }',
        'default = { a = 0, n = 0, city = "", live = true, taste = 0 }',
        'max_age = "1m"\ntimestamp = "at"',
    )
    async with table_of(tmp_path, content, *stage) as ads:
        assert ads.get([-1, 2**62 + 1, 2**62]) == (
            {
                "a": [7, 0.5, 7],
                "n": [8, 2**53 + 1, 8],
                "city": [b"NA", "Köln".encode(), b"?"],
                "live": [False, True, False],
                "taste": [[9, 9], [1, 2.5], [9, 9]],
            },
            None,
            None,
        )
        old = {"a": [0], "n": [0], "city": [b""], "live": [True], "taste": [[0, 0]]}
        assert ads.get([3]) == (old, None, "default: old")


@on_loop
async def test_rows_keep_their_fields_across_batches(tmp_path):
    content = "id,a,tags\n" + "".join(f'{n}.0,{n or "NaN"},"[""{n}"", ""x{n}""]"\n' for n in range(5000))
    async with table_of(
        tmp_path, content, f'{KEY}, fields = {{ a = "FP32", tags = ["BYTES", [-1, 2]] }}'
    ) as ads:
        values, _, _ = ads.get(list(range(5000)))
    np.testing.assert_equal(values["a"], [math.nan, *range(1, 5000)])
    assert values["tags"] == [[b"%d" % n, b"x%d" % n] for n in range(5000)]


@pytest.mark.parametrize(
    ("key", "inputs", "content", "asked", "is_declared"),
    [
        (KEY, 'ad = "BYTES"', "id,a\n7,1\n007,2\n", [[b"007", b"7", b"07"]], True),
        (KEY, 'ad = "UINT64"', f"id,a\n1,1\n{2**64 - 1},2\n", [[2**64 - 1, 1, 0]], True),
        (KEY, 'ad = "INT8"', "id,a\n1,1\n-1,2\n255,3\n", [[-1, 1, 0]], True),
        (KEY, 'ad = "INT64"', "id,a\n1,1\n-1,2\n", [[-1, 1, 0]], False),
        (
            'key = "ad:{ad}", key_column = "id"',
            'ad = "INT32"',
            "id,a\nad:1,1\nad:2,2\n3,3\n",
            [[2, 1, 3]],
            True,
        ),
        (
            'key = "{shop}:{ad}", key_column = ["shop", "id"]',
            'shop = "BYTES", ad = "INT64"',
            "id,shop,a\n1,x,1\n1,y,2\n2,x,3\n",
            [[b"y", b"x", b"y"], [1, 1, 2]],
            True,
        ),
    ],
)
@on_loop
async def test_keys_of_every_kind(tmp_path, key, inputs, content, asked, is_declared):
    stage = f'{key}, fields = ["a"]', "missing = 0"
    async with table_of(tmp_path, content, *stage, inputs=inputs, is_declared=is_declared) as ads:
        assert ads.get(*asked) == ({"a": [2, 1, 0]}, None, None)
        if inputs == 'ad = "BYTES"':
            with pytest.raises(Invalid, match="over 1024 bytes"):
                ads.get([b"x" * 1025])


@on_loop
async def test_only_what_is_lacking_takes_the_default(tmp_path):
    async with table_of(tmp_path, ADS, TWO, "default = { a = 8, b = 9 }", may_leave_out=True) as ads:
        assert ads.get([0, -7]) == ({"a": [1, 3], "b": [2, 4]}, None, None)
        assert ads.get([9, 1, 0]) == ({"a": [5, 8, 1], "b": [9, 9, 2]}, None, "default: missing")
        assert "a row has no field 'b'" in str(ads.get([9], may_degrade=False))
    async with table_of(tmp_path, ADS, TWO) as ads:
        error = ads.get([0, 1])
        assert isinstance(error, Failed)
        assert "a key is not there" in str(error)


@on_loop
async def test_flawed_rows_are_left_out(tmp_path, caplog):
    async with table_of(tmp_path, ADS, TWO, may_leave_out=True) as ads:
        assert ads.get([1, 0, 9, -7]) == ({"a": [1, 3], "b": [2, 4]}, [1, 3], "left out: missing")
        assert ads.get([1]) == ({"a": [], "b": []}, [], "left out: missing")
        assert isinstance(ads.get([1, 0], may_degrade=False), Failed)
    stage = f'{KEY}, fields = {{ a = "BYTES", b = "FP32" }}', "skip_missing = true", 'missing = { a = "" }'
    async with table_of(tmp_path, ADS, *stage, may_leave_out=True) as ads:
        assert ads.get([1, 0], may_degrade=False) == ({"a": [b"1"], "b": [2]}, [1], None)
        assert ads.get([1, 9, 2, -7]) == ({"a": [b"3"], "b": [4]}, [3], "left out: missing")
        assert ads.get([1]) == ({"a": [], "b": []}, [], None)
        assert "check key" not in caplog.text
        ads.get([1] * 10)
        assert "check key" in caplog.text


@pytest.mark.parametrize(
    ("content", "table", "words"),
    [
        (None, TWO, "No such file"),
        ("id,a,b\n", TWO, "it has no rows"),
        (ADS, f"{TWO}, min_rows = 4", "it has 3 rows, and min_rows is 4"),
        (ADS, f'{TWO}, max_size = "100B"', "over 100 bytes of memory"),
        (ADS + "\n-7,0,0\n", TWO, "lines 3 and 6 have the same key"),
        (ADS + "1,,\n2,1e39,0\n", TWO, "line 6: column 'a' is not FP32"),
        (ADS + "1,300,0\n", f'{KEY}, fields = {{ a = "UINT8" }}', "line 5: column 'a' is not UINT8"),
        (ADS + "1.23E+11,0,0\n", TWO, "line 5: column 'id' is not a whole number"),
        ('{"id": 1, "a": [1, null]}', f'{KEY}, fields = {{ a = ["FP32", [-1, 2]] }}', "line 1: column 'a'"),
    ],
)
@on_loop
async def test_a_bad_file_stops_start_up(tmp_path, content, table, words):
    with pytest.raises(SetupError, match=words):
        async with table_of(tmp_path, content, table):
            pass


@on_loop
async def test_a_text_key_that_a_spreadsheet_has_rounded_is_refused(tmp_path):
    with pytest.raises(SetupError, match="line 3: column 'id' is no key"):
        async with table_of(tmp_path, "id,a,b\n12e45,1,1\n2.38479E+16,1,1\n", TWO, inputs='ad = "BYTES"'):
            pass


@on_loop
async def test_a_spreadsheets_count_of_days_is_no_time(tmp_path):
    with pytest.raises(SetupError, match="line 3: column 'b' is neither Unix time"):
        async with table_of(
            tmp_path, "id,a,b\n1,1,\n2,1,46402.3\n", TWO, 'max_age = "1h"', 'timestamp = "b"'
        ):
            pass


@on_loop
async def test_a_worker_that_joins_without_a_table_has_an_outage(tmp_path):
    stage = (
        f'{KEY}, fields = {{ a = "FP32", b = "INT8" }}',
        "default = 6",
        "missing = 0",
        "skip_missing = true",
    )
    async with table_of(tmp_path, None, *stage, forgiving=True, may_leave_out=True) as ads:
        assert ads.get([0, 1]) == ({"a": [6, 6], "b": [6, 6]}, None, "default: down")
        assert isinstance(ads.get([0], may_degrade=False), Unavailable)


@pytest.mark.parametrize(
    ("stage", "words"),
    [
        (['key = "{ad}", fields = ["a"]'], "needs key_column"),
        (['key = "{ad}", key_column = ["a", "b"], fields = ["a"]'], "as many values"),
        ([f'{TWO}, refresh = "1ms"'], "10ms or more"),
        ([TWO, 'cache = { ttl = "1s" }'], "leave cache out"),
    ],
)
def test_mistakes_in_its_keys(tmp_path, stage, words):
    with pytest.raises(SetupError, match=words):
        stage_of(tmp_path, *stage)
