import base64
import io
import itertools
import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

import duetime
from duetime.config.load import load_settings
from tests.support.cameras import broker, subscribed
from tests.support.node import serving, unavailable

PREPARE = Path(__file__).parents[2] / "examples/camera/prepare.py"
ROUTE = "/v2/models/camera/infer"
INSPECT = "/v2/models/inspect/infer"
CONVEYOR = runpy.run_path(str(PREPARE.with_name("conveyor.py")))
AT_LEISURE = {"Duetime-Deadline": "120s"}
# What timm 1.0.32 on PyTorch 2.13 makes of the sample photo.
LABELS = ["bell cote", "castle", "palace", "monastery", "beacon"]
SCORES = [0.4661, 0.0963, 0.0915, 0.0731, 0.0641]


def prepare(folder, **environment):
    command = [sys.executable, PREPARE, folder]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=280)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("build") / "camera"
    result = prepare(folder)
    if "Cannot download" in result.stderr:
        unavailable(f"the Hugging Face Hub cannot be reached: {result.stderr}")
    assert result.returncode == 0, result.stderr
    return folder


@pytest.fixture(scope="module")
def node(folder):
    with serving("--config", folder / "duetime.toml") as node:
        yield node


def test_boxes_land_on_the_parts_that_were_drawn_and_faulty_ones_are_rejected(node, folder):
    verdicts, width = set(), CONVEYOR["WIDTH"]
    with av.open(folder / "conveyor.mp4") as video, duetime.Client(f"http://{node.address}") as client:
        for number, frame in itertools.islice(enumerate(video.decode(video=0)), 0, None, 5):
            frame.to_image().save(file := io.BytesIO(), "PPM")
            answer = client.infer("inspect", {"frame": [file.getvalue()]}, deadline="120s")
            (reject,), (boxes,), (labels,) = (answer[name] for name in ("reject", "boxes", "labels"))
            drawn = CONVEYOR["parts_in"](number)
            whole = [part for part in drawn if 0 <= part.left <= width - part.width]
            is_on = {part: np.abs(boxes - np.clip(part.box, 0, width)).max(axis=1) <= 3 for part in drawn}
            assert (sum(is_on.values()) == 1).all(), number
            for part in whole:
                assert labels[is_on[part]].tolist() == [b"faulty" if part.is_faulty else b"good"], number
            may, must = (any(part.is_faulty for part in parts) for parts in (drawn, whole))
            assert must <= reject <= may, number
            verdicts.add(reject)
    assert verdicts == {True, False}


def test_the_still_gets_the_answer_in_the_readme(node, folder):
    shown = json.loads(
        re.search(r"```json\n(.*?)```", PREPARE.with_name("README.md").read_text(), re.DOTALL)[1]
    )
    answer = node.post(INSPECT, (folder / "conveyor.jpg").read_bytes(), AT_LEISURE).json
    assert (answer["reject"], sorted(answer["labels"])) == (shown["reject"], sorted(shown["labels"]))
    np.testing.assert_allclose(sorted(answer["boxes"]), sorted(shown["boxes"]), atol=2)


def test_with_a_broker_the_camera_rejects_and_passes_and_ends_on_its_fail_safe(folder, tmp_path):
    config = (folder / "duetime.toml").read_text().split("[models.resnet18]")[0]
    config = re.sub(r'"(\d+)ms"', r'"\g<1>00ms"', config)  # the machine may be busy
    with broker(tmp_path) as mosquitto, subscribed(mosquitto.port, "plant/line/verdict") as verdicts:
        config = config.replace("# mqtt", "mqtt").replace(":1883", f":{mosquitto.port}")
        (folder / "with_broker.toml").write_text(config)
        with serving("--config", folder / "with_broker.toml"):
            rejected = verdicts.next("line", lambda each: each["outputs"]["reject"], since=0, quality="full")
            passed = verdicts.next("line", lambda each: not each["outputs"]["reject"], since=0)
        last = verdicts.next("line", since=0, reason="stopped")
    assert "faulty" in rejected["outputs"]["labels"] and set(passed["outputs"]["labels"]) == {"good"}
    assert last["outputs"] == {"reject": True, "boxes": [], "labels": [], "scores": []}


def test_a_jpeg_gets_the_labels_that_timm_gives(node, folder):
    reply = node.post(ROUTE, (folder / "photo.jpg").read_bytes(), AT_LEISURE | {"Content-Type": "image/jpeg"})
    assert reply.status == 200, reply.body
    assert reply.json == {"labels": LABELS, "scores": pytest.approx(SCORES, abs=0.005)}
    assert {"decode", "classify", "label"} <= set(re.findall(r"(\w+);", reply.headers["Server-Timing"]))


def test_rows_of_base64_in_json_get_their_own_labels(node, folder):
    blank = io.BytesIO()
    Image.new("RGB", (64, 48), "blue").save(blank, "PNG")
    files = [blank.getvalue(), (folder / "photo.jpg").read_bytes()]
    data = [base64.b64encode(file).decode() for file in files]
    reply = node.infer(
        "camera", {"name": "image", "datatype": "BYTES", "shape": [2], "data": data}, deadline="120s"
    )
    assert reply.output("labels")[1].tolist() == LABELS != reply.output("labels")[0].tolist()
    np.testing.assert_allclose(reply.output("scores")[1], SCORES, atol=0.005)


def test_half_a_photo_is_the_callers_mistake(node, folder):
    half = (folder / "photo.jpg").read_bytes()[:50_000]
    reply = node.post(ROUTE, half, AT_LEISURE | {"Content-Type": "image/jpeg"})
    assert reply.status == 400 and re.search("decode.*row 0.*send the whole file", reply.json["error"])


def test_the_preprocessing_is_what_the_model_was_trained_with(folder, monkeypatch):
    monkeypatch.syspath_prepend(PREPARE.parent)
    script = runpy.run_path(str(PREPARE))
    repository, _, revision = script["WEIGHTS"]
    trained = json.loads(script["download"](repository, "config.json", revision).read_text())[
        "pretrained_cfg"
    ]
    pipeline = load_settings([], folder / "duetime.toml").pipelines[-1]
    image = pipeline.stages[0].work
    assert [3, *image.size] == trained["input_size"]
    assert (image.crop_share, image.interpolation) == (trained["crop_pct"], trained["interpolation"])
    assert (list(image.mean), list(image.std)) == (trained["mean"], trained["std"])


def test_only_the_first_run_needs_the_hub(folder, tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
    again = prepare(folder, **offline)
    assert again.returncode == 0 and f"@{folder}/photo.jpg" in again.stdout and ROUTE in again.stdout
    first = prepare(tmp_path / "new", **offline)
    assert first.returncode == 1 and re.fullmatch("Cannot download .*\n", first.stderr)
    assert not list((tmp_path / "new").iterdir())
