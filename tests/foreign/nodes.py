"""Nodes that have another server as their upstream, for fixtures."""

from tests.support.models import doubler, onnx_model
from tests.support.node import wait_for
from tests.support.places import ask, route_of, site, upstream, witness

SUM = """g (float[N, 4] x) => (float[N] y) {
    axes = Constant<value = int64[1] {1}>() y = ReduceSum<keepdims = 0>(x, axes)
}"""


def gateway_to(folder, server, name):
    with site(folder, "gateway", upstream(server.port, name=name)) as gateway:
        wait_for(lambda: gateway.metric("duetime_upstream_up"))
        yield gateway


def edge_before(folder, server, name, *, watched, doubled):
    witness(folder / "edge" / watched / "1/model.py")
    doubler(folder / "edge" / doubled / "1/model.onnx")
    onnx_model(folder / "edge/column/1/model.onnx", SUM)
    with site(folder, "edge", upstream(server.port, name=name)) as edge:
        wait_for(lambda: route_of(ask(edge, "column", deadline="none"))[0] == "central")
        yield edge
