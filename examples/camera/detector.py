"""A detector for the conveyor's plates, with the tensors of a YOLOv8 export: `images` in, `output0` out.

Its weights are set by rule, not trained, so it knows only bright upright plates on a dark belt. As in YOLO,
each cell of a grid proposes a box, from its distances to the four edges, and a score for each class.
"""

import numpy as np
from graphs import Graph
from onnx import ModelProto

SIDE, STRIDE = 320, 8
CELLS = SIDE // STRIDE
REACH = 44  # pixels: more than a plate's side, and less than the gap between two


def detector() -> ModelProto:
    graph = Graph()
    node = graph.node

    def convolution(x: str, name: str, weights: object, bias: object, **attributes: object) -> str:
        kernel = np.array(weights, np.float32, ndmin=2)
        kernel = kernel if kernel.ndim == 4 else kernel[:, :, None, None]
        constants = graph.constant(name, kernel), graph.constant(f"{name}.bias", np.float32(bias))
        return node("Conv", [x, *constants], **attributes)

    # For each pixel, from 0 to 1: a plate has much red, and rust has more red than blue.
    plate = node("HardSigmoid", [convolution("images", "plate", [4, 0, 0], [-2])], alpha=1.0)
    rust = node("HardSigmoid", [convolution("images", "rust", [5, 0, -5], [-1.5])], alpha=1.0)

    # A cell's distance to an edge is the number of plate pixels on that side of its middle.
    lines = np.zeros((2, 1, STRIDE, 2 * REACH))
    middle = slice(STRIDE // 2 - 1, STRIDE // 2 + 1)
    lines[0, :, middle, :REACH] = lines[1, :, middle, REACH:] = 0.5
    margin, strides = REACH - STRIDE // 2, [STRIDE] * 2
    across = convolution(plate, "across", lines, [0, 0], strides=strides, pads=[0, margin] * 2)
    down = convolution(plate, "down", lines.swapaxes(2, 3), [0, 0], strides=strides, pads=[margin, 0] * 2)
    from_edges = [[-0.5, 0.5, 0, 0], [0, 0, -0.5, 0.5], [1, 1, 0, 0], [0, 0, 1, 1]]  # to x, y, width, height
    boxes = convolution(node("Concat", [across, down], axis=1), "boxes", from_edges, [0] * 4)
    middles = np.zeros((4, CELLS, CELLS), np.float32)
    middles[1], middles[0] = (np.indices((CELLS, CELLS)) + 0.5) * STRIDE
    boxes = node("Add", [boxes, graph.constant("middles", middles)])

    # A cell that lies wholly on a plate calls it faulty if there is rust within reach, and otherwise good.
    covered, rusty = (node("AveragePool", [x], kernel_shape=strides, strides=strides) for x in (plate, rust))
    rusty = node("MaxPool", [rusty], kernel_shape=[REACH // STRIDE * 2 + 1] * 2, pads=[REACH // STRIDE] * 4)
    on_plate = node("Sigmoid", [convolution(covered, "on_plate", [40], [-36])])
    classes = node("Sigmoid", [convolution(rusty, "classes", [[-60], [60]], [6, -6])])
    scores = node("Mul", [on_plate, classes])

    shape = [4 + 2, CELLS * CELLS]
    packed = node("Concat", [boxes, scores], axis=1)
    node("Reshape", [packed, graph.constant("shape", np.array([0, *shape], np.int64))], "output0")
    return graph.model("detector", {"images": [3, SIDE, SIDE]}, {"output0": shape})
