"""The smallest models that people could not get out of CNTK, or into it, as ONNX."""

import cntk as C
import numpy as np
import onnx
import onnxruntime
import pytest
from cntk import layers as L
from conftest import FIXTURES, assert_close, convert, results, run, write_ctf
from onnx import helper
from onnx_models import save
from training_runs import Project, sgd


def exported(source, *flags):
    """A session of ONNX Runtime, the file, and the converter's notes."""
    path = source.with_name("exported.onnx")
    notes = convert(source, "-o", path, "--to", "onnx", "--verify", *flags).stderr
    onnx.checker.check_model(path, full_check=True)
    return onnxruntime.InferenceSession(path), onnx.load(path), notes


def saved(function, folder):
    function.save(str(folder / "model"))
    return folder / "model"


def names(ports):
    return [port.name for port in ports]


def test_a_trained_model_leaves_its_loss_behind_unless_it_is_asked_for(tmp_path):
    project = Project(tmp_path)
    config = (project / "run.cntk").read_text().replace("CrossEntropyWithSoftmax", "SquareError")
    (project / "run.cntk").write_text(config.replace("; outputNodes = (z)", ""))
    project.log('model="LinearLayer {3} : Identity"', sgd("maxEpochs=1; learningRatesPerSample=0.01"))

    session, _, notes = exported(project / "models/m")
    assert (names(session.get_inputs()), names(session.get_outputs())) == (["x"], ["z"])
    assert all(f"'{name}'" in notes for name in ("ce", "errs", "y")), notes
    session, _, _ = exported(project / "models/m", "--node", "ce")
    assert (sorted(names(session.get_inputs())), names(session.get_outputs())) == (["x", "y"], ["ce"])


def test_a_sequence_axis_that_nothing_uses_is_left_out(tmp_path, draw):
    model = L.Convolution2D((3, 3), 2, pad=True)(C.sequence.input_variable((1, 8, 8), name="image"))
    session, file, _ = exported(saved(model, tmp_path))
    assert session.get_inputs()[0].shape == ["batch", 1, 8, 8]
    (convolution,) = (node for node in file.graph.node if node.op_type == "Conv")
    lengths = {attribute.name: len(attribute.ints) for attribute in convolution.attribute if attribute.ints}
    assert lengths.pop("pads") == 4 and set(lengths.values()) == {2}
    images = draw(3, 1, 8, 8)
    assert_close(session.run(None, {"image": images})[0], model.eval(list(images[:, None])))


def test_three_rows_in_give_three_rows_out(tmp_path, draw):
    session, _, _ = exported(saved(C.input_variable(2, name="x") + np.float32([1, 2]), tmp_path))
    rows = draw(3, 2)
    np.testing.assert_allclose(session.run(None, {"x": rows})[0], rows + np.float32([1, 2]))


def test_branches_from_one_node_get_names_of_their_own(tmp_path):
    pooled = L.MaxPooling((2, 2))(C.input_variable((1, 6, 6), name="photo"))
    branches = [L.Convolution2D((3, 3), 2, name="branch")(pooled) for _ in range(2)]
    session, file, _ = exported(saved(C.splice(*branches, axis=0, name="mixed"), tmp_path))
    assert (names(session.get_inputs()), names(session.get_outputs())) == (["photo"], ["mixed"])
    values = [name for node in file.graph.node for name in node.output] + names(file.graph.initializer)
    for listed in values, [name for name in names(file.graph.node) if name]:
        assert len(set(listed)) == len(listed)


def along_time(x):
    return L.SequentialConvolution((3, 3), 4, strides=(2, 2), pad=True)(x)


SEQUENCE_MODELS = {
    "pooled": lambda x: L.GlobalMaxPooling()(along_time(x)),
    "pooled over time": lambda x: C.sequence.reduce_max(along_time(x)),
    "where": lambda x: C.sequence.where(C.greater(C.reduce_sum(x), 0)),
    "both ways": lambda x: C.splice(*(L.Recurrence(L.LSTM(2), back)(along_time(x)) for back in (False, True))),
}


@pytest.mark.parametrize("name", SEQUENCE_MODELS)
def test_a_sequence_model_keeps_its_values_at_any_length(name, tmp_path, draw):
    source = saved(C.alias(SEQUENCE_MODELS[name](C.sequence.input_variable((3, 32), name="x")), "y"), tmp_path)
    session, _, _ = exported(source)
    lengths = np.array([7, 1, 4, 12])
    padded = draw(len(lengths), max(lengths), 3, 32)
    padded[:, 0] += 1
    expected = results(source, write_ctf(tmp_path / "in.ctf", x=[x[:n] for x, n in zip(padded, lengths, strict=True)]))
    found = dict(zip(names(session.get_outputs()), session.run(None, {"x": padded, "x_lengths": lengths}), strict=True))
    ends = found.get("y_lengths", [None] * len(lengths))
    assert_close([y[:end] for y, end in zip(found["y"], ends, strict=True)], expected, 1e-4)


def test_the_proposal_layer_needs_no_python_in_any_format(tmp_path, draw):
    inputs = {"scores": draw(12, 4, 5), "deltas": draw(24, 4, 5) * 0.3, "sizes": np.float32([80, 64, 80, 48, 40, 24])}
    data = write_ctf(tmp_path / "in.ctf", **{name: [[values]] for name, values in inputs.items()})
    expected = results(FIXTURES / "proposals.cntk", data)
    for target in ("native", "plan", "onnx"):
        convert(FIXTURES / "proposals.cntk", "-o", tmp_path / target, "--to", target)
        assert_close(results(tmp_path / target, data), expected)


def test_pooling_that_rounds_up_is_imported(tmp_path, draw):
    node = helper.make_node("MaxPool", ["x"], ["y"], kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1)
    model, image = save(tmp_path / "model", [node], {"x": ["batch", 1, 3, 3]}, opset=22), draw(3, 3)
    expected = np.pad(image, (0, 1), constant_values=-np.inf).reshape(2, 2, 2, 2).max((1, 3))
    assert_close(results(model, write_ctf(tmp_path / "in.ctf", x=[[image]])), [expected])


def test_an_lstm_as_pytorch_spells_it_is_imported(tmp_path, draw):
    """Its zero state is sized from the input's shape, and the axis of directions is squeezed away."""
    nodes = [
        helper.make_node("Shape", ["x"], ["batch"], start=1, end=2),
        helper.make_node("Concat", ["one", "batch", "units"], ["size"], axis=0),
        helper.make_node("ConstantOfShape", ["size"], ["zeros"]),
        helper.make_node("LSTM", ["x", "w", "r", "b", "", "zeros", "zeros"], ["all", "h", "c"], hidden_size=5),
        helper.make_node("Squeeze", ["all", "one"], ["y"]),
    ]
    constants = {"one": [1], "units": [5], "w": draw(1, 20, 3), "r": draw(1, 20, 5), "b": draw(1, 40)}
    model = save(tmp_path / "model", nodes, {"x": ["time", "batch", 3]}, constants=constants, opset=20)
    np.savez(tmp_path / "in.npz", x=(x := draw(4, 2, 3)))
    assert run("cntk-eval", model, "--input", tmp_path / "in.npz", "--output", tmp_path / "out.npz").stderr == ""
    assert_close([np.load(tmp_path / "out.npz")["y"]], onnxruntime.InferenceSession(model).run(None, {"x": x}))
