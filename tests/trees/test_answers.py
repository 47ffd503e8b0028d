"""Each kind of model gives exactly what its library does."""

import contextlib
import json

import lightgbm
import numpy as np
import pytest
import xgboost

from duetime.config.settings import ModelSettings
from duetime.errors import Unavailable
from duetime.runtimes.trees.files import library_of
from duetime.runtimes.trees.model import TreeModel
from tests.trees.forests import (
    ASKED,
    BINARY,
    CLASSES,
    ENDLESS,
    ROWS,
    SCORE,
    X,
    assert_same,
    both,
    extreme,
    light,
    saved,
)

GROUPS = {"group": [ROWS // 6] * 6}
PAIRS = np.column_stack([SCORE, -SCORE * X[:, 3]])
KINDS = {"feature_types": ["q", "q", "q", "c"]}
LIGHT = {
    "codes": ("probabilities", {"data": {"categorical_feature": [3]}}),
    "classes": ("probabilities", {"labels": CLASSES, "objective": "multiclass", "num_class": 3}),
    "dart": (
        "prediction",
        {"labels": SCORE, "objective": "huber", "boosting": "dart", "zero_as_missing": True},
    ),
    "linear": ("prediction", {"labels": SCORE, "objective": "regression", "linear_tree": True}),
    "forest": ("probabilities", {"boosting": "rf", "bagging_freq": 1, "bagging_fraction": 0.6}),
    "ranking": ("prediction", {"labels": CLASSES, "objective": "lambdarank", "data": GROUPS}),
    "no_splits": ("probabilities", {"min_data_in_leaf": ROWS}),
}
EXTREME = {
    "codes.json": ("probabilities", {"data": KINDS, "max_cat_to_onehot": 1}),
    "classes.ubj": ("probabilities", {"labels": CLASSES, "objective": "multi:softprob", "num_class": 3}),
    "softmax.json": ("prediction", {"labels": CLASSES, "objective": "multi:softmax", "num_class": 3}),
    "labels.json": ("probabilities", {"labels": PAIRS > 0}),
    "vectors.ubj": (
        "prediction",
        {"labels": PAIRS, "objective": "reg:squarederror", "multi_strategy": "multi_output_tree"},
    ),
    "dart.json": ("probabilities", {"booster": "dart", "rate_drop": 0.3}),
    "pruned.json": ("probabilities", {"tree_method": "exact", "gamma": 3, "num_parallel_tree": 2}),
    "ranking.ubj": ("prediction", {"labels": CLASSES, "objective": "rank:ndcg", "data": GROUPS}),
    "linear.json": ("probabilities", {"booster": "gblinear"}),
}


@contextlib.contextmanager
def opened(path, threads=None):
    model = TreeModel(path, library_of(path), ModelSettings(threads=threads), threads or 2)
    with contextlib.closing(model):
        yield model


def check(model, output, rows, expected):
    expected = both(expected) if output == "probabilities" and expected.ndim == 1 else expected
    assert model.signature.outputs[output].shape == (-1, *expected.shape[1:])
    assert_same(model.run({"input": rows})[output], expected)
    assert_same(model.run({"input": rows[:0]})[output], expected[:0])
    assert_same(np.concatenate([model.run({"input": row[None]})[output] for row in rows]), expected)


@pytest.mark.parametrize("kind", LIGHT)
def test_lightgbm(kind, tmp_path):
    output, options = LIGHT[kind]
    booster, rows = light(**options), np.concatenate([ASKED, ENDLESS])
    with opened(saved(booster, tmp_path / "m.txt")) as model:
        assert model.signature.inputs["input"].columns == ()
        check(model, output, rows, booster.predict(rows))


@pytest.mark.parametrize("kind", EXTREME)
def test_xgboost(kind, tmp_path):
    output, options = EXTREME[kind]
    booster = extreme(**options)
    with opened(saved(booster, tmp_path / kind)) as model:
        check(model, output, ASKED, booster.predict(xgboost.DMatrix(ASKED)))


def test_xgboost_takes_infinity_as_its_inplace_predict_does(tmp_path):
    booster, rows = extreme(), ENDLESS[:1].astype(np.float32)
    with opened(saved(booster, tmp_path / "m.json"), threads=2) as model:
        assert model.threads == 2
        check(model, "probabilities", rows, booster.inplace_predict(rows))
    with pytest.raises(Unavailable):
        model.run({"input": rows})


def test_dart_rounds_as_the_class_that_saved_it_does(tmp_path):
    wrapper = xgboost.XGBRegressor(booster="dart", rate_drop=0.3, n_estimators=8, n_jobs=1).fit(X, SCORE)
    with opened(saved(wrapper, tmp_path / "m.json")) as model:
        check(model, "prediction", ASKED, wrapper.predict(ASKED))


def test_early_stopping_counts_as_it_does_for_whatever_saved_the_file(tmp_path):
    noise = [(X[300:], np.roll(BINARY[300:], 1))]
    wrapper = xgboost.XGBClassifier(early_stopping_rounds=3, n_jobs=1).fit(
        X, BINARY, eval_set=noise, verbose=False
    )
    at_best, whole = wrapper.predict_proba(ASKED), wrapper.get_booster().inplace_predict(ASKED)
    assert not np.array_equal(at_best[:, 1], whole)
    with opened(saved(wrapper, tmp_path / "wrapper.ubj")) as model:
        check(model, "probabilities", ASKED, at_best)
        assert f"stopping at round {wrapper.best_iteration + 1}" in model.description
    with opened(saved(wrapper.get_booster(), tmp_path / "booster.ubj")) as model:
        check(model, "probabilities", ASKED, whole)

    stop = [lightgbm.early_stopping(3, verbose=False)]
    wrapper = lightgbm.LGBMClassifier(n_jobs=1, verbose=-1)
    wrapper.fit(X, BINARY, eval_X=noise[0][0], eval_y=noise[0][1], callbacks=stop)
    with opened(saved(wrapper.booster_, tmp_path / "wrapper.txt"), threads=2) as model:
        check(model, "probabilities", ASKED, wrapper.predict_proba(ASKED))


@pytest.mark.parametrize("attribute", [{"missing": "-999"}, {"scikit_learn": json.dumps({"missing": -999})}])
def test_a_missing_value_that_the_file_names(attribute, tmp_path):
    booster = extreme(rows=np.nan_to_num(X, nan=-999), data={"missing": -999})
    booster.set_attr(**attribute)
    expected = booster.inplace_predict(ASKED, missing=-999)
    assert not np.array_equal(expected, booster.inplace_predict(ASKED))
    with opened(saved(booster, tmp_path / "m.json")) as model:
        check(model, "probabilities", ASKED, expected)
