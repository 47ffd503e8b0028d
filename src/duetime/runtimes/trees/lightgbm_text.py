"""Reads and checks LightGBM's text format. This runs in the trial."""

import json
import re

from duetime.runtimes.trees.facts import Facts, check_tree, damaged
from duetime.runtimes.trees.lightgbm_categories import place_categories

_CATEGORICAL = 1  # a bit of a node's decision_type
_LABELS = "pandas_categorical:"


def read_model(content: bytes) -> tuple[bytes, Facts]:
    """The text to give the library, and what it says."""
    lines = [line.strip(b" \t").decode(errors="replace") for line in content.strip().splitlines()]
    body, ended, tail = "\n".join(lines).partition("\nend of trees")
    if not ended:
        raise damaged("its trees have no end")
    head, *trees = map(_fields, body.split("\nTree="))
    if "tree_sizes" in head and len(head["tree_sizes"].split()) != len(trees):
        raise damaged("it has another number of trees than it lists")
    width, names = int(head["max_feature_idx"]) + 1, head["feature_names"].split(" ")
    if int(head["num_class"]) != int(head.get("num_tree_per_iteration", head["num_class"])):
        raise damaged("its trees do not match its classes")
    objective, *options = head.get("objective", "custom").split()
    if any(each.startswith("num_class:") and each != f"num_class:{head['num_class']}" for each in options):
        raise damaged("its objective does not match its classes")
    for tree in trees:
        _check(tree, width)
    declared = re.search(r"^\[categorical_feature: ([\d,]+)\]$", tail, re.MULTILINE)
    categories = place_categories(
        _label_lists(tail),
        names,
        head["feature_infos"].split(" "),
        {int(column) for column in declared[1].split(",")} if declared else set(),
    )
    is_named = names != [f"Column_{column}" for column in range(width)]
    is_classifier = objective in ("binary", "multiclass", "multiclassova")
    facts = Facts(
        width, names if is_named or categories else [], categories, objective, len(trees), is_classifier
    )
    # The sizes are in bytes, so edited spacing makes them wrong. Without them it reads the trees in turn.
    return (re.sub(r"\ntree_sizes=.*", "", body, count=1) + "\nend of trees\n").encode(), facts


def _fields(block: str) -> dict[str, str]:
    return dict(line.partition("=")[::2] for line in block.split("\n"))


def _label_lists(tail: str) -> list[list[str | int | float | bool]]:
    """They are on the last line, so a file that has lost its end would be served as one that has none."""
    last = tail.rpartition("\n")[2]
    if last.startswith(_LABELS):
        return json.loads(last.removeprefix(_LABELS)) or []
    if last != "end of parameters":
        raise damaged("it ends too soon")
    return []


def _check(tree: dict[str, str], width: int) -> None:
    def numbers(key: str) -> list[int]:
        return [int(each) for each in tree.get(key, "").split()]

    leaves = int(tree["num_leaves"])
    if len(tree["leaf_value"].split()) != leaves or not all(0 <= f < width for f in numbers("leaf_features")):
        raise damaged("a tree's leaves do not match it")
    if leaves == 1:
        return
    splits, thresholds = leaves - 1, tree["threshold"].split()
    left, right, features, kinds = map(
        numbers, ("left_child", "right_child", "split_feature", "decision_type")
    )
    if any(len(each) != splits for each in (left, right, features, kinds, thresholds)):
        raise damaged("a tree lacks some of its nodes")
    if max(*left, *right) >= splits:
        raise damaged("a tree's nodes do not join up")
    # Leaves are numbered apart, from -1 downwards. Here they follow the splits.
    left, right = ([child if child >= 0 else splits + ~child for child in side] for side in (left, right))
    check_tree(left + [-1] * leaves, right, features, width)
    bounds, sets = numbers("cat_boundaries"), int(tree["num_cat"])
    used = [float(each) for each, kind in zip(thresholds, kinds, strict=True) if kind & _CATEGORICAL]
    if used and not (
        all(0 <= each < sets for each in used)
        and len(bounds) == sets + 1
        and bounds == sorted(bounds)
        and (bounds[0], bounds[-1]) == (0, len(numbers("cat_threshold")))
    ):
        raise damaged("a tree's categories do not match it")
