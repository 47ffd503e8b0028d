"""What a file says of its model, in terms that suit both libraries."""

from collections.abc import Sequence

import msgspec

Label = str | int | float | bool


class Unusable(Exception):
    """The message follows the file's name, and says what to do."""


class Facts(msgspec.Struct):
    width: int
    names: list[str]
    """Of the features. Empty if the library made them up."""
    categories: dict[int, list[Label]]
    """For each column whose categories are stored by label, the labels in the order of their codes."""
    objective: str
    trees: int
    gives_probabilities: bool
    outputs: int = 0
    """The numbers that the library gives for a row, as the trial found."""
    classes: int = 0
    rounds: int = 0
    """Those that count, if early stopping left more in the file."""
    missing: str = "NaN"
    """The number that stands for a missing value, beside NaN."""
    is_linear: bool = False
    in_place: bool = True
    """Whether XGBoost is to predict without a DMatrix."""


def damaged(cause: str) -> Unusable:
    return Unusable(f"is damaged or cut short ({cause}); copy or save it again")


def check_tree(left: Sequence[int], right: Sequence[int], features: Sequence[int], width: int) -> None:
    """The libraries trust these indices: a wrong one would crash or hang the first request to reach it.

    A node whose left child is -1 is a leaf.
    """
    waiting, seen = [0], {0}
    while waiting:
        if left[node := waiting.pop()] == -1:
            continue
        if not 0 <= features[node] < width:
            raise damaged(f"a tree splits on feature {features[node]} of {width}")
        for child in left[node], right[node]:
            if child in seen or not 0 < child < len(left):
                raise damaged("a tree's nodes do not join up")
            seen.add(child)
            waiting.append(child)
