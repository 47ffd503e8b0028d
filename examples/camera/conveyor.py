"""Draws a belt that carries steel plates past a camera. Those with a spot of rust are faulty."""

import io
from typing import NamedTuple

import av
import numpy as np
from PIL import Image, ImageDraw

WIDTH, HEIGHT = 960, 540
FRAMES_PER_S = 25
PIXELS_PER_FRAME = 10
BELT_LENGTH = 2100  # after which the video repeats without a jump
FRAMES = BELT_LENGTH // PIXELS_PER_FRAME
STILL_FRAME = 80
RUST_RADIUS = 12
BELT, SLAT, STEEL, RUST = (50, 52, 56), (38, 40, 44), (200, 204, 210), (190, 90, 40)


class Part(NamedTuple):
    left: int
    top: int
    width: int
    height: int
    is_faulty: bool

    @property
    def box(self) -> tuple[int, int, int, int]:
        return self.left, self.top, self.left + self.width, self.top + self.height


PARTS = [
    Part(100, 190, 120, 96, False),
    Part(400, 280, 90, 114, False),
    Part(700, 140, 108, 108, False),
    Part(1000, 250, 96, 84, False),
    Part(1300, 170, 114, 102, True),
    Part(1600, 300, 120, 90, False),
    Part(1900, 210, 84, 120, False),
]


def parts_in(number: int) -> list[Part]:
    """Those that this frame shows any of, in its pixels."""
    moved = (
        part._replace(left=(part.box[2] - number * PIXELS_PER_FRAME) % BELT_LENGTH - part.width)
        for part in PARTS
    )
    return [part for part in moved if -part.width < part.left < WIDTH]


def frame(number: int) -> Image.Image:
    picture = Image.new("RGB", (WIDTH, HEIGHT), BELT)
    draw = ImageDraw.Draw(picture)
    for x in range(-(number * PIXELS_PER_FRAME % 70), WIDTH, 70):
        draw.line([x, 0, x, HEIGHT], SLAT, 6)
    for part in parts_in(number):
        left, top, right, bottom = part.box
        draw.rectangle([left, top, right - 1, bottom - 1], STEEL)
        if part.is_faulty:
            x, y = left + part.width // 3, top + part.height // 3
            draw.ellipse([x - RUST_RADIUS, y - RUST_RADIUS, x + RUST_RADIUS, y + RUST_RADIUS], RUST)
    return picture


def still() -> bytes:
    frame(STILL_FRAME).save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()


def video() -> bytes:
    """As MPEG-4, whose encoder every build of FFmpeg has."""
    with av.open(file := io.BytesIO(), "w", format="mp4") as container:
        stream = container.add_stream("mpeg4", rate=FRAMES_PER_S)
        stream.width, stream.height, stream.pix_fmt, stream.bit_rate = WIDTH, HEIGHT, "yuv420p", 2_000_000
        for number in range(FRAMES):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.asarray(frame(number)), "rgb24")))
        container.mux(stream.encode())
    return file.getvalue()
