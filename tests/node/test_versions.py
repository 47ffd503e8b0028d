"""A watched repository on a real node. Every case runs on one worker and on two."""

import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.models import onnx_model, python_model
from tests.support.node import serving, tensor, wait_for
from tests.support.repository import X, factor_of, scaler, steady_traffic

PYTHON = """
    import pathlib, time
    GATES = pathlib.Path({gates!r})

    class Model:
        inputs = {{"x": ("FP32", [-1, 4])}}
        outputs = {{"y": ("FP32", [-1, 4])}}

        def __init__(self):
            while (GATES / "hold-load").exists():
                time.sleep(0.005)

        def predict(self, inputs):
            x = inputs["x"]
            while (x == 777).any() and (GATES / "hold-run").exists():
                (GATES / "running").touch()
                time.sleep(0.005)
            {body}
"""
PICKY = "assert (x == 5).all(); "


@pytest.fixture(scope="module", params=[1, 2], ids=["one worker", "two workers"])
def node(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("repository")
    with serving(root, "--workers", request.param) as node:
        node.root = root
        yield node


@pytest.fixture
def folder(node, request):
    folder = node.root / request.node.originalname[5:45]
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def write(tmp_path):
    return lambda path, body: python_model(path, PYTHON.format(gates=str(tmp_path), body=body))


def until_state(node, folder, version, state, reason=""):
    def matches():
        found = node.index().get((folder.name, version))
        return found and found[0] == state and reason in found[1]

    wait_for(matches)


def test_versions_come_and_go_and_no_request_fails(node, folder):
    scaler(folder / "1/model.onnx", 10)
    until_state(node, folder, "1", "READY")
    with steady_traffic(node, folder.name) as seen:
        wait_for(lambda: seen["1", 10])
        scaler(folder / "2/model.onnx", 20)
        wait_for(lambda: seen["2", 20])
        scaler(folder / "2/model.onnx", 21)  # overwritten in place
        wait_for(lambda: seen["2", 21])
        shutil.rmtree(folder / "2")
        until_state(node, folder, "1", "READY")
        assert factor_of(node, folder.name) == 10
    assert set(seen) == {("1", 10), ("2", 20), ("2", 21)}
    assert node.metric("duetime_requests_total", model=folder.name) == sum(seen.values()) + 1
    shutil.rmtree(folder)
    wait_for(lambda: node.infer(folder.name, X).status == 404 and (folder.name, "1") not in node.index())


def test_a_half_copied_version_waits_until_it_is_whole(node, folder, tmp_path):
    whole = scaler(tmp_path / "model.onnx", 20).read_bytes()
    scaler(folder / "1/model.onnx", 10)
    until_state(node, folder, "1", "READY")
    with steady_traffic(node, folder.name) as seen:
        (folder / "2").mkdir()
        until_state(node, folder, "2", "UNAVAILABLE", "it holds nothing")
        (folder / "2/model.onnx").write_bytes(whole[: len(whole) // 2])
        until_state(node, folder, "2", "UNAVAILABLE", "cut short")
        assert node.get("/v2/health/ready").status == 200
        assert node.metric("duetime_model_ready", model=folder.name) == 1
        assert set(seen) == {("1", 10)}
        (folder / "2/model.onnx").write_bytes(whole)
        wait_for(lambda: seen["2", 20])
    assert set(seen) == {("1", 10), ("2", 20)}


def test_broken_files_in_place_of_good_ones_change_nothing(node, folder):
    scaler(folder / "1/model.onnx", 10)
    until_state(node, folder, "1", "READY")
    (folder / "1/model.onnx").write_text("junk")
    until_state(node, folder, "1", "READY", "not an ONNX model")
    (folder / "config.pbtxt").write_text("input [ {")
    until_state(node, folder, "1", "READY", "config.pbtxt")
    assert factor_of(node, folder.name) == 10
    reply = node.post(f"/v2/repository/models/{folder.name}/load")
    assert reply.status == 400 and "version 1 still serves" in reply.json["error"]


def test_a_version_that_loads_but_cannot_answer_displaces_nothing(node, folder, write):
    write(folder / "1/model.py", 'return {"y": x * 10}')
    until_state(node, folder, "1", "READY")
    write(folder / "2/model.py", "pass")  # as a file cut before its last line is
    until_state(node, folder, "2", "UNAVAILABLE", "must_warm_up")
    assert factor_of(node, folder.name) == 10
    (folder / "duetime.toml").write_text("must_warm_up = false")
    until_state(node, folder, "2", "READY")


def test_a_version_that_rejects_made_up_input_is_tried_on_a_real_request(node, folder, write):
    fives = tensor("x", [[5] * 4])
    write(folder / "1/model.py", PICKY + 'return {"y": x}')
    until_state(node, folder, "1", "READY")
    assert node.infer(folder.name, fives).status == 200
    write(folder / "2/model.py", "raise KeyError(x)")
    until_state(node, folder, "2", "UNAVAILABLE", "answers none")
    assert "5." not in node.index()[folder.name, "2"][1]
    write(folder / "3/model.py", PICKY + 'return {"y": x * 3}')
    until_state(node, folder, "3", "READY")
    assert node.infer(folder.name, fives).output("y")[0, 0] == 15


def test_running_work_finishes_on_the_version_that_took_it(node, folder, write, tmp_path):
    write(folder / "1/model.py", 'return {"y": x}')
    until_state(node, folder, "1", "READY")
    (tmp_path / "hold-run").touch()
    with ThreadPoolExecutor() as pool:
        replies = [pool.submit(node.infer, folder.name, tensor("x", [[777] * 4]))]
        wait_for((tmp_path / "running").exists)
        scaler(folder / "2/model.onnx", 20)
        until_state(node, folder, "2", "READY")
        assert node.get(f"/v2/models/{folder.name}/versions/1").status == 404
        (tmp_path / "hold-run").unlink()
        assert [reply.result().json["model_version"] for reply in replies] == ["1"]
    assert factor_of(node, folder.name) == 20


def test_a_slow_load_disturbs_neither_its_neighbour_nor_readiness(node, folder, write, tmp_path):
    scaler(folder / "1/model.onnx", 10)
    until_state(node, folder, "1", "READY")
    (tmp_path / "hold-load").touch()
    write(folder / "2/model.py", 'return {"y": x * 20}')
    until_state(node, folder, "2", "LOADING")
    assert factor_of(node, folder.name) == 10 and node.get("/v2/health/ready").status == 200
    (tmp_path / "hold-load").unlink()
    wait_for(lambda: factor_of(node, folder.name) == 20)


def test_a_version_that_is_listed_but_absent_fails_a_load_request(node, folder):
    scaler(folder / "1/model.onnx", 10)
    until_state(node, folder, "1", "READY")
    (folder / "duetime.toml").write_text("versions = [14]")
    reply = node.post(f"/v2/repository/models/{folder.name}/load")
    assert reply.status == 400 and "no version 14 yet; version 1 still serves" in reply.json["error"]
    until_state(node, folder, "14", "UNAVAILABLE", "no version 14")


def test_a_version_with_other_tensors_is_warned_of(node, folder):
    scaler(folder / "1/model.onnx", 10)
    until_state(node, folder, "1", "READY")
    onnx_model(folder / "2/model.onnx", "g (float[N, 4] q) => (float[N, 4] y) { y = Neg(q) }")
    wait_for(lambda: f"model {folder.name!r} differs from what served before in 'q', 'x'" in node.stderr)


def test_a_load_that_hangs_holds_up_no_later_change(node, folder, write, tmp_path):
    scaler(folder / "1/model.onnx", 10)
    until_state(node, folder, "1", "READY")
    (tmp_path / "hold-load").touch()
    write(folder / "2/model.py", 'return {"y": x * 20}')
    until_state(node, folder, "2", "LOADING")
    scaler(folder / "3/model.onnx", 30)
    until_state(node, folder, "3", "READY")
    write(folder / "4/model.py", 'return {"y": x * 40}')
    until_state(node, folder, "4", "LOADING")
    assert node.post(f"/v2/repository/models/{folder.name}/unload").status == 200
    (tmp_path / "hold-load").unlink()
    assert node.infer(folder.name, X).status == 404


def test_a_broken_version_stops_counting_against_a_model_once_a_later_one_serves(node, folder):
    python_model(folder / "1/model.onnx", "junk")
    until_state(node, folder, "1", "UNAVAILABLE", "not an ONNX model")
    series = f'duetime_model_ready{{model="{folder.name}",version="1"}}'.encode()
    assert series + b" 0" in node.get("/metrics").body
    scaler(folder / "2/model.onnx", 20)
    until_state(node, folder, "2", "READY")
    assert series not in node.get("/metrics").body


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no such name")
def test_a_name_that_is_not_utf_8_can_be_reported(node, folder):
    python_model(folder / "1" / os.fsdecode(b"caf\xe9.txt"), "")
    reply = node.post(f"/v2/repository/models/{folder.name}/load")
    assert reply.status == 400 and "caf?.txt" in reply.json["error"]
    until_state(node, folder, "1", "UNAVAILABLE", "caf?.txt")


def test_an_older_version_that_replaces_nothing_need_not_warm_up(node, folder, write):
    write(folder / "1/model.py", PICKY + 'return {"y": x}')
    scaler(folder / "2/model.onnx", 20)
    (folder / "duetime.toml").write_text('versions = "all"')
    until_state(node, folder, "1", "READY")
    until_state(node, folder, "2", "READY")


def test_an_unloaded_model_stays_so_until_it_is_asked_for(node, folder):
    route = f"/v2/repository/models/{folder.name}"
    scaler(folder / "1/model.onnx", 10)
    assert node.post(f"{route}/load").status == 200  # without waiting for the watch
    assert {factor_of(node, folder.name) for _ in range(6)} == {10}
    assert node.post(f"{route}/unload").status == 200
    assert {node.infer(folder.name, X).status for _ in range(6)} == {404}
    shutil.rmtree(folder)
    wait_for(lambda: (folder.name, "1") not in node.index())
    scaler(folder / "2/model.onnx", 20)
    until_state(node, folder, "2", "UNAVAILABLE", "unloaded")
    assert node.get("/v2/health/ready").status == 200
    assert node.post(f"{route}/load").status == 200
    assert {factor_of(node, folder.name) for _ in range(6)} == {20}


def test_a_single_file_is_read_again_only_on_request(tmp_path):
    with serving(scaler(tmp_path / "m.onnx", 10)) as node:
        scaler(tmp_path / "m.onnx", 20)
        assert factor_of(node, "m") == 10
        assert node.post("/v2/repository/models/m/load").status == 200
        assert factor_of(node, "m") == 20


def test_a_node_whose_only_model_is_broken_waits_for_a_good_one(tmp_path):
    python_model(tmp_path / "m/1/model.onnx", "junk")
    with serving(tmp_path) as node:
        reply = node.get("/v2/health/ready")
        assert reply.status == 503 and "not an ONNX model" in reply.json["error"]
        scaler(tmp_path / "m/1/model.onnx", 10)
        wait_for(lambda: node.get("/v2/health/ready").status == 200 and factor_of(node, "m") == 10)


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="it reads Linux's /proc")
def test_load_and_unload_cycles_leave_no_thread_descriptor_or_process(tmp_path, write):
    scaler(tmp_path / "repository/graph/1/model.onnx", 10)
    write(tmp_path / "repository/python/1/model.py", 'return {"y": x * 10}')
    with serving(tmp_path / "repository") as node:
        process = Path(f"/proc/{node.process.pid}")

        def cycle(name, times):
            for _ in range(times):
                assert node.post(f"/v2/repository/models/{name}/load").status == 200
                assert factor_of(node, name) == 10
                assert node.post(f"/v2/repository/models/{name}/unload").status == 200

        def held():
            return [len(list((process / kind).iterdir())) for kind in ("task", "fd")]

        cycle("graph", 2)
        cycle("python", 2)
        wait_for(lambda: not node.children())
        before = held()
        cycle("graph", 50)
        cycle("python", 5)
        wait_for(lambda: not node.children() and all(map(int.__le__, held(), before)))
