"""A number is each node's own, so a request that pins one must get those very files, or nothing."""

import hashlib

import pytest

from tests.support.models import onnx_model
from tests.support.node import wait_for
from tests.support.places import ask, free_ports, route_of, site, sites, unload, upstream
from tests.support.repository import scaler

FACTORS = {  # name: each version's factor at the edge, and at the centre
    "differs": ({1: 2}, {1: 3}),
    "strict": ({1: 2}, {1: 3}),
    "renumbered": ({1: 2}, {7: 2}),
    "older": ({1: 2}, {1: 2, 2: 3}),
    "ahead": ({1: 2}, {2: 3}),
    "broken": ({1: 2}, {1: 3}),
}
OTHER_TENSORS = {
    "renamed": "g (float[N, 4] z) => (float[N, 4] y) { y = Add(z, z) }",
    "widened": "g (float[N, 4] x) => (float[N, 8] y) { y = Concat<axis = 1>(x, x) }",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("versions")
    for name, both in FACTORS.items():
        for node, factors in zip(("edge", "centre"), both, strict=True):
            for version, factor in factors.items():
                scaler(folder / node / name / str(version) / "model.onnx", factor)
    for name, graph in OTHER_TENSORS.items():
        scaler(folder / "edge" / name / "1/model.onnx", 2)
        onnx_model(folder / "centre" / name / "1/model.onnx", graph)
    (folder / "edge/strict/duetime.toml").write_text("other_versions = false")
    (folder / "edge/broken/1/model.onnx").write_text("half a download")
    (folder / "centre/older/duetime.toml").write_text('versions = "all"')
    return folder


@pytest.fixture(scope="module")
def centre(folder):
    with site(folder, "centre") as centre:
        yield centre


@pytest.fixture(scope="module")
def edge(folder, centre):
    with site(folder, "edge", upstream(centre.port)) as edge:
        wait_for(lambda: edge.metric("duetime_upstream_up"))
        yield edge


def answer_to(node, model):
    """Of a patient request, which goes to the centre if it may: its place, version, factor and mark."""
    reply = ask(node, model, deadline="none")
    if reply.status != 200:
        return reply.status
    marked = reply.json.get("parameters", {}).get("other_version", False)
    return route_of(reply)[0], reply.json["model_version"], reply.output("y")[0, 0], marked


@pytest.mark.parametrize(
    ("model", "loaded", "unloaded"),
    [
        ("differs/versions/1", ("local", "1", 2, False), 404),
        ("differs", ("central", "1", 3, True), ("central", "1", 3, True)),
        ("strict", ("local", "1", 2, False), 404),
        ("renumbered/versions/1", ("central", "1", 2, False), ("central", "1", 2, False)),
        ("renumbered", ("central", "1", 2, False), ("central", "1", 2, False)),
        ("older", ("central", "1", 2, False), ("central", "2", 3, True)),
        ("ahead", ("central", "2", 3, True), ("central", "2", 3, True)),
        ("ahead/versions/1", ("local", "1", 2, False), 404),
        ("ahead/versions/2", ("central", "2", 3, False), ("central", "2", 3, False)),
        ("ahead/versions/3", 404, 404),
    ],
)
def test_who_answers_while_the_edges_copy_is_loaded_and_after(edge, model, loaded, unloaded):
    name = model.partition("/")[0]
    assert edge.post(f"/v2/repository/models/{name}/load").status == 200
    assert answer_to(edge, model) == loaded
    unload(edge, name)
    assert answer_to(edge, model) == unloaded
    assert [edge.get(path).status for path in ("/offers", "/metrics", "/v2/models/stats")] == [200] * 3


def test_a_version_that_did_not_load_is_not_taken_from_an_upstream_by_its_number(edge):
    assert answer_to(edge, "broken/versions/1") == 503
    assert answer_to(edge, "broken")[:3] == ("central", "1", 3)


@pytest.mark.parametrize("model", OTHER_TENSORS)
def test_an_upstream_with_other_tensors_is_not_used(edge, centre, model):
    assert answer_to(edge, model) == ("local", "1", 2, False)
    assert centre.metric("duetime_requests_total", model=model) == 0
    (warning,) = (line for line in edge.stderr.splitlines() if f"model {model!r}" in line)
    assert "where the model" in warning and "so it is not used" in warning


def test_a_files_digest_is_its_sha_256(centre, folder):
    (offer,) = (offer for offer in centre.get("/offers").json["offers"] if offer["name"] == "differs")
    assert (
        offer["digest"] == hashlib.sha256((folder / "centre/differs/1/model.onnx").read_bytes()).hexdigest()
    )


def test_an_outage_does_not_give_a_number_to_another_upstreams_model(centre, tmp_path):
    scaler(tmp_path / "first/differs/1/model.onnx", 5)
    ports = free_ports(2)
    configs = {"first": "", "gateway": upstream(ports[0]) + upstream(centre.port)}
    with sites(tmp_path, configs, ports) as (first, gateway):
        wait_for(lambda: answer_to(gateway, "differs/versions/1") == ("central", "1", 5, False))
        assert {answer_to(gateway, "differs/versions/1")[2] for _ in range(20)} == {5}
        first.process.kill()
        wait_for(lambda: gateway.metric("duetime_upstream_up") == 1)
        assert answer_to(gateway, "differs/versions/1") == 503
        assert answer_to(gateway, "differs")[2] == 3
