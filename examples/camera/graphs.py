"""Writes an ONNX graph one operator at a time."""

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper


class Graph:
    def __init__(self) -> None:
        self._nodes, self._constants = [], []

    def node(self, operator: str, inputs: list[str], output: str = "", **attributes: object) -> str:
        output = output or f"{operator}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def constant(self, name: str, array: np.ndarray) -> str:
        self._constants.append(numpy_helper.from_array(array, name))
        return name

    def model(self, name: str, inputs: dict[str, list[int]], outputs: dict[str, list[int]]) -> ModelProto:
        """The shapes are of one row."""
        taken, given = (
            [
                helper.make_tensor_value_info(each, TensorProto.FLOAT, ["rows", *shapes[each]])
                for each in shapes
            ]
            for shapes in (inputs, outputs)
        )
        graph = helper.make_graph(self._nodes, name, taken, given, self._constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
