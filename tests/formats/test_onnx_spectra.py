"""Vocoders read the phases of a short-time transform."""

import numpy as np
import onnx
import onnx.parser
from onnx_suite import scored


def test_the_first_and_middle_terms_of_a_real_signal_are_exactly_real(tmp_path, draw):
    """Rounding noise there would turn a negative term's phase between pi and minus pi at random."""
    text = """<ir_version: 9, opset_import: ["" : 17]>
    g (float[1, 200] x) => (float[1, 10, 11, 2] y) <int64 twenty = {20}> { y = STFT (x, twenty, , twenty) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    x = draw(1, 200)
    found, exact = scored(tmp_path / "model.onnx", {"x": x}, tmp_path)["y"], np.fft.rfft(x.reshape(1, 10, 20))
    np.testing.assert_allclose(found, np.stack([exact.real, exact.imag], -1), atol=1e-5)
    np.testing.assert_array_equal(found[..., [0, 10], 1], 0)
