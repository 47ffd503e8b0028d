"""The choice of device. These use a stand-in for ONNX Runtime's session, so no GPU code runs."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from duetime.errors import SetupError
from duetime.runtimes import onnx_session
from duetime.runtimes.onnx_session import CPU, CUDA, TENSORRT, onnxruntime

ALL = [TENSORRT, CUDA, CPU]


@pytest.fixture
def choose(monkeypatch):
    def choose(device, available, silent=(), raising=()):
        def stand_in(source, options, providers, **_):
            if providers[0] in raising:
                raise RuntimeError("no driver")
            started = [provider for provider in providers if provider not in silent]
            return SimpleNamespace(get_providers=lambda: started, disable_fallback=lambda: None)

        monkeypatch.setattr(onnxruntime, "InferenceSession", stand_in)
        monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: available)
        monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None, raising=False)
        onnx_session._prepare_library.cache_clear()
        return onnx_session.open_session(b"", Path("m.onnx"), device, 1).get_providers()[0]

    return choose


@pytest.mark.parametrize(
    ("device", "available", "faults", "chosen"),
    [
        ("auto", ALL, {}, TENSORRT),
        ("auto", [CUDA, CPU], {}, CUDA),
        ("auto", [CPU], {}, CPU),
        ("gpu", ALL, {"silent": [TENSORRT]}, CUDA),
        ("gpu", ALL, {"raising": [TENSORRT]}, CUDA),
        ("cpu", ALL, {}, CPU),
    ],
)
def test_tensorrt_comes_before_cuda_and_cuda_before_the_cpu(choose, device, available, faults, chosen):
    assert choose(device, available, **faults) == chosen


@pytest.mark.parametrize(("fault", "cause"), [("silent", "did not start"), ("raising", "no driver")])
def test_a_gpu_that_fails_is_a_warning_or_if_demanded_an_error(choose, caplog, fault, cause):
    assert choose("auto", ALL, **{fault: [TENSORRT, CUDA]}) == CPU
    assert "runs on the CPU" in caplog.text and cause in caplog.text
    with pytest.raises(SetupError, match=cause):
        choose("gpu", ALL, **{fault: [TENSORRT, CUDA]})


@pytest.mark.parametrize("wheels", [["onnxruntime"], ["onnxruntime_gpu"], ["onnxruntime", "onnxruntime_gpu"]])
def test_both_wheels_at_once_are_noticed(choose, monkeypatch, caplog, tmp_path, wheels):
    for wheel in wheels:
        (tmp_path / f"{wheel}-1.20.0.dist-info").mkdir()
    monkeypatch.setattr(onnxruntime, "__file__", str(tmp_path / "onnxruntime/__init__.py"))
    choose("auto", [CPU])
    assert ("both installed" in caplog.text) == (len(wheels) == 2)
