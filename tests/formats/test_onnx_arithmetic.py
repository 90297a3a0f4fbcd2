"""Operators at the sizes and values that ONNX's own cases leave out."""

from fractions import Fraction
from math import ceil, floor

import numpy as np
import pytest
from cntk import onnx_backend
from onnx_models import floats, ints, parsed


def as_complex(array):
    return array[..., 0] + 1j * array[..., 1] if array.shape[-1] == 2 else array[..., 0]


def assert_close(found, wanted):
    assert np.abs(as_complex(found) - wanted).max() <= 3e-6 * np.abs(wanted).max()


# A power of two, mixed factors, a prime, and a multiple of a large prime.
@pytest.mark.parametrize("length", [1, 400, 4096, 48_000, 10_007, 3 * 1009])
@pytest.mark.parametrize("parts", [1, 2])
def test_fft_of_a_fixed_length(length, parts):
    text = f"g (float[n, {length}, {parts}] x) => (float[] y, float[] z) {{ y = DFT(x)  z = DFT<inverse = 1>(x) }}"
    x = floats(2, length, parts)
    forward, inverse = onnx_backend.prepare(parsed(text)).run([x])
    assert_close(forward, np.fft.fft(as_complex(x).astype(complex)))
    assert_close(inverse, np.fft.ifft(as_complex(x).astype(complex)))


def test_fft_of_any_length():
    session = onnx_backend.prepare(parsed("g (float[1, n, 1] x) => (float[] y) { y = DFT<onesided = 1>(x) }"))
    for length in 17, 257, 20_001, 648, 3:
        x = floats(1, length, 1)
        assert_close(session.run([x])[0], np.fft.rfft(x[..., 0].astype(float)))


def test_stft_of_long_frames():
    text = (
        """g (float[1, n, 1] x, float[2048] window) => (float[] y) <int64 step = {500}> { y = STFT(x, step, window) }"""
    )
    x, window = floats(1, 5000, 1), np.hanning(2048).astype(np.float32)
    frames = np.lib.stride_tricks.sliding_window_view(x[..., 0].astype(float), 2048, axis=1)[:, ::500]
    assert_close(onnx_backend.prepare(parsed(text)).run([x, window])[0], np.fft.rfft(frames * window))


@pytest.mark.parametrize("prefers", ["floor", "ceil"])
def test_nearest_pixels_break_ties_as_they_are_told(prefers):
    text = (
        f'g (float[n] x, int64[1] m) => (float[] y) {{ y = Resize<nearest_mode = "round_prefer_{prefers}">(x, , , m) }}'
    )
    session = onnx_backend.prepare(parsed(text))
    for before, after in (20, 26), (48, 28), (46, 29), (14, 17), (600, 1000):
        places = [Fraction((2 * i + 1) * before, 2 * after) for i in range(after)]
        wanted = [ceil(place - 1) if prefers == "floor" else floor(place) for place in places]
        assert session.run([np.arange(before, dtype=np.float32), ints(after)])[0].tolist() == wanted


def test_powers_of_integers_are_exact():
    session = onnx_backend.prepare(parsed("g (int64[n] x, int64[n] e) => (int64[n] y) { y = Pow(x, e) }"))
    x, e = ints(3, -7, 2, -1, 1, 0, 2**53 + 1), ints(39, 21, 62, 101, 64, 0, 1)
    assert session.run([x, e])[0].tolist() == [int(a) ** int(b) for a, b in zip(x, e, strict=True)]
