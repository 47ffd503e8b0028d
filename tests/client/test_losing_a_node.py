"""Both clients, given an edge and a central node, while the edge is killed, frozen and drained."""

import contextlib
import multiprocessing
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import duetime
from tests.support.models import onnx_model
from tests.support.node import serving, wait_for

EDGE, CENTRAL = 1, 2


def teller(path, place):
    graph = f"teller (float[N] x) => (float[N] y) <float k = {{{place}}}> {{ y = Mul(x, k) }}"
    return onnx_model(path, graph)


def place(client, model="where", **options):
    return client.infer(model, [1], **options)["y"].item()


@pytest.fixture(scope="module")
def central(tmp_path_factory):
    folder = tmp_path_factory.mktemp("central")
    with serving(teller(folder / "where.onnx", CENTRAL), teller(folder / "large.onnx", CENTRAL)) as node:
        yield node


@pytest.fixture
def model(tmp_path):
    return teller(tmp_path / "where.onnx", EDGE)


@pytest.fixture
def edge(model):
    with serving(model) as node:
        yield node


@contextlib.contextmanager
def traffic(client):
    """Yields the places that have answered. A failed call fails the test."""
    places, stop = [], threading.Event()

    def keep_calling(deadline):
        while not stop.wait(0.002):
            places.append(place(client, deadline=deadline))

    with ThreadPoolExecutor(3) as threads:
        callers = [threads.submit(keep_calling, deadline) for deadline in ("30s", "none", None)]
        try:
            yield places
        finally:
            stop.set()
            for caller in callers:
                caller.result()


def settle(places, expected):
    places.clear()
    wait_for(lambda: places[-30:] == [expected] * 30)


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "drained"])
def test_the_edge_ends_and_starts_again(edge, central, model, connect, ending):
    with traffic(connect([edge.address, central.address])) as places:
        settle(places, EDGE)
        edge.process.send_signal(ending)
        edge.process.wait()
        settle(places, CENTRAL)
        with serving(model, port=edge.port):
            settle(places, EDGE)


def test_the_edge_freezes_and_thaws(edge, central, connect):
    client = connect([edge.address, central.address])
    with traffic(client) as places:
        settle(places, EDGE)
        edge.process.send_signal(signal.SIGSTOP)
        try:
            settle(places, CENTRAL)
            assert place(connect([edge.address, central.address])) == CENTRAL
        finally:
            edge.process.send_signal(signal.SIGCONT)
        settle(places, EDGE)
    assert place(client, "large") == CENTRAL
    with pytest.raises(duetime.NotFound):
        place(client, "large", local_only=True)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_probes_for_itself(edge, central):
    def child():
        with client:
            assert place(client) == CENTRAL

    with duetime.Client([edge.address, central.address]) as client:
        wait_for(lambda: place(client) == EDGE)
        edge.process.send_signal(signal.SIGSTOP)
        try:
            wait_for(lambda: psutil.Process(edge.process.pid).status() == psutil.STATUS_STOPPED)
            process = multiprocessing.get_context("fork").Process(target=child)
            process.start()
            process.join()
        finally:
            edge.process.send_signal(signal.SIGCONT)
        assert process.exitcode == 0
        wait_for(lambda: place(client) == EDGE)
