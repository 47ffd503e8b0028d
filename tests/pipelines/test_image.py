import base64
import io
import struct
import sys
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_image

from duetime.config.built_in_settings import ImageSettings
from duetime.errors import Invalid, SetupError, TooLarge
from duetime.pipelines.built_in import image, image_files
from duetime.pipelines.built_in.image import ImageRuntime
from duetime.tensors import object_tensor

pytestmark = pytest.mark.filterwarnings("error")  # a warning would reach the log once for each bad file

# By danielbuechele, CC BY 2.0, as shipped with scikit-learn. It is 640x427, with much fine detail.
PHOTO = Image.fromarray(load_sample_image("china.jpg"))
SMALL = PHOTO.resize((48, 32))


def saved(picture, format="PNG", **options):
    file = io.BytesIO()
    picture.save(file, format, **options)
    return file.getvalue()


def run(*files, **settings):
    runtime = ImageRuntime(ImageSettings("image", **settings))
    output = runtime.run({"image": object_tensor(files, (-1,))})["pixels"]
    assert runtime.signature.outputs["pixels"].accepts(output.shape) and output.flags.c_contiguous
    return output


def levels(file, **settings):
    return run(file, datatype="UINT8", layout="hwc", **settings)[0].astype(int)


def plainly(file, side=224, share=1.0, filter="bilinear"):
    """Decode it all, resize the shorter side, and crop the centre."""
    picture = ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGB")
    size = [int(side / share) * each // min(picture.size) for each in picture.size]
    left, top = (round((each - side) / 2) for each in size)
    whole = np.asarray(picture.resize(size, Image.Resampling[filter.upper()]))
    return whole[top : top + side, left : left + side].astype(int)


def tiled(width, height):
    return Image.fromarray(np.tile(PHOTO, (height // 427 + 1, width // 640 + 1, 1))[:height, :width])


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def claiming(width, height):
    """A PNG with only a header's worth of truth in it."""
    file = saved(SMALL)
    return file[:8] + chunk(b"IHDR", struct.pack(">II", width, height) + file[24:29]) + file[33:]


@pytest.mark.parametrize("filter", ["bilinear", "bicubic", "lanczos"])
@pytest.mark.parametrize(("size", "share"), [((640, 480), 1), ((301, 640), 0.875), ((97, 61), 0.95)])
def test_it_is_within_two_levels_of_resizing_and_then_cropping(size, share, filter):
    file = saved(tiled(*size), "JPEG")
    got = levels(file, crop_share=share, interpolation=filter)
    assert np.abs(got - plainly(file, 224, share, filter)).max() <= 2


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
@pytest.mark.parametrize("side", [224, 56])
def test_the_shortcuts_for_large_frames_move_a_pixel_by_under_a_level_on_average(format, side):
    file = saved(tiled(1920, 1080), format, compress_level=1, quality=90)
    error = np.abs(levels(file, size=(side, side)) - plainly(file, side))
    assert error.mean() < 1 and error.max() <= 12


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("format", "size"), [("PNG", (90, 60)), ("JPEG", (90, 60)), ("JPEG", (801, 601))])
def test_exif_orientation_is_applied(orientation, format, size):
    exif = Image.Exif()
    exif[0x0112], exif.endian = orientation, "<>"[orientation % 2]
    file = saved(tiled(*size), format, exif=exif)
    assert np.abs(levels(file, size=(32, 32)) - plainly(file, 32)).mean() < 1


@pytest.mark.parametrize(
    "exif", [b"Exif\0\0", b"Exif\0\0II*\0\xff\xff\xff\xff", b"Exif\0\0MM\0*\0\0\0\x08\xff\xff"]
)
def test_damaged_exif_counts_as_upright(exif):
    assert (levels(saved(SMALL, "JPEG", exif=exif)) == levels(saved(SMALL, "JPEG"))).all()


def test_channels_layout_and_normalisation():
    file, mean, std = saved(SMALL), (0.4, 0.5, 0.6), (0.2, 0.3, 0.25)
    same = {"size": SMALL.size, "mean": mean, "std": std}
    rgb, bgr = np.asarray(SMALL) / 255, np.asarray(SMALL)[..., ::-1] / 255
    np.testing.assert_allclose(run(file, **same)[0], ((rgb - mean) / std).transpose(2, 0, 1), atol=1e-6)
    half = run(file, file, channels="bgr", layout="hwc", datatype="FP16", **same)
    assert half.dtype == np.float16
    np.testing.assert_allclose(half[1], (bgr - mean) / std, atol=2e-3)
    assert (levels(file, size=SMALL.size, channels="grey")[..., 0] == SMALL.convert("L")).all()
    stretched = levels(file, size=(10, 30), fit="stretch", interpolation="nearest")
    assert (stretched == SMALL.resize((10, 30), Image.Resampling.NEAREST)).all()


@pytest.mark.parametrize(
    ("mode", "format", "options"),
    [
        *((mode, "PNG", {}) for mode in ("1", "L", "LA", "P", "RGBA")),
        *((mode, "JPEG", {}) for mode in ("L", "CMYK")),
        ("RGB", "JPEG", {"progressive": True}),
        ("RGB", "JPEG", {"keep_rgb": True}),
        (
            "RGB",
            "JPEG",
            {"restart_marker_rows": 1, "comment": b"\xff\xda" * 200, "icc_profile": bytes(10**5)},
        ),
        ("RGB", "MPO", {"save_all": True, "append_images": [PHOTO]}),
        ("RGB", "PNG", {"save_all": True, "append_images": [ImageOps.invert(SMALL)]}),
    ],
)
def test_every_kind_of_file_gives_its_colours(mode, format, options):
    file = saved(SMALL.convert(mode), format, **options)
    assert np.abs(levels(file, size=(16, 16)) - plainly(file, 16)).max() <= 1


@pytest.mark.parametrize(
    "header", [b"P6\n48 32\n255\n", b"P6 48\t32 255 ", b"P6\r\n# GIMP\r\n48 32\r\n255\n"]
)
def test_a_ppm_gives_what_a_png_does(header):
    for file in (ppm := header + SMALL.tobytes()), base64.b64encode(ppm):
        assert (levels(file, size=(20, 20)) == levels(saved(SMALL), size=(20, 20))).all()


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        (b"P6\n2 1\n255\n" + bytes(5), "is 2x1 and has 5 bytes"),
        (b"P6\n2 1\n255\n" + bytes(8), "is 2x1 and has 8 bytes"),
        (b"P6\n0 1\n255\n", "is 0x1"),
        (b"P6\n1 1\n65535\n" + bytes(6), "8 bits a channel"),
        (b"P6\n-1 1\n255\n" + bytes(3), "damaged or cut short"),
        (b"P6\n" + b"#" * 10**6, "damaged or cut short"),
    ],
    ids=range(6),
)
def test_a_bad_ppm_is_invalid(file, cause):
    with pytest.raises(Invalid, match=f"row 0: the PPM.* {cause}"):
        run(file)


def test_sixteen_bit_grey_is_scaled_and_not_clipped():
    file = saved(Image.fromarray(np.array([[0, 0x4000, 0xFFFF, 7]], np.uint16)), transparency=7)
    assert levels(file, size=(4, 1))[0, :, 0].tolist() == [0, 64, 255, 255]


def test_what_is_transparent_is_white():
    rgba = Image.fromarray(np.array([[[9, 9, 9, 0], [0, 0, 0, 128], [9, 9, 9, 255]]], np.uint8))
    palette = Image.fromarray(np.array([[0, 1, 2]], np.uint8))
    palette.putpalette([9, 9, 9, 0, 0, 0, 9, 9, 9])
    for file in saved(rgba), saved(palette, transparency=bytes([0, 128, 255])):
        assert levels(file, size=(3, 1))[0, :, 0].tolist() == [255, 127, 9]


@pytest.mark.parametrize("fit", ["crop", "stretch"])
@pytest.mark.parametrize("size", [(1, 1), (image.MAX_IMAGE_SIDE, 1), (1, image.MAX_IMAGE_SIDE)])
@pytest.mark.parametrize("format", ["PNG", "JPEG"])
def test_extreme_proportions(size, fit, format):
    assert (levels(saved(Image.new("L", size, 128), format), fit=fit) == 128).all()


@pytest.mark.parametrize(
    "as_text",
    [
        base64.b64encode,
        base64.encodebytes,
        lambda file: base64.urlsafe_b64encode(file).rstrip(b"="),
        lambda file: b"data:image/jpeg;base64," + base64.b64encode(file),
    ],
)
@pytest.mark.parametrize("format", ["PNG", "JPEG"])
def test_a_file_may_come_as_text(as_text, format):
    file = saved(SMALL, format)
    assert (levels(as_text(file)) == levels(file)).all()


@pytest.mark.parametrize(
    "file", [b"", b"https://example.com/a.jpg", b"data:,", b"abcd", saved(SMALL, "GIF"), saved(SMALL, "TIFF")]
)
def test_anything_else_is_invalid(file):
    with pytest.raises(Invalid, match="'image', row 1: expected a JPEG, PNG or binary PPM"):
        run(saved(SMALL), file)


@pytest.mark.parametrize("options", [{}, {"format": "JPEG"}, {"format": "JPEG", "progressive": True}])
def test_a_file_cut_short_is_invalid_and_a_damaged_one_raises_nothing_else(options):
    file, random = saved(SMALL, **options), np.random.default_rng(0)
    runtime = ImageRuntime(ImageSettings("image", size=(8, 8), max_pixels=10**5))
    for length in range(8, len(file) - 8, 7):
        with pytest.raises(Invalid, match=r"row 0: .*send the whole file"):
            runtime.run({"image": object_tensor([file[:length]], (1,))})
    for _ in range(500):
        damaged = np.frombuffer(file, np.uint8).copy()
        damaged[random.integers(0, 700, 2)] = random.integers(0, 256, 2)
        try:
            runtime.run({"image": object_tensor([damaged.tobytes()], (1,))})
        except (Invalid, TooLarge) as error:
            assert "row 0" in str(error)


def test_limits_are_checked_from_the_headers():
    assert len(run(saved(SMALL), max_pixels=48 * 32)) == 1
    with pytest.raises(TooLarge, match=r"row 0: the image is 48x32.*raise max_pixels"):
        run(saved(SMALL, "JPEG"), max_pixels=48 * 32 - 1)
    with pytest.raises(TooLarge, match=r"row 0: the image is 48x32.*raise max_pixels"):
        run(saved(SMALL, "PPM"), max_pixels=48 * 32 - 1)
    with pytest.raises(TooLarge, match="is 60000x60000"):
        run(claiming(60_000, 60_000))
    with pytest.raises(TooLarge, match="a side may be at most"):
        run(claiming(1, image.MAX_IMAGE_SIDE + 1))
    with pytest.raises(TooLarge, match="row 16: the images so far"):
        run(*[claiming(4096, 4096)] * 17)
    with pytest.raises(TooLarge, match="send at most 445 in one request"):
        run(*[b""] * 446)
    with pytest.raises(SetupError, match="lower size"):
        run(size=(8192, 8192))


def test_png_text_is_never_inflated():
    file, bomb = saved(SMALL), chunk(b"zTXt", b"note\0\0" + zlib.compress(bytes(2**24)))
    assert (levels(file[:33] + bomb * 100 + file[33:-12] + bomb + file[-12:]) == levels(file)).all()


def test_a_file_of_endless_parts_is_too_large():
    png, jpeg, progressive = saved(SMALL), saved(SMALL, "JPEG"), saved(SMALL, "JPEG", progressive=True)
    last_scan = progressive[progressive.rindex(b"\xff\xda") : -2]
    for parts, file in {
        "chunks": png[:33] + chunk(b"tEXt", b"a\0b") * image_files.MAX_PNG_CHUNKS + png[33:],
        "segments": jpeg[:2] + b"\xff\xfe\0\2" * image_files.MAX_JPEG_SEGMENTS + jpeg[2:],
        "tables": jpeg[:2] + (b"\xff\xdb\xff\xff" + bytes(2**16 - 3)) * 2 + jpeg[2:],
        "scans": progressive[:-2] + last_scan * image_files.MAX_JPEG_SCANS + progressive[-2:],
    }.items():
        with pytest.raises(TooLarge, match=parts):
            run(file)
    assert (levels(jpeg + b"\xff\xda" * 1000) == levels(jpeg)).all()  # as a phone's video may hold


def test_pillows_own_pixel_limit_is_neither_used_nor_changed(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert len(run(saved(SMALL), saved(SMALL, "JPEG"))) == 2 and Image.MAX_IMAGE_PIXELS == 10


@pytest.mark.parametrize("max_pixels", [1, 1000, 25_000_000])
def test_the_sample_runs_whatever_the_limit(max_pixels):
    runtime = ImageRuntime(ImageSettings("image", max_pixels=max_pixels))
    assert runtime.run(runtime.sample)["pixels"].shape == (1, 3, 224, 224) and not runtime.may_run_inline


def test_no_rows_give_no_rows():
    assert run().shape == (0, 3, 224, 224)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL", None)
    with pytest.raises(SetupError, match=r"duetime\[image\]"):
        run()
