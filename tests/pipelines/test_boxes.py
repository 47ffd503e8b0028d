import functools
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper

from duetime.config.built_in_stages import MAX_BOXES, read_boxes
from duetime.errors import Failed, SetupError
from duetime.pipelines.built_in import boxes, suppression
from duetime.pipelines.built_in.boxes import BoxesRuntime
from duetime.tensors import TensorSpec, datatype_of

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

AS_IT_IS = [640, 480, 640, 480, 1, 1, 0, 0]
LETTERBOXED = [1280, 720, 640, 480, 0.5, 0.5, 0, 60]
APART = {"format": "xyxy", "scores": "b", "units": "pixels"}


def made(shapes, **table):
    specs = [TensorSpec(name, "FP32", shape) for name, shape in zip("abc", shapes, strict=False)]
    settings = read_boxes({"input": "a"} | table, "boxes", Path)
    return BoxesRuntime(
        settings, specs + [TensorSpec("placement", "FP32", (-1, 8))] * bool(settings.placement)
    )


def run(*tensors, placed=AS_IT_IS, dtype=np.float32, **table):
    """Each tensor is one frame's, and so is the answer."""
    outputs = run_rows(*(np.asarray(each, dtype)[None] for each in tensors), placed=placed, **table)
    return {name: tensor[0] for name, tensor in outputs.items()}


def run_rows(*tensors, placed=AS_IT_IS, **table):
    runtime = made([(-1, *each.shape[1:]) for each in tensors], **table)
    runtime.run(runtime.sample)
    placements = np.tile(np.float32(placed), (len(tensors[0]), 1))
    outputs = runtime.run(dict(zip("abc", tensors, strict=False)) | {"placement": placements})
    for name, declared in runtime.signature.outputs.items():
        assert declared.accepts(outputs[name].shape) and declared.datatype == datatype_of(outputs[name])
    return outputs


def crowd(random, count, classes):
    """Corners in clusters, as a detector gives them, with scores that all differ."""
    things = random.uniform([100, 100, 5, 5], [540, 380, 120, 120], (random.integers(1, 60), 4))
    shapes = things[random.integers(len(things), size=count)] * random.uniform(0.9, 1.1, (count, 4)) ** [
        0.3,
        0.3,
        2,
        2,
    ]
    corners = np.hstack([shapes[:, :2] - shapes[:, 2:] / 2, shapes[:, :2] + shapes[:, 2:] / 2])
    scores = (random.permutation(count) + 1) / (count + 1)
    return np.float32(corners), np.float32(scores), random.integers(classes, size=count)


def table_of(scores, classes, width):
    return np.float32(np.eye(width)[classes] * scores[:, None])


def centred(corners):
    return np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])


@functools.cache
def onnx_suppression():
    kinds = {"boxes": TensorProto.FLOAT, "scores": TensorProto.FLOAT, "most": TensorProto.INT64}
    kinds |= {"iou": TensorProto.FLOAT, "min_score": TensorProto.FLOAT, "kept": TensorProto.INT64}
    *inputs, output = (helper.make_tensor_value_info(name, kind, None) for name, kind in kinds.items())
    node = helper.make_node("NonMaxSuppression", list(kinds)[:-1], ["kept"])
    graph = helper.make_graph([node], "nms", inputs, [output])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])


@pytest.mark.parametrize("per_class", [True, False])
def test_it_keeps_what_onnx_runtime_and_opencv_keep(per_class):
    for seed in range(100):
        random = np.random.default_rng(seed)
        corners, scores, classes = crowd(random, random.integers(1, 1200), 4)
        iou, min_score = random.choice([0, 0.2, 0.45, 0.7, 0.95]).item(), random.uniform(0, 0.9)
        most = int(random.choice([1, 7, 300, MAX_BOXES]))
        options = {"iou": iou, "min_score": min_score, "per_class": per_class, "max_boxes": most}
        got = run(corners, table_of(scores, classes, 4), **APART, **options)

        rivals = classes * per_class
        feeds = {
            "boxes": corners[None],
            "scores": table_of(scores, rivals, 4).T[None],
            "most": np.array([most]),
        }
        feeds |= {"iou": np.float32([iou]), "min_score": np.float32([min_score])}
        by_onnx = sorted(onnx_suppression().run(None, feeds)[0][:, 2], key=lambda index: -scores[index])[
            :most
        ]
        rectangles = np.float64(np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]))
        by_opencv = list(cv2.dnn.NMSBoxesBatched(rectangles, scores, np.int32(rivals), min_score, iou))[:most]
        for kept in by_onnx, by_opencv:
            assert got["scores"].tolist() == scores[kept].tolist(), seed
            assert got["classes"].tolist() == classes[kept].tolist() and got["count"] == len(kept)
            np.testing.assert_allclose(got["boxes"], corners[kept])


