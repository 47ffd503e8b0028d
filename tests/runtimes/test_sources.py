import pytest

from duetime.config.settings import ModelSettings, Source
from duetime.errors import SetupError
from duetime.runtimes.sources import find_models
from tests.support.models import doubler, python_model
from tests.support.node import serving, tensor

DOUBLER = """
    class Model:
        inputs = {"x": ("FP32", [-1, 4])}
        outputs = {"y": ("FP32", [-1, 4])}
        def predict(self, inputs):
            return {"y": inputs["x"] * 2}
"""


def find(*paths, name=None):
    return find_models(Source(str(path), ModelSettings(), name) for path in paths)


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    root = tmp_path_factory.mktemp("repository")
    for good in ("latest/10/model.onnx", "folder/1/model.onnx/model.onnx", "renamed/3/net.onnx"):
        doubler(root / good)
    python_model(root / "python/1/model.py", DOUBLER)
    python_model(root / "backend/1/model.py", "class TritonPythonModel: pass")
    for junk in (
        "latest/9/model.onnx",
        "latest/config.pbtxt",
        "broken/1/model.onnx",
        "unsupported/1/model.plan",
        "notes/todo.txt",
        ".git/1/model.onnx",
        "README.md",
    ):
        (root / junk).parent.mkdir(parents=True, exist_ok=True)
        (root / junk).write_text("no model")
    with serving(root) as node:
        yield node


@pytest.mark.parametrize(
    ("name", "version"), [("latest", "10"), ("folder", "1"), ("renamed", "3"), ("python", "1")]
)
def test_a_repository_serves_the_latest_version_of_each_model(node, name, version):
    reply = node.infer(name, tensor("x", [[1, 2, 3, 4]]))
    assert reply.output("y").tolist() == [[2, 4, 6, 8]]
    assert reply.json["model_version"] == version


@pytest.mark.parametrize(
    ("name", "cause"),
    [("broken", "not an ONNX model"), ("unsupported", "it holds model.plan"), ("backend", "Python backend")],
)
def test_a_model_that_cannot_load_says_why_and_holds_back_no_other(node, name, cause):
    reply = node.get(f"/v2/models/{name}")
    assert reply.status == 503 and cause in reply.json["error"]
    assert cause in node.stderr
    assert node.get("/v2/health/ready").status == 200


def test_what_is_passed_over_is_mentioned(node):
    assert "notes is left out" in node.stderr and "config.pbtxt is not read" in node.stderr
    assert ".git" not in node.stderr


def test_one_model_of_a_repository_can_be_named(tmp_path):
    doubler(tmp_path / "score/2/model.onnx")
    assert [(model.name, model.version) for model in find(tmp_path / "score")] == [("score", "2")]
    assert [model.name for model in find(tmp_path / "score", name="risk")] == ["risk"]


def test_a_model_named_by_a_number_does_not_hide_the_rest_of_its_repository(tmp_path):
    for name in ("2024", "score"):
        doubler(tmp_path / name / "1/model.onnx")
    assert [model.name for model in find(tmp_path)] == ["2024", "score"]


def test_two_models_cannot_share_a_name(tmp_path):
    doubler(tmp_path / "repository/score/1/model.onnx")
    with pytest.raises(SetupError, match="would both be served as 'score'"):
        find(tmp_path / "repository", doubler(tmp_path / "score.onnx"))


def test_a_folder_of_loose_files_is_no_repository(tmp_path):
    assert find(tmp_path) == []
    doubler(tmp_path / "score.onnx")
    with pytest.raises(SetupError, match="name a model file"):
        find(tmp_path)
