"""Which place gets which work, and the inputs that no upstream may see."""

import contextlib
import os
import shutil
import signal
import time

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2
from tritonclient.grpc.service_pb2_grpc import GRPCInferenceServiceStub

import duetime
from tests.support.models import doubler
from tests.support.node import wait_for
from tests.support.places import (
    DIE,
    RAISE,
    ask,
    held,
    route_of,
    site,
    unload,
    upstream,
    witness,
)

WITNESSES = ["open", "keyed", "filed", "dying"]
DOUBLERS = ["cheap", "removed", "spoiled", "late", "copied", "mistyped", "remote"]
LOCAL_ONLY = "local_only = true\n"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("places")


@pytest.fixture(scope="module")
def centre(folder):
    for name in WITNESSES:
        witness(folder / "centre" / name / "1/model.py")
    for name in DOUBLERS:
        doubler(folder / "centre" / name / "1/model.onnx")
    with site(folder, "centre") as centre:
        (centre.desk / "tolerant").touch()
        yield centre


@pytest.fixture(scope="module")
def edge(folder, centre):
    """The centre is also its peer, for one model, and a dear and a cheap place for another."""
    for name in ("open", "filed", "dying"):
        witness(folder / "edge" / name / "1/model.py")
    for name in ("removed", "spoiled", "late", "mistyped"):
        doubler(folder / "edge" / name / "1/model.onnx")
    for name in ("filed", "dying", "removed", "spoiled"):
        (folder / "edge" / name / "duetime.toml").write_text(LOCAL_ONLY)
    (folder / "edge/mistyped/duetime.toml").write_text("local_only = yes")
    witness(folder / "keyed/1/model.py")
    (folder / "keyed/duetime.toml").write_text("local_only = false")
    config = """
        [defaults]
        local_only = false
        max_queue = 1
        [models.keyed]
        path = "keyed"
        local_only = true
        [models.cheap]
        placement = "cheapest"
    """
    config += upstream(centre.port, name="dear", price=9)
    config += upstream(centre.port, "peer", name="peer", models=["open", "cheap", "remote"], price=1)
    with site(folder, "edge", config, "--grpc-port", 0) as edge:
        wait_for(lambda: edge.metric("duetime_upstream_up") == 2)
        yield edge


def sent(edge, name):
    return edge.metric("duetime_upstream_requests_total", upstream=name)


def first_choices(edge, model, **options):
    """On a busy machine, a backup may overtake the first."""
    routes = {route_of(ask(edge, model, **options)) for _ in range(10)}
    return {route for route in routes if route[1] != "hedge"}


def arrived(centre, model):
    return centre.metric("duetime_requests_total", model=model)


def test_work_with_a_deadline_stays_while_there_is_room(edge):
    reply = ask(edge, "open")
    assert route_of(reply) == ("local", "earliest") and "parameters" not in reply.json


def test_patient_and_bulk_work_goes_to_the_centre_and_not_to_a_peer(edge):
    before = sent(edge, "peer")
    assert {route_of(ask(edge, "open", deadline="none")) for _ in range(10)} == {("central", "patient")}
    assert sent(edge, "peer") == before
    assert first_choices(edge, "remote", rows=65) == {("central", "bulk")}


def test_the_cheapest_place_that_is_in_time_answers(edge):
    before = edge.metric("duetime_upstream_cost_total", upstream="peer")
    assert {place for place, _ in first_choices(edge, "cheap")} == {"peer"}
    wait_for(lambda: edge.metric("duetime_upstream_in_flight") == 0)
    assert edge.metric("duetime_upstream_cost_total", upstream="peer") - before == pytest.approx(10e-6)


def test_overflow_goes_upstream(edge):
    with held(edge, "open", queued=1):
        assert ask(edge, "open", deadline="4s").headers["Duetime-Served-By"] == "centre"


@pytest.mark.parametrize("model", ["keyed", "filed"])
def test_a_local_only_model_keeps_every_input(edge, centre, model):
    free = {"headers": {"Duetime-Local-Only": "false"}, "parameters": {"local_only": False}}
    assert ask(edge, model, deadline="none", **free).headers["Duetime-Served-By"] == "edge"
    assert ask(edge, model, rows=5000, **free).headers["Duetime-Served-By"] == "edge"
    assert ask(edge, model, RAISE, **free).status == 500
    with held(edge, model, queued=1):
        assert ask(edge, model, deadline="none", **free).status == 429
        assert ask(edge, model, deadline="200ms", **free).status in (429, 504)
    assert ask(edge, f"{model}/versions/2").status == 404
    unload(edge, model)
    assert {ask(edge, name).status for name in (model, f"{model}/versions/1")} == {404}
    assert arrived(centre, model) == 0


def test_a_local_only_model_keeps_its_inputs_while_its_runner_is_dead(edge, centre):
    assert ask(edge, "dying", DIE).status in (500, 503)
    wait_for(lambda: ask(edge, "dying").status == 200)
    assert arrived(centre, "dying") == 0


def by_http(**options):
    return lambda edge, model, value, deadline: (
        ask(edge, model, value, deadline=deadline, **options).status == 200
    )


def by_grpc(metadata=(), **fields):
    def call(edge, model, value, deadline):
        x = {"name": "x", "datatype": "FP32", "shape": [1, 4], "contents": {"fp32_contents": [value] * 4}}
        request = service_pb2.ModelInferRequest(model_name=model, inputs=[x], **fields)
        with grpc.insecure_channel(edge.grpc_address) as channel:
            infer = GRPCInferenceServiceStub(channel).ModelInfer
            return (
                infer.future(request, metadata=[("duetime-deadline", deadline), *metadata]).exception()
                is None
            )

    return call


