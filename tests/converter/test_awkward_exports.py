"""Graphs that standard ONNX can say only in a roundabout way."""

import cntk as C
import numpy as np
import onnx
import onnx.reference
import pytest
from conftest import convert
from onnx_models import floats, parsed, reference


def rewritten(text, folder):
    onnx.save(parsed(text), folder / "source.onnx")
    convert(folder / "source.onnx", "-o", folder / "new.onnx", "--to", "onnx", "--opset", 21)
    return onnx.load(folder / "new.onnx")


@pytest.mark.parametrize(("start", "end", "step"), [(-1, -(2**63), -1), (-1, -(2**63), -3), (3, 0, -2), (-2, -6, -1)])
def test_a_backward_slice_of_any_length(start, end, step, tmp_path):
    settings = f"int64[1] a = {{{start}}}, int64[1] b = {{{end}}}, int64[1] c = {{0}}, int64[1] d = {{{step}}}"
    session = reference(
        rewritten(f"g (float[n] x) => (float[] y) <{settings}> {{ y = Slice(x, a, b, c, d) }}", tmp_path)
    )
    for length in range(2, 9):
        np.testing.assert_array_equal(session.run(None, {"x": floats(length)})[0], floats(length)[start:end:step])


def test_an_input_that_is_handed_back_keeps_its_name(tmp_path):
    model = rewritten("g (float[2] x, float[2] h) => (float[2] h, float[2] y) { y = Add(x, h) }", tmp_path)
    onnx.checker.check_model(model, full_check=True)
    assert reference(model).run(["h"], {"x": floats(2), "h": floats(2) * 2})[0].tolist() == (floats(2) * 2).tolist()


def test_unsigned_numbers_are_not_negated(tmp_path):
    model = rewritten("g (uint64[2] x) => (uint64[2] y) { y = BitwiseNot(x) }", tmp_path)
    onnx.checker.check_model(model, full_check=True)
    x = np.array([0, 2**63 + 5], np.uint64)
    np.testing.assert_array_equal(onnx.reference.ReferenceEvaluator(model).run(None, {"x": x})[0], ~x)


@pytest.mark.parametrize(
    "shorten", [lambda x: C.sequence.slice(x, 1, 0), lambda x: C.sequence.gather(x, C.greater(x, 1))]
)
def test_a_constant_beside_a_shortened_sequence(shorten, tmp_path):
    x = C.sequence.input_variable(1, name="x")
    C.splice(C.constant([5.0]), shorten(x)).save(str(tmp_path / "model.onnx"), C.ModelFormat.ONNX)
    feeds = {"x": np.float32([[[1], [2], [3]]]), "x_lengths": np.array([3])}
    assert reference(onnx.load(tmp_path / "model.onnx")).run(None, feeds)[0][0, :2].tolist() == [[5, 2], [5, 3]]


@pytest.mark.parametrize("kind", [C.MAX_POOLING, C.AVG_POOLING])
def test_a_window_that_lies_in_the_padding(kind, tmp_path):
    x = C.input_variable((1, 1, 6), name="x")
    pooled = C.pooling(x, kind, (1, 2), strides=(1, 3), ceil_out_dim=True)
    pooled.save(str(tmp_path / "model.onnx"), C.ModelFormat.ONNX)
    found = reference(onnx.load(tmp_path / "model.onnx")).run(None, {"x": floats(1, 1, 1, 6)})[0]
    np.testing.assert_allclose(found, pooled.eval(floats(1, 1, 1, 6)), rtol=1e-6)
