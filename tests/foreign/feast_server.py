"""Starts the Feast that `make foreign` installs, on a local registry and its SQLite online store."""

import contextlib
import os
import signal
import subprocess

from benchmarks.paths import ROOT
from tests.foreign.servers import _ports_in_isolation
from tests.support.node import Node, wait_for

FEAST = ROOT / "build" / "feast" / "bin" / "feast"

_QUIET = {"FEAST_USAGE": "False", "OTEL_SDK_DISABLED": "true", "DO_NOT_TRACK": "1"}
_SETTINGS = """
project: payments
provider: local
registry: registry.db
online_store: {type: sqlite, path: online.db}
entity_key_serialization_version: 3
"""
_FILLING = """
import pandas as pd
from feast import Entity, FeatureStore, FeatureView, Field, FileSource, ValueType
from feast.types import Array, Bool, Float32, Float64, Int32, Int64, String

store = FeatureStore(".")
card = Entity(name="card", join_keys=["card_id"], value_type=ValueType.STRING)
shop = Entity(name="shop", join_keys=["shop_id"], value_type=ValueType.INT32)
user = Entity(name="user", join_keys=["user_id"], value_type=ValueType.INT64)


def view(name, entities, day, **columns):
    rows = pd.DataFrame({column: values for column, (_, values) in columns.items()})
    rows["at"] = pd.Timestamp(day, tz="UTC")
    rows.to_parquet(f"{name}.parquet")
    source = FileSource(path=f"{name}.parquet", timestamp_field="at")
    schema = [Field(name=column, dtype=dtype) for column, (dtype, _) in columns.items()]
    store.apply([*entities, FeatureView(name=name, entities=entities, schema=schema, source=source)])
    store.write_to_online_store(name, rows)


view(
    "cards",
    [card],
    "2024-03-01",
    card_id=(String, ["a", "b", "7", "blank"]),
    spend=(Float64, [1.5, None, 7.5, None]),
    taste=(Array(Float32), [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0], None]),
    land=(String, ["NZ", "IS", "PE", None]),
)
view("flags", [card], "2024-02-01", card_id=(String, ["a"]), stolen=(Bool, [False]))
view("shops", [shop], "2024-03-01", shop_id=(Int32, [1, 2]), sales=(Int64, [2**60 + 1, 20]))
view("visits", [user, shop], "2024-03-01", user_id=(Int64, [2**40]), shop_id=(Int32, [1]), count=(Int32, [3]))
"""


@contextlib.contextmanager
def feast(folder):
    (port,) = _ports_in_isolation(1)
    (folder / "feature_store.yaml").write_text(_SETTINGS)
    with (folder / "stderr").open("w") as log:
        options = {"cwd": folder, "env": os.environ | _QUIET, "stdout": log, "stderr": log}
        filled = subprocess.run([FEAST.with_name("python"), "-c", _FILLING], **options)
        assert not filled.returncode, (folder / "stderr").read_text()
        command = [FEAST, "serve", "--host", "127.0.0.1", "--port", str(port)]
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True, **options)
    server = Node(process, folder)
    server.port = port

    def is_live():
        assert process.poll() is None, server.stderr
        with contextlib.suppress(OSError):
            return server.get("/health").status == 200

    try:
        wait_for(is_live, 120)
        yield server
    finally:
        os.killpg(process.pid, signal.SIGKILL)  # gunicorn and its worker
        process.wait()
