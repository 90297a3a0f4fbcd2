"""Files as other tools write them, which the standard allows or ONNX Runtime puts up with."""

import random

import numpy as np
import onnx
import pytest
from conftest import run
from onnx import TensorProto, numpy_helper
from onnx_models import floats, parsed, reference
from onnx_suite import scored

LAYER = """g (float[n, 40] x) => (float[n, 40] y) {
    h = MatMul(x, w)  t = Transpose<perm = [1, 0]>(h)  r = LeakyRelu<alpha = 0.5>(t)  s = Softmax<axis = 0>(r)
    same = Constant<value = bool {1}>()
    u = If(same) <then_branch = a () => (float[] e) { v = Neg(s)  e = Add(v, t) },
                  else_branch = b () => (float[] z) { z = Neg(s) }>
    y = Transpose(u) }"""


@pytest.fixture
def layer():
    model = parsed(LAYER)
    model.graph.initializer.append(numpy_helper.from_array(floats(40, 40), "w"))
    return model


def assert_scores(path, model, folder):
    x = floats(3, 40)
    np.testing.assert_allclose(scored(path, {"x": x}, folder)["y"], reference(model).run(None, {"x": x})[0], atol=1e-4)


def test_every_field_may_be_set_to_its_default(layer, tmp_path):
    written = onnx.ModelProto.FromString(layer.SerializeToString())
    written.graph.initializer[0].data_location = TensorProto.DEFAULT
    written.graph.initializer[0].external_data.add(key="location", value="long gone")
    for attribute in (each for node in written.graph.node for each in node.attribute):
        attribute.f, attribute.i, attribute.s, attribute.ref_attr_name = attribute.f, attribute.i, attribute.s, ""
        attribute.t.raw_data = attribute.t.raw_data
    (tmp_path / "model").write_bytes(written.SerializeToString())
    assert_scores(tmp_path / "model", layer, tmp_path)


@pytest.mark.parametrize("seed", range(3))
def test_nodes_may_be_in_any_order(seed, layer, tmp_path):
    written = onnx.ModelProto.FromString(layer.SerializeToString())
    for graph in (written.graph.node[5].attribute[0].g, written.graph):
        order = random.Random(seed).sample(range(len(graph.node)), len(graph.node))
        nodes = [onnx.NodeProto.FromString(graph.node[i].SerializeToString()) for i in order]
        del graph.node[:]
        graph.node.extend(nodes)
    onnx.save(written, tmp_path / "model")
    assert_scores(tmp_path / "model", layer, tmp_path)


def test_a_cycle_is_an_error(tmp_path):
    onnx.save(parsed("g (float[2] x) => (float[2] y) { a = Add(x, y)  y = Neg(a) }"), tmp_path / "model")
    assert "is computed from itself" in run("cntk-convert", tmp_path / "model", "--info").stderr


@pytest.mark.parametrize(("data_folder", "opens"), [("blobs", True), ("elsewhere", False)])
def test_links_may_lead_only_to_the_folder_of_the_resolved_model(data_folder, opens, layer, tmp_path):
    path = tmp_path / "snapshot/onnx/model.onnx"
    path.parent.mkdir(parents=True)
    written = onnx.ModelProto.FromString(layer.SerializeToString())
    onnx.save(written, path, save_as_external_data=True, location="weights")
    for link, target in (path, tmp_path / "blobs/1"), (path.with_name("weights"), tmp_path / data_folder / "2"):
        target.parent.mkdir(exist_ok=True)
        link.rename(target)
        link.symlink_to(target)
    if opens:
        assert_scores(path, layer, tmp_path)
    else:
        assert "outside the model's folder" in run("cntk-convert", path, "--info").stderr


def test_operators_of_opset_6(tmp_path):
    text = """g (float[2, 3, 4] x, float[3] b) => (float[2, 3, 4] y) {
        sum = Add<broadcast = 1, axis = 1>(x, b)  y = PRelu(sum, b) }"""
    onnx.save(parsed(text, 6), tmp_path / "model")
    x, b = floats(2, 3, 4), floats(3)
    total = x + b[:, None]
    np.testing.assert_allclose(
        scored(tmp_path / "model", {"x": x, "b": b}, tmp_path)["y"], np.where(total < 0, total * b[:, None], total)
    )
