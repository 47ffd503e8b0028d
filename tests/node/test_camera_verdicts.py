"""A video file through a real node, to a real broker and a real webhook."""

import contextlib
import os
import signal
import subprocess
import time
from types import SimpleNamespace

import psutil
import pytest

from tests.support.cameras import (
    COLOUR,
    FAIL_SAFE,
    broker,
    camera,
    lay_out,
    pipeline,
    subscribed,
    video,
    webhook,
)
from tests.support.certificates import certify
from tests.support.node import COMMAND, is_running, need, serving, wait_for
from tests.support.redis import free_port

DEADLINE_S = 2
SECURED = "password_file users\nlistener %d 127.0.0.1\ncertfile cert.pem\nkeyfile key.pem\n"


def readers(node):
    found = []
    for child in psutil.Process(node.process.pid).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            found += [child] * ("cameras.reader" in " ".join(child.cmdline()))
    return found


def mqtt(port, more="qos = 1"):
    return f'mqtt = {{ url = "mqtt://127.0.0.1:{port}", {more} }}'


@pytest.fixture(scope="module")
def line(tmp_path_factory):
    folder = tmp_path_factory.mktemp("line")
    video(folder / "a.mp4")
    with broker(folder) as server, subscribed(server.port) as heard, webhook() as hook:
        posted = f'webhook = {{ url = "{hook.url}/in/?code=1", token_env = "TOKEN", timeout = "30s" }}'
        table = camera("line", "a.mp4", "loop = true", mqtt(server.port, 'keepalive = "30s"'), posted)
        config = lay_out(folder, pipeline(deadline_s=DEADLINE_S), table)
        with serving("--config", config, env=os.environ | {"TOKEN": "sesame"}) as node:
            heard.next("line", quality="full")
            yield SimpleNamespace(node=node, broker=server, heard=heard, hook=hook, orders=folder / "orders")


@contextlib.contextmanager
def told(line, code):
    """The model runs it for each frame."""
    line.orders.with_suffix(".new").write_text(code)
    line.orders.with_suffix(".new").rename(line.orders)
    try:
        yield
    finally:
        line.orders.unlink()
    line.heard.next("line", quality="full")


def deliveries(node, outlet, result):
    return node.metric("duetime_camera_deliveries_total", outlet=outlet, result=result)


def test_a_result_reaches_both_outlets_and_is_counted_like_a_request(line):
    heard = line.heard.next("line", lambda verdict: verdict["seq"] > 12, quality="full")  # it has looped
    posted = line.hook.verdicts.next("line", since=0, id=heard["id"])
    assert heard["outputs"] == posted["outputs"]
    assert heard["outputs"]["size"] == [70, 50]
    assert heard["outputs"]["colour"] == pytest.approx(COLOUR, abs=4)
    assert (heard["topic"], posted["path"], posted["authorization"]) == (
        "duetime/line",
        "/in/?code=1",
        "Bearer sesame",
    )
    results = line.node.metric("duetime_camera_verdicts_total", camera="line", quality="full")
    assert 0 < results <= line.node.metric("duetime_requests_total", model="look", outcome="on_time")
    assert line.node.metric("duetime_camera_up") == 1
    assert all("TOKEN" not in reader.environ() for reader in readers(line.node))


def test_a_slow_model_gets_the_newest_frame_and_the_rest_are_counted(line):
    with told(line, "time.sleep(0.45)"):
        assert line.heard.next("line", lambda verdict: verdict["skipped"] >= 3, quality="full")
    assert line.node.metric("duetime_camera_frames_total", result="skipped") >= 3


def test_a_model_that_raises_or_overruns_gives_the_fail_safe(line):
    with told(line, "1 / 0"):
        failed = line.heard.next("line", reason="failed")
    assert (failed["quality"], failed["outputs"]) == ("fail_safe", FAIL_SAFE)
    assert "division by zero" in failed["detail"]
    with told(line, "while os.path.exists(ORDERS): time.sleep(0.01)"):
        assert line.heard.next("line", reason="late")["outputs"] == FAIL_SAFE
    assert line.node.metric("duetime_requests_total", model="look", outcome="expired") >= 1


def test_a_reader_that_crashes_is_replaced(line):
    since = len(line.heard)
    readers(line.node)[0].kill()
    assert line.heard.next("line", since=since, reason="silent")["detail"] == "its reader died"
    line.heard.next("line", quality="full")


def test_a_webhook_that_stalls_or_errs_holds_up_no_frame_and_gets_nothing_stale(line):
    line.hook.open.clear()
    try:
        wait_for(lambda: deliveries(line.node, "webhook", "dropped"))
        line.heard.next("line", quality="full")
        line.hook.status = 500
    finally:
        line.hook.open.set()
    wait_for(lambda: deliveries(line.node, "webhook", "failed"))
    line.hook.status = 200
    wait_for(lambda: line.node.metric("duetime_camera_outlet_up", outlet="webhook"))
    assert max(v["age_ms"] for v in line.hook.verdicts if v["quality"] == "full") <= 1000 * DEADLINE_S


def test_a_broker_that_dies_is_reconnected_to_and_gets_nothing_stale(line):
    with line.broker.killed():
        before = deliveries(line.node, "mqtt", "dropped")
        wait_for(lambda: deliveries(line.node, "mqtt", "dropped") > before)
        assert line.node.metric("duetime_camera_outlet_up", outlet="mqtt") == 0
        line.hook.verdicts.next("line", quality="full")
    line.heard.next("line", quality="full")
    numbers = [verdict["seq"] for verdict in line.heard if verdict["seq"]]
    assert numbers == sorted(set(numbers))
    assert max(v["age_ms"] for v in line.heard if v["quality"] == "full") <= 1000 * DEADLINE_S


