"""Both clients against several scripted servers."""

import asyncio
import contextlib
import gc
import json
import socket
import threading
import time

import pytest

import duetime
from duetime.client import choice, legs, race
from duetime.client.arguments import MAX_ADDRESSES
from duetime.config.units import parse_duration
from tests.client.scripted import ANSWER, CLOSE, SILENCE, http, metadata, scripted
from tests.support.node import wait_for

HOUR_NS = 3600 * 10**9


@contextlib.contextmanager
def named(name):
    with scripted() as server:
        server.on_health, server.on_post = http(200), http(200, ANSWER, f"Duetime-Served-By: {name}")
        yield server


@pytest.fixture
def edge():
    with named("edge") as server:
        yield server


@pytest.fixture
def central():
    with named("central") as server:
        yield server


@pytest.fixture
def in_order(monkeypatch):
    """A stall of the machine must not pass for a slow or silent address."""
    for name in ("MARGIN_NS", "SILENCE_NS", "FIRST_SILENCE_NS"):
        monkeypatch.setattr(choice, name, HOUR_NS)


@pytest.fixture
def client(edge, central, connect, in_order):
    return connect([edge.address, central.address])


@pytest.fixture
def dead():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{deaf.getsockname()[1]}"


@pytest.fixture
def black_hole():
    """A full backlog drops every further attempt to connect."""
    with (
        socket.create_server(("127.0.0.1", 0), backlog=0) as full,
        socket.create_connection(full.getsockname()),
    ):
        yield f"127.0.0.1:{full.getsockname()[1]}"


def served_by(client, **options):
    return client.infer("m", [1], **options).served_by


@pytest.mark.parametrize(
    ("addresses", "options", "kind", "complaint"),
    [
        ([], {}, ValueError, "1 to 16 addresses, got 0"),
        ([f"localhost:{n + 1}" for n in range(MAX_ADDRESSES + 1)], {}, ValueError, "got 17"),
        (["localhost:1", 8000], {}, TypeError, r"address\[1\]: expected a string.*got int"),
        (["localhost:1", "localhost"], {}, ValueError, r"address\[1\]: expected an address"),
        (["localhost:1", "http://localhost:1/"], {}, ValueError, "listed twice"),
        ({"localhost:1"}, {}, TypeError, "or a list of them, got set"),
        (["localhost:1", "localhost:2"], {"ca": __file__}, ValueError, "no address uses TLS"),
    ],
)
def test_bad_lists(addresses, options, kind, complaint):
    with pytest.raises(kind, match=complaint):
        duetime.Client(addresses, **options)


def test_the_longest_list(edge, connect, tmp_path):
    absent = [f"unix:{tmp_path}/{n}" for n in range(MAX_ADDRESSES - 1)]
    assert served_by(connect((*absent, edge.address))) == "edge"


def test_a_list_of_one_is_a_single_address(edge, connect):
    client = connect([edge.address])
    client.load("m")
    assert served_by(client) == "edge" and not edge.probes


def test_a_tie_goes_to_the_first(client, central):
    assert {served_by(client) for _ in range(20)} == {"edge"} and not central.posts


def test_the_quicker_is_preferred(edge, central, connect):
    central.on_health = [lambda: time.sleep(0.1), central.on_health]
    central.on_post = [lambda: time.sleep(0.1), central.on_post]
    client = connect([central.address, edge.address])
    wait_for(lambda: all(served_by(client) == "edge" for _ in range(20)))


def test_answers_are_timed_as_well_as_probes(edge, central, connect):
    edge.on_post = [lambda: time.sleep(0.1), edge.on_post]
    client = connect([edge.address, central.address])
    wait_for(lambda: all(served_by(client) == "central" for _ in range(20)))


