"""What passes between a worker and the process that reads a camera, over a socket that only they hold.

The worker sends a `Brief`, and then the greatest age of each frame that it wants. Each time it gets a
`Picture` and its pixels, or an `Ended`.
"""

import pickle
import socket
import struct
from typing import Any, NamedTuple

from duetime.config.camera_settings import VideoSource

MAX_GAP_NS = 10 * 10**9  # between a file's frames; a longer one is a break in its timestamps

_LENGTH = struct.Struct("<I")


class Brief(NamedTuple):
    source: VideoSource
    working_ns: int
    """A frame of this age is of no use."""
    width: int | None
    height: int | None
    as_ppm: bool


class Picture(NamedTuple):
    captured_ns: int
    skipped: int
    width: int = 0
    height: int = 0
    size: int = 0
    """Of what follows: RGB, after a PPM header if one was asked for. Nothing, for a frame of no use."""


class Ended(NamedTuple):
    problem: str
    is_final: bool = False


def send(sock: socket.socket, message: object) -> None:
    data = pickle.dumps(message)
    sock.sendall(_LENGTH.pack(len(data)) + data)


def receive(sock: socket.socket) -> Any:
    return pickle.loads(read_exactly(sock, _LENGTH.unpack(read_exactly(sock, _LENGTH.size))[0]))


def read_exactly(sock: socket.socket, size: int) -> bytes:
    """Usually one call, so that megabytes of pixels are neither copied nor read with the GIL held."""
    data = b""
    while len(data) < size:
        if not (piece := sock.recv(size - len(data), socket.MSG_WAITALL)):
            raise EOFError
        data += piece
    return data
