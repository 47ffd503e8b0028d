"""Small models, written where a test wants them."""

import textwrap

import onnx.parser


def onnx_model(path, graph):
    """Save a graph written in ONNX's text syntax."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {graph}')
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)
    return path


def doubler(path):
    return onnx_model(path, "doubler (float[N, 4] x) => (float[N, 4] y) { y = Add(x, x) }")


def python_model(path, source):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(source))
    return path
