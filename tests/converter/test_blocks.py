"""--precision int4, and --block-size."""

import re

import numpy as np
import onnx
import onnxruntime
import pytest
from conftest import run
from onnx import helper, numpy_helper
from onnx_models import save
from onnx_suite import scored

RANDOM = np.random.default_rng(3)


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def rms_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def converted(source, *options):
    result = source.with_name("small.onnx")
    finished = run("cntk-convert", source, "-o", result, *options)
    assert finished.returncode == 0, finished.stderr
    return result, finished


def theirs(model, feeds):
    return onnxruntime.InferenceSession(model).run(None, feeds)[0]


def bits_of(model):
    nodes = onnx.load(model).graph.node
    return [each.i for node in nodes for each in node.attribute if each.name == "bits"]


def perceptron(folder, first=None):
    """Neither layer fills its last block."""
    nodes = [
        helper.make_node("MatMul", ["x", "first"], ["a"], name="one"),
        helper.make_node("Relu", ["a"], ["b"]),
        helper.make_node("Gemm", ["b", "second", "bias"], ["y"], name="two", transB=1, alpha=0.5, beta=3.0),
    ]
    weights = {"first": normal(100, 70) if first is None else first, "second": normal(30, 70), "bias": normal(30) * 9}
    return save(folder / "model.onnx", nodes, {"x": (np.float32, ["n", 100])}, constants=weights)


@pytest.mark.parametrize(
    ("options", "most_error", "most_apart"),
    [
        (["int4"], 0.12, 1e-2),
        (["int4", "--block-size", "16", "--accuracy-level", "0"], 0.11, 1e-5),
        (["int8", "--block-size", "64", "--accuracy-level", "0"], 0.01, 1e-5),
    ],
)
def test_both_runtimes_run_the_result_and_it_is_near_the_source(options, most_error, most_apart, tmp_path):
    source, feeds = perceptron(tmp_path), {"x": normal(50, 100)}
    result, finished = converted(source, "--precision", *options)
    assert f"2 of 2 layers became {options[0]} in blocks of" in finished.stderr
    assert ("rounds their operands to int8" in finished.stderr) == ("0" not in options)
    found = scored(result, feeds, tmp_path)["y"]
    assert rms_error(found, theirs(source, feeds)) < most_error
    assert rms_error(found, theirs(result, feeds)) < most_apart


def test_scales_leave_less_error_than_the_largest_weight_would_and_keep_zeros(tmp_path):
    weights = normal(64, 200)
    weights[32:, 0] = 0
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"])]
    source = save(tmp_path / "model.onnx", nodes, {"x": (np.float32, ["n", 64])}, constants={"w": weights})
    result, _ = converted(source, "--precision", "int4")
    found = scored(result, {"x": np.eye(64, dtype=np.float32)}, tmp_path)["y"]
    blocks = weights[:, 1:].reshape(2, 32, -1)
    step = np.take_along_axis(blocks, np.abs(blocks).argmax(1, keepdims=True), 1) / -8
    plain = np.clip(np.rint(blocks / step), -8, 7) * step
    assert rms_error(found, weights) < 0.97 * rms_error(plain, blocks)
    assert not found[32:, 0].any()


@pytest.mark.parametrize(("tie", "width"), [("transpose", 288), ("copy", 264), ("gemm", 288)])
def test_tied_embeddings_are_stored_once(tie, width, tmp_path):
    table = normal(4100, width)
    head = {
        "transpose": [helper.make_node("Transpose", ["table"], ["t"]), helper.make_node("MatMul", ["e", "t"], ["y"])],
        "copy": [helper.make_node("MatMul", ["e", "copy"], ["y"])],
        "gemm": [helper.make_node("Gemm", ["e", "table"], ["y"], transB=1)],
    }[tie]
    nodes = [helper.make_node("Gather", ["table", "words"], ["e"]), *head]
    constants = {"table": table} | ({"copy": table.T} if tie == "copy" else {})
    source = save(tmp_path / "model.onnx", nodes, {"words": (np.int64, ["n"])}, constants=constants)
    result, _ = converted(source, "--precision", "int4", "--accuracy-level", "0")
    assert bits_of(result) == [4, 4]
    assert result.stat().st_size < table.nbytes / 5
    feeds = {"words": np.int64([0, 63, 64, 4099, -2])}
    found = scored(result, feeds, tmp_path)["y"]
    assert rms_error(found, table[feeds["words"]] @ table.T) < 0.13
    assert rms_error(found, theirs(result, feeds)) < 1e-5

    np.savez(tmp_path / "in.npz", words=np.int64([4100]))
    assert "the index 4100 is out of range" in run("cntk-eval", result, "--input", tmp_path / "in.npz").stderr


def test_a_small_table_has_8_bits(tmp_path):
    nodes, table = [helper.make_node("Gather", ["table", "places"], ["y"])], normal(200, 24)
    source = save(tmp_path / "model.onnx", nodes, {"places": (np.int32, ["n", 2])}, constants={"table": table})
    result, _ = converted(source, "--precision", "int4")
    feeds = {"places": np.int32([[5, 199]])}
    for found in (scored(result, feeds, tmp_path)["y"], theirs(result, feeds)):
        assert rms_error(found, table[feeds["places"]]) < 0.01


def test_verifying_gives_a_sensitive_layer_8_bits_and_reports_the_error(tmp_path):
    # Large weights, on inputs that are always 0, leave the others of their blocks few steps.
    first, x = normal(100, 70), normal(40, 100)
    first[::32], x[:, ::32] = 25, 0
    source = perceptron(tmp_path, first)
    np.savez(tmp_path / "data.npz", x=x)
    result, finished = converted(source, "--precision", "int4", "--verify", tmp_path / "data.npz", "--tolerance", "0.6")
    assert "these have 8 bits, because they cost the most accuracy" in finished.stderr
    assert bits_of(result) == [8, 4]
    error = rms_error(scored(result, {"x": x}, tmp_path)["y"], theirs(source, {"x": x}))
    assert float(re.search(r"the error is ([\d.]+)%", finished.stdout)[1]) == pytest.approx(error * 100, abs=0.02)


def test_mistakes_are_named(tmp_path):
    source = perceptron(tmp_path)
    model = onnx.load(source)
    model.graph.initializer[0].CopyFrom(numpy_helper.from_array(np.full((100, 70), np.nan, np.float32), "first"))
    onnx.save(model, source)
    for options, status, message in [
        (["--precision", "int4"], 1, "'a': a weight is nan"),
        (["--block-size", "32"], 2, "needs --precision int4 or int8"),
        (["--block-size", "24", "--precision", "int4"], 2, "24 not in"),
        (["--precision", "int8", "--accuracy-level", "0"], 2, "needs --precision int4, or --block-size"),
        (["--precision", "int4", "--reduce-range"], 2, "without blocks"),
    ]:
        finished = run("cntk-convert", source, "-o", tmp_path / "small.onnx", *options)
        assert (finished.returncode, message in finished.stderr) == (status, True), finished.stderr
