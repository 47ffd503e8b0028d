"""Small models, trained by the libraries themselves, and the rows to ask them about."""

import lightgbm
import numpy as np
import pandas as pd
import xgboost

ROWS = 600
_random = np.random.default_rng(0)


def _with_gaps(values):
    return np.where(_random.random(values.shape) < 0.1, np.nan, values)


X = np.column_stack([_with_gaps(_random.normal(size=(ROWS, 3))), _random.integers(0, 6, ROWS)])
SCORE = np.nansum(X[:, :3], axis=1) + 2 * np.isin(X[:, 3], (1, 4)) + 2 * np.isnan(X[:, 0])
BINARY, CLASSES = (SCORE > 1).astype(int), np.digitize(SCORE, (0, 1.5))
NAMES = ["amount", "days open", "age", "kind"]
ODD = np.array([[np.nan] * 4, [0, -0.0, 1e-36, -1], [-999, 1, -999, 77], [1e30, -1e30, 0, 2.5]])
ASKED = np.concatenate([X[:40], ODD])
ENDLESS = np.array([[np.inf, -np.inf, 0, 1], [1e300, 0, np.inf, 1]])

PAYMENTS = pd.DataFrame(
    {
        "amount paid": X[:, 0],
        "country": pd.Categorical(_random.choice(["US", "DE", "", "FR", None], ROWS), ["US", "DE", "", "FR"]),
        "visits": _random.integers(0, 9, ROWS),
        "tier": pd.Categorical(_random.choice(["low", "mid", "top"], ROWS), ordered=True),
        "mcc": pd.Categorical(_random.choice([5411, 5812, 7995], ROWS)),
        "is_new": _random.random(ROWS) < 0.5,
    }
)
RISK = (
    PAYMENTS["amount paid"].fillna(1)
    + PAYMENTS.country.isin(["DE", ""])
    - PAYMENTS.country.isna()
    + (PAYMENTS.tier == "mid")
    + (PAYMENTS.mcc == 7995)
    + PAYMENTS.is_new
)
IS_FRAUD = (RISK > 1.5).astype(int)


def records(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def light(labels=BINARY, rows=X, rounds=8, data=None, **parameters):
    parameters = {
        "objective": "binary",
        "verbose": -1,
        "num_threads": 1,
        "min_data_per_group": 5,
    } | parameters
    return lightgbm.train(parameters, lightgbm.Dataset(rows, labels, **data or {}), rounds)


def extreme(labels=BINARY, rows=X, rounds=8, data=None, **parameters):
    matrix = xgboost.DMatrix(rows, labels, enable_categorical=True, nthread=1, **data or {})
    return xgboost.train({"objective": "binary:logistic", "nthread": 1} | parameters, matrix, rounds)


def saved(model, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    model.save_model(path)
    return path


def both(probabilities):
    return np.column_stack([1 - probabilities, probabilities])


def assert_same(got, expected):
    np.testing.assert_array_equal(got, expected, strict=True)
