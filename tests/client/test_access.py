"""TLS, keys, Unix sockets and model control, against real nodes."""

import os
import select
import tempfile

import numpy as np
import pytest

import duetime
from tests.client.scripted import http
from tests.support.certificates import certify
from tests.support.models import doubler, onnx_model
from tests.support.node import serving, wait_for

ROW = [[1, 2, 3, 4]]
API_KEY, ADMIN_KEY = "api-0123456789abcdef", "admin-0123456789abcdef"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("guarded")


@pytest.fixture(scope="module")
def guarded(folder):
    doubler(folder / "models/double/1/model.onnx")
    tls = certify(folder)
    keys = {"DUETIME_API_KEY": API_KEY, "DUETIME_ADMIN_KEY": ADMIN_KEY}
    with serving(folder / "models", *tls, env=os.environ | keys) as node:
        yield node


@pytest.fixture
def with_key(guarded, folder, connect):
    return lambda key: connect(f"https://{guarded.address}", key=key, ca=folder / "ca.pem")


def test_tls_and_keys(with_key):
    large = np.ones((300_000, 4), np.float32)
    assert np.array_equal(with_key(API_KEY).infer("double", large)["y"], large * 2)
    for key in (None, "wrong"):
        with pytest.raises(duetime.Unauthenticated):
            with_key(key).infer("double", ROW)
    with pytest.raises(duetime.Forbidden):
        with_key(API_KEY).unload("double")


def test_tls_mistakes_say_what_to_do(guarded, folder, server, connect):
    for client, remedy in [
        (connect(f"https://{guarded.address}"), "as ca"),
        (connect(f"https://localhost:{guarded.port}", ca=folder / "ca.pem"), "host name"),
    ]:
        with pytest.raises(duetime.Unreachable, match=remedy):
            client.ready()
    with pytest.raises(duetime.Unreachable, match="scheme"):
        connect(guarded.address).metadata("double")
    with pytest.raises(duetime.Unreachable, match=r"scheme|http://"):
        connect(f"https://{server.address}").metadata("double")


def test_session_tickets_do_not_spoil_a_spare_connection(guarded, folder):
    with duetime.Client(f"https://{guarded.address}", key=API_KEY, ca=folder / "ca.pem") as client:
        pool = client._driver._pools[0]
        pool._open_spare()
        spare = wait_for(lambda: list(pool._idle))[0]
        select.select([spare.socket], [], [], 5)
        assert client.ready() and list(pool._idle) == [spare]


def test_model_control(with_key):
    admin = with_key(ADMIN_KEY)
    admin.unload("double")
    assert not admin.ready("double")
    with pytest.raises((duetime.NotFound, duetime.Unavailable)):
        admin.infer("double", ROW)
    admin.load("double")
    assert admin.infer("double", ROW)["y"].sum() == 20
    assert [(m["name"], m["version"], m["state"]) for m in admin.index()] == [("double", "1", "READY")]
    with pytest.raises(duetime.NotFound):
        admin.load("absent")


def test_a_new_version_with_other_datatypes_fails_no_call_over_a_unix_socket(tmp_path, connect):
    doubler(tmp_path / "double/1/model.onnx")
    # pytest's folders are too long for a socket's path on macOS.
    with tempfile.TemporaryDirectory() as short, serving(tmp_path, "--socket", f"{short}/s", port=None):
        client = connect(f"unix:{short}/s")
        assert client.infer("double", ROW)["y"].dtype == np.float32
        graph = "doubler (int32[N, 4] z) => (int32[N, 4] y) { y = Add(z, z) }"
        onnx_model(tmp_path / "double/2/model.onnx", graph)
        wait_for(lambda: client.infer("double", ROW).version == "2")
        assert client.infer("double", ROW)["y"].dtype == np.int32


def test_the_key_and_ca_serve_a_list_of_mixed_schemes(guarded, folder, server, connect):
    server.on_get = http(503)
    addresses = [server.address, f"https://{guarded.address}"]
    client = connect(addresses, key=API_KEY, ca=folder / "ca.pem")
    assert client.infer("double", ROW)["y"].sum() == 20
    assert wait_for(lambda: server.gets)[0].headers["authorization"] == f"Bearer {API_KEY}"
    with pytest.raises(duetime.Unreachable, match="as ca"):
        connect(addresses, key=API_KEY).ready()
