"""A layer that is applied many times, as ALBERT's are."""

import json

import numpy as np
from conftest import run
from onnx import helper
from onnx_models import save
from onnx_suite import scored

WIDTH = 1024


def repeated(path, times, constants):
    """A gated layer, whose two products are merged into one. Half way, its bias changes."""
    nodes = []
    for i in range(times):
        x, y = f"x{i}", f"x{i + 1}" if i + 1 < times else "y"
        nodes += [
            helper.make_node("Gemm", [x, "u", f"b{i * 2 // times}"], [f"value{i}"]),
            helper.make_node("MatMul", [x, "v"], [f"gate{i}"]),
            helper.make_node("Cos", [f"gate{i}"], [f"share{i}"]),
            helper.make_node("Mul", [f"value{i}", f"share{i}"], [y]),
        ]
    return save(path, nodes, {"x0": ["n", WIDTH]}, constants=constants)


def test_its_weights_are_held_once(tmp_path, draw):
    constants = {"u": draw(WIDTH, WIDTH) / 64, "v": draw(WIDTH, WIDTH) / 64, "b0": draw(WIDTH), "b1": draw(WIDTH)}
    x = expected = draw(3, WIDTH)
    for i in range(16):
        expected = (expected @ constants["u"] + constants[f"b{i // 8}"]) * np.cos(expected @ constants["v"])
    few, many = (repeated(tmp_path / f"{times}.onnx", times, constants) for times in (2, 16))
    np.testing.assert_allclose(scored(many, {"x0": x}, tmp_path)["y"], expected, atol=1e-4)

    flags = "--input", tmp_path / "in.npz", "--bench", "--bench-seconds", 0
    less, more = (json.loads(run("cntk-eval", model, *flags).stdout)["peak_mb"] for model in (few, many))
    # One more copy would take 8 MB.
    assert more < less + 6
