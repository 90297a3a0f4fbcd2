"""The form of what --to onnx writes."""

import numpy as np
import onnx
import onnxruntime
import pytest
from conftest import FIXTURES, convert, run
from v1_files import V1File, pack, text


@pytest.fixture
def export(tmp_path):
    def exported(source, *flags):
        source = source if source.is_file() else min(source.glob("model.*"))
        notes = convert(source, "-o", tmp_path / "model.onnx", "--to", "onnx", "--verify", *flags).stderr
        onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
        return onnx.load(tmp_path / "model.onnx"), notes

    return exported


def shapes(ports):
    return {port.name: [d.dim_param or d.dim_value for d in port.type.tensor_type.shape.dim] for port in ports}


def operations(model):
    return [node.op_type for node in model.graph.node]


def test_criteria_and_labels_are_dropped_and_listed(export):
    model, notes = export(FIXTURES / "with-loss.cntk")
    assert (shapes(model.graph.input), shapes(model.graph.output)) == ({"x": ["batch", 2]}, {"z": ["batch", 2]})
    assert "dropped the criteria 'loss'" in notes
    assert "dropped the inputs 'labels'" in notes


def test_an_image_model_takes_any_batch_and_has_no_time_axis(export):
    model, _ = export(FIXTURES / "cases/v1-image-network")
    assert list(shapes(model.graph.input).values()) == [["batch", 3, 8, 6]]
    session = onnxruntime.InferenceSession(model.SerializeToString())
    assert session.run(None, {"x": np.ones((3, 3, 8, 6), np.float32)})[0].shape == (3, 5)


def test_sequences_come_with_their_lengths(export):
    model, _ = export(FIXTURES / "cases/running-sum")
    assert shapes(model.graph.input) == {"x": ["batch", "time", 2], "x_lengths": ["batch"]}
    assert shapes(model.graph.output) == {"y": ["batch", "time", 2], "y_lengths": ["batch"]}
    assert "Scan" in operations(model)


def test_names_are_unique_where_the_sources_were_not(export):
    model, _ = export(FIXTURES / "with-loss.cntk")
    for names in [node.name for node in model.graph.node], [name for node in model.graph.node for name in node.output]:
        assert len([name for name in names if name]) == len(set(names) - {""})


def test_ordinary_cells_become_lstm_and_gru(export):
    model, _ = export(FIXTURES / "cases/looks-only-back")
    assert {"LSTM", "GRU", "Scan"} & set(operations(model)) == {"LSTM", "GRU"}


@pytest.mark.parametrize(
    ("cell", "gates", "operation"),
    [("lstm", 4, "LSTM"), ("gru", 3, "GRU"), ("rnnTanh", 1, "RNN"), ("rnnReLU", 1, "RNN")],
)
def test_a_cudnn_stack_becomes_the_standard_layer(cell, gates, operation, export, tmp_path, draw):
    file = V1File(31)
    block = file.parameter(draw(2 * gates * 3 * (2 + 3 + 2)) / 2)
    payload = pack("3Q", True, 1, 3) + text(cell) + pack("i", -1)
    stack = file.add("OptimizedRNNStack", block, file.input("x", 2), payload=payload)
    model, _ = export(file.save(tmp_path / "source", [stack]))
    assert operations(model).count(operation) == 2
    assert "Scan" not in operations(model)


@pytest.mark.parametrize("opset", range(17, 24))
@pytest.mark.parametrize("case", ["attention", "image-network"])
def test_every_opset(case, opset, export):
    model, _ = export(FIXTURES / "cases" / case, "--opset", opset)
    assert [(entry.domain, entry.version) for entry in model.opset_import] == [("", opset)]
    onnxruntime.InferenceSession(model.SerializeToString())


def test_everything_that_blocks_an_export_is_listed_and_nothing_is_written(tmp_path):
    message = run("cntk-convert", FIXTURES / "user-function.cntk", "-o", tmp_path / "a", "--to", "onnx").stderr
    assert "'mine'" in message
    assert "--node cuts the graph" in message
    flags = "--to", "onnx", "--node", "uniform", "--node", "normal"
    message = run("cntk-convert", FIXTURES / "random.cntk", "-o", tmp_path / "b", *flags).stderr
    assert "'uniform'" in message
    assert "'normal'" in message
    assert not any(tmp_path.iterdir())
