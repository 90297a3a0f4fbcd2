"""Converting files that are ONNX already."""

import json

import numpy as np
import onnx
import onnx.parser
import onnx_suite
import onnxruntime
import pytest
from conftest import convert, run


def one_for_each_operator():
    chosen = {}
    for case in onnx_suite.cases("node"):
        node = case.graph.node[0]
        if len(case.graph.node) == 1 and node.op_type not in ("ImageDecoder", "DequantizePacked"):
            chosen.setdefault(node.op_type, case)
    return list(chosen.values())


CASES = one_for_each_operator()


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("converted")
    (folder / "sources").mkdir()
    for case in CASES:
        (folder / "sources" / case.name).write_bytes(case.path.read_bytes())
    for target in ("native", "onnx", "plan"):
        convert(folder / "sources", "-o", folder / target, "--to", target)
    return folder


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_operator_survives_each_format(case, converted, tmp_path):
    assert onnx.load(converted / f"native/{case.name}.native", "protobuf") == onnx.load(case.path)
    onnx.checker.check_model(converted / f"onnx/{case.name}.onnx")
    for target in ("onnx", "plan"):
        case.check(tmp_path, converted / f"{target}/{case.name}.{target}")


def test_every_operator_can_be_inspected(converted):
    facts = [json.loads(line) for line in convert(converted / "sources", "--info", "--json").stdout.splitlines()]
    assert len(facts) == len(CASES)
    assert all(entry["outputs"] for entry in facts)


TRANSFORMER = """<ir_version: 10, opset_import: ["" : 20]>
    g (int64[b, t] words, bool[b, t] mask) => (float[b, t, 2] y, int64[2, ?] places)
    <float[3, 2] table = {1, 2, -1, 0.5, 3, -2}, float[2, 2] w = {0.5, -1, 2, 1},
     float[2] scale = {1, 2}, int64 time = {1}> {
        x = Gather (table, words)
        normal = LayerNormalization (x, scale)
        product = MatMul (normal, w)
        bent = Gelu (product)
        y = CumSum (bent, time)
        hidden = Not (mask)
        places = NonZero (hidden)
    }"""
FEEDS = {"words": np.array([[0, 2, 1], [1, 1, 0]]), "mask": np.array([[1, 0, 1], [0, 0, 1]], bool)}


@pytest.fixture
def source(tmp_path):
    onnx.save(onnx.parser.parse_model(TRANSFORMER), tmp_path / "source.onnx")
    return tmp_path / "source.onnx"


def test_a_model_is_written_afresh_when_asked(source, tmp_path):
    assert "written afresh in opset 17" in convert(source, "-o", tmp_path / "new", "--to", "onnx", "--opset", 17).stderr
    onnx.checker.check_model(tmp_path / "new", full_check=True)
    found, expected = (onnxruntime.InferenceSession(path).run(None, FEEDS) for path in (tmp_path / "new", source))
    for got, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-5, strict=True)


def test_cutting_keeps_the_rest_as_it_is(source, tmp_path):
    convert(source, "-o", tmp_path / "cut", "--node", "normal")
    onnx.checker.check_model(tmp_path / "cut", full_check=True)
    graph = onnx.load(tmp_path / "cut").graph
    assert graph.node[:] == onnx.load(source).graph.node[:2]
    assert [value.name for value in (*graph.input, *graph.initializer)] == ["words", "table", "scale"]


def test_what_cannot_be_written_afresh_is_named(tmp_path):
    finished = run(
        "cntk-convert",
        onnx_suite.DATA / "node/test_if/model.onnx",
        "-o",
        tmp_path / "new",
        "--to",
        "onnx",
        "--opset",
        18,
    )
    assert "can't express these nodes: 'res' (If)" in finished.stderr
    assert not any(tmp_path.iterdir())


def test_an_operator_that_the_opset_lacks_is_named(tmp_path):
    source = onnx_suite.DATA / "node/test_averagepool_2d_dilations/model.onnx"
    finished = run("cntk-convert", source, "-o", tmp_path / "new", "--opset", 17, "--to", "onnx")
    assert "node 'y': a dilated AveragePool needs --opset 19" in finished.stderr
    assert not any(tmp_path.iterdir())
