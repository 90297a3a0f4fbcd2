"""ONNX Runtime's own attentions."""

import os

import numpy as np
import pytest
from conftest import refusal, run
from other_domains import Case, Fed, integers, normal


def node(operation, *operands, outputs="y", **attributes):
    return Case(f"com.microsoft.{operation}", list(operands), attributes, outputs)


def fed(*shape):
    return Fed(normal(*shape))


def attention(*more, width=48, **attributes):
    return node("Attention", fed(2, 5, 12), normal(12, width) / 3, normal(width), *more, num_heads=2, **attributes)


def multi_head(*more, **attributes):
    return node("MultiHeadAttention", fed(2, 5, 16), fed(2, 5, 16), fed(2, 5, 16), *more, num_heads=2, **attributes)


def angles(width):
    turns = normal(20, width // 2)
    return np.cos(turns), np.sin(turns)


def grouped(fresh, past, lengths, *more, packed=False, total=None, outputs="yyy", **attributes):
    """`lengths` count the past and the fresh tokens of each sample."""
    batch = len(lengths)
    heads = [fed(batch, fresh, 128), None, None] if packed else [fed(batch, fresh, width) for width in (64, 32, 32)]
    cache = [None if past is None else fed(batch, 2, past, 16) for _ in range(2)]
    sizes = [Fed(np.int32(lengths) - 1), Fed(np.array(total or max(lengths), np.int32))]
    return node(
        "GroupQueryAttention", *heads, *cache, *sizes, *more, num_heads=4, kv_num_heads=2, outputs=outputs, **attributes
    )


PADDED = Fed(np.int32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]]))
LONG = Fed(np.int32([[1] * 8, [0, 0] + [1] * 6]))
CASES = {
    "plain": attention(),
    "lengths": attention(Fed(np.int32([5, 2]))),
    "ends_and_starts": attention(Fed(np.int32([5, 4, 2, 0]))),
    "mask_of_keys": attention(PADDED, scale=0.2),
    "mild_mask": attention(PADDED, mask_filter_value=-1.5),
    "mask_of_pairs": attention(Fed(integers(0, 2, 2, 5, 5) | np.eye(5, dtype=np.int32))),
    "causal_with_past": attention(LONG, fed(2, 2, 2, 3, 8), unidirectional=1, outputs="yy"),
    "added_bias": attention(PADDED, None, normal(1, 2, 5, 5)),
    "narrow_values": attention(width=40, qkv_hidden_sizes=[16, 16, 8]),
    "quantized": node(
        "QAttention",
        *(Fed(integers(0, 256, 2, 5, 12, dtype=np.uint8)), integers(-60, 60, 12, 48, dtype=np.int8), normal(48)),
        *(np.float32(0.01), np.float32(0.01), PADDED, np.uint8(120), np.int8(0)),
        num_heads=2,
    ),
    "multi_head": multi_head(normal(48), PADDED),
    "multi_head_lengths_and_bias": multi_head(None, Fed(np.int32([3, 5])), fed(2, 1, 5, 5)),
    "multi_head_past": multi_head(None, LONG, None, fed(2, 2, 3, 8), fed(2, 2, 3, 8), unidirectional=1, outputs="yyy"),
    "multi_head_cross": node("MultiHeadAttention", fed(2, 3, 16), fed(2, 7, 16), fed(2, 7, 8), normal(40), num_heads=2),
    "multi_head_cached": node(
        "MultiHeadAttention",
        fed(2, 1, 16),
        fed(2, 2, 7, 8),
        fed(2, 2, 7, 8),
        np.float32([1] * 16 + [0] * 32),
        num_heads=2,
    ),
    "prompt": grouped(5, None, [5, 5]),
    "prompt_with_empty_cache": grouped(5, 0, [5], *angles(16), do_rotary=1),
    "step": grouped(1, 6, [7, 7], *angles(16), do_rotary=1, packed=True),
    "step_of_unequal_lengths": grouped(1, 6, [7, 4], *angles(16), do_rotary=1, rotary_interleaved=1),
    "step_in_a_large_cache": grouped(1, 12, [7, 4], outputs="yyy"),
    "second_prompt": grouped(3, 4, [7], *angles(16), do_rotary=1),
    "window": grouped(6, 0, [6], local_window_size=3, softcap=2.0, scale=0.4),
    "positions_and_bias": grouped(1, 4, [5], *angles(16), Fed(np.int64([[9]])), fed(1, 4, 1, 5), do_rotary=1),
    "sinks": grouped(3, 2, [5], None, None, None, None, normal(4)),
    "smooth": grouped(3, 2, [5], smooth_softmax=1),
    "rotary": node("RotaryEmbedding", fed(2, 5, 32), Fed(integers(0, 20, 2, 5, dtype=np.int64)), *angles(16)),
    "rotary_from_offset": node("RotaryEmbedding", fed(2, 2, 5, 8), Fed(np.int64([3])), *angles(8), interleaved=1),
    "rotary_in_part": node(
        "RotaryEmbedding", fed(1, 5, 32), Fed(np.arange(5)[None]), *angles(8), num_heads=2, rotary_embedding_dim=8
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_onnx_runtime(name, tmp_path):
    CASES[name].check(tmp_path)


def test_packed_operands_are_those_that_lie_apart(tmp_path):
    packed = normal(2, 5, 2, 3, 8)
    parts = [Fed(packed[:, :, :, role].reshape(2, 5, 16)) for role in range(3)]
    apart = node("MultiHeadAttention", *parts, num_heads=2)
    wanted = apart.expected(apart.save(tmp_path / "apart.onnx"))
    node("MultiHeadAttention", Fed(packed), num_heads=2).check(tmp_path, wanted)
    node("MultiHeadAttention", parts[0], Fed(packed[:, :, :, 1:].copy()), num_heads=2).check(tmp_path, wanted)


@pytest.mark.parametrize("name", ["mask_of_keys", "causal_with_past", "multi_head", "step", "quantized"])
def test_it_runs_as_one_kernel(name, tmp_path):
    np.savez(tmp_path / "in.npz", **CASES[name].feeds)
    arguments = CASES[name].save(tmp_path / "model.onnx"), "--input", tmp_path / "in.npz"
    graph = run("cntk-eval", *arguments, env=os.environ | {"CNTK_PRINT_PASSES": "1"}).stderr.split("== ")[-1]
    assert "Attention" in graph and "Softmax" not in graph


def test_lengths_that_the_cache_does_not_hold_are_an_error(tmp_path):
    case = grouped(1, 3, [7])
    np.savez(tmp_path / "in.npz", **case.feeds)
    assert "out of range" in refusal(case.save(tmp_path / "model.onnx"), tmp_path / "in.npz")