def test_a_frozen_broker_is_not_sent_a_backlog(line):
    with line.broker.frozen():
        before, since = deliveries(line.node, "mqtt", "dropped"), len(line.heard)
        wait_for(lambda: deliveries(line.node, "mqtt", "dropped") > before)
        newest = line.hook.verdicts[-1]["seq"]
    line.heard.next("line", lambda verdict: verdict["seq"] > newest, quality="full")
    numbers = [verdict["seq"] for verdict in line.heard[since:]]
    assert len(numbers) <= numbers[-1] - numbers[0]  # there is a gap


def test_a_node_that_stops_says_so_last_and_leaves_no_will(line):
    (reader,) = readers(line.node)
    line.node.process.terminate()
    assert line.node.process.wait(30) == 0
    assert line.hook.verdicts[-1]["reason"] == "stopped"
    assert line.heard.next("line", since=0, reason="stopped")["outputs"] == FAIL_SAFE
    time.sleep(0.2)
    assert line.heard[-1]["reason"] == "stopped"
    assert not is_running(reader.pid)


def test_each_camera_has_one_worker_whose_death_is_told_and_whose_replacement_takes_over(tmp_path):
    video(tmp_path / "a.mp4")
    with broker(tmp_path) as server, subscribed(server.port) as heard:
        tables = [
            camera(name, "a.mp4", "loop = true", mqtt(server.port, 'keepalive = "1s"')) for name in "ab"
        ]
        with serving("--config", lay_out(tmp_path, pipeline(shape="8, 12"), *tables), "--workers", 2) as node:
            run_of = {name: heard.next(name, quality="full")["id"].split("-")[1] for name in "ab"}
            first, second = readers(node)
            assert first.ppid() != second.ppid()
            status = node.call("GET", "/status", headers={"Duetime-Pictures": "a b"}).json
            assert [each["glimpse"]["verdict"]["outputs"]["size"] for each in status["cameras"]] == [
                [12, 8]
            ] * 2
            counted, since = node.metric("duetime_camera_verdicts_total"), len(heard)

            first.parent().kill()
            will = wait_for(lambda: next((each for each in heard[since:] if each["reason"] == "lost"), None))
            assert (will["outputs"], will["seq"]) == (FAIL_SAFE, None)
            name = will["camera"]
            heard.next(name, lambda verdict: run_of[name] not in verdict["id"], quality="full")
            assert (is_running(first.pid), len(readers(node))) == (False, 2)
            assert node.metric("duetime_camera_verdicts_total") > counted
            wait_for(lambda: node.metric("duetime_camera_up") == 2)

            frozen, since = second.parent(), len(heard)
            frozen.send_signal(signal.SIGSTOP)
            try:
                heard.next("ab".replace(name, ""), since=since, reason="lost")
            finally:
                frozen.send_signal(signal.SIGCONT)


def test_tls_a_login_and_a_file_that_ends(tmp_path):
    video(tmp_path / "a.mp4", frames=2)
    certify(tmp_path)
    subprocess.run([need("mosquitto_passwd"), "-c", "-b", tmp_path / "users", "me", "hunter2"], check=True)
    port, login = free_port(), ("me", "hunter2")
    known = f'url = "mqtts://127.0.0.1:{port}", username = "me"'
    good = f'mqtt = {{ {known}, ca = "ca.pem", password_env = "GOOD", qos = 2, retain = true }}'
    tables = [
        camera("good", "a.mp4", good),
        camera("wrong", "a.mp4", f'mqtt = {{ {known}, ca = "ca.pem", password_env = "WRONG" }}'),
        camera("doubtful", "eye.py", f'mqtt = {{ {known}, password_env = "GOOD" }}'),
    ]
    config = lay_out(tmp_path, pipeline(), *tables)
    with broker(tmp_path, SECURED % port) as server, subscribed(server.port, login=login) as heard:
        with serving("--config", config, env=os.environ | {"GOOD": "hunter2", "WRONG": "hunter3"}) as node:
            heard.next("good", detail="the file has ended", captured_at=None)
            wait_for(lambda: "refused the connection: Not authorized" in node.stderr)
            wait_for(lambda: "CERTIFICATE_VERIFY_FAILED" in node.stderr)
            wait_for(lambda: "camera 'doubtful' (eye.py) gives no frames: Invalid data" in node.stderr)
            assert "hunter" not in node.stderr + node.stdout
        with subscribed(server.port, login=login) as later:
            later.next("good", since=0, reason="stopped")
        assert {verdict["camera"] for verdict in heard} == {"good"}


def test_a_fail_safe_of_the_wrong_type_stops_the_node(tmp_path):
    video(tmp_path / "a.mp4")
    config = lay_out(
        tmp_path, pipeline(), camera("a", "a.mp4", fail_safe='{ size = [], colour = [], made_ms = "no" }')
    )
    done = subprocess.run(
        [*COMMAND, "serve", "--port", "0", "--config", config], capture_output=True, text=True
    )
    assert (
        done.returncode and "[cameras.a]: its fail_safe for 'made_ms' must be one row of INT64" in done.stderr
    )
