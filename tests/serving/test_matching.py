import pytest

from duetime.protocol.between_nodes import Offer, Port
from duetime.serving.upstreams.matching import match
from duetime.tensors import Signature, TensorSpec

SIGNATURE = Signature([TensorSpec("x", "FP32", (-1, 4))], [TensorSpec("y", "FP32", (-1,))])
X, Y = Port("x", "FP32", (-1, 4)), Port("y", "FP32", (-1,), ranked=True)
OURS = Offer("m", "1", digest="a")


def offer(version="1", digest="a", *, stable=True, inputs=(X,), outputs=(Y,)):
    return Offer("m", version, stable, digest, "", inputs, outputs)


@pytest.mark.parametrize(
    ("offers", "named"),
    [
        ([offer("7", "a")], "7"),
        ([offer("1", "b"), offer("2", "a", stable=False)], "2"),
        ([offer("1", "")], "1"),
        ([offer("1", "b")], None),
        ([offer("2", "")], None),
        ([offer("", "")], None),
    ],
)
def test_a_pinned_version_is_found_by_digest_or_else_by_number(offers, named):
    found = match(offers, OURS, SIGNATURE, exact=True, follows=False)
    assert (found.version if found.offer else None) == named


def test_an_edge_asks_for_its_own_version_but_a_gateway_follows_the_upstream():
    offers = [offer("1", "a", stable=False), offer("2", "b")]
    edge, gateway = (match(offers, OURS, SIGNATURE, exact=False, follows=each) for each in (False, True))
    assert (edge.version, edge.caveat) == ("1", "")
    assert (gateway.offer, gateway.version, gateway.caveat) == (offers[1], "", "has another version")


@pytest.mark.parametrize(
    ("tensors", "is_used"),
    [
        ({"inputs": (), "outputs": ()}, True),
        ({"inputs": (Port("x", "FP32", (-1, -1)),)}, True),
        ({"outputs": (Port("y", "FP32", (-1, 1)), Port("more", "BOOL"))}, True),
        ({"inputs": (Port("x", "FP64", (-1, 4)),)}, False),
        ({"inputs": (Port("x", "FP32", (-1, 5)),)}, False),
        ({"inputs": (X, Port("mask", "BOOL"))}, False),
        ({"outputs": (Port("z", "FP32"),)}, False),
        ({"outputs": (Port("y", "FP32", (-1, 2)),)}, False),
    ],
)
def test_an_upstream_is_used_only_if_its_tensors_could_be_ours(tensors, is_used):
    found = match([offer(**tensors)], OURS, SIGNATURE, exact=False, follows=False)
    assert (found.offer is not None) == is_used
