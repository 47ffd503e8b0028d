import random
from collections import Counter

import pytest

from duetime.serving.traffic import Split

KEYS = [b"user-%d" % number for number in range(4000)]


def split(canary, serving=("1", "2", "3"), model="m"):
    return Split(model, "1", canary, serving, random.Random(0).random)


@pytest.mark.parametrize("keys", [KEYS, [None] * len(KEYS)])
def test_each_version_gets_its_share(keys):
    counts = Counter(map(split({"2": 0.1, "3": 0.25}).choose, keys))
    assert {version: count / len(keys) for version, count in counts.items()} == pytest.approx(
        {"1": 0.65, "2": 0.1, "3": 0.25}, abs=0.025
    )


def on_canary(share, model="m"):
    choose = split({"2": share}, model=model).choose
    return {key for key in KEYS if choose(key) == "2"}


def test_raising_a_share_keeps_the_callers_that_it_had():
    assert set() == on_canary(0) < on_canary(0.1) < on_canary(0.5) < on_canary(1) == set(KEYS)


def test_other_callers_try_another_models_canary():
    assert len(on_canary(0.1) & on_canary(0.1, "other")) < 0.02 * len(KEYS)


def test_the_share_of_a_canary_that_is_not_loaded_goes_to_the_stable_version():
    missing = split({"2": 0.5}, serving=("1",))
    assert not missing.varies and set(map(missing.choose, KEYS)) == {"1"}
