"""The check. The node and the FastAPI peer both run this file."""

import numpy as np

MAX_RISK_OVER_LIMIT = 0.5


def within_limits(values: dict[str, np.ndarray]) -> np.ndarray:
    return (values["amount"] <= values["limit_bal"]) | (values["risk"] <= MAX_RISK_OVER_LIMIT)
