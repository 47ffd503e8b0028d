"""However nodes list each other, a request makes two hops at most and never comes back."""

import time
from functools import partial

import pytest

from tests.support.models import doubler
from tests.support.node import wait_for
from tests.support.places import RAISE, ask, forwarded, free_ports, sites, upstream, witness


def arrivals(nodes, model, first):
    """How often each node gets one request that every model fails on, and so every node passes on."""
    before = [node.metric("duetime_requests_total", model=model) for node in nodes]
    assert ask(first, model, RAISE).status == 500
    return [
        node.metric("duetime_requests_total", model=model) - n for node, n in zip(nodes, before, strict=True)
    ]


def has_found(node, model):
    return any(model in each["models"] for each in node.get("/status").json["upstreams"])


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    """Each model has a network of its own among the same four nodes."""
    folder, ports = tmp_path_factory.mktemp("loops"), free_ports(4)
    networks = {  # model: its role, and the upstream of each node in turn
        "pair": ("central", [1, 0]),
        "ring": ("central", [1, 2, 0]),
        "chain": ("central", [1, 2, 3, None]),
        "peers": ("peer", [1, 2, None]),
        "itself": ("central", [0]),
    }
    configs = dict.fromkeys("abcd", "")
    for model, (role, nexts) in networks.items():
        for name, index in zip("abcd", nexts, strict=False):
            witness(folder / name / model / "1/model.py")
            if index is not None:
                configs[name] += upstream(ports[index], role, name=model, models=[model])
    doubler(folder / "d/far/1/model.onnx")
    for name, port in zip("abc", ports[1:], strict=True):
        configs[name] += upstream(port, name="far", models=["far"])
    with sites(folder, configs, ports) as nodes:
        wait_for(lambda: ask(nodes[1], "far").status == 200)
        for model, (_, nexts) in networks.items():
            for node, index in zip(nodes, nexts, strict=False):
                if index is not None and nodes[index] is not node:
                    wait_for(partial(has_found, node, model))
        yield nodes


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("pair", [1, 1, 0, 0]),
        ("ring", [1, 1, 1, 0]),
        ("chain", [1, 1, 1, 0]),
        ("peers", [1, 1, 0, 0]),
        ("itself", [1, 0, 0, 0]),
    ],
)
def test_a_request_reaches_no_node_twice_and_goes_no_further_than_it_may(nodes, model, expected):
    assert arrivals(nodes, model, nodes[0]) == expected


def test_a_model_is_found_behind_one_more_gateway_but_not_two(nodes):
    assert ask(nodes[1], "far").headers["Duetime-Served-By"] == "d"
    assert ask(nodes[0], "far").status == 404


def test_a_request_that_has_made_its_hops_is_not_forwarded(nodes):
    before = forwarded(nodes[2])
    reply = ask(nodes[2], "far", headers={"Duetime-Via": "x; role=central, unreadable"})
    assert reply.status == 503 and "one hop too many" in reply.json["error"]
    assert forwarded(nodes[2]) == before


def test_two_gateways_that_list_each_other_neither_lose_a_model_nor_keep_a_ghost(tmp_path):
    for name in ("kept", "dropped"):
        doubler(tmp_path / "centre" / name / "1/model.onnx")
    ports = free_ports(3)
    configs = {"centre": "", "a": upstream(ports[2]) + upstream(ports[0]), "b": upstream(ports[1])}
    configs["b"] += upstream(ports[0])
    with sites(tmp_path, configs, ports) as (centre, *gateways):

        def statuses(model):
            return {gateway.get(f"/v2/models/{model}/ready").status for gateway in gateways}

        def offered():
            return [len(gateway.get("/offers").json["offers"]) for gateway in gateways]

        wait_for(lambda: offered() == [2, 2])
        for _ in range(25):  # over two probes
            assert offered() == [2, 2]
            time.sleep(0.1)
        assert centre.post("/v2/repository/models/dropped/unload").status == 200
        wait_for(lambda: statuses("dropped") == {404})
        centre.process.kill()
        wait_for(lambda: statuses("kept") == {503})
