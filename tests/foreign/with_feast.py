"""Feast's own feature server. `test_feast_server.py` runs these."""

import asyncio
import contextlib
import os
import signal
from datetime import datetime, timezone

import pytest

from duetime.config.pipeline_settings import FeastSettings, FeatureSettings, ValueType
from duetime.errors import SetupError
from duetime.pipelines.features.feast import FeastStore
from duetime.pipelines.features.store import SILENT_NS
from tests.foreign.feast_server import feast
from tests.pipelines.asking import Asked, on_loop, opened, until
from tests.support.node import serving, tensor

PIPELINE = """
[pipelines.payment]
deadline = "20s"
inputs = { card = "BYTES" }
outputs = ["spend", "stolen"]

[[pipelines.payment.stages]]
name = "features"
budget = "10s"
feast = { url = "http://%s", entities = { card_id = "card" }, fields = ["cards:spend", "flags:stolen"] }
max_age = "36500d"
default = { spend = -1.0, stolen = -1.0 }
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with feast(tmp_path_factory.mktemp("feast")) as running:
        yield running


@contextlib.contextmanager
def frozen(server):
    os.killpg(server.process.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.killpg(server.process.pid, signal.SIGCONT)


def store_at(server, entities, references, max_age_ns=0):
    where = FeastSettings(f"http://{server.address}", tuple(entities.split()), tuple(references.split()))
    fields = {reference.partition(":")[2]: ValueType("FP32") for reference in where.references}
    return opened(FeastStore(FeatureSettings(where, where.entities, None, fields, max_age_ns=max_age_ns)))


@on_loop
async def test_features_come_in_the_order_of_the_fields(server):
    async with store_at(server, "card_id", "cards:land flags:stolen cards:spend cards:taste") as store:
        assert await Asked(store, ("b",), ("nobody",), ("a",), ("blank",), (7,)) == [
            ["IS", None, None, [3, 4]],
            None,
            ["NZ", False, 1.5, [1, 2]],
            None,
            ["PE", None, 7.5, [5, 6]],
        ]


@on_loop
async def test_a_row_is_as_old_as_its_oldest_feature(server):
    february, march = (datetime(2024, month, 1, tzinfo=timezone.utc).timestamp() for month in (2, 3))
    async with store_at(server, "card_id", "cards:land flags:stolen", max_age_ns=1) as store:
        assert await Asked(store, ("a",), ("b",)) == [["NZ", False, february], ["IS", None, march]]


@on_loop
async def test_a_key_may_have_several_entities(server):
    async with store_at(server, "user_id shop_id", "visits:count shops:sales") as store:
        bad, *rows = await Asked(store, (2**40, 2**41), (2**40, 1), (5, "2"))
        assert "does not suit" in bad.because and rows == [[3, 2**60 + 1], [None, 20]]


@pytest.mark.parametrize("bad", [2**31, -(2**31) - 1, 2**64 - 1, "x", ""])
@on_loop
async def test_a_bad_key_fails_no_other_and_is_not_sent_again(server, bad):
    async with store_at(server, "shop_id", "shops:sales") as store:
        before, (row,), after = await asyncio.gather(*(Asked(store, (key,)) for key in (2, bad, 2)))
        assert before == after == [[20]] and "does not suit" in row.because and store.problem is None
        with frozen(server):
            assert await Asked(store, (bad,)) == [row]


@pytest.mark.parametrize(
    ("entities", "references", "message"),
    [
        ("card_id", "cards:land cards:spent", "no feature 'cards:spent'"),
        ("card_id", "cards:land card:spend", "no feature view 'card'"),
        ("shop_id", "cards:land", "lacks a join key"),
    ],
)
@on_loop
async def test_a_wrong_name_is_a_setup_error(server, entities, references, message):
    with pytest.raises(SetupError, match=message):
        async with store_at(server, entities, references):
            pass


@on_loop
async def test_it_is_down_while_it_is_frozen(server):
    async with store_at(server, "card_id", "cards:spend") as store:
        with frozen(server):
            first = Asked(store, ("a",))
            await asyncio.sleep(0)
            await asyncio.sleep(2 * SILENT_NS / 1e9)
            first.give_up()
            assert Asked(store, ("a",)).result() == "does not answer"
        await until(lambda: store.problem is None)
        assert await Asked(store, ("a",)) == [[1.5]]


def test_a_pipeline_reads_from_it(server, tmp_path):
    (tmp_path / "duetime.toml").write_text(PIPELINE % server.address)
    with serving("--config", tmp_path / "duetime.toml") as node:
        known = node.infer("payment", tensor("card", ["a"], "BYTES"))
        mixed = node.infer("payment", tensor("card", ["nobody", "a"], "BYTES"))
    assert known.output("spend").tolist() == [1.5] and known.output("stolen").tolist() == [0]
    assert mixed.output("spend").tolist() == [-1, 1.5]
    assert [reply.headers["Duetime-Quality"] for reply in (known, mixed)] == ["full", "degraded"]
