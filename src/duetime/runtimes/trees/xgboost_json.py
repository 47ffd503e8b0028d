"""Reads and checks an XGBoost model, from the JSON that the library writes of it. This runs in the trial."""

import json
from itertools import pairwise
from typing import Any

from duetime.errors import quoted
from duetime.runtimes.trees.facts import Facts, Label, Unusable, check_tree, damaged


def read_facts(text: bytes, saved_by: list[int]) -> Facts:
    learner = json.loads(text, object_hook=_checked)["learner"]
    sizes, attributes = learner["learner_model_param"], learner["attributes"]
    booster, objective = learner["gradient_booster"], learner["objective"]["name"]
    model = booster.get("gbtree", booster)["model"]
    width, names = int(sizes["num_feature"]), learner.get("feature_names", [])
    groups = max(int(sizes["num_class"]), int(sizes.get("num_target", 1)))
    if any(not 0 <= group < groups for group in model.get("tree_info", ())):
        raise damaged("a tree belongs to no output")
    if max(model.get("trees", ()), default=0) > width:
        raise damaged("a tree has more features than the model")
    wrapper = json.loads(attributes.get("scikit_learn", "{}"))
    is_linear = booster["name"] == "gblinear"
    is_dart = "weight_drop" in booster or "weight_drop" in model
    # Unlike Booster.predict, the scikit-learn classes stop at the best round, and round a dart model's sum
    # as predicting in place does.
    is_wrapped = "scikit_learn" in attributes
    stops_early = is_wrapped and "best_iteration" in attributes and not is_linear
    stored = enumerate(model.get("cats", {}).get("enc", ()))
    return Facts(
        width,
        names,
        {
            column: _labels(entry, names[column] if names else f"f{column}", saved_by)
            for column, entry in stored
            if entry["values"] or len(entry.get("offsets", ())) > 1
        },
        objective,
        len(model.get("trees", ())),
        objective in ("binary:logistic", "multi:softprob"),
        classes=int(sizes["num_class"]),
        rounds=int(attributes["best_iteration"]) + 1 if stops_early else 0,
        missing=_missing(attributes.get("missing", wrapper.get("missing"))),
        is_linear=is_linear,
        in_place=not is_linear and (is_wrapped or not is_dart),
    )


def _checked(node: dict[str, Any]) -> Any:
    """A tree is checked as soon as it is parsed, and only its width is kept."""
    if "left_children" not in node:
        return node
    width = int(node["tree_param"]["num_feature"])
    check_tree(node["left_children"], node["right_children"], node["split_indices"], width)
    if "leaf_weights" in node:  # leaves that are vectors, each numbered in the place of its right child
        leaves = len(node["leaf_weights"]) // int(node["tree_param"]["size_leaf_vector"])
        children = zip(node["left_children"], node["right_children"], strict=True)
        if not all(0 <= right < leaves for left, right in children if left == -1):
            raise damaged("a tree's leaves do not match it")
    return width


def _missing(stored: Any) -> str:
    try:
        return "NaN" if stored is None else repr(float(stored))
    except ValueError:
        raise Unusable(f"has the attribute missing={quoted(stored)}; set it to a number") from None


def _labels(entry: dict[str, Any], name: str, saved_by: list[int]) -> list[Label]:
    if "offsets" not in entry:
        return list(entry["values"])
    data = bytes(value & 0xFF for value in entry["values"])
    if not data.isascii() and saved_by < [3, 4]:  # it counts characters, and then keeps as many bytes
        raise Unusable(
            f"has lost part of the categories of {quoted(name)}, as XGBoost before 3.4 does when a label is "
            "not ASCII; train it with a later XGBoost, or on labels that are ASCII"
        )
    return [data[start:end].decode() for start, end in pairwise(entry["offsets"])]
