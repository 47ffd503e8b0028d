"""Keys, TLS and the Unix socket over HTTP."""

import contextlib
import http.client
import json
import os
import socket
import ssl
import subprocess

import pytest
import trustme

from duetime.config.settings import ServerSettings
from duetime.errors import Forbidden
from duetime.node.access import Access
from tests.support.models import python_model
from tests.support.node import COMMAND, need, serving, unavailable
from tests.support.repository import X, scaler

BODY = json.dumps({"inputs": [X]})
INFER, UNLOAD = "/v2/models/m/infer", "/v2/repository/models/spare/unload"
KEYS = {"DUETIME_API_KEY": "first,second", "DUETIME_ADMIN_KEY": "root"}
NOSY = """
    import os
    class Model:
        inputs = {}
        outputs = {"y": ("BYTES", [1])}
        def predict(self, inputs):
            return {"y": [" ".join(name for name in os.environ if name.endswith("_KEY"))]}
"""


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("access")
    scaler(folder / "m.onnx", 10)
    python_model(folder / "spare.py", NOSY)
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    for name in ("ours", "other"):
        issued = authority.issue_cert("127.0.0.1")
        issued.cert_chain_pems[0].write_to_path(folder / f"{name}.crt")
        issued.private_key_pem.write_to_path(folder / f"{name}.key")
    return folder


@pytest.fixture(scope="module")
def node(folder):
    with serving(folder / "m.onnx", folder / "spare.py", env=os.environ | KEYS) as node:
        yield node


def test_a_key_is_checked_on_every_request_and_not_just_a_routes_first(node):
    given = [bearer("first"), {}, bearer("firs"), {"X-API-Key": "second"}, bearer("root"), {}]
    assert [node.post(INFER, BODY, headers).status for headers in given] == [200, 401, 401, 200, 200, 401]


@pytest.mark.parametrize(
    "path", ["/v2", "/v2/models/m", "/v2/models/absent", "/v2/models/stats", "/metrics", "/status"]
)
def test_nothing_about_the_node_is_told_without_a_key(node, path):
    reply = node.get(path)
    assert (reply.status, reply.json["code"], reply.headers["WWW-Authenticate"]) == (
        401,
        "unauthenticated",
        "Bearer",
    )


def test_health_needs_no_key(node):
    assert [node.get(f"/v2/health/{kind}").status for kind in ("live", "ready")] == [200, 200]


def test_only_an_admin_key_unloads_and_models_see_no_key(node):
    seen = node.post("/v2/models/spare/infer", '{"inputs": []}', bearer("first")).output("y")[0]
    assert "DUETIME" not in seen
    assert [node.post(UNLOAD, "", headers).status for headers in ({}, bearer("first"), bearer("root"))] == [
        401,
        403,
        200,
    ]


def test_the_printed_curl_line_takes_the_key_from_the_environment(node):
    need("curl")
    line = next(line for line in node.stdout.splitlines() if INFER in line)
    answer = subprocess.run(
        line, shell=True, capture_output=True, env=os.environ | {"DUETIME_API_KEY": "first"}
    )
    assert json.loads(answer.stdout)["model_name"] == "m" and "first" not in node.stdout


@pytest.mark.parametrize(
    ("is_local", "headers", "message"),
    [(False, {}, "beyond loopback"), (True, {b"origin": b"https://example.com"}, "web page")],
)
def test_without_an_admin_key_only_local_programs_may_load(is_local, headers, message):
    Access(ServerSettings(), is_local=True).check({}, admin=True)
    with pytest.raises(Forbidden, match=message):
        Access(ServerSettings(), is_local=is_local).check(headers, admin=True)


def test_listening_beyond_loopback_without_a_key_is_warned_of_and_cannot_unload(folder):
    namespace = [need("unshare"), "--net", "--user", "--map-root-user"]
    if subprocess.run([*namespace, "true"]).returncode:
        unavailable("network namespaces are not allowed")
    flags = ("--host", "0.0.0.0", "--socket", folder / "open.sock")
    with serving(folder / "spare.py", *flags, prefix=namespace) as node:
        assert "warning: listening on 0.0.0.0, beyond loopback, with no API key" in node.stderr
        assert over_unix(folder / "open.sock", UNLOAD)[0] == 403


def exchange(connection, path, body=BODY, headers=None):
    connection.request("POST", path, body, headers or {})
    response = connection.getresponse()
    return response.status, json.loads(response.read())


def over_unix(path, route):
    connection = http.client.HTTPConnection("localhost")
    with socket.socket(socket.AF_UNIX) as connection.sock:
        connection.sock.connect(str(path))
        return exchange(connection, route)


@pytest.mark.parametrize("workers", [1, 2])
def test_tls(folder, workers):
    flags = ("--tls-cert", folder / "ours.crt", "--tls-key", folder / "ours.key", "--workers", workers)
    with serving(folder / "m.onnx", *flags) as node:
        with pytest.raises((ConnectionError, http.client.HTTPException)):
            node.get("/v2")  # in clear text
        context = ssl.create_default_context(cafile=folder / "ca.pem")
        connection = http.client.HTTPSConnection("127.0.0.1", node.port, context=context)
        for headers in ({}, {}, {"Connection": "close"}, {}):
            assert exchange(connection, INFER, headers=headers)[1]["outputs"][0]["data"] == [10] * 4
        assert exchange(connection, INFER, "", {"Content-Length": "999999999"})[0] == 413
        assert "ready on https://" in node.stdout and "Traceback" not in node.stderr


def test_connections_that_never_shake_hands_count_against_the_limit(folder):
    (folder / "few.toml").write_text(
        'server = { max_connections = 1, tls_cert = "ours.crt", tls_key = "ours.key" }'
    )
    with serving("--config", folder / "few.toml") as node, contextlib.ExitStack() as stack:
        silent = [
            stack.enter_context(socket.create_connection(("127.0.0.1", node.port), 30)) for _ in range(150)
        ]
        assert silent[-1].recv(1) == b""


@pytest.mark.parametrize("workers", [1, 2])
def test_a_unix_socket_replaces_a_stale_one_and_is_removed(folder, workers):
    need("curl")
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(path := folder / "node.sock"))
    with serving(folder / "m.onnx", "--socket", path, "--workers", workers, port=None) as node:
        assert node.port is None and over_unix(path, INFER)[0] == 200
        line = next(line for line in node.stdout.splitlines() if INFER in line)
        assert json.loads(subprocess.run(line, shell=True, capture_output=True).stdout)["model_name"] == "m"
        second = subprocess.run([*COMMAND, "serve", "--socket", path], capture_output=True, text=True)
        assert "is already in use" in second.stderr and over_unix(path, INFER)[0] == 200
    assert not path.exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--tls-cert ours.crt", "TLS needs both"),
        ("--tls-cert absent.crt --tls-key ours.key", "cannot read absent.crt"),
        ("--tls-cert ours.crt --tls-key other.key", "other.key is not the key of"),
        ("--tls-cert ours.key --tls-key ours.crt", "not a certificate and its key"),
        ("--api-key-file absent", "cannot read absent"),
        ("--socket m.onnx", "m.onnx exists and is not a socket"),
        (f"--socket {'x' * 200}", "too long"),
        ("--workers 2 ca.pem", "ca.pem is not an ONNX model"),
    ],
)
def test_a_mistake_is_one_line(folder, arguments, message):
    command = [*COMMAND, "serve", "--port", "0", *arguments.split()]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=60)
    (line,) = [line for line in result.stderr.splitlines() if "workers share" not in line]
    assert result.returncode == 1 and line.startswith("error: ") and message in line
