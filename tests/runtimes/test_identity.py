import shutil

import numpy as np
import onnx

from duetime.config.settings import ModelSettings
from duetime.runtimes.identity import model_digest
from duetime.runtimes.sources import FoundModel
from tests.support.models import doubler


def digest(location):
    found = FoundModel("m", "1", str(location), ModelSettings())
    return model_digest(found, found.fetch(), None)


def test_a_graph_has_one_digest_wherever_it_lies(tmp_path):
    doubler(tmp_path / "1/model.onnx")
    (tmp_path / "1/notes.txt").write_text("no part of it")
    assert digest(tmp_path / "1") == digest(doubler(tmp_path / "other.onnx")) != ""


def test_external_weights_count(tmp_path):
    model = onnx.load(doubler(tmp_path / "a/model.onnx"))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(4, np.float32), "w"))
    onnx.save(model, tmp_path / "a/model.onnx", save_as_external_data=True, location="w", size_threshold=0)
    copy = shutil.copytree(tmp_path / "a", tmp_path / "b")
    assert digest(copy) == digest(tmp_path / "a")
    (copy / "w").write_bytes(bytes(16))
    assert digest(copy) not in ("", digest(tmp_path / "a"))


def test_a_python_models_files_count_by_name_but_its_litter_does_not(tmp_path):
    def folder(name, **files):
        (tmp_path / name / "__pycache__").mkdir(parents=True)
        for file, text in {"model.py": "", "__pycache__/model.pyc": name, "run.log": name, **files}.items():
            (tmp_path / name / file).write_text(text)
        return tmp_path / name

    first = digest(folder("first", low="1", high="2"))
    assert digest(folder("copy", low="1", high="2")) == first
    assert digest(folder("retrained", low="1", high="3")) != first
    assert digest(folder("swapped", low="2", high="1")) != first