def test_every_format_finds_the_same_things():
    corners, scores, classes = crowd(np.random.default_rng(0), 500, 3)
    table, sides = table_of(scores, classes, 3) + 1e-9, np.array([640, 480] * 2)
    objectness = np.sqrt(scores)[:, None]
    logits, with_none = np.log(table / (1 - table)), np.log(np.hstack([table, 1 - scores[:, None]])) + 500
    expected = run(corners, table, placed=LETTERBOXED, **APART)
    assert 10 < expected["count"] < 300
    for tensors, options in [
        ([np.hstack([centred(corners), table]).T], {"format": "yolov8"}),
        ([np.hstack([centred(corners) / sides, table]).T], {"format": "yolov8", "units": "fractions"}),
        ([np.hstack([centred(corners), objectness, table / objectness])], {"format": "yolov5"}),
        ([np.column_stack([corners, scores, classes])], {"format": "end_to_end", "iou": 0.45}),
        ([corners, scores, classes], APART | {"classes": "c"}),
        ([corners / sides, logits], APART | {"units": "fractions", "activation": "sigmoid"}),
        ([centred(corners), with_none], APART | {"format": "cxcywh", "activation": "softmax"}),
    ]:
        got = run(*tensors, placed=LETTERBOXED, **options)
        for name, tensor in expected.items():
            np.testing.assert_allclose(got[name], tensor, rtol=1e-4, atol=1e-3, err_msg=str(options))


@pytest.mark.parametrize("cells", [16 * 8 + 8 * 4 + 4 * 2, 16 * 8 + 8 * 4 + 4 * 2 + 2])
def test_yolox_counts_from_its_cells(cells):
    raw = np.zeros((cells, 7))
    raw[2 * 16 + 5] = [0.5, 0.25, 0, np.log(2), 0.9, 0, 1]  # stride 8, row 2, column 5
    raw[128 + 32 + 4 + 2] = [0, 0, 0, 0, 0.8, 0.5, 0]  # stride 32, row 1, column 2
    got = run(raw, format="yolox", placed=[128, 64, 128, 64, 1, 1, 0, 0])
    np.testing.assert_allclose(got["boxes"], [[40, 10, 48, 26], [48, 16, 80, 48]], atol=1e-4)
    np.testing.assert_allclose(got["scores"], [0.9, 0.4])
    with pytest.raises(Failed, match=f"do not have {cells} cells at 640x480"):
        run(raw, format="yolox")


def test_boxes_are_in_the_frames_pixels_and_clipped_to_it():
    inside, across_an_edge, in_the_padding = [100, 160, 200, 260], [600, 30, 700, 100], [10, 5, 50, 55]
    found = [[*box, 0.9, 0] for box in (inside, across_an_edge, in_the_padding)]
    got = run(found, format="end_to_end", placed=LETTERBOXED)
    assert got["boxes"].tolist() == [[200, 200, 400, 400], [1200, 0, 1280, 80]] and got["count"] == 2
    assert run(found, format="end_to_end", placement="none")["boxes"].tolist() == [row[:4] for row in found]


def test_an_end_to_end_model_is_not_suppressed_again():
    assert run([[0, 0, 9, 9, 0.5, 0]] * 3, format="end_to_end", dtype=np.float16)["count"] == 3


def test_rows_are_padded_to_the_longest():
    frames = np.zeros((3, 4, 6), np.float32)
    frames[0, :2], frames[2, 3] = [[0, 0, 9, 9, 0.5, 0], [1, 1, 5, 5, 0.75, 1]], [2, 2, 4, 4, 1, 1]
    outputs = run_rows(frames, format="end_to_end", labels=["nut", "écrou"], prefix="my_")
    nothing = [0] * 4
    assert {name: tensor.tolist() for name, tensor in outputs.items()} == {
        "my_boxes": [[[1, 1, 5, 5], [0, 0, 9, 9]], [nothing, nothing], [[2, 2, 4, 4], nothing]],
        "my_scores": [[0.75, 0.5], [0, 0], [1, 0]],
        "my_classes": [[1, 0], [-1, -1], [1, -1]],
        "my_labels": [["écrou".encode(), b"nut"], [b"", b""], ["écrou".encode(), b""]],
        "my_count": [2, 0, 1],
    }
    for none, shape in (frames[1:2], (1, 0, 4)), (frames[:, :0], (3, 0, 4)), (frames[:0], (0, 0, 4)):
        assert run_rows(none, format="end_to_end", labels=["nut"])["boxes"].shape == shape


@pytest.mark.parametrize("junk", [np.nan, np.inf, -np.inf])
def test_a_candidate_with_junk_is_left_out_and_a_frame_of_them_fails(junk):
    sound = [50, 50, 20, 20, 0.5]
    for column in range(5):
        spoilt = [50, 50, 20, 20, 0.9]
        spoilt[column] = junk
        assert run(np.transpose([spoilt, sound]), format="yolov8")["scores"].tolist() == [0.5]
        with pytest.raises(Failed, match=r"every (score|box) in 'a' is NaN or infinite"):
            run(np.transpose([spoilt, spoilt]), format="yolov8")


