"""The operators that ONNX Runtime's optimisers write."""

import numpy as np
import pytest
from other_domains import Case, Fed, integers, normal
from scipy.special import erf, expit


def node(operation, *operands, outputs="y", **attributes):
    return Case(f"com.microsoft.{operation}", list(operands), attributes, outputs)


def convolution(*more, **attributes):
    return node("FusedConv", Fed(normal(2, 4, 7, 6)), normal(6, 2, 3, 3), *more, group=2, pads=[1] * 4, **attributes)


def embedding(*more, segments=True, outputs="yy"):
    ids = [Fed(integers(0, 20, 2, 5)), Fed(integers(0, 2, 2, 5)) if segments else None]
    tables = [normal(20, 8), normal(9, 8), normal(2, 8) if segments else None]
    return node("EmbedLayerNormalization", *ids, *tables, normal(8), normal(8), *more, outputs=outputs)


X = Fed(normal(2, 3, 8))
MASK = Fed(np.int32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]]))
CASES = {
    "conv_relu": convolution(activation="Relu"),
    "conv_clip": convolution(normal(6), activation="Clip", activation_params=[-0.5, 2.0]),
    "conv_leaky": convolution(normal(6), activation="LeakyRelu", activation_params=[0.3]),
    "conv_hard_sigmoid": convolution(activation="HardSigmoid", activation_params=[0.1, 0.4]),
    "conv_residual": convolution(normal(6), Fed(normal(2, 6, 7, 6)), activation="Tanh"),
    "gemm_sigmoid": node("FusedGemm", Fed(normal(3, 5)), normal(4, 5), normal(4), transB=1, activation="Sigmoid"),
    "gemm_leaky": node("FusedGemm", Fed(normal(3, 5)), normal(5, 4), activation="LeakyRelu", activation_alpha=0.2),
    "matmul_scaled": node("FusedMatMul", X, Fed(normal(2, 5, 8)), transB=1, alpha=0.25),
    "matmul_batches": node(
        "FusedMatMul", Fed(normal(5, 2, 3, 4)), Fed(normal(5, 2, 3, 6)), transA=1, transBatchA=1, transBatchB=1
    ),
    "transpose_matmul": node("TransposeMatMul", X, Fed(normal(2, 3, 4)), transA=1),
    "gelu": node("Gelu", X),
    "bias_gelu": node("BiasGelu", X, normal(8)),
    "fast_gelu": node("FastGelu", X),
    "fast_gelu_bias": node("FastGelu", X, normal(8)),
    "quick_gelu": node("QuickGelu", X),
    "quick_gelu_silu": node("QuickGelu", X, alpha=1.0),
    "simplified_norm": Case("SimplifiedLayerNormalization", [X, normal(8)], {"epsilon": 0.1}),
    "skip_norm": node(
        "SkipLayerNormalization", X, Fed(normal(2, 3, 8)), normal(8), normal(8), normal(8), outputs="y--y"
    ),
    "skip_norm_shared_skip": node("SkipLayerNormalization", X, normal(3, 8), normal(8), epsilon=0.1),
    "skip_rms_norm": node(
        "SkipSimplifiedLayerNormalization", X, Fed(normal(2, 3, 8)), normal(8), normal(8), outputs="y--y"
    ),
    "embedding": embedding(MASK),
    "embedding_without_segments": embedding(segments=False),
    "embedding_at_positions": embedding(MASK, Fed(integers(0, 9, 2, 5)), outputs="yyy"),
    "distances": node("CDist", Fed(normal(5, 3)), normal(4, 3), metric="euclidean"),
    "squared_distances": node("CDist", Fed(normal(5, 3)), normal(4, 3), metric="sqeuclidean"),
    "triangle": node("Trilu", X, np.int64(1), upper=0),
    "quantize": node("QuantizeLinear", X, np.float32(0.01), np.uint16(30000)),
    "dequantize": node(
        "DequantizeLinear", Fed(integers(-900, 900, 2, 3, dtype=np.int16)), np.float32(0.01), np.int16(5)
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_onnx_runtime(name, tmp_path):
    CASES[name].check(tmp_path)


def test_those_that_onnx_runtime_has_only_for_gpus(tmp_path):
    def check(case, *arrays):
        case.check(tmp_path, {f"y{i}": np.float32(array) for i, array in enumerate(arrays)})

    x, skip, bias, scale, weights = normal(2, 3, 5, 8), normal(2, 8), normal(8), normal(8), normal(8, 8)
    check(node("BiasAdd", Fed(x[0]), bias, Fed(x[1])), x[0] + bias + x[1])
    left, right = np.split(x[0] + bias, 2, -1)
    check(node("BiasSplitGelu", Fed(x[0]), bias), left * right / 2 * (1 + erf(right / 2**0.5)))
    sums = x[0] @ weights + bias
    gelu = sums * expit(2 * (2 / np.pi) ** 0.5 * (sums + 0.044715 * sums**3))
    check(node("GemmFastGelu", Fed(x[0]), weights, bias), gelu)
    check(node("NhwcConv", Fed(x), weights.reshape(8, 1, 1, 8), bias), x @ weights.T + bias)

    def normalized(images):
        groups = images.reshape(2, -1, 2, 4)
        groups = (groups - groups.mean((1, 3), keepdims=True)) / np.sqrt(groups.var((1, 3), keepdims=True) + 1e-5)
        return groups.reshape(images.shape) * scale + bias

    check(node("GroupNorm", Fed(x), scale, bias, groups=2, activation=1), normalized(x) * expit(normalized(x)))
    total = x + skip[:, None, None] + scale
    case = node("SkipGroupNorm", Fed(x), scale, bias, Fed(skip), scale, groups=2, activation=0, outputs="yy")
    check(case, normalized(total), total)
