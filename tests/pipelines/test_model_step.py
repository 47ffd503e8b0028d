from types import SimpleNamespace

import pytest

from duetime.config.pipeline_settings import ModelCall
from duetime.pipelines.model_step import ModelStep
from duetime.serving.version import Target
from duetime.tensors import Signature, TensorSpec


def classifier(**names):
    return Signature([TensorSpec("x", "FP32", (-1,))], [TensorSpec("scores", "FP32", (-1, 2), **names)])


@pytest.mark.parametrize(
    ("names", "is_followed"),
    [
        ({"classes": ("fraud", "ok")}, True),
        ({}, True),
        ({"classes": ("ok", "fraud")}, False),
        ({"labels": ("ok", "fraud")}, False),
    ],
)
def test_a_version_with_other_classes_is_not_followed(names, is_followed):
    target = Target(SimpleNamespace(signature=classifier(**names), version="2", ready=True), None, "")
    models = SimpleNamespace(find=lambda *_: target, varies=lambda _: False)
    assert ModelStep(ModelCall("m"), models, classifier(classes=("fraud", "ok"))).ready == is_followed
