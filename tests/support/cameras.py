"""What stands round a camera, all real and on loopback: a broker, a webhook, an RTSP server and video."""

import contextlib
import json
import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import av
import numpy as np
from paho.mqtt.client import CallbackAPIVersion, Client

from benchmarks.camera.programs import MOSQUITTO, running
from tests.support.models import python_model
from tests.support.node import need, wait_for
from tests.support.redis import free_port

EYE = """
    import os, time
    import numpy as np

    ORDERS = os.path.join(os.path.dirname(__file__), "orders")

    class Model:
        inputs = {"frame": ("UINT8", [-1, -1, -1, 3])}
        outputs = {"size": ("INT64", [-1, 2]), "colour": ("UINT8", [-1, 3]), "made_ms": ("INT64", [-1])}

        def predict(self, inputs):
            frames = inputs["frame"]
            rows, height, width, _ = frames.shape
            if os.path.exists(ORDERS):
                exec(open(ORDERS).read())
            bits = frames[:, height // 16, (2 * np.arange(32) + 1) * width // 64, 0] > 128
            size = np.tile([width, height], (rows, 1))
            return {"size": size, "colour": frames[:, -1, -1], "made_ms": bits @ (1 << np.arange(32))}
"""
MODEL = '[models.eye]\npath = "eye.py"\n'
FAIL_SAFE = {"size": [], "colour": [], "made_ms": -1}
COLOUR = (200, 40, 90)


def pipeline(shape="-1, -1", deadline_s=4):
    return f"""
[pipelines.look]
deadline = "{deadline_s}s"
inputs = {{ frame = ["UINT8", [-1, {shape}, 3]] }}
outputs = ["size", "colour", "made_ms"]
stages = [{{ name = "see", budget = "{deadline_s}s", model = "eye" }}]
"""


def camera(name, source, *lines, pipeline="look", fail_safe="{ size = [], colour = [], made_ms = -1 }"):
    head = f'\n[cameras.{name}]\nsource = "{source}"\npipeline = "{pipeline}"\nfail_safe = {fail_safe}\n'
    return head + "".join(f"{line}\n" for line in lines)


def lay_out(folder, *tables):
    python_model(folder / "eye.py", EYE)
    (folder / "duetime.toml").write_text(MODEL + "".join(tables))
    return folder / "duetime.toml"


def video(file, frames=10, size=(70, 50), rate=10, codec="libx264", form=None):
    """Of one colour. FFmpeg pads the rows of this width."""
    with av.open(file, "w", form) as output:
        stream = output.add_stream(codec, rate, width=size[0], height=size[1])
        stream.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        for number in range(frames):
            frame = av.VideoFrame.from_ndarray(np.full((size[1], size[0], 3), COLOUR, np.uint8), "rgb24")
            frame.pts = number
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
    return file


class Verdicts(list):
    def next(self, camera, where=lambda verdict: True, since=None, **fields):
        """The first from now on, or from the index `since`, that has these fields."""
        since, wanted = len(self) if since is None else since, {"camera": camera, **fields}.items()
        try:
            return wait_for(lambda: next((v for v in self[since:] if wanted <= v.items() and where(v)), None))
        except AssertionError:
            raise AssertionError(
                f"no verdict had {dict(wanted)}; the last were {self.of(camera)[-3:]}"
            ) from None

    def of(self, camera, since=0):
        return [verdict for verdict in self[since:] if verdict["camera"] == camera]


class Program:
    """One that a test can freeze, kill and start again."""

    def __init__(self, command, log, port=None):
        self.port, self._running = port, lambda: running(command, log, port)
        self._stack = contextlib.ExitStack()

    def __enter__(self):
        self.process = self._stack.enter_context(self._running())
        return self

    def __exit__(self, *_):
        self._stack.close()

    @contextlib.contextmanager
    def killed(self):
        self._stack.close()
        try:
            yield
        finally:
            self.__enter__()

    @contextlib.contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)


def broker(folder, more="allow_anonymous true\n"):
    port = free_port()
    (folder / f"{port}.conf").write_text(MOSQUITTO.format(port=port) + more)
    return Program([need("mosquitto"), "-c", f"{port}.conf"], folder / f"mosquitto-{port}.log", port)


@contextlib.contextmanager
def subscribed(port, topic="#", login=()):
    verdicts, is_subscribed = Verdicts(), threading.Event()
    client = Client(CallbackAPIVersion.VERSION2)
    client.on_connect = lambda *_: client.subscribe(topic)
    client.on_subscribe = lambda *_: is_subscribed.set()
    client.on_message = lambda _, __, got: verdicts.append(json.loads(got.payload) | {"topic": got.topic})
    client.reconnect_delay_set(0.05, 0.05)
    if login:
        client.username_pw_set(*login)
    client.connect("127.0.0.1", port)
    client.loop_start()
    try:
        wait_for(is_subscribed.is_set)
        yield verdicts
    finally:
        client.disconnect()
        client.loop_stop()


@contextlib.contextmanager
def web_server(handler):
    handler.log_message = lambda *_: None
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.handle_error = lambda *_: None  # the node hangs up
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextlib.contextmanager
def webhook():
    """It answers with `status`, while `open` is set."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            hook.verdicts.append(body | {"path": self.path, "authorization": self.headers["Authorization"]})
            hook.open.wait()
            self.wfile.write(b"HTTP/1.1 %d X\r\nContent-Length: 0\r\n\r\n" % hook.status)

    with web_server(Handler) as hook:
        hook.verdicts, hook.status, hook.open = Verdicts(), 200, threading.Event()
        hook.open.set()
        hook.line = f'webhook = {{ url = "{hook.url}" }}'
        yield hook
