"""A camera whose every frame shows the time at which it was made. Run as: sender.py URL WIDTH HEIGHT RATE

The time is the machine's monotonic clock, in milliseconds, as 32 black or white bars along the top.
"""

import sys
import time

import av
import numpy as np

BITS = 32
BAR_SHARE = 8  # the bars are this part of the height


def clock_ms() -> int:
    return time.monotonic_ns() // 10**6 % 2**BITS


def send(url: str, width: int, height: int, rate: int) -> None:
    is_rtsp = url.startswith("rtsp")
    options = {"rtsp_transport": "tcp"} if is_rtsp else {"flush_packets": "1"}
    with av.open(url, "w", "rtsp" if is_rtsp else "mpegts", container_options=options) as output:
        tuning = {"preset": "ultrafast", "tune": "zerolatency", "g": str(rate)}
        stream = output.add_stream("libx264", rate, tuning, width=width, height=height, thread_count=1)
        output.start_encoding()
        scene = np.random.default_rng(0).integers(60, 200, (height // 8, width // 4), np.uint8)
        scene = scene.repeat(8, 0).repeat(8, 1)
        picture = np.full((height * 3 // 2, width), 128, np.uint8)  # Y, and then U and V
        bit_of_column = np.arange(width) * BITS // width
        began_s, number = time.monotonic(), -1
        while True:
            number = max(number + 1, int((time.monotonic() - began_s) * rate))  # a late one is left out
            picture[:height] = scene[:, 4 * number % width :][:, :width]
            time.sleep(max(began_s + number / rate - time.monotonic(), 0))
            made_ms = int((began_s + number / rate) * 1000) % 2**BITS
            picture[: height // BAR_SHARE] = np.where(made_ms >> bit_of_column & 1, 235, 16)
            frame = av.VideoFrame.from_ndarray(picture, "yuv420p")
            frame.pts = number
            output.mux(stream.encode(frame))


if __name__ == "__main__":
    send(sys.argv[1], *map(int, sys.argv[2:]))
