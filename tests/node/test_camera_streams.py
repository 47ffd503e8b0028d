"""Real streams on loopback, killed, frozen and started again. Each frame shows when it was made."""

import contextlib
import io
import os
import statistics
import time
from datetime import datetime
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

import pytest

from benchmarks.camera.programs import MEDIAMTX, sender
from tests.support.cameras import COLOUR, Program, camera, lay_out, pipeline, video, web_server, webhook
from tests.support.certificates import certify
from tests.support.node import need, serving, wait_for
from tests.support.redis import free_port

PASSWORD = "hunter2@#+"
RATE = 5
SECURED = """
rtspEncryption: optional
rtspsAddress: 127.0.0.1:%d
rtspServerKey: key.pem
rtspServerCert: cert.pem
authInternalUsers:
- {user: any, permissions: [{action: publish}]}
- {user: me, pass: "%s", permissions: [{action: read}]}
"""


class Mjpeg(BaseHTTPRequestHandler):
    """Slower than the 25 frames a second that FFmpeg assumes. Its size changes with each frame."""

    def do_GET(self):
        pictures = [video(io.BytesIO(), 1, (side, 32), codec="mjpeg", form="mjpeg") for side in (32, 64)]
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace;boundary=x\r\n\r\n")
        while True:
            pictures.reverse()
            jpeg = pictures[0].getvalue()
            self.wfile.write(
                b"--x\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n" % (len(jpeg), jpeg)
            )
            time.sleep(1 / RATE)


class Trickle(BaseHTTPRequestHandler):
    """A link that carries a quarter of its stream."""

    def do_GET(self):
        stream = video(io.BytesIO(), 400, rate=40, codec="mpeg2video", form="mpegts").getvalue()
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
        for start in range(0, len(stream), piece := len(stream) // 400):
            self.wfile.write(stream[start : start + piece])
            time.sleep(0.1)


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    folder = tmp_path_factory.mktemp("streams")
    certify(folder)
    port, tls_port, udp_port = free_port(), free_port(), free_port()
    (folder / "rtsp.yml").write_text(MEDIAMTX.format(port=port) + SECURED % (tls_port, PASSWORD))
    url, udp = f"rtsp://127.0.0.1:{port}/a", f"udp://127.0.0.1:{udp_port}"
    secure, login = (
        f"rtsps://me:{PASSWORD}@127.0.0.1:{tls_port}/a",
        'username = "me"\npassword_env = "PASSWORD"',
    )
    with contextlib.ExitStack() as stack:
        hook, mjpeg = stack.enter_context(webhook()), stack.enter_context(web_server(Mjpeg))
        sources = {
            "rtsp": (url, login, 'max_silence = "700ms"'),
            "rtsps": (secure, 'ca = "ca.pem"'),
            "doubtful": (secure,),
            "wrong": (url.replace("//", "//me:hunter3@"),),
            "udp": (udp, 'delay = "300ms"'),
            "mjpeg": (mjpeg.url,),
            "trickle": (stack.enter_context(web_server(Trickle)).url,),
        }
        tables = [camera(name, *lines, hook.line) for name, lines in sources.items()]
        config = lay_out(folder, pipeline(deadline_s=1.5), *tables)
        server = stack.enter_context(Program([need("mediamtx"), "rtsp.yml"], folder / "rtsp.log", port))
        stack.enter_context(Program(sender(f"{udp}?pkt_size=1316", 128, 96, RATE), folder / "udp.log"))
        publisher = stack.enter_context(Program(sender(url, 128, 96, RATE), folder / "sender.log"))
        node = stack.enter_context(serving("--config", config, env=os.environ | {"PASSWORD": PASSWORD}))
        yield SimpleNamespace(node=node, heard=hook.verdicts, server=server, publisher=publisher)


def misjudged_ms(verdict):
    """How much later the node puts a frame's capture than its sender does."""
    captured_s = datetime.fromisoformat(verdict["captured_at"].replace("Z", "+00:00")).timestamp()
    captured_ms = 1000 * (captured_s - time.time() + time.monotonic())
    return (captured_ms - verdict["outputs"]["made_ms"] + 2**31) % 2**32 - 2**31


@pytest.mark.parametrize(("name", "delay_ms"), [("rtsp", 0), ("rtsps", 0), ("udp", 300)])
def test_the_time_of_capture_is_the_senders_to_within_half_a_frame(rig, name, delay_ms):
    def results():
        return [verdict for verdict in rig.heard.of(name) if verdict["quality"] == "full"]

    wait_for(lambda: len(results()) >= 5)
    assert statistics.median(map(misjudged_ms, results())) == pytest.approx(-delay_ms, abs=500 / RATE)


def test_a_stream_with_no_timestamps_and_no_fixed_size(rig):
    for width in (32, 64):
        seen = rig.heard.next("mjpeg", lambda verdict, w=width: verdict["outputs"]["size"] == [w, 32])
        assert seen["outputs"]["colour"] == pytest.approx(COLOUR, abs=4)


def test_a_wrong_password_or_certificate_gives_fail_safes_and_shows_no_secret(rig):
    rig.heard.next("wrong", lambda verdict: "401 Unauthorized" in verdict["detail"], since=0, reason="silent")
    rig.heard.next("doubtful", lambda verdict: "certificate" in verdict["detail"], since=0, reason="silent")
    assert {verdict["quality"] for verdict in rig.heard.of("doubtful")} == {"fail_safe"}
    assert rig.node.metric("duetime_camera_up", camera="wrong") == 0
    pages = [rig.node.get(path).body.decode() for path in ("/status", "/metrics")]
    assert "hunter" not in f"{pages} {rig.heard} {rig.node.stdout} {rig.node.stderr}"


def test_frames_that_sat_in_a_buffer_are_known_to_be_old(rig):
    since = len(rig.heard)
    with rig.server.frozen():
        time.sleep(2)
    rig.heard.next("rtsp", since=since, reason="silent")
    rig.heard.next("rtsp", quality="full")
    assert all(misjudged_ms(each) < 500 for each in rig.heard.of("rtsp", since) if each["quality"] == "full")


def test_a_stream_that_falls_behind_gives_late_fail_safes_and_is_connected_again(rig):
    rig.heard.next("trickle", since=0, reason="late", captured_at=None)
    rig.heard.next("trickle", lambda verdict: "stay behind" in verdict["detail"], since=0, reason="silent")


def test_a_stream_that_freezes_and_then_dies_is_connected_again(rig):
    before = rig.node.metric("duetime_camera_reconnects_total", camera="rtsp")
    with rig.server.frozen():
        wait_for(lambda: "no frame came for 3s" in rig.node.stderr)
    with rig.publisher.killed(), rig.server.killed():
        rig.heard.next("rtsp", detail="Connection refused")
    rig.heard.next("rtsp", quality="full")
    assert rig.node.metric("duetime_camera_reconnects_total", camera="rtsp") >= before + 2
    assert rig.node.metric("duetime_camera_reconnects_total", camera="mjpeg") == 0
