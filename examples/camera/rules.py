"""What the line does about the things in a frame."""

import numpy as np


def reject(values: dict[str, np.ndarray]) -> np.ndarray:
    """Takes a row of labels for each frame. Says which frames show a faulty part."""
    return (values["labels"] == b"faulty").any(axis=1)
