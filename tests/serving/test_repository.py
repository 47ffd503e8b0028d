import os
import tempfile
from pathlib import Path

import pytest

from duetime.config.settings import ModelSettings, Source
from duetime.errors import SetupError
from duetime.serving.repository import Repository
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
    desired = Repository(Source(str(path), ModelSettings(), name) for path in paths).scan()
    return [each.candidates[0] for each in desired.values()]


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    root = tmp_path_factory.mktemp("repository")
    for good in ("latest/10/model.onnx", "folder/1/model.onnx/model.onnx", "renamed/3/net.onnx"):
        doubler(root / good)
    python_model(root / "python/1/model.py", DOUBLER)
    python_model(root / "backend/1/model.py", "class TritonPythonModel: pass")
    for junk in (
        "latest/9/model.onnx",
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
    assert "notes has no numbered version folder" in node.stderr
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


def desire(folder, **own):
    settings, traffic = Source("", ModelSettings()).layered({"max_batch": 1, "priority": 1}, own)
    (desired,) = Repository([Source(str(folder), settings, None, traffic, own)]).scan().values()
    return desired


def test_the_folders_own_file_beats_its_table_which_beats_tritons_file_which_beats_the_flags(tmp_path):
    doubler(tmp_path / "1/model.onnx")
    (tmp_path / "config.pbtxt").write_text(
        "max_batch_size: 2 instance_group { count: 2 } dynamic_batching { max_queue_delay_microseconds: 2 }"
    )
    (tmp_path / "duetime.toml").write_text("instances = 4")
    settings = desire(tmp_path, window_ns=3, instances=3).candidates[0].settings
    assert (settings.priority, settings.max_batch, settings.window_ns, settings.instances) == (1, 2, 3, 4)


@pytest.mark.parametrize(
    ("policy", "served"),
    [
        ("", ["10"]),
        ("version_policy { latest { num_versions: 2 } }", ["10", "2"]),
        ("version_policy { all {} }", ["10", "2", "1"]),
        ("version_policy { specific { versions: [1, 7] } }", ["1"]),
    ],
)
def test_tritons_version_policy_chooses_the_versions(tmp_path, policy, served):
    for version in (1, 2, 10):
        doubler(tmp_path / f"{version}/model.onnx")
    (tmp_path / "config.pbtxt").write_text(policy)
    desired = desire(tmp_path)
    assert [found.version for found in desired.candidates[: desired.count]] == served


def test_only_a_change_to_the_models_own_files_changes_its_stamp(tmp_path):
    doubler(tmp_path / "1/model.onnx")
    before = desire(tmp_path)
    for scratch in ("__pycache__/model.pyc", ".model.onnx.part", "run.log"):
        (tmp_path / "1" / scratch).parent.mkdir(exist_ok=True)
        (tmp_path / "1" / scratch).touch()
    assert desire(tmp_path) == before and not before.candidates[0].has_changed()
    python_model(tmp_path / "1/weights/part.bin", "")
    assert desire(tmp_path) != before and before.candidates[0].has_changed()


def test_a_repository_that_vanishes_whole_keeps_its_models(tmp_path):
    doubler(tmp_path / "mount/score/1/model.onnx")
    repository = Repository([Source(str(tmp_path / "mount"), ModelSettings())])
    (tmp_path / "mount").rename(tmp_path / "elsewhere")
    assert "cannot read" in repository.scan()["score"].problem


def test_a_name_that_is_taken_later_stays_with_its_first_model(tmp_path):
    (tmp_path / "repository").mkdir()
    paths = (tmp_path / "repository", doubler(tmp_path / "score.onnx"))
    repository = Repository(Source(str(path), ModelSettings()) for path in paths)
    doubler(tmp_path / "repository/score/5/model.onnx")
    desired = repository.scan()["score"]
    assert desired.candidates[0].version == "1" and "would both be served" in desired.notes[0]


def test_a_mount_that_drops_keeps_its_models(tmp_path):
    if not Path("/dev/shm").is_dir() or Path("/dev/shm").stat().st_dev == tmp_path.stat().st_dev:
        pytest.skip("it needs a second file system")
    doubler(tmp_path / "mounted/score/1/model.onnx")
    (tmp_path / "models").symlink_to("mounted")
    repository = Repository([Source(str(tmp_path / "models"), ModelSettings())])
    with tempfile.TemporaryDirectory(dir="/dev/shm") as beneath:
        (tmp_path / "models").unlink()
        (tmp_path / "models").symlink_to(beneath)
        assert "cannot read" in repository.scan()["score"].problem


def test_a_file_that_has_its_size_but_not_its_content_is_waited_for(tmp_path):
    doubler(tmp_path / "1/model.onnx")
    (found,), weights = desire(tmp_path).candidates, tmp_path / "1/weights"
    weights.write_bytes(bytes(2**20))
    assert not found.is_being_filled()
    os.truncate(weights, 2**24)
    if weights.stat().st_blocks * 512 >= 2**24:
        pytest.skip("this file system has no sparse files")
    assert found.is_being_filled()
    os.utime(weights, (0, 0))
    assert not found.is_being_filled()


def test_settings_behind_a_broken_link_are_unreadable_and_not_absent(tmp_path):
    doubler(tmp_path / "m/1/model.onnx")
    (tmp_path / "m/duetime.toml").symlink_to(tmp_path / "unmounted")
    desired = Repository([Source(str(tmp_path), ModelSettings())]).scan()["m"]
    assert "duetime.toml" in desired.problem
