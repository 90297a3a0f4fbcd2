"""A GPU's kernels for long texts, at sizes that the reference interpreter would take too long for."""

import cntk.onnxruntime as ours
import numpy as np
import onnx.parser
import onnxruntime as theirs
import pytest

pytestmark = pytest.mark.skipif("CUDAExecutionProvider" not in ours.get_available_providers(), reason="there is no GPU")


def masks(kind, batch, heads, queries, keys):
    distance = np.arange(keys - queries, keys)[:, None] - np.arange(keys)
    lowest = np.finfo(np.float32).min
    padding = np.arange(keys) >= np.linspace(20, keys, batch)[:, None, None, None]
    return {
        "causal": lambda: np.where(distance < 0, -np.inf, 0),
        "window": lambda: np.where((distance < 0) | (distance > 100), lowest, 0),
        "padding": lambda: np.where(padding, lowest, 0),
        "blind": lambda: np.where((distance < 0) | (np.arange(queries)[:, None] % 150 == 7), lowest, 0),
        "bias": lambda: -np.abs(distance) * np.linspace(0, 0.1, heads)[:, None, None],
    }[kind]().astype(np.float32)


@pytest.mark.parametrize("kind", [None, "causal", "window", "padding", "blind", "bias"])
@pytest.mark.parametrize(
    "sizes", [(1, 2, 70, 333, 48), (1, 2, 200, 200, 64), (3, 24, 300, 330, 64), (2, 8, 640, 640, 128)], ids=str
)
def test_any_mask(draw, kind, sizes):
    batch, heads, queries, keys, width = sizes
    feed = {name: draw(batch, heads, length, width) for name, length in (("q", queries), ("k", keys), ("v", keys))}
    if kind:
        feed["mask"] = masks(kind, batch, heads, queries, keys)
    inputs = ", ".join(f"float{list(array.shape)} {name}" for name, array in feed.items())
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 18]>
        attention ({inputs}) => (float[?, ?, ?, ?] y) <float scale = {{0.125}}> {{
        across = Transpose <perm = [0, 1, 3, 2]> (k)
        products = MatMul (q, across)
        scores = Mul (products, scale)
        masked = {"Add (scores, mask)" if kind else "Identity (scores)"}
        weights = Softmax (masked)
        y = MatMul (weights, v)
    }}""").SerializeToString()
    (expected,) = theirs.InferenceSession(model).run(None, feed)
    (found,) = ours.InferenceSession(model, providers=[("CUDAExecutionProvider", {"precision": "fp16"})]).run(
        None, feed
    )
    np.testing.assert_allclose(found, expected, rtol=0, atol=3e-3 * np.abs(expected).max())
