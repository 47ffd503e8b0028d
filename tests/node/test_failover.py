"""Real nodes on both sides. Patient requests go to the centre, so they show whether the edge trusts it."""

import contextlib
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.models import onnx_model
from tests.support.node import wait_for
from tests.support.upstreams import (
    ask,
    held,
    link_to,
    more,
    named,
    route,
    table,
    traffic,
    upstream,
    view,
    who,
)


@pytest.fixture
def centre(tmp_path):
    with named(tmp_path, "centre", gated=True) as node:
        yield node


@pytest.fixture
def edge(tmp_path, centre, request):
    flags = ["--workers", getattr(request, "param", 1)]
    with named(tmp_path, "edge", upstream("centre", centre.port), gated=True, flags=flags) as node:
        yield node


@contextlib.contextmanager
def frozen(node):
    node.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        node.process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("edge", [1, 2], ids=["one worker", "two workers"], indirect=True)
def test_a_centre_that_is_killed_and_restarted_fails_no_request(tmp_path, centre, edge):
    with traffic(edge) as seen:
        more(seen, "centre")
        with held(edge, centre) as reply:
            centre.process.kill()
            assert route(reply.result()) == ("edge", "failover")
        wait_for(lambda: edge.metric("duetime_upstream_up") == 0)
        more(seen, "edge")
        assert "upstream 'centre' cannot be reached" in edge.stderr
        with named(tmp_path, "centre", gated=True, port=centre.port):
            wait_for(lambda: edge.metric("duetime_upstream_up") == 1)
            more(seen, "centre")
        assert "upstream 'centre' is in reach" in edge.stderr
    assert set(seen) == {"edge", "centre"}
    assert edge.metric("duetime_requests_total") == edge.metric("duetime_routed_total") == seen.total() + 1
    assert edge.metric("duetime_upstream_requests_total", result="answered") >= seen["centre"]
    assert edge.metric("duetime_upstream_in_flight") == 0


def test_a_frozen_centre_fails_no_request_and_is_used_again_once_it_thaws(tmp_path, centre):
    # The peer is the dearer, so that requests with a deadline go to the centre too.
    with (
        named(tmp_path, "peer", gated=True) as peer,
        named(
            tmp_path,
            "gateway",
            table("[defaults]", placement="cheapest"),
            upstream("centre", centre.port, price=1),
            upstream("peer", peer.port, price=2, role="peer"),
        ) as gateway,
        ThreadPoolExecutor(6) as pool,
    ):
        assert who(ask(gateway)) == "centre"
        with frozen(centre):
            replies = list(pool.map(lambda each: ask(gateway, "m", each), ["none", "20s", "20s"] * 2))
            assert [who(reply) for reply in replies] == ["peer"] * 6
            assert {"hedge", "failover"} <= {reply.headers["Duetime-Reason"] for reply in replies}
            assert view(gateway, "centre")["problem"] == "does not reply"
            assert route(ask(gateway))[1] != "failover"
        wait_for(lambda: who(ask(gateway)) == "centre")
        wait_for(lambda: gateway.metric("duetime_upstream_in_flight") == 0)


def test_a_gateway_keeps_the_deadline_when_its_only_upstream_is_frozen(tmp_path, centre):
    with named(tmp_path, "gateway", upstream("centre", centre.port)) as gateway, frozen(centre):
        assert ask(gateway, "m", "300ms").status == 504
        wait_for(lambda: view(gateway, "centre")["problem"])
        status, error = who(ask(gateway))
        assert status == 503 and "upstream 'centre' does not reply" in error


def test_a_centre_that_drains_fails_no_request_and_finishes_what_it_has(tmp_path, centre):
    with named(tmp_path, "gateway", upstream("centre", centre.port)) as gateway:
        with held(gateway, centre) as reply:
            centre.process.terminate()
            wait_for(lambda: view(gateway, "centre")["problem"])
        assert who(reply.result()) == "centre"
    with (
        named(tmp_path, "centre", gated=True) as centre,
        named(tmp_path, "edge", upstream("centre", centre.port), gated=True) as edge,
        traffic(edge) as seen,
    ):
        more(seen, "centre")
        centre.process.terminate()
        assert centre.process.wait(30) == 0
        more(seen, "edge")
    assert set(seen) == {"edge", "centre"}


def test_an_edge_that_drains_waits_for_what_it_has_forwarded(centre, edge):
    def is_draining():
        with contextlib.suppress(OSError):
            return edge.get("/v2/health/ready").status == 503
        return True

    with held(edge, centre) as reply:
        edge.process.terminate()
        wait_for(is_draining)
        assert edge.process.poll() is None
    assert who(reply.result()) == "centre"
    assert edge.process.wait(30) == 0


def test_a_burst_over_a_long_link_gets_the_right_answers_on_fewer_connections(tmp_path):
    with (
        named(tmp_path, "centre", gated=True) as centre,
        link_to(centre.port, rtt_ms=30) as port,
        named(tmp_path, "gateway", upstream("centre", port, max_connections=8)) as gateway,
        ThreadPoolExecutor(100) as pool,
    ):
        with held(centre, centre):
            replies = pool.map(lambda _: ask(gateway, "m", "50s"), range(600))
            wait_for(lambda: centre.metric("duetime_queue_depth") > 3 * 8)
        assert {who(reply) for reply in replies} == {"centre"}
        assert centre.metric("duetime_requests_total") == 1 + 600
        assert view(gateway, "centre")["connections"] <= 8
        assert gateway.metric("duetime_upstream_round_trip_seconds") >= 0.03


def test_either_side_may_change_its_version_under_traffic(tmp_path):
    def release(node, version):
        """The versions differ in their digests, and not in their answers."""
        graph = f"v{version} (float[N, 4] x) => (float[N, 4] y) {{ y = Add(x, x) }}"
        onnx_model(tmp_path / f"{node}-models/m/{version}/model.onnx", graph)
        return tmp_path / f"{node}-models"

    with (
        named(tmp_path, "centre", flags=[release("centre", 1)]) as centre,
        named(tmp_path, "edge", upstream("centre", centre.port), flags=[release("edge", 1)]) as edge,
        traffic(edge) as seen,
    ):
        for name, node, version in [("centre", centre, 2), ("edge", edge, 2), ("edge", edge, 3)]:
            release(name, version)
            wait_for(lambda n=node, v=version: n.get("/v2/models/m").json["versions"] == [str(v)])
            more(seen, "centre")
    assert set(seen) <= {"edge", "centre"}