@pytest.mark.parametrize(
    "fault",
    [
        http(503),
        http(502),
        http(429),
        http(404),
        http(200, b"<p>"),
        b"SSH-2.0\r\n",
        CLOSE,
        [b"HTTP/1", CLOSE],
    ],
    ids=range(8),
)
def test_a_fault_of_the_address_moves_the_call_with_the_time_left(client, edge, central, fault):
    healthy, edge.on_post = (
        edge.on_post,
        [lambda: time.sleep(0.01), *(fault if type(fault) is list else [fault])],
    )
    assert served_by(client, deadline="50s", outputs=iter(["y"])) == "central"
    (moved,) = central.posts
    assert 0 < parse_duration(moved.headers["duetime-deadline"]) <= parse_duration("49.99s")
    assert (moved.headers["host"], moved.body, central.gets) == (central.address, edge.posts[0].body, [])
    edge.on_post = healthy
    wait_for(lambda: served_by(client) == "edge")


@pytest.mark.parametrize(
    ("status", "kind"),
    [(400, duetime.Invalid), (401, duetime.Unauthenticated), (413, duetime.TooLarge), (500, duetime.Failed)],
)
def test_a_fault_of_the_request_is_not_tried_elsewhere(client, edge, central, status, kind):
    edge.on_post = http(status)
    with pytest.raises(kind, match=f"{edge.address}: .*status {status}"):
        served_by(client)
    assert not central.posts


@pytest.mark.parametrize(
    ("first", "second", "kind"),
    [
        (http(429), http(429), duetime.Refused),
        (http(404), http(429), duetime.Refused),
        (http(503), http(429), duetime.Refused),
        (CLOSE, http(429), duetime.Unreachable),
        (http(429), http(502), duetime.Unavailable),
        (http(429), http(200, b"?"), duetime.Failed),
        (http(404), http(503), duetime.Unavailable),
        (http(404), http(404), duetime.NotFound),
        (http(429), http(400), duetime.Invalid),
    ],
    ids=range(9),
)
def test_when_all_fail_each_is_named(client, edge, central, first, second, kind):
    edge.on_post, central.on_post = first, second
    with pytest.raises(kind, match=f"{edge.address}: .+ http://{central.address}: .+"):
        served_by(client)


def test_refused_means_that_it_never_ran(edge, dead, connect, in_order):
    client = connect([dead, edge.address])
    for edge.script, kind in [
        ([http(429)], duetime.Refused),
        ([CLOSE, http(429)], duetime.Unreachable),
        ([http(404)], duetime.Unreachable),
    ]:
        with pytest.raises(kind, match=f"{dead}: cannot reach"):
            served_by(client)


def test_when_all_are_stuck_the_deadline_holds(client, edge, central):
    edge.on_post = central.on_post = SILENCE
    with pytest.raises(duetime.Expired, match=f"{edge.address}.*deadline of 200ms"):
        served_by(client, deadline="200ms")


@pytest.mark.parametrize("deadline", [None, "none", "50s"])
def test_a_black_hole_fails_no_call(black_hole, central, connect, deadline):
    assert served_by(connect([black_hole, central.address]), deadline=deadline) == "central"


def test_a_stuck_call_is_copied_and_then_dropped(edge, central, connect):
    client = connect([edge.address, central.address])
    wait_for(lambda: served_by(client) == "edge")
    edge.script = [SILENCE]
    wait_for(lambda: served_by(client, deadline="50s") and not edge.script)
    wait_for(lambda: edge.ended)


def test_a_slow_answer_survives_the_failure_of_its_copy(edge, central, connect):
    client = connect([edge.address, central.address])
    central.on_post = http(429)
    served_by(client)
    central.posts.clear()
    edge.on_post = [lambda: wait_for(lambda: central.posts), edge.on_post]
    assert served_by(client, deadline="50s") == "edge"


def test_a_call_with_no_deadline_gives_up_on_silence(black_hole, dead, connect, monkeypatch):
    monkeypatch.setattr(legs, "PROBE_TIMEOUT_NS", 10**7)
    monkeypatch.setattr(race, "GIVE_UP_NS", 0)
    with pytest.raises(duetime.Unreachable, match=f"{black_hole}: it has stopped answering.*{dead}"):
        served_by(connect([black_hole, dead], timeout="1h"))


