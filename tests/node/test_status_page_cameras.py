"""What the status page shows of a camera, in a real browser."""

import os

import pytest
from playwright.sync_api import expect

from tests.node import test_status_page
from tests.node.test_status_page import HTML_NAME
from tests.support.cameras import camera, video
from tests.support.models import python_model
from tests.support.node import serving, wait_for

browser, visit = test_status_page.browser, test_status_page.visit

KEY = {"Authorization": "Bearer sesame"}
FINDER = """
    import numpy as np

    class Model:
        inputs = {"pixels": ("FP32", [-1, 3, 8, 8]), "name": ("BYTES", [-1])}
        outputs = {"boxes": ("FP32", [-1, -1, 4]), "labels": ("BYTES", [-1, -1])}

        def predict(self, inputs):
            names = inputs["name"][:, None]
            return {"boxes": np.full((len(names), 1, 4), [200, 100, 600, 300], np.float32), "labels": names}
"""
PIPELINE = """
[models.finder]
path = "finder.py"

[pipelines.find]
deadline = "4s"
inputs = { image = "BYTES", name = "BYTES" }
outputs = ["boxes", "labels"]
stages = [
    { name = "resize", budget = "2s", image = { input = "image", size = 8 } },
    { name = "find", budget = "2s", model = "finder" },
]
"""


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    folder = tmp_path_factory.mktemp("find")
    python_model(folder / "finder.py", FINDER)
    video(folder / "a.mp4", frames=2, size=(800, 400), rate=4)
    lines, common = ["loop = true", f'constants = {{ name = "{HTML_NAME}" }}'], {"pipeline": "find"}
    common["fail_safe"] = "{ boxes = [], labels = [] }"
    tables = camera("line", "a.mp4", *lines, **common) + camera("unread", "finder.py", *lines, **common)
    (folder / "duetime.toml").write_text(PIPELINE + tables)
    with serving("--config", folder / "duetime.toml", env=os.environ | {"DUETIME_API_KEY": "sesame"}) as node:
        yield node


def test_a_picture_is_made_only_for_one_who_asks_and_has_the_key(node):
    def glimpse(headers):
        return node.call("GET", "/status", headers=KEY | headers).json["cameras"][0]["glimpse"]

    wait_for(lambda: (glimpse({"Duetime-Pictures": "line"}) or {}).get("jpeg"))
    assert glimpse({}) is None
    assert node.call("GET", "/status", headers={"Duetime-Pictures": "line"}).status == 401


def test_the_latest_frame_has_its_boxes_and_a_silent_camera_its_reason(node, visit):
    page = visit(node, tolerated="401")
    page.fill("#key", "sesame")
    page.press("#key", "Enter")
    line, unread = page.locator(".camera").first, page.locator(".camera").last
    expect(line.locator(".box")).to_have_text(HTML_NAME)
    expect(line.locator("[data-is=quality]")).to_have_text("Result")
    expect(line.locator("img")).to_have_js_property("naturalWidth", 640)
    frame, box = line.locator("img").bounding_box(), line.locator(".box").bounding_box()
    place = [(box[at] - frame[at]) / frame[side] for at, side in (("x", "width"), ("y", "height"))]
    assert [*place, box["width"] / frame["width"]] == pytest.approx([0.25, 0.25, 0.5], abs=0.01)
    expect(unread.locator("[data-is=state]")).to_have_text("No frames")
    expect(unread.locator("[data-is=quality]")).to_have_text("Fail-safe: silent")
    expect(unread.locator("img")).to_be_hidden()
