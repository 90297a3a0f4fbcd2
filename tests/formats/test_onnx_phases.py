"""Vocoders read the phases of a short-time transform."""

import numpy as np
import onnx
import onnx.parser
from onnx_suite import scored


def test_a_negative_real_term_has_the_phase_that_the_model_was_trained_on(tmp_path, draw):
    """PyTorch exports atan2 with this test, and itself gives such a term plus pi."""
    text = """<ir_version: 9, opset_import: ["" : 17]>
    g (float[1, 200] x) => (float[1, 10, 11, 2] y, bool[1, 10, 11] upper)
        <int64 twenty = {20}, int64 second = {1}, float zero = {0}> {
        y = STFT (x, twenty, , twenty)
        imaginary = Gather <axis = 3> (y, second)
        upper = Greater (imaginary, zero)
    }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    x = draw(1, 200)
    found, exact = scored(tmp_path / "model.onnx", {"x": x}, tmp_path), np.fft.rfft(x.reshape(1, 10, 20))
    np.testing.assert_allclose(found["y"], np.stack([exact.real, exact.imag], -1), atol=1e-5)
    np.testing.assert_array_equal(found["upper"][..., [0, 10]], exact.real[..., [0, 10]] < 0)
