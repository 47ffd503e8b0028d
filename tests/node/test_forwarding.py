"""A gateway before three scripted upstreams. Their prices make `a` its first choice, then `b`, then `c`."""

import contextlib
import json
import socket
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from duetime.config.units import parse_duration
from duetime.protocol.between_nodes import read_via
from duetime.routing.health import LONGEST_TRIAL_GAP_NS
from duetime.routing.hedging import FIRST_SAVINGS, SHARE
from duetime.serving.upstreams.upstream import PROBE_GAP_S, PROBE_TIMEOUT_NS, TEND_GAP_S
from tests.support.node import serving, tensor, wait_for
from tests.support.upstreams import ask, named, route, scripted_node, table, upstream, view, who

MODELS = [f"m{number}" for number in range(30)]


@pytest.fixture(scope="module")
def servers():
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(scripted_node(name, [*MODELS, "race"])) for name in "abc"]


@pytest.fixture(scope="module")
def gateway(servers, tmp_path_factory):
    tables = [upstream(each.name, each.port, price=price) for price, each in enumerate(servers, 1)]
    defaults = table("[defaults]", placement="cheapest") + table("[models.race]", placement="earliest")
    with named(tmp_path_factory.mktemp("forwarding"), "gateway", defaults, *tables) as node:
        node.unused = iter(MODELS)
        yield node


@pytest.fixture
def model(gateway):
    """One of which the gateway has learnt nothing yet."""
    return next(gateway.unused)


@pytest.fixture
def a(servers):
    return servers[0]


def copies(servers, model):
    """How many times each request was forwarded."""
    return Counter(asked.x[0, 0] for server in servers for asked in server.asked[model])


def settled(gateway):
    wait_for(lambda: gateway.metric("duetime_upstream_in_flight") == 0)


def test_tensors_go_in_binary_on_connections_that_are_already_open(gateway, a, model):
    wait_for(lambda: view(gateway, "a")["connections"] >= 4)
    assert {who(ask(gateway, model, value=value)) for value in range(1, 101)} == {"a"}
    assert [asked.x.tolist() for asked in a.asked[model]] == [[[value] * 4] for value in range(1, 101)]
    assert {asked.headers["content-type"] for asked in a.asked[model]} == {"application/octet-stream"}
    assert len({asked.connection for asked in a.asked[model]}) <= view(gateway, "a")["connections"] <= 8


def test_an_upstream_is_told_the_time_that_is_left(gateway, servers, model):
    def refuse_late(asked):
        time.sleep(0.3)
        asked.fail(429, "refused")

    for server in servers:
        server.acts[model] = refuse_late
    for _ in range(FIRST_SAVINGS + 2):  # by the last, no hedge can be paid for
        for server in servers:
            server.asked[model].clear()
        ask(gateway, model, "20s")
    told = [asked.headers["duetime-deadline"] for server in servers for asked in server.asked[model]]
    second_ns, first_ns = sorted(map(parse_duration, told))
    assert 10 * 10**9 < second_ns <= first_ns - 0.2 * 10**9 and first_ns < 20 * 10**9
    vias = [asked.headers["duetime-via"].encode() for server in servers for asked in server.asked[model]]
    assert max(read_via(via)[0].spent_ns for via in vias) >= 0.2 * 10**9


def test_a_patient_request_stays_patient(gateway, a, model):
    assert who(ask(gateway, model)) == "a"
    assert a.asked[model][0].headers["duetime-deadline"] == "none"


@pytest.mark.parametrize(("status", "code"), [(429, "refused"), (500, "failed"), (503, "unavailable")])
def test_a_request_gets_one_backup_and_no_more(gateway, servers, model, status, code):
    for server in servers:
        server.acts[model] = lambda asked: asked.fail(status, code)
    assert [ask(gateway, model, deadline).status for deadline in ("none", "20s")] == [status] * 2
    assert list(copies(servers, model).values()) == [2, 2]


def test_a_failing_upstream_is_ejected_and_comes_back_by_degrees(gateway, a, model):
    a.acts[model] = lambda asked: asked.send(b"junk\r\n")
    assert route(ask(gateway, model)) == ("b", "failover")
    assert {who(ask(gateway, model)) for _ in range(100)} == {"b"}
    assert len(a.asked[model]) < 15
    assert f"upstream 'a' is ejected for model '{model}': it gave a broken reply" in gateway.stderr
    assert who(ask(gateway, next(gateway.unused))) == "a"
    wait_for(lambda: who(ask(gateway, model)) == "b" and model in view(gateway, "a")["ejected"])
    del a.acts[model]
    wait_for(lambda: who(ask(gateway, model)) == "a")
    since = []
    wait_for(lambda: since.append(who(ask(gateway, model))) or since[-40:] == ["a"] * 40)
    assert set(since) == {"a", "b"}


