"""The packets that wait for the decoder. One that is too slow catches up at each key frame."""

import threading
from collections import deque
from typing import TypeAlias

import av

Packet: TypeAlias = "av.Packet[av.VideoStream]"

MAX_PACKETS = 1024
MAX_BYTES = 64 * 2**20


class Packets:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._waiting: deque[tuple[Packet, int | None]] = deque()
        self._bytes = 0
        self._needs_key_frame = False

    def put(self, packet: Packet, captured_ns: int | None) -> int:
        """Returns how many were dropped."""
        with self._changed:
            is_full = len(self._waiting) >= MAX_PACKETS or self._bytes + packet.size > MAX_BYTES
            dropped = 0
            if is_full or (packet.is_keyframe and len(self._waiting) > 1):
                dropped, self._bytes, self._needs_key_frame = len(self._waiting), 0, True
                self._waiting.clear()
            if self._needs_key_frame and not packet.is_keyframe:
                return dropped + 1
            self._waiting.append((packet, captured_ns))
            self._bytes, self._needs_key_frame = self._bytes + packet.size, False
            self._changed.notify()
            return dropped

    def take(self) -> tuple[Packet, int | None]:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting)
            self._bytes -= self._waiting[0][0].size
            return self._waiting.popleft()