def test_each_address_has_its_own_datatypes(client, edge, central):
    served_by(client)
    central.on_get, central.script, edge.on_post = metadata(x="FP16"), [http(400)], http(429)
    assert [served_by(client), served_by(client)] == ["central"] * 2
    edge.on_post = http(200, ANSWER)
    served_by(client, local_only=True)

    def datatypes(server):
        texts = (seen.body[: int(seen.headers["inference-header-content-length"])] for seen in server.posts)
        return [json.loads(text)["inputs"][0]["datatype"] for text in texts]

    assert (set(datatypes(edge)), datatypes(central)) == ({"FP32"}, ["FP32", "FP16", "FP16"])


@pytest.mark.parametrize("options", [{"local_only": True}, {"headers": {"Duetime-Local-Only": "true"}}])
def test_local_only_reaches_only_the_first_address(edge, central, connect, options):
    client = connect([edge.address, central.address])
    edge.on_health, edge.script = http(503), [edge.on_post, http(429), SILENCE]
    assert served_by(client, **options) == "edge"
    with pytest.raises(duetime.Refused):
        served_by(client, **options)
    with pytest.raises(duetime.Expired):
        served_by(client, deadline="100ms", **options)
    assert {seen.headers["duetime-local-only"] for seen in edge.posts} == {"true"}
    assert not central.posts and not central.gets


def test_local_only_with_one_address(edge, connect):
    for local_only in (True, False):
        served_by(connect(edge.address), local_only=local_only)
    assert [seen.headers.get("duetime-local-only") for seen in edge.posts] == ["true", None]


def test_the_other_methods(client, edge, central):
    edge.on_get, edge.on_post, central.on_post = http(404), http(503), http(200, [{"name": "m"}])
    assert client.metadata("m")["inputs"] and client.index() == [{"name": "m"}]
    edge.on_health = http(200, {"ready": False})
    assert client.ready() and client.ready("m")
    central.on_health = central.on_get = http(503)
    assert not client.ready() and not client.ready("m")
    for change in (client.load, client.unload):
        with pytest.raises(ValueError, match="only that server's address"):
            change("m")
    assert len(edge.posts + central.posts) == 2


def our_threads():
    return {thread for thread in threading.enumerate() if thread.name == "duetime"}


def test_no_thread_outlives_its_client(black_hole, edge):
    before = our_threads()
    with duetime.Client([black_hole, edge.address]) as client:
        assert our_threads() <= before
        with pytest.raises(duetime.Expired):
            served_by(client, deadline="20ms", local_only=True)
        assert served_by(client) == "edge" and our_threads() - before
    assert our_threads() <= before
    wait_for(lambda: len(edge.ended) == len(edge.connections))
    served_by(duetime.Client([black_hole, edge.address]))
    gc.collect()
    wait_for(lambda: our_threads() <= before)


def test_no_task_outlives_its_client(black_hole, edge):
    async def main():
        async with duetime.AsyncClient([black_hole, edge.address]) as client:
            with pytest.raises(duetime.Expired):
                await client.infer("m", [1], deadline="20ms", local_only=True)
            await client.infer("m", [1])
            edge.script = [SILENCE]
            call = asyncio.create_task(client.infer("m", [1]))
            await asyncio.to_thread(wait_for, lambda: len(edge.posts) == 2)
            call.cancel()
            await asyncio.wait([call])
        assert asyncio.all_tasks() == {asyncio.current_task()}
        await duetime.AsyncClient([black_hole, edge.address]).infer("m", [1])
        gc.collect()
        while others := asyncio.all_tasks() - {asyncio.current_task()}:
            assert not (await asyncio.wait(others, timeout=30))[1]

    asyncio.run(main())


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_an_async_client_probes_on_each_of_its_loops(dead, edge):
    client = duetime.AsyncClient([dead, edge.address])

    async def main():
        probes = len(edge.probes)
        assert (await client.infer("m", [1])).served_by == "edge"
        await asyncio.to_thread(wait_for, lambda: len(edge.probes) > probes)

    for _ in range(2):
        asyncio.run(main())
