"""Files as people have them, through a real node whose model is slow to load."""

import textwrap
from types import SimpleNamespace

import av
import numpy as np
import pytest

from tests.support.cameras import COLOUR, EYE, camera, lay_out, pipeline, webhook
from tests.support.node import serving

FIXED = pipeline(shape="40, 24").replace("pipelines.look", "pipelines.fixed")


def film(file, seconds, rotation=0):
    """It is 70x50 as stored, and black but for its top right quarter."""
    pixels = np.zeros((50, 70, 3), np.uint8)
    pixels[:25, 35:] = COLOUR
    with av.open(file, "w") as output:
        stream = output.add_stream("libx264", 1, width=70, height=50, options={"bf": "0"})
        stream.set_display_rotation(rotation)
        for second in seconds:
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts = second
            output.mux(stream.encode(frame))
        output.mux(stream.encode())


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    film(folder / "phone.mp4", [0], rotation=-90)
    film(folder / "pause.mp4", [0, 4])
    film(folder / "break.mp4", [0, 3600])
    (folder / "notes.txt").write_text("Clean the lens on Mondays.\n" * 500)
    with webhook() as hook:
        files = ("phone.mp4", "pause.mp4", "break.mp4", "notes.txt")
        tables = [camera(file.partition(".")[0], file, hook.line) for file in files]
        fixed = camera("fixed", "phone.mp4", hook.line, pipeline="fixed")
        config = lay_out(folder, pipeline(), FIXED, *tables, fixed)
        (folder / "eye.py").write_text(textwrap.dedent(EYE) + "time.sleep(2)\n")
        with serving("--config", config) as node:
            yield SimpleNamespace(node=node, heard=hook.verdicts)


def of_frames(rig, name):
    rig.heard.next(name, since=0, detail="the file has ended")
    return [verdict for verdict in rig.heard.of(name) if verdict["captured_at"]]


def test_a_file_waits_for_its_pipeline_with_fail_safes(rig):
    assert [verdict["quality"] for verdict in of_frames(rig, "phone")] == ["full"]
    assert rig.heard.of("phone")[0]["detail"] == "the file waits for its pipeline to load"


@pytest.mark.parametrize(("name", "size"), [("phone", [50, 70]), ("fixed", [24, 40])])
def test_a_phones_video_is_turned_upright(rig, name, size):
    outputs = of_frames(rig, name)[0]["outputs"]
    assert outputs["size"] == size
    assert outputs["colour"] == pytest.approx(COLOUR, abs=12)  # at the bottom right


@pytest.mark.parametrize("name", ["pause", "break"])
def test_a_file_with_a_gap_is_played_once_to_its_end(rig, name):
    assert 1 <= len(of_frames(rig, name)) <= 2
    assert rig.node.metric("duetime_camera_reconnects_total", camera=name) == 0


def test_a_text_file_is_not_drawn_as_a_video(rig):
    rig.heard.next("notes", since=0, detail="it has no video")
    assert {verdict["quality"] for verdict in rig.heard.of("notes")} == {"fail_safe"}