def test_a_box_with_no_area_is_left_out():
    found = [[5, 5, 5, 9], [9, 9, 5, 5], [0, 0, 3e38, 3e38], [1, 1, 2, 2]]
    assert run(found, [[0.9], [0.8], [0.7], [0.5]], **APART)["scores"].tolist() == [0.5]


def test_the_work_on_the_worst_frame_is_bounded(monkeypatch):
    pairs, compare = [], suppression._overlapping

    def counted(ours, theirs, iou):
        pairs.append(ours.shape[1] * theirs.shape[1])
        return compare(ours, theirs, iou)

    monkeypatch.setattr(suppression, "_overlapping", counted)
    count = 4 * boxes.MAX_CANDIDATES
    corners = (np.arange(count) % 299 * 2)[:, None] * [1, 0, 1, 0] + [
        0,
        0,
        1,
        1,
    ]  # never enough to stop early
    assert run(corners, np.linspace(1, 0.5, count)[:, None], **APART)["count"] == 299
    assert sum(pairs) <= boxes.MAX_CANDIDATES * (300 + suppression.BLOCK)


@pytest.mark.parametrize(
    ("tensors", "table", "words"),
    [
        ([[[0, 0, 9, 9]], [[3.5]]], APART, "'b' has one of 3.5; set activation"),
        ([[[0, 0, 9, 9]], [[-6]]], APART, "'b' has one of -6; set activation"),
        ([[[0, 0, 9, 9, 17, 0.9]]], {"format": "end_to_end"}, "has one of 17; check the stage's format"),
        (
            [[[9, 9, 4, 4, 0.9, 0.5]]],
            {"format": "end_to_end"},
            "the class 0.5, but a class is a whole number",
        ),
        ([[[0, 0, 9, 9, 0.9, np.nan]]], {"format": "end_to_end"}, "the class nan"),
        ([[[0, 0, 9, 9, 0.9, 2]]], {"format": "end_to_end", "labels": ["a", "b"]}, "there are 2 labels"),
        ([[[0, 0, 9, 9]], [[1]]], APART | {"placed": [0] * 8}, "sizes and scales above 0"),
    ],
)
def test_numbers_of_another_format_fail(tensors, table, words):
    with pytest.raises(Failed, match=words):
        run(*tensors, **table)


@pytest.mark.parametrize("shape", [None, (-1, -1, -1)])
def test_shapes_that_are_not_declared_are_checked_for_each_request(shape):
    runtime = made([shape], format="yolov8", labels=["nut", "bolt"])
    assert runtime.run(runtime.sample)["count"].tolist() == [0]
    for wrong in (1, 7, 100), (1, 100, 6), (1, 6):
        with pytest.raises(
            Failed, match=r"\[rows, 4 \+ classes, candidates\], with 2 classes, but it is \[1, "
        ):
            runtime.run(runtime.sample | {"a": np.zeros(wrong, np.float32)})


@pytest.mark.parametrize(
    ("shapes", "table", "words"),
    [
        ([(-1, 84, 8400)], {}, "needs format, since shapes do not tell"),
        ([(-1, 25200, 85)], {"format": "yolov8"}, "as 25196 classes and only 85 candidates"),
        ([(-1, 84, 8400)], {"format": "yolov5"}, "as 8395 classes and only 84 candidates"),
        ([(-1, 300, 6)], {"format": "yolov8"}, "as 296 classes and only 6 candidates"),
        ([(-1, 84, 8400)], {"format": "end_to_end"}, r"of shape \[rows, candidates, 6\]"),
        ([(-1, 4, 8400)], {"format": "yolov8"}, r"of shape \[rows, 4 \+ classes, candidates\]"),
        ([(-1, 1000)], {"format": "yolov5"}, r"but it is \[-1, 1000\]"),
        ([(-1, 116, 8400)], {"format": "yolov8", "labels": ["a"]}, "1 labels, but 'a' has 112 classes"),
        ([(-1, 100, 4), (-1, 92, 100)], APART, "needs 'b' of shape .* with 100 candidates"),
        ([], {"format": "xyxy"}, "needs scores and units"),
        ([], {"format": "yolov8", "activation": "sigmoid"}, "activation is for boxes alone"),
        ([], {"format": "yolox", "placement": "none"}, "need a placement"),
        ([], APART | {"classes": "c", "activation": "softmax"}, "softmax needs a score for each class"),
        ([], APART | {"scores": "a"}, "must name different values"),
        ([], APART | {"min_score": 25}, "min_score: expected a number from 0 to 1"),
        ([], APART | {"max_boxes": MAX_BOXES + 1}, "max_boxes: expected a whole number"),
    ],
)
def test_mistakes_stop_the_start(shapes, table, words):
    with pytest.raises(SetupError, match=words):
        made(shapes, **table)
