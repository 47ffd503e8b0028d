"""A camera's latest frame and verdict, for the status page. Its JPEG is made only when that asks."""

import asyncio
import io
from time import monotonic_ns
from typing import NamedTuple

from duetime.cameras.messages import Picture
from duetime.serving.background import in_thread, spawn

MAX_SIDE = 640  # pixels
REUSE_NS = 250 * 10**6  # however many are looking


class Glimpse(NamedTuple):
    verdict: bytes
    """The latest, which is the picture's own unless it has no frame."""
    jpeg: bytes = b""
    width: int = 0
    """Of the frame."""
    height: int = 0


class Glimpses:
    def __init__(self) -> None:
        self._verdict = b""
        self._picture: tuple[Picture, bytes] | None = None
        self._making: asyncio.Task[Glimpse] | None = None
        self._asked_ns = 0

    def note(self, verdict: bytes, picture: tuple[Picture, bytes] | None) -> None:
        self._verdict, self._picture = verdict, picture or self._picture

    async def latest(self) -> Glimpse | None:
        verdict, picture, now_ns = self._verdict, self._picture, monotonic_ns()
        if picture is None:
            return Glimpse(verdict) if verdict else None
        if self._making is None or (self._making.done() and now_ns - self._asked_ns > REUSE_NS):
            self._making, self._asked_ns = spawn(in_thread(lambda: _glimpse(verdict, *picture))), now_ns
        return await asyncio.shield(self._making)


def _glimpse(verdict: bytes, picture: Picture, pixels: bytes) -> Glimpse:
    from PIL import Image

    width, height = picture.width, picture.height
    image = Image.frombytes("RGB", (width, height), memoryview(pixels)[-3 * width * height :])
    image.thumbnail((MAX_SIDE, MAX_SIDE), Image.Resampling.BILINEAR, reducing_gap=1)
    image.save(jpeg := io.BytesIO(), "JPEG", quality=75)
    return Glimpse(verdict, jpeg.getvalue(), width, height)
