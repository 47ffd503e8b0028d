"""TLS and keys between a node and its upstreams."""

import pytest

from tests.support.certificates import certify
from tests.support.models import doubler
from tests.support.node import wait_for
from tests.support.upstreams import ask, named, scripted_node, table, upstream, view, who

KEY, WRONG_KEY, CALLERS_KEY = "secret-of-the-centre", "secret-but-wrong", "secret-of-the-caller"
WAYS = ["file", "variable", "default"]
MISTAKES = {
    "wrong_key": "refuses our key (status 401); set its key_file",
    "untrusted": "has a certificate that is not trusted",
    "plain": "cannot be reached",
}


def shows_no_key(node, **headers):
    pages = [node.call("GET", path, None, headers) for path in ("/metrics", "/status", "/offers")]
    assert [page.status for page in pages] == [200] * 3
    return not any("secret" in text for text in (node.stdout, node.stderr, *(p.body.decode() for p in pages)))


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    """It has one centre under several names, each for the model of that name."""
    folder = tmp_path_factory.mktemp("access")
    (folder / "key").write_text(KEY + "\n")
    models = [doubler(folder / f"{name}.onnx") for name in (*WAYS, *MISTAKES)]
    with named(folder, "centre", flags=[*models, *certify(folder)], env={"DUETIME_API_KEY": KEY}) as centre:

        def way(name, scheme="https", **keys):
            return upstream(name, centre.port, scheme, models=[name], **keys)

        ca = str(folder / "ca.pem")
        tables = [
            way("file", ca=ca, key_file=str(folder / "key")),
            way("variable", ca=ca, key_env="RIGHT"),
            way("default", ca=ca),
            way("wrong_key", ca=ca, key_env="WRONG"),
            way("untrusted"),
            way("plain", "http"),
        ]
        env = {"RIGHT": KEY, "WRONG": WRONG_KEY, "DUETIME_UPSTREAM_KEY": KEY}
        with named(folder, "gateway", *tables, env=env) as node:
            yield node


@pytest.mark.parametrize("way", WAYS)
def test_a_private_authority_and_each_way_to_give_a_key(gateway, way):
    assert [who(ask(gateway, way, deadline)) for deadline in ("none", "20s")] == ["centre"] * 2
    assert shows_no_key(gateway)


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_logged_once_and_is_not_the_callers(gateway, mistake):
    words = f"upstream {mistake!r} {MISTAKES[mistake]}"
    status, error = who(ask(gateway, mistake))
    assert status == 503 and words in error and "secret" not in error
    assert gateway.stderr.count(words) == 1
    assert shows_no_key(gateway)


def test_a_centre_that_comes_back_with_another_key_is_logged_as_that(tmp_path):
    model = [doubler(tmp_path / "m.onnx")]
    with (
        named(tmp_path, "centre", flags=model) as centre,
        named(tmp_path, "edge", upstream("centre", centre.port), flags=model) as edge,
    ):
        centre.process.kill()
        wait_for(lambda: view(edge, "centre")["problem"])
        with named(tmp_path, "centre", flags=model, port=centre.port, env={"DUETIME_API_KEY": KEY}):
            wait_for(lambda: "upstream 'centre' refuses our key" in edge.stderr)
            assert who(ask(edge)) == "edge"


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """A gateway that asks for a key itself, and tells its callers apart by that."""
    sticky = [table(f"[models.{name}]", sticky_header=name) for name in ("authorization", "x-api-key")]
    env = {"DUETIME_API_KEY": CALLERS_KEY, "DUETIME_UPSTREAM_KEY": KEY}
    with (
        scripted_node("centre", ["m", "authorization", "x-api-key", "401", "403", "500"]) as centre,
        named(
            tmp_path_factory.mktemp("keys"), "edge", upstream("centre", centre.port), *sticky, env=env
        ) as node,
    ):
        yield node, centre


@pytest.mark.parametrize("model", ["m", "authorization", "x-api-key"])
def test_the_callers_key_is_never_passed_on(guarded, model):
    gateway, centre = guarded
    headers = {"Authorization": f"Bearer {CALLERS_KEY}", "X-Api-Key": CALLERS_KEY, "Cookie": CALLERS_KEY}
    assert who(ask(gateway, model, headers=headers)) == "centre"
    (asked,) = centre.asked[model]
    assert asked.headers["authorization"] == f"Bearer {KEY}" and CALLERS_KEY not in str(asked.headers)


@pytest.mark.parametrize(
    ("status", "code", "shown"),
    [(401, "unauthenticated", 503), (403, "forbidden", 503), (500, "failed", 500)],
)
def test_an_upstream_that_quotes_our_key_does_not_leak_it(guarded, status, code, shown):
    gateway, centre = guarded
    headers = {"X-Api-Key": CALLERS_KEY}
    centre.acts[str(status)] = lambda asked: asked.fail(status, code, f"bad {asked.headers['authorization']}")
    replies = [ask(gateway, str(status), headers=headers) for _ in range(4)]
    assert all(reply.status == shown and b"secret" not in reply.body for reply in replies)
    assert ("refuses our key" in replies[0].json["error"]) == (shown == 503)
    assert shows_no_key(gateway, **headers)
