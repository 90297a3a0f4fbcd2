"""The ONNX operations that we import, against ONNX's own tests of them."""

import re
import warnings

import numpy as np
import onnx_models
import pytest
from conftest import ROOT, refusal, run
from onnx import helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases

SUPPORTED = set(re.findall(r"\w+", (ROOT / "docs/operations.md").read_text().split("## ONNX")[1].split("\n## ")[0]))
TYPES = {np.dtype(name) for name in ("float32", "float64", "int64", "int32", "int8", "uint8", "bool")}


def is_in_scope(case):
    arrays = [*case.data_sets[0][0], *case.data_sets[0][1]]
    return (
        all(node.op_type in SUPPORTED and node.domain == "" for node in case.model.graph.node)
        and all(isinstance(array, np.ndarray | np.generic) and array.dtype in TYPES for array in arrays)
        and "training" not in case.name
    )


with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    CASES = [case for case in collect_testcases(None) if is_in_scope(case)]


def freeze_settings(graph, arrays):
    """Operands such as shapes and axes must be constants. Returns the others."""
    takes_settings = ("Reduce", "Reshape", "Slice", "Squeeze", "Unsqueeze", "Pad", "Expand", "TopK")
    settings = {name for node in graph.node if node.op_type.startswith(takes_settings) for name in node.input[1:]}
    given = {declared.name: array for declared, array in zip(graph.input, arrays, strict=True)}
    graph.initializer.extend(
        numpy_helper.from_array(np.asarray(given.pop(name)), name) for name in settings & set(given)
    )
    return given


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_results_are_right_or_the_node_is_refused(case, tmp_path):
    inputs, expected = case.data_sets[0]
    np.savez(tmp_path / "in.npz", **freeze_settings(case.model.graph, inputs))
    (tmp_path / "model.onnx").write_bytes(case.model.SerializeToString())
    finished = run(
        "cntk-eval", tmp_path / "model.onnx", "--input", tmp_path / "in.npz", "--output", tmp_path / "out.npz"
    )
    if re.search(r"node '.*(is not supported|must be a constant)", finished.stderr):
        pytest.skip(finished.stderr.split("): ")[-1])
    assert finished.returncode == 0, finished.stderr
    for declared, wanted in zip(case.model.graph.output, expected, strict=True):
        np.testing.assert_allclose(
            np.load(tmp_path / "out.npz")[declared.name], wanted, rtol=case.rtol, atol=1e-6, strict=True
        )


def test_unknown_operations_are_listed_together(tmp_path):
    nodes = [
        helper.make_node("Det", ["x"], ["a"], name="first"),
        helper.make_node("Mine", ["a"], ["y"], domain="org.example"),
    ]
    message = refusal(onnx_models.save(tmp_path / "model", nodes, {"x": [2, 2]}), "-")
    assert "opset 17 are not supported: 'Det' (node 'first'), 'org.example.Mine' (node 'y')" in message


def test_an_attribute_is_never_ignored(tmp_path):
    model = onnx_models.save(tmp_path / "model", [helper.make_node("Relu", ["x"], ["y"], slope=2.0)], {"x": [2]})
    assert "node 'y' (Relu, opset 17): the attribute 'slope' is not supported" in refusal(model, "-")
