"""The limits that hold whatever the model says."""

import numpy as np

DAILY_LIMIT = 5000


def within_limits(values: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Takes the inputs, the features and the risk. Says which rows pass, and why not if they do not."""
    is_positive = values["amount"] > 0
    is_affordable = values["spend_1d"] + values["amount"] <= DAILY_LIMIT
    return is_positive & is_affordable, np.where(is_positive, "over_daily_limit", "bad_amount")