def by_client(edge, model, value, deadline):
    with duetime.Client(edge.address) as client:
        try:
            return bool(client.infer(model, np.float32([[value] * 4]), deadline=deadline, local_only=True))
        except duetime.RequestError:
            return False


WAYS = {
    "header": by_http(headers={"Duetime-Local-Only": "true"}, parameters={"local_only": False}),
    "misspelt header": by_http(headers={"duetime-local-only": "ture"}),
    "parameter": by_http(headers={"Duetime-Local-Only": "false"}, parameters={"local_only": True}),
    "grpc metadata": by_grpc([("duetime-local-only", "true")]),
    "grpc metadata, then denied": by_grpc([("duetime-local-only", "true"), ("duetime-local-only", "false")]),
    "grpc parameter": by_grpc(parameters={"local_only": {"bool_param": True}}),
    "client": by_client,
}


@pytest.mark.parametrize("call", WAYS.values(), ids=WAYS)
def test_a_local_only_request_stays_whatever_happens_to_it(edge, centre, call):
    before = centre.metric("duetime_requests_total")
    wait_for(lambda: call(edge, "open", 1, "none"))
    assert not call(edge, "open", RAISE, "20s")
    assert not call(edge, "remote", 1, "20s")
    with held(edge, "open", queued=1):
        assert not call(edge, "open", 1, "none") and not call(edge, "open", 1, "200ms")
    assert centre.metric("duetime_requests_total") == before


def test_a_parameter_of_the_wrong_type_is_an_error_and_not_a_no(edge, centre):
    before = centre.metric("duetime_requests_total")
    assert ask(edge, "remote", parameters={"local_only": "true"}).status == 400
    assert not by_grpc(parameters={"local_only": {"string_param": "true"}})(edge, "remote", 1, "20s")
    assert centre.metric("duetime_requests_total") == before


def test_a_local_only_model_whose_folder_is_removed_is_not_forwarded(edge, centre, folder):
    (folder / "edge/removed").rename(folder / "removed")
    wait_for(lambda: ask(edge, "removed", deadline="none").status == 404)
    wait_for(lambda: ("removed", "1") not in edge.index())
    assert ask(edge, "removed").status == 404 and arrived(centre, "removed") == 0


def test_settings_that_cannot_be_read_keep_inputs_here(edge, centre, folder):
    def spoil(name):
        (folder / "edge" / name / "duetime.toml").write_text('local_only = "true"')
        wait_for(lambda: f"model {name!r} stays as it was" in edge.stderr)

    def server_of(name):
        return ask(edge, name, deadline="none").headers["Duetime-Served-By"]

    assert ask(edge, "mistyped").status == 503
    spoil("spoiled")
    assert server_of("spoiled") == "edge"
    assert arrived(centre, "mistyped") == arrived(centre, "spoiled") == 0
    assert server_of("late") == "centre"
    spoil("late")
    assert server_of("late") == "edge"
    (folder / "edge/late/duetime.toml").write_text("local_only = false")
    wait_for(lambda: server_of("late") == "centre")


def test_local_only_counts_while_the_rest_of_a_new_folder_is_being_copied(edge, folder):
    model = folder / "edge/copied"
    assert ask(edge, "copied").status == 200
    (model / "1").mkdir(parents=True)
    (model / "duetime.toml").write_text(LOCAL_ONLY)
    weights = model / "1/weights"
    with weights.open("wb") as file:
        file.truncate(2**20)  # as a downloader does

    def is_kept():
        weights.touch()
        time.sleep(0.05)
        return ask(edge, "copied").status == 503

    wait_for(is_kept, 15)
    weights.unlink()
    doubler(model / "1/model.onnx")
    wait_for(lambda: ask(edge, "copied", deadline="none").headers["Duetime-Served-By"] == "edge")


def test_local_only_defaults_hold_in_every_worker(centre, tmp_path):
    shutil.copytree(centre.desk.parent / "centre/cheap", tmp_path / "edge/cheap")
    (tmp_path / "edge/cheap/duetime.toml").write_text("local_only = false")
    before = centre.metric("duetime_requests_total")
    with site(tmp_path, "edge", f"[defaults]\n{LOCAL_ONLY}{upstream(centre.port)}", "--workers", 2) as edge:
        assert {ask(edge, "cheap", deadline="none").headers["Duetime-Served-By"] for _ in range(8)} == {
            "edge"
        }
        assert {ask(edge, "remote").status for _ in range(8)} == {404}
    assert centre.metric("duetime_requests_total") == before


def test_a_restarted_worker_forwards_no_local_only_input_before_it_has_loaded(centre, tmp_path):
    witness(tmp_path / "edge/filed/1/model.py")
    (tmp_path / "edge/filed/duetime.toml").write_text(LOCAL_ONLY)
    before = arrived(centre, "filed")
    with site(tmp_path, "edge", upstream(centre.port), "--workers", 2) as edge:
        assert ask(edge, "remote").status == 200
        for worker in edge.children():
            os.kill(worker, signal.SIGKILL)

        def is_back():
            with contextlib.suppress(OSError):
                return ask(edge, "filed", deadline="none").status == 200

        wait_for(is_back)
        assert edge.metric("duetime_worker_restarts_total") == 2
    assert arrived(centre, "filed") == before