def test_quick_refusals_do_not_attract_traffic(gateway, servers, a, model):
    a.acts[model] = lambda asked: asked.fail(429, "refused")
    for server in servers[1:]:
        server.acts[model] = lambda asked: (time.sleep(0.003), asked.answer())
    assert {who(ask(gateway, model, "20s")) for _ in range(300)} <= {"b", "c"}
    assert 0 < len(a.asked[model]) < 240


def test_a_slow_upstream_loses_its_traffic_and_regains_it_when_the_others_slow_down(gateway, servers, a):
    a.acts["race"] = lambda asked: (time.sleep(0.2), asked.answer())
    assert {ask(gateway, "race", "20s").status for _ in range(150)} == {200}
    assert len(a.asked["race"]) < 25
    slowly = a.acts.pop("race")
    for server in servers[1:]:
        server.acts["race"] = slowly
    wait_for(lambda: who(ask(gateway, "race", "20s")) == "a")


def test_a_stalled_request_is_hedged(gateway, a, model):
    release = threading.Event()
    a.acts[model] = lambda asked: (release.wait(30), asked.answer())
    reply = ask(gateway, model, "20s")
    release.set()
    assert route(reply) == ("b", "hedge")


def test_hedges_stay_within_their_share_when_many_are_late(gateway, servers, model):
    def late_at_times(asked):
        time.sleep(0.03 * (asked.x[0, 0] % 5 == 0) * (1 + asked.x[0, 0] / 100))
        asked.answer()

    for server in servers:
        server.acts[model] = late_at_times
    start_ns = time.monotonic_ns()
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda value: ask(gateway, model, "20s", value=value), range(1, 401)))
    assert {reply.status for reply in replies} == {200}
    settled(gateway)
    counts = Counter(copies(servers, model).values())
    # A place that loses to a hedge is in doubt, and gets a trial now and then whatever the budget.
    unpaid_trials = len(servers) * (1 + (time.monotonic_ns() - start_ns) // LONGEST_TRIAL_GAP_NS)
    assert set(counts) == {1, 2}
    assert counts[2] <= FIRST_SAVINGS + SHARE * len(replies) + unpaid_trials


def test_an_input_that_fails_everywhere_ejects_nobody(gateway, servers, model):
    for server in servers:
        server.acts[model] = lambda asked: asked.fail(500, "failed") if asked.x[0, 0] < 0 else asked.answer()
    assert {ask(gateway, model, value=-1).status for _ in range(20)} == {500}
    assert not any(model in view(gateway, server.name)["ejected"] for server in servers)
    assert who(ask(gateway, model)) == "a"


@pytest.mark.parametrize("deadline", ["none", "20s"])
def test_a_caller_who_hangs_up_is_counted_and_only_patient_work_is_hung_up_on(
    gateway, servers, a, model, deadline
):
    release, hung_up = threading.Event(), []

    def wait(asked):
        release.wait(30)
        hung_up.append(asked.hangs_up(30 if deadline == "none" else 0.1))
        asked.answer()

    for server in servers:
        server.acts[model] = wait
    body = json.dumps({"inputs": [tensor("x", [[1, 2, 3, 4]])]})
    head = f"POST /v2/models/{model}/infer HTTP/1.1\r\nHost: x\r\nDuetime-Deadline: {deadline}\r\n"
    with socket.create_connection(("127.0.0.1", gateway.port)) as caller:
        caller.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        wait_for(lambda: a.asked[model])
    wait_for(lambda: gateway.metric("duetime_requests_total", model=model, outcome="cancelled") == 1)
    release.set()
    settled(gateway)
    assert set(wait_for(lambda: hung_up)) == {deadline == "none"}
    assert gateway.metric("duetime_requests_total", model=model) == 1


def test_the_counts_add_up(gateway, servers, a, model):
    def results():
        settled(gateway)
        views = gateway.get("/status").json["upstreams"]
        return Counter({(v["name"], result): n for v in views for result, n in v["results"].items()})

    def by_value(asked):
        kind = asked.x[0, 0] % 10
        if kind == 1 and asked.name == "a":
            asked.fail(429, "refused")
        elif kind == 4:
            asked.fail(400, "invalid")
        elif kind == 7 and asked.name == "a":
            asked.send(b"junk\r\n")
        else:
            asked.answer()

    for server in servers:
        server.acts[model] = by_value
    before, total = results(), gateway.metric("duetime_upstream_requests_total")
    statuses = Counter(ask(gateway, model, value=value).status for value in range(1, 51))
    new = results() - before
    assert statuses == {200: 45, 400: 5}
    for server in servers:
        assert sum(n for (name, _), n in new.items() if name == server.name) == len(server.asked[model])
    assert all(new["a", result] for result in ("answered", "refused", "invalid", "failed"))
    assert sum(n for (_, result), n in new.items() if result == "answered") == 45
    assert gateway.metric("duetime_upstream_requests_total") - total == new.total()
    assert gateway.metric("duetime_requests_total", model=model) == 50
    assert gateway.metric("duetime_requests_total", model=model, outcome="on_time") == 45
    assert gateway.metric("duetime_routed_total", model=model, place="central") == 45


def test_an_upstream_is_not_taken_for_dead_because_requests_hold_every_connection(tmp_path):
    release = threading.Event()
    with (
        scripted_node("slow") as slow,
        named(tmp_path, "gateway", upstream("slow", slow.port, max_connections=2)) as gateway,
        ThreadPoolExecutor(2) as pool,
    ):
        slow.acts["m"] = lambda asked: (release.wait(30), asked.answer())
        replies = [pool.submit(ask, gateway, "m", "50s") for _ in range(2)]
        wait_for(lambda: len(slow.asked["m"]) == 2)
        time.sleep(PROBE_GAP_S + PROBE_TIMEOUT_NS / 1e9 + 2 * TEND_GAP_S)
        release.set()
        assert [who(reply.result()) for reply in replies] == ["slow"] * 2
        assert "does not reply" not in gateway.stderr


def test_a_request_that_may_have_run_is_not_said_to_be_refused(gateway, servers, a, model):
    def drop_the_first(asked):
        if len(a.asked[model]) == 1:
            asked.connection.shutdown(socket.SHUT_RDWR)
        else:
            asked.fail(429, "refused")

    wait_for(lambda: view(gateway, "a")["connections"] >= 4)
    for server in servers:
        server.acts[model] = lambda asked: asked.fail(429, "refused")
    a.acts[model] = drop_the_first
    assert ask(gateway, model).status == 503


def test_patient_work_that_waits_too_long_ejects_nobody(tmp_path):
    with (
        scripted_node("c") as c,
        named(tmp_path, "g", upstream("c", c.port, patient_timeout="200ms")) as node,
    ):
        c.acts["m"] = lambda asked: asked.hangs_up()
        replies = [ask(node) for _ in range(4)]
        assert all("patient_timeout" in reply.json["error"] for reply in replies)
        assert "ejected" not in node.stderr


def test_an_ejection_for_errors_is_logged(gateway, a, model):
    a.acts[model] = lambda asked: asked.fail(500, "failed", "out of memory")
    wait_for(
        lambda: who(ask(gateway, model)) == "b" and f"'a' is ejected for model '{model}'" in gateway.stderr
    )
    assert "out of memory" in gateway.stderr


@pytest.mark.parametrize("version", ["HTTP/1.0", "HTTP/1.1"])
def test_a_server_with_one_thread_and_no_metadata_is_of_use(version):
    class Handler(BaseHTTPRequestHandler):
        protocol_version = version

        def reply(self, status, body=b"{}"):
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def do_GET(self):
            self.reply(200 if self.path == "/v2/models/m/ready" else 501)

        def do_POST(self):
            inputs = json.loads(self.rfile.read(int(self.headers["Content-Length"]))).get("inputs")
            self.reply(200 if inputs else 404, json.dumps({"outputs": inputs}).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with serving("--upstream", f"127.0.0.1:{server.server_port}") as node:
            assert wait_for(lambda: node.get("/v2/models/m/ready").status == 200)
            assert node.infer("m", tensor("x", [[3] * 4]), deadline="20s").output("x").tolist() == [[3] * 4]
            assert view(node, f"127.0.0.1:{server.server_port}")["connections"] <= 2
        server.shutdown()
