"""Whole runs. They assert no speed and no share, since the machine may be loaded."""

import contextlib
import json
import os
import pty
import re
import signal
import subprocess

import psutil
import pytest

from tests.support.node import COMMAND, is_running, wait_for

OUTCOMES = ("on_time", "degraded", "late", "refused", "expired", "failed")


@pytest.fixture
def start(tmp_path):
    """Starts a demo, and afterwards checks that it left no process and no file."""
    started = []

    def descendants():
        """Found by their folder, since orphans have another parent."""
        found = psutil.process_iter(["cwd"])
        return [each.pid for each in found if each.info["cwd"] == str(tmp_path) and is_running(each.pid)]

    def start(*flags, stdout=subprocess.PIPE, **variables):
        own = dict.fromkeys(("TMPDIR", "HOME", "XDG_CACHE_HOME"), str(tmp_path))
        demo = subprocess.Popen(
            [*COMMAND, "demo", *flags],
            stdout=stdout,
            stderr=subprocess.PIPE,
            text=True,
            cwd=tmp_path,
            env=os.environ | own | variables,
        )
        started.append(demo)
        return demo

    yield start
    for demo in started:
        with demo:
            demo.kill()
    wait_for(lambda: not descendants())
    assert not list(tmp_path.iterdir())


def read_until(demo, word):
    assert any(word in line for line in demo.stdout), demo.stderr.read()


def on_a_terminal(start, **variables):
    ours, theirs = pty.openpty()
    demo = start("--duration", "4s", stdout=theirs, TERM="xterm", **variables)
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError):  # how Linux ends a terminal's output
        while piece := os.read(ours, 2**16):
            shown += piece
    os.close(ours)
    assert (demo.wait(), demo.stderr.read()) == (0, "")
    return shown.decode()


def test_every_request_is_counted_and_each_place_answers_in_its_phase(start):
    meant_for_other_nodes = {
        "DUETIME_API_KEY": "a-key-of-the-users-own",
        "DUETIME_ADMIN_KEY": "",
        "OTEL_EXPORTER_OTLP_ENDPOINT": "not a URL",
    }
    demo = start("--duration", "12s", "--json", **meant_for_other_nodes)
    stdout, stderr = demo.communicate()
    assert (demo.returncode, stderr) == (0, "")
    summary = json.loads(stdout)
    calm, burst, outage, recovery = phases = summary["phases"]
    assert [phase["name"] for phase in phases] == ["calm", "burst", "outage", "recovery"]
    for counts in (*phases, summary["total"]):
        assert counts["offered"] == sum(counts[outcome] for outcome in OUTCOMES) > 0
        assert counts["on_time"] + counts["degraded"] == sum(counts["places"].values())
    assert summary["total"]["offered"] == sum(phase["offered"] for phase in phases)
    assert calm["places"]["edge"] and burst["places"]["centre"] and recovery["places"]["centre"]
    assert outage["places"]["edge"] and outage["degraded"]


def test_a_terminal_is_drawn_on_and_left_as_it_was(start):
    shown = on_a_terminal(start, PYTHONIOENCODING="utf-8", NO_COLOR="1")
    assert "│outage" in shown and "▁" in shown and "--upstream" in shown
    assert not re.search(r"\x1b\[\d+m", shown)
    assert shown.rindex("\x1b[?25h") > shown.rindex("\x1b[?25l")


def test_an_ascii_terminal_gets_plain_lines(start):
    shown = on_a_terminal(start, PYTHONIOENCODING="ascii")
    assert shown.isascii() and "\x1b" not in shown and "stand in for accelerators" in shown
    assert re.findall(r"\d s  (\w+):", shown) == ["calm", "burst", "outage", "recovery"]
    assert max(map(len, shown.splitlines())) < 80


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("moment", ["start-up", "calm"])
def test_a_signal_ends_it_quietly(start, number, moment):
    demo = start()
    if moment == "calm":
        read_until(demo, "calm")
    wait_for(psutil.Process(demo.pid).children)
    demo.send_signal(number)
    stdout, stderr = demo.communicate()
    assert demo.returncode == (-number if number == signal.SIGKILL else 128 + number)
    assert not stderr and "were answered" not in stdout


def test_a_closed_pipe_ends_it_quietly(start):
    demo = start()
    demo.stdout.readline()
    demo.stdout.close()
    assert (demo.wait(), demo.stderr.read()) == (128 + signal.SIGPIPE, "")


def test_a_node_that_dies_out_of_turn_is_an_error(start):
    demo = start()
    read_until(demo, "calm")
    (edge,) = (node for node in psutil.Process(demo.pid).children() if "--upstream" in node.cmdline())
    edge.kill()
    (line,) = demo.communicate()[1].splitlines()
    assert demo.returncode == 1 and line.startswith("error: the demo's edge node was killed by signal 9")


@pytest.mark.parametrize("duration", ["20", "1s", "11m"])
def test_a_bad_duration_is_one_line(start, duration):
    demo = start("--duration", duration)
    stdout, stderr = demo.communicate()
    assert demo.returncode == 2 and not stdout
    assert re.fullmatch(r"error: .*--duration.*expected.*\n", stderr)
