"""An ONNX model under Triton's Python backend: one run a batch. Triton itself reads and writes the JSON."""

import os
import sys
from typing import Any

sys.path.insert(0, os.environ["BENCHMARK_SITE_PACKAGES"])  # the embedded interpreter ignores PYTHONPATH

import numpy as np
import onnxruntime
import triton_python_backend_utils as triton


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(
            os.environ["BENCHMARK_MODEL"], options, providers=["CPUExecutionProvider"]
        )
        self.input_name = self.session.get_inputs()[0].name
        self.output_names = [output.name for output in self.session.get_outputs()]

    def execute(self, requests: list[Any]) -> list[Any]:
        parts = [request.inputs()[0].as_numpy() for request in requests]
        batch = parts[0] if len(parts) == 1 else np.concatenate(parts)
        arrays = self.session.run(self.output_names, {self.input_name: batch})
        outputs = list(zip(self.output_names, arrays, strict=True))
        responses, start = [], 0
        for part in parts:
            end = start + len(part)
            tensors = [triton.Tensor(name, array[start:end]) for name, array in outputs]
            responses.append(triton.InferenceResponse(tensors))
            start = end
        return responses
