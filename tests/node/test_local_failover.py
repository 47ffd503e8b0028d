"""The edge's own copy is in trouble. Its upstream is a peer, which gets only what the edge cannot do."""

import os
import signal

import pytest

from tests.support.models import python_model
from tests.support.node import wait_for
from tests.support.upstreams import (
    GATED,
    POISON,
    ask,
    held,
    more,
    named,
    route,
    traffic,
    upstream,
    view,
    who,
)


@pytest.fixture(scope="module")
def peer(tmp_path_factory):
    with named(tmp_path_factory.mktemp("peer"), "peer", gated=True) as node:
        yield node


@pytest.fixture
def edge(peer, tmp_path):
    python_model(tmp_path / "models/m/1/model.py", GATED)
    with named(
        tmp_path, "edge", upstream("peer", peer.port, role="peer"), flags=[tmp_path / "models"]
    ) as node:
        assert who(ask(node)) == "edge"
        yield node


def test_a_runner_that_is_killed_fails_no_request(edge):
    with traffic(edge) as seen:
        with held(edge, edge) as reply:
            os.kill(edge.runner, signal.SIGKILL)
            assert route(reply.result()) == ("peer", "failover")
        more(seen, "edge")
    assert set(seen) <= {"edge", "peer"}


def test_a_stuck_run_is_hedged_and_later_requests_go_round_it(edge):
    with held(edge, edge, "4s") as reply:
        assert route(reply.result()) == ("peer", "hedge")
        assert {who(ask(edge, "m", "4s")) for _ in range(10)} == {"peer"}
    wait_for(lambda: who(ask(edge, "m", "4s")) == "edge")


def test_a_copy_that_raises_on_everything_is_ejected_and_comes_back(edge):
    (edge.home / "raise").touch()
    routes = [route(ask(edge, "m", deadline)) for deadline in ["none", "20s"] * 15]
    assert routes[0] == ("peer", "failover") and set(routes) == {("peer", "failover"), ("peer", "down")}
    (edge.home / "raise").unlink()
    wait_for(lambda: who(ask(edge)) == "edge")


def test_unloading_and_loading_fail_no_request(edge):
    with traffic(edge) as seen:
        more(seen, "edge")
        assert edge.post("/v2/repository/models/m/unload").status == 200
        more(seen, "peer")
        assert edge.post("/v2/repository/models/m/load").status == 200
        more(seen, "edge")
    assert set(seen) == {"edge", "peer"}


def test_a_poisoned_input_ejects_neither_the_edge_nor_its_peer(edge):
    for _ in range(10):
        status, error = who(ask(edge, value=POISON))
        assert status == 500 and "no good" in error
    assert view(edge, "peer")["results"]["failed"] >= 3 and view(edge, "peer")["ejected"] == []
    assert who(ask(edge)) == "edge"
