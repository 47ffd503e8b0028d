"""Rows that a store cannot give, in a pipeline that may do without them."""

import pytest

from duetime.config.pipeline_settings import CacheSettings, FeatureSettings, RedisSettings, ValueType
from duetime.errors import Failed, SetupError, Unavailable
from duetime.pipelines.features.rows import RowReader
from duetime.pipelines.features.step import Features
from duetime.pipelines.features.store import Unreadable
from duetime.pipelines.ranking import index_value
from duetime.pipelines.step import Value
from duetime.tensors import TensorSpec, object_tensor
from tests.pipelines.tables import Asking

FIELDS = {"a": ValueType("FP32"), "v": ValueType("INT8", (-1, 2))}
ROWS = {
    b"x": [1, [1, 1]],
    b"y": [2, [2, 2]],
    b"torn": [3, None],
    b"bad": ["?", [4, 4]],
    b"down": Unreadable("a node is down", is_outage=True),
}
X, NOTHING = {"a": [1], "v": [[1, 1]]}, {"a": [], "v": []}


class Store:
    title, problem = "the store", None

    def __init__(self, *, default=None, may_leave_out=True, **more):
        settings = FeatureSettings(RedisSettings(()), ("ad",), ("", ""), FIELDS, **more)
        self.step, self.asked = Features("here", settings, RowReader("s", settings, default), self), []
        self.step.bind([Value(TensorSpec("ad", "BYTES", (-1,)), "ad")], may_leave_out)

    def fetch(self, lookup):
        self.asked += lookup.keys
        lookup.lost(self.problem) if self.problem else lookup.found(list(map(ROWS.get, lookup.keys)))

    def get(self, *ads, may_degrade=True):
        return Asking(self.step, {"ad": object_tensor(ads, (len(ads),))}, may_degrade).outcome


@pytest.mark.parametrize(
    ("ad", "reason"), [(b"new", "missing"), (b"torn", "missing"), (b"bad", "unreadable"), (b"down", "down")]
)
def test_a_flawed_row_does_not_spoil_the_rest(ad, reason):
    assert Store().get(ad, b"x", ad) == (X, [1], f"left out: {reason}")
    assert isinstance(Store().get(ad, b"x", may_degrade=False), Failed)
    assert Store(default=0).get(ad, b"x")[1:] == (None, f"default: {reason}")


def test_all_rows_may_go_or_stay():
    assert Store().get(b"new") == (NOTHING, [], "left out: missing")
    assert Store().get(b"x") == (X, None, None)


def test_skip_missing_comes_before_missing_and_default():
    store = Store(skip_missing=True, missing={"a": 7, "v": 7}, default=0)
    assert store.get(b"new", b"x", may_degrade=False) == (X, [1], None)
    assert store.get(b"new", b"torn") == ({"a": [3], "v": [[7, 7]]}, [1], None)
    with pytest.raises(SetupError, match="skip_missing"):
        Store(skip_missing=True, may_leave_out=False)


def test_the_log_tells_once_that_no_candidate_is_found(caplog):
    store = Store(skip_missing=True)
    store.get(b"new")
    store.get(b"x", *[b"new"] * 10)
    assert not caplog.records
    assert store.get(*[b"new"] * 10) == store.get(*[b"new"] * 10) == (NOTHING, [], None)
    assert caplog.text.count("check key") == 1


def test_a_stage_named_index_is_not_taken_for_the_row_numbers():
    settings = FeatureSettings(RedisSettings(()), ("ad",), ("", ""), FIELDS)
    assert RowReader("index", settings, None).values[0].slot != index_value("place").slot


def test_rows_are_numbered_among_cached_ones():
    store = Store(skip_missing=True, cache=CacheSettings(ttl_ns=10**12))
    store.get(b"new", b"x")
    values, kept, why = store.get(b"new", b"x", b"bad", b"y")
    assert (values["a"], kept, why) == ([1, 2], [1, 3], "left out: unreadable")
    assert store.asked == [b"new", b"x", b"bad", b"y"]


def test_an_outage_is_not_an_empty_answer():
    store = Store(skip_missing=True)
    assert isinstance(store.get(b"down", b"down"), Failed)
    store.problem = "is down"
    assert isinstance(store.get(b"x"), Unavailable)
