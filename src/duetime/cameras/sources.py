"""Opens a stream, a device or a file, and offers its frames as they come. It runs in the reader."""

import contextlib
import errno
import ssl
import time
from collections.abc import Callable
from fractions import Fraction
from typing import Protocol

import av
from av.container import InputContainer

from duetime.cameras.messages import MAX_GAP_NS, Ended
from duetime.cameras.packets import Packet, Packets
from duetime.cameras.timeline import MAX_BEHIND_NS, Timeline
from duetime.config.camera_settings import VideoSource

OPEN_S = 10.0  # RTSP waits for a key frame in this time
MAX_PIXELS = 8192 * 4320
MAX_REORDERED = 64  # frames inside the decoder
NO_TIMESTAMPS = 0x80  # FFmpeg's flag for a format whose timestamps it makes up
USUAL_RATE = 25  # of a file that does not say

_NETWORK = "rtsp,rtsps,rtp,srtp,http,https,httpproxy,tcp,udp,tls,crypto"  # a playlist cannot name our files
_TEXT = ("tty", "bin", "xbin", "adf", "idf")  # FFmpeg draws a .txt file and its like as a video


class Over(Exception):
    def __init__(self, problem: str, *, is_final: bool = False) -> None:
        self.ended = Ended(problem, is_final)


class Sink(Protocol):
    def offer(self, frame: av.VideoFrame, captured_ns: int) -> None: ...

    def skip(self, count: int) -> None: ...

    def run(self, work: Callable[[], None]) -> None: ...


def play(source: VideoSource, working_ns: int, sink: Sink) -> None:
    container, stream = _open(source)
    # A web server sends a recording as fast as it can.
    if source.kind == "file" or (source.location.startswith("http") and container.duration):
        due_ns = _play_file(container, stream, source, sink, time.monotonic_ns())
        while source.loop:
            container.close()
            due_ns = _play_file(*_open(source), source, sink, due_ns)
        raise Over("the file has ended", is_final=source.kind == "file")
    packets = Packets()
    sink.run(lambda: _decode(stream, packets, sink))
    _receive(container, stream, source, working_ns, packets, sink)


def options_for(source: VideoSource) -> dict[str, str]:
    if source.kind == "file":
        return {}
    if source.kind == "device":
        size = source.size and "{}x{}".format(*source.size)
        given = {"video_size": size, "framerate": source.rate, "input_format": source.format}
        return {name: str(value) for name, value in given.items() if value}
    options = {"protocol_whitelist": _NETWORK, "analyzeduration": "500000", "fpsprobesize": "0"}
    if source.location.startswith("rtsp"):
        options |= {"rtsp_transport": source.transport, "allowed_media_types": "video"}
    if source.location.startswith(("rtsps", "https")):
        ca = source.ca or ssl.get_default_verify_paths().cafile
        options |= {"tls_verify": "1"} | ({"ca_file": str(ca)} if ca else {})
    return options


def _open(source: VideoSource) -> tuple[InputContainer, av.VideoStream]:
    options = options_for(source)
    try:
        container = av.open(
            source.location,
            format="v4l2" if source.kind == "device" else None,
            container_options=options,
            metadata_errors="replace",
            timeout=(OPEN_S, None),  # the worker times the rest
        )
    except OSError as error:
        if error.errno == errno.EIO and "tls_verify" in options:  # which is all that FFmpeg says
            raise Over(
                "TLS failed, or its name is unknown; if its certificate is your own, give ca"
            ) from None
        raise
    if not container.streams.video or container.format.name in _TEXT:
        raise Over("it has no video")
    stream = container.streams.video[0]
    if stream.codec_context is None:
        raise Over("there is no decoder for its video")
    stream.codec_context.options = {"max_pixels": str(MAX_PIXELS)}
    return container, stream


def _in_ns(stamp: int | None, unit: Fraction | None) -> int | None:
    return None if stamp is None or not unit else int(stamp * unit * 10**9)


def _frames(stream: av.VideoStream, packet: Packet) -> list[av.VideoFrame]:
    """A damaged packet costs its own frame, and not the connection."""
    with contextlib.suppress(av.InvalidDataError):
        return [frame for frame in stream.codec_context.decode(packet) if not frame.is_corrupt]
    return []


def _play_file(
    container: InputContainer, stream: av.VideoStream, source: VideoSource, sink: Sink, due_ns: int
) -> int:
    """A frame is captured when it is due. Returns when the next would be."""
    rate = stream.average_rate or 0
    usual_ns = int(10**9 / (rate if rate * MAX_GAP_NS >= 10**9 else USUAL_RATE))
    last_ns, count = None, 0
    with container:
        for packet in container.demux(stream):
            for frame in _frames(stream, packet):
                stamp_ns = _in_ns(frame.pts, stream.time_base)
                step_ns = 0 if stamp_ns is None or last_ns is None else stamp_ns - last_ns
                due_ns += (step_ns if 0 < step_ns <= MAX_GAP_NS else usual_ns) if count else 0
                last_ns, count = stamp_ns, count + 1
                if (early_ns := due_ns - time.monotonic_ns()) < -MAX_BEHIND_NS:
                    due_ns -= early_ns  # as a stream would be connected again
                time.sleep(max(early_ns, 0) / 1e9)
                sink.offer(frame, due_ns - source.delay_ns)
    if not count:
        raise Over("it has no frame that can be decoded")
    return due_ns + usual_ns


def _frames_held(container: str, codec: str) -> int:
    """The parser of these codecs waits for the next frame to begin, and so does the demuxer of MPEG-TS."""
    return 2 if container == "mpegts" else int(container == "rtsp" and codec in ("h264", "hevc"))


def _receive(
    container: InputContainer,
    stream: av.VideoStream,
    source: VideoSource,
    working_ns: int,
    packets: Packets,
    sink: Sink,
) -> None:
    """It never waits for the decoder, so that each arrival is stamped when it happens."""
    has_stamps = source.timestamps and not container.format.flags & NO_TIMESTAMPS
    reorders = bool(stream.codec_context.has_b_frames)
    held = _frames_held(container.format.name, stream.codec_context.name)
    timeline = Timeline(time.monotonic_ns(), working_ns // 2, held=held, reorders=reorders)
    for packet in container.demux(stream):
        if not packet.size:
            continue
        stamp_ns = _in_ns(packet.pts, stream.time_base) if has_stamps else None
        captured_ns = timeline.captured_ns(time.monotonic_ns(), stamp_ns)
        if timeline.is_behind:
            raise Over(
                "its frames stay behind their timestamps; if the network is well, set timestamps = false"
            )
        sink.skip(packets.put(packet, captured_ns and captured_ns - source.delay_ns))


def _decode(stream: av.VideoStream, packets: Packets, sink: Sink) -> None:
    inside: dict[int | None, int | None] = {}
    while True:
        packet, latest_ns = packets.take()
        inside[packet.pts] = latest_ns
        if len(inside) > MAX_REORDERED:
            del inside[next(iter(inside))]
        frames = _frames(stream, packet)
        for frame in frames:
            if (captured_ns := inside.pop(frame.pts, latest_ns)) is None:
                sink.skip(1)
            else:
                sink.offer(frame, captured_ns)
