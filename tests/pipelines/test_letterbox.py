import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from duetime.config.built_in_stages import read_image
from duetime.errors import SetupError
from duetime.pipelines.built_in.image import MAX_IMAGE_SIDE, ImageRuntime
from duetime.pipelines.built_in.placement import Placement
from duetime.tensors import object_tensor
from tests.pipelines.test_image import SMALL, saved, tiled

pytestmark = pytest.mark.filterwarnings("error")

LEVELS = {"datatype": "uint8", "layout": "hwc"}


def run(*files, **table):
    runtime = ImageRuntime(read_image({"input": "image", "fit": "letterbox"} | table, "image", None))
    outputs = runtime.run({"image": object_tensor(files, (-1,))})
    assert outputs.keys() == runtime.signature.outputs.keys()
    assert all(runtime.signature.outputs[name].accepts(each.shape) for name, each in outputs.items())
    return outputs


def with_opencv(frame, size, top_left):
    """By the rules of Ultralytics' LetterBox, or of YOLOX's preproc."""
    sides = np.array(frame.shape[1::-1])
    inner = (np.floor if top_left else np.rint)(sides * min(size / sides)).astype(int)
    left, top = (0, 0) if top_left else np.rint((size - inner) / 2 - 0.1).astype(int)
    right, bottom = size - inner - (left, top)
    resized = cv2.resize(frame, inner, interpolation=cv2.INTER_LINEAR)
    return cv2.copyMakeBorder(resized, top, bottom, left, right, cv2.BORDER_CONSTANT, value=[114] * 3)


@pytest.mark.parametrize("top_left", [False, True])
def test_it_is_within_a_level_of_opencv(top_left):
    random = np.random.default_rng(0)
    usual = [
        ((1920, 1080), (640, 640)),
        ((720, 1280), (640, 640)),
        ((64, 45), (32, 32)),
        ((64, 64), (64, 64)),
    ]
    for frame_size, size in [
        *usual,
        *((random.integers(40, 900, 2), random.integers(32, 400, 2)) for _ in range(60)),
    ]:
        frame = random.integers(0, 256, (*frame_size[::-1], 3), np.uint8)
        file = saved(Image.fromarray(frame), "PPM")
        (got,) = run(file, size=list(map(int, size)), top_left=top_left, **LEVELS)["pixels"]
        assert np.abs(got.astype(int) - with_opencv(frame, np.array(size), top_left)).max() <= 1, frame_size


def test_a_large_jpeg_is_decoded_whole_as_opencv_does():
    file = saved(tiled(1301, 777), "JPEG")
    frame = cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_COLOR)
    (got,) = run(file, size=160, channels="bgr", **LEVELS)["pixels"]
    assert np.abs(got.astype(int) - with_opencv(frame, np.array([160, 160]), False)).mean() < 0.5


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize(
    "table",
    [
        {"fit": "letterbox"},
        {"fit": "letterbox", "top_left": True},
        {"fit": "stretch"},
        {"fit": "crop", "crop_share": 0.8},
    ],
)
def test_the_placement_leads_back_to_the_upright_frame(table, antialias):
    random = np.random.default_rng(1)
    for orientation in range(1, 9):
        width, height = random.integers(300, 700, 2)
        frame = np.zeros((height, width), np.uint8)
        frame[height // 2 - 60 : height // 2 + 20, width // 2 - 10 : width // 2 + 70] = 255
        exif = Image.Exif()
        exif[0x0112] = orientation
        picture = Image.fromarray(frame)
        picture.info["exif"] = exif.tobytes()
        file = saved(picture, exif=exif)
        outputs = run(file, size=[320, 256], placement="back", antialias=antialias, **table, **LEVELS)
        placement, upright = Placement(*outputs["back"][0]), ImageOps.exif_transpose(picture)
        seen = Image.fromarray(outputs["pixels"][0, ..., 0] > 127).getbbox()
        assert placement[:4] == (*upright.size, 320, 256)
        pixel = 1 / min(placement.scale_x, placement.scale_y)
        np.testing.assert_allclose(
            placement.to_frame(np.array([seen]))[0], upright.getbbox(), atol=0.6 * pixel
        )


def test_only_a_letterbox_makes_a_placement_unasked():
    assert list(run(saved(SMALL))) == ["pixels", "placement"]
    for table in {"fit": "crop"}, {"fit": "stretch"}, {"placement": "none"}:
        assert list(run(saved(SMALL), **table)) == ["pixels"]
    assert run()["placement"].shape == (0, 8)


def test_the_padding_is_normalised_like_the_pixels():
    file = saved(Image.new("RGB", (8, 4), (10, 20, 30)), "PPM")
    raw = run(file, size=8, pad=[1, 2, 3], channels="bgr", rescale=False)["pixels"][0]
    assert (
        raw.dtype == np.float32
        and raw[:, :, 0].T.tolist() == [[1, 2, 3]] * 2 + [[30, 20, 10]] * 4 + [[1, 2, 3]] * 2
    )
    normalised = run(file, size=8, mean=0.5, std=[0.5, 0.25, 1], datatype="fp16")["pixels"][0]
    np.testing.assert_allclose(normalised[:, 0, 0], (114 / 255 - 0.5) / np.array([0.5, 0.25, 1]), atol=1e-3)


@pytest.mark.parametrize(("mode", "channels"), [("L", "rgb"), ("L", "grey"), ("RGB", "grey"), ("P", "rgb")])
def test_grey_and_colour_become_each_other(mode, channels):
    picture = SMALL.convert(mode)
    (got,) = run(saved(picture), size=48, channels=channels, **LEVELS)["pixels"]
    assert (got[8:40] == np.atleast_3d(picture.convert("L" if channels == "grey" else "RGB"))).all()


@pytest.mark.parametrize("size", [(1, 1), (MAX_IMAGE_SIDE, 1), (1, MAX_IMAGE_SIDE)])
def test_extreme_proportions_keep_a_pixel(size):
    outputs = run(saved(Image.new("RGB", size, "white"), "PPM"), size=32, **LEVELS)
    assert (outputs["pixels"] == 255).sum() >= 32 * 3 and np.isfinite(outputs["placement"]).all()


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"fit": "crop", "pad": 0}, 'pad needs fit = "letterbox"'),
        ({"fit": "stretch", "top_left": True}, 'top_left needs fit = "letterbox"'),
        ({"pad": 0.5}, "pad: expected a whole number from 0 to 255"),
        ({"pad": [1, 2]}, "pad: expected a number, or one for each of three"),
        ({"pad": [1, 2, 3], "channels": "grey"}, "pad is one number"),
        ({"antialias": False, "interpolation": "bicubic"}, 'needs interpolation = "bilinear"'),
        ({"datatype": "uint8", "rescale": True}, "UINT8 pixels stay from 0 to 255"),
        ({"output": "placement"}, "give them two names"),
    ],
)
def test_mistakes_are_named(table, words):
    with pytest.raises(SetupError, match=words):
        run(**table)
