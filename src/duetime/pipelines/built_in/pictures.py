"""Decodes and resizes one image with Pillow. Import it only once the `image` extra is known to be there."""

import io
import math
import struct

import numpy as np
from PIL import Image, ImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from duetime.config.built_in_settings import ImageSettings
from duetime.errors import Invalid, one_line
from duetime.pipelines.built_in.image_files import RawFrame, bare_file
from duetime.pipelines.built_in.placement import Box, Fitting
from duetime.pipelines.built_in.sampling import sampled
from duetime.tensors import Tensor

# Both shortcuts leave at least this factor to the chosen filter. With less, fine detail changes visibly.
DRAFT_GAP = 2
REDUCING_GAP = 3.0

SAMPLE_SIZE = (640, 480)

_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_ON_ITS_SIDE = (5, 6, 7, 8)
_DAMAGE = (OSError, SyntaxError, ValueError, EOFError, IndexError, TypeError, struct.error)


class Picture:
    """An image of which only the header has been read."""

    def __init__(self, element: bytes) -> None:
        file = bare_file(element)
        self._raw = file if isinstance(file, RawFrame) else None
        if isinstance(file, RawFrame):
            self.width, self.height = file.width, file.height
            return
        self._format, content, self._orientation = file
        # Not Image.open, which would try other decoders, and apply a pixel limit that is not this stage's.
        reader = JpegImageFile if self._format == "JPEG" else PngImageFile
        try:
            self._file: ImageFile.ImageFile = reader(io.BytesIO(content))
        except _DAMAGE as error:
            raise self._unreadable(error) from None
        self._file.decodermaxblock = len(content)  # one call, and so one wait for the GIL
        self.width, self.height = self._turned(*self._file.size)

    def pixels(self, fitting: Fitting, settings: ImageSettings) -> Tensor:
        """UINT8, of shape [height, width, channels], in RGB or grey. It can be called once."""
        mode = "L" if settings.channels == "grey" else "RGB"
        if settings.antialias:
            image = self._filtered(fitting, settings.interpolation)
        else:
            pixels = sampled(self._frame(), fitting.part, fitting.size)
            if pixels.shape[2] == len(mode):
                return pixels
            image = Image.fromarray(pixels if mode == "L" else pixels[..., 0])
        return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))

    def _frame(self) -> Tensor:
        if self._raw:
            return np.frombuffer(self._raw.rgb, np.uint8).reshape(self.height, self.width, 3)
        return np.atleast_3d(np.asarray(self._decoded()))

    def _filtered(self, fitting: Fitting, interpolation: str) -> Image.Image:
        box = fitting.part
        if self._raw:
            image = Image.frombytes("RGB", (self.width, self.height), self._raw.rgb)
        else:
            scale = 1 if interpolation == "nearest" else self._draft(box, fitting.size)
            image = self._decoded()
            left, top, right, bottom = (edge / scale for edge in box)
            # A draft rounds its size up, and a turn may bring that sliver to the left or the top.
            x = image.width - self.width / scale if self._orientation in (2, 3, 6, 7) else 0
            y = image.height - self.height / scale if self._orientation in (3, 4, 7, 8) else 0
            box = left + x, top + y, min(right + x, image.width), min(bottom + y, image.height)
        return image.resize(fitting.size, Image.Resampling[interpolation.upper()], box, REDUCING_GAP)

    def _decoded(self) -> Image.Image:
        try:
            self._file.load()
            image = _opaque(self._file)
            if self._orientation in _TO_UPRIGHT:
                image = image.transpose(_TO_UPRIGHT[self._orientation])
        except _DAMAGE as error:
            raise self._unreadable(error) from None
        return image

    def _draft(self, box: Box, size: tuple[int, int]) -> int:
        """Have a JPEG decoded at a half, a quarter or an eighth of its size. Returns the divisor."""
        spare = min((box[2] - box[0]) / size[0], (box[3] - box[1]) / size[1]) / DRAFT_GAP
        if spare < 2:
            return 1
        width, height = self._file.size
        try:
            draft = self._file.draft(None, (math.ceil(width / spare), math.ceil(height / spare)))
        except _DAMAGE as error:
            raise self._unreadable(error) from None
        return round(width / draft[1][2]) if draft else 1

    def _turned(self, width: int, height: int) -> tuple[int, int]:
        return (height, width) if self._orientation in _ON_ITS_SIDE else (width, height)

    def _unreadable(self, error: Exception) -> Invalid:
        return Invalid(
            f"the {self._format} cannot be decoded ({one_line(error, 100)}); "
            "send the whole file, or save it again"
        )


def _opaque(image: Image.Image) -> Image.Image:
    """In 8-bit grey or RGB, with white behind whatever is transparent."""
    if image.mode.startswith("I"):  # Pillow's own conversion clips 16-bit grey instead of scaling it
        levels = np.asarray(image)
        grey = (levels >> 8).astype(np.uint8)
        if "transparency" in image.info:
            grey[levels == image.info["transparency"]] = 255
        return Image.fromarray(grey)
    if image.has_transparency_data:
        front, back = image.convert("RGBA"), Image.new("RGB", image.size, "white")
        back.paste(front, mask=front)
        return back
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def sample_jpeg(max_pixels: int) -> bytes:
    """A camera's frame, with about as much detail to decode as a photo has."""
    shrink = min(1, math.sqrt(max_pixels / math.prod(SAMPLE_SIZE)))
    width, height = (max(1, int(side * shrink)) for side in SAMPLE_SIZE)
    noise = np.random.default_rng(0).integers(0, 256, (height // 8 + 1, width // 8 + 1, 3), np.uint8)
    file = io.BytesIO()
    Image.fromarray(noise).resize((width, height)).save(file, "JPEG", quality=85)
    return file.getvalue()
