"""The operators that ONNX Runtime's quantisers write."""

import os

import ml_dtypes
import numpy as np
import pytest
from conftest import run
from onnx import helper
from onnx_models import save
from onnx_suite import scored
from other_domains import Case, Fed, integers, normal


def node(operation, *operands, outputs="y", tolerance=2e-5, **attributes):
    return Case(f"com.microsoft.{operation}", list(operands), attributes, outputs, tolerance)


def octets(*shape):
    return integers(0, 256, *shape, dtype=np.uint8)


def scales(*shape):
    return np.abs(normal(*shape)) / 50 + np.float32(0.01)


def weights(*shape):
    """Small enough that ONNX Runtime's sums of pairs never saturate."""
    return integers(-60, 60, *shape, dtype=np.int8)


def activation(*shape, signed=False):
    values = octets(*shape)
    return Fed(values.view(np.int8) if signed else values), np.float32(0.0213), np.int8(-3) if signed else np.uint8(120)


def four_bit(*more, bits=4, inputs=64, **attributes):
    blocks = -(-inputs // 16)
    packed = octets(6, blocks, 2 * bits)
    sizes = {"K": inputs, "N": 6, "bits": bits, "block_size": 16}
    return node("MatMulNBits", Fed(normal(2, 3, inputs)), packed, scales(6, blocks), *more, **sizes, **attributes)


def bitsandbytes(kind):
    return node("MatMulBnb4", Fed(normal(3, 23)), octets(58), scales(8), K=23, N=5, block_size=16, quant_type=kind)


def look_up(data, *settings, **attributes):
    return node("GatherBlockQuantized", data, Fed(np.int64([[3, 0], [-1, 18]])), *settings, block_size=16, **attributes)


def nibbles(*shape):
    return integers(-8, 8, *shape).astype(ml_dtypes.int4)


OUT, SIGNED_OUT = (np.float32(0.0371), np.uint8(110)), (np.float32(0.0371), np.int8(7))
UNIT = np.float32(1 / 256), np.uint8(0)
CASES = {
    "add": node("QLinearAdd", *activation(2, 9, 8), *activation(9, 1), *OUT),
    "add_signed": node("QLinearAdd", *activation(9, 8, signed=True), *activation(9, 8, signed=True), *SIGNED_OUT),
    "mul": node("QLinearMul", *activation(2, 9, 8), *activation(8), *OUT),
    "sigmoid": node("QLinearSigmoid", *activation(9, 8), *UNIT),
    "leaky": node("QLinearLeakyRelu", *activation(9, 8), *OUT, alpha=0.2),
    "softmax": node("QLinearSoftmax", *activation(4, 3, 8), *UNIT, axis=1, opset=13),
    "old_softmax": node("QLinearSoftmax", *activation(4, 3, 8), *UNIT, axis=1, opset=12),
    "concat": node("QLinearConcat", *OUT, *activation(4, 8), *activation(4, 3), axis=-1),
    "where": node("QLinearWhere", Fed(octets(9, 8) > 99), *activation(9, 8), *activation(9, 8), *OUT),
    "pool": node(
        "QLinearAveragePool", *activation(2, 3, 8, 8), *OUT, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4
    ),
    "global_pool": node("QLinearGlobalAveragePool", *activation(2, 5, 5, 24), *OUT, channels_last=1),
    "max_pool": node("NhwcMaxPool", Fed(octets(2, 6, 6, 3)), kernel_shape=[2, 2], strides=[2, 2]),
    "conv": node(
        "QLinearConv",
        *activation(2, 6, 6, 3),
        weights(4, 3, 3, 3),
        scales(4) / 9,
        np.zeros(4, np.int8),
        *OUT,
        channels_last=1,
    ),
    "gemm": node(
        "QGemm",
        *activation(9, 16),
        weights(8, 16),
        scales(8) / 4,
        np.zeros(8, np.int8),
        integers(-999, 999, 8),
        *OUT,
        transB=1,
    ),
    "gemm_to_reals": node(
        "QGemm", *activation(16, 9), weights(16, 8), scales(), np.int8(0), integers(-999, 999, 8), transA=1, alpha=0.5
    ),
    "dynamic_matmul": node("DynamicQuantizeMatMul", Fed(normal(2, 3, 16)), weights(16, 8), scales(8), None, normal(8)),
    "matmul_to_reals": node(
        "MatMulIntegerToFloat",
        Fed(octets(2, 3, 16)),
        octets(16, 8),
        scales(1),
        scales(8),
        np.uint8([9]),
        octets(8),
        normal(8),
    ),
    # ONNX Runtime also rounds the state of each step to 8 bits. The outlier makes the input's rounding coarse.
    "lstm": node(
        "DynamicQuantizeLSTM",
        Fed(normal(5, 2, 6) + 60 * np.eye(1, 60, dtype=np.float32).reshape(5, 2, 6)),
        *(weights(2, 6, 16), weights(2, 4, 16), normal(2, 32), None, None, None, None),
        *(scales(2, 16) / 2, np.zeros((2, 16), np.int8), scales(2) / 2, np.zeros(2, np.int8)),
        hidden_size=4,
        direction="bidirectional",
        outputs="yyy",
        tolerance=1e-2,
    ),
    "embedding": node(
        "QEmbedLayerNormalization",
        *(Fed(integers(0, 20, 2, 5)), Fed(integers(0, 2, 2, 5)), octets(20, 8), octets(9, 8), octets(2, 8)),
        *(octets(8), octets(8), None, *scales(5), *octets(5)),
        outputs="yy",
    ),
    "four_bits": four_bit(),
    "four_bits_with_zeros": four_bit(octets(6, 2), None, normal(6), inputs=40),
    "four_bits_with_real_zeros": four_bit(normal(6, 4) + 8),
    "four_bits_in_any_order": four_bit(None, integers(0, 4, 64)),
    "eight_bits": four_bit(octets(6, 4), bits=8),
    "two_bits": four_bit(bits=2),
    "four_bits_through_int8": four_bit(accuracy_level=4, tolerance=1e-2),
    "fp4": bitsandbytes(0),
    "nf4": bitsandbytes(1),
    "look_up_packed": look_up(octets(20, 24), scales(20, 3)),
    "look_up_packed_with_zeros": look_up(octets(20, 24), scales(20, 3), octets(20, 2)),
    "look_up_bytes": look_up(octets(20, 32), scales(20, 2), bits=8),
    "look_up_int4": look_up(nibbles(20, 40), scales(20, 3), nibbles(20, 3)),
    "look_up_along_blocks": look_up(nibbles(20, 6), scales(2, 6), quantize_axis=0),
}


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_onnx_runtime(name, tmp_path):
    CASES[name].check(tmp_path)


@pytest.mark.parametrize("name", ["conv", "gemm", "dynamic_matmul", "matmul_to_reals"])
def test_a_layer_multiplies_integers(name, tmp_path):
    np.savez(tmp_path / "in.npz", **CASES[name].feeds)
    arguments = CASES[name].save(tmp_path / "model.onnx"), "--input", tmp_path / "in.npz"
    graph = run("cntk-eval", *arguments, env=os.environ | {"CNTK_PRINT_PASSES": "1"}).stderr.split("== ")[-1]
    assert "QuantizedLayer" in graph


def test_an_integer_bias_does_not_keep_a_product_from_running_on_bytes(tmp_path):
    nodes = [
        helper.make_node("MatMulInteger", ["x", "w"], ["sums"]),
        helper.make_node("Add", ["sums", "bias"], ["biased"]),
        helper.make_node("Cast", ["biased"], ["y"], to=1),
    ]
    x, w, bias = octets(5, 16), weights(16, 8), integers(-999, 999, 8)
    model = save(tmp_path / "model.onnx", nodes, {"x": (np.uint8, ["n", 16])}, constants={"w": w, "bias": bias})
    np.testing.assert_array_equal(scored(model, {"x": x}, tmp_path)["y"], x.astype(int) @ w + bias)
    assert "QuantizedLayer" in run("cntk-eval", model, "--input", tmp_path / "in.npz", "--profile").stderr


@pytest.mark.parametrize("rows", [32, 41, 8])
def test_weights_stay_packed_whether_or_not_they_fill_their_last_block(rows, tmp_path):
    nodes = [
        helper.make_node("DequantizeLinear", ["q", "scale"], ["w"], axis=0, block_size=16),
        helper.make_node("MatMul", ["x", "w"], ["y"]),
    ]
    x, q, scale = normal(3, rows), weights(rows, 5), scales(-(-rows // 16), 5)
    constants = {"q": q, "scale": scale}
    model = save(tmp_path / "model.onnx", nodes, {"x": (np.float32, ["n", rows])}, constants=constants, opset=21)
    wanted = x @ (q * np.repeat(scale, 16, 0)[:rows])
    np.testing.assert_allclose(scored(model, {"x": x}, tmp_path)["y"], wanted, rtol=1e-5, atol=1e-5)
    profile = run("cntk-eval", model, "--input", tmp_path / "in.npz", "--profile").stderr
    assert "BlockQuantizedDense" in profile


def widened(case):
    _, packed, scale = case.operands
    bits = case.attributes["bits"]
    codes = packed if bits == 8 else np.stack([packed & 15, packed >> 4], -1).reshape(6, 4, 16)
    return ((codes - np.float64(2 ** (bits - 1))) * scale[..., None]).reshape(6, 64)


@pytest.mark.parametrize(("bits", "level"), [(4, 0), (8, 1), (4, 2), (8, 3), (4, 4), (8, 4)])
def test_the_operand_is_rounded_only_at_accuracy_level_4(bits, level, tmp_path):
    case = four_bit(bits=bits, accuracy_level=level, tolerance=1e-6)
    x = case.feeds["x0"].astype(np.float64).reshape(2, 3, 4, 16)
    if level == 4:
        step = np.abs(x).max(-1, keepdims=True) / 127
        x = np.rint(x / step) * step
    case.check(tmp_path, {"y0": np.float32(x.reshape(2, 3, 64) @ widened(case).T)})


@pytest.mark.parametrize(("outlier", "others"), [(1e9, 1), (1e30, 1), (1e-30, 1e-36)])
def test_an_outlier_whose_weights_are_zero_leaves_the_other_numbers_their_digits(outlier, others, tmp_path):
    case = four_bit(bits=8, tolerance=1e-6)
    case.operands[1][:, :, 5] = 128
    x = case.feeds["x0"]
    x *= others
    x[..., 5::16] = outlier
    case.check(tmp_path, {"y0": np.float32(x @ widened(case).T)})
