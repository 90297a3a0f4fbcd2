"""Changing the precision of an ONNX model, whatever else it holds."""

import json

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from conftest import convert
from onnx import numpy_helper


def save(path, text, **weights):
    model = onnx.parser.parse_model('<ir_version: 9, opset_import: ["" : 18]>' + text)
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    onnx.save(onnx.shape_inference.infer_shapes(model), path)
    return path


def lowered(source, feed, *flags):
    """What the converter says, and the result's outputs beside the source's, both from ONNX Runtime."""
    result = source.with_name("result.onnx")
    np.savez(source.with_name("data.npz"), **feed)
    finished = convert(
        source,
        "-o",
        result,
        "--to",
        "onnx",
        *flags,
        *[source.with_name("data.npz")] * (flags[-1] in ("--verify", "--calibrate")),
    )
    onnx.checker.check_model(result, full_check=True)
    assert names_in(onnx.load(source).graph) <= names_in(onnx.load(result).graph)
    found, expected = (onnxruntime.InferenceSession(path).run(None, feed) for path in (result, source))
    return finished.stdout + finished.stderr, found, expected


def names_in(graph):
    inner = [names_in(attribute.g) for node in graph.node for attribute in node.attribute]
    return {name for node in graph.node for name in node.output}.union(*inner)


LOOP = """g (float[n, 32] x, bool twice) => (float[n, 32] y) <int64 steps = {2}> {
    y = Loop (steps, , x) <body = b (int64 i, bool go, float[n, 32] a) => (bool on, float[n, 32] next) {
        on = Identity (go)
        once = MatMul (a, w)
        next = If (twice) <then_branch = t () => (float[n, 32] p) { p = MatMul (once, w) },
                           else_branch = e () => (float[n, 32] q) { q = Tanh (once) }>
    }>
}"""


@pytest.mark.parametrize(("precision", "size", "tolerance"), [("fp16", 0.7, 5e-3), ("int8", 0.7, 0.15)])
def test_layers_inside_loops_and_branches_are_lowered(precision, size, tolerance, tmp_path, draw):
    source = save(tmp_path / "model.onnx", LOOP, w=draw(32, 32) / 6)
    feed = {"x": draw(5, 32), "twice": np.array(True)}
    report, found, expected = lowered(source, feed, "--precision", precision, "--verify")
    assert f"2 of 2 layers became {precision}" in report
    assert (tmp_path / "result.onnx").stat().st_size < size * source.stat().st_size
    np.testing.assert_allclose(found[0], expected[0], atol=tolerance, strict=True)


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_a_detector_is_judged_by_the_scores_from_which_it_chooses(precision, tmp_path, draw):
    text = """g (float[1, 900, 4] boxes, float[1, 900, 8] x) => (int64[found, 3] kept)
        <int64[1] most = {900}, float[1] overlap = {0.3}, float[1] least = {0}> {
        scores = MatMul (x, w)
        by_class = Transpose <perm = [0, 2, 1]> (scores)
        kept = NonMaxSuppression (boxes, by_class, most, overlap, least)
    }"""
    feed = {"boxes": draw(1, 900, 4), "x": draw(1, 900, 8)}
    report, found, expected = lowered(
        save(tmp_path / "model.onnx", text, w=draw(8, 6)), feed, "--precision", precision, "--verify"
    )
    assert f"1 of 1 layers became {precision}" in report and "judged by the last layers before it" in report
    assert len(set(map(tuple, found[0])) & set(map(tuple, expected[0]))) > 0.8 * len(expected[0])


def test_layers_that_decide_a_length_stay_exact_without_any_data(tmp_path, draw):
    text = """g (float[n, 4] x) => (float[?] ramp, float[n, 4] y) <float zero = {0}, float one = {1}> {
        [timing] durations = MatMul (x, slow)
        frames = Ceil (durations)
        total = ReduceL1 <keepdims = 0> (frames)
        ramp = Range (zero, total, one)
        sound = MatMul (x, w)
        shape = Shape (sound)
        y = Reshape (sound, shape)
    }"""
    source = save(tmp_path / "model.onnx", text, slow=draw(4, 4) * 900, w=draw(4, 4))
    report, found, expected = lowered(source, {"x": draw(20, 4)}, "--precision", "fp16")
    assert "decide the size of a tensor: 'timing'\n" in report and "1 of 2 layers" in report
    assert found[0].shape == expected[0].shape


@pytest.mark.parametrize("flag", ["--calibrate", "--verify"])
def test_samples_show_the_layers_that_overflow_or_cancel(flag, tmp_path, draw):
    text = """g (float[n, 4] x) => (float[n, 4] y) <float big = {30000}, float far = {500}> {
        a = MatMul (x, w)
        large = Mul (a, big)
        [overflows] b = MatMul (large, w)
        c = Div (b, big)
        d = MatMul (c, w)
        shifted = Add (d, far)
        [cancels] e = MatMul (shifted, differences)
        y = MatMul (e, w)
    }"""
    differences = np.float32(np.eye(4) - np.roll(np.eye(4), 1, 0))
    source = save(tmp_path / "model.onnx", text, w=np.linalg.qr(draw(4, 4))[0], differences=differences)
    report, found, expected = lowered(source, {"x": draw(60, 4)}, "--precision", "fp16", flag)
    assert "data.npz: 'overflows', 'cancels'\n" in report and "3 of 5 layers" in report
    np.testing.assert_allclose(found[0], expected[0], atol=1e-2)
    # Or else a GPU would compute those two in half precision after all.
    assert json.loads(convert(tmp_path / "result.onnx", "--info", "--json").stdout)["precision"] == "float32"


@pytest.mark.parametrize(("kind", "dtype"), [("float16", np.float16), ("double", np.float64)])
def test_fp32_reaches_into_bodies(kind, dtype, tmp_path, draw):
    weights, x = draw(32, 32).astype(dtype) / 8, draw(5, 32)
    source = save(tmp_path / "model.onnx", LOOP.replace("float", kind), w=weights)
    convert(source, "-o", tmp_path / "single.onnx", "--to", "onnx", "--precision", "fp32")
    onnx.checker.check_model(tmp_path / "single.onnx", full_check=True)
    found = onnxruntime.InferenceSession(tmp_path / "single.onnx").run(None, {"x": x, "twice": np.array(False)})[0]
    np.testing.assert_allclose(
        found, np.tanh(np.tanh(x @ weights) @ weights).astype(np.float32), atol=1e-5, strict=True
    )
