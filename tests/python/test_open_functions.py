"""A function that has yet to be applied can be saved, as the tutorial on sequences does with its decoder."""

import cntk as C
import numpy as np
import pytest


def test_it_is_applied_after_loading(tmp_path, draw):
    encode, project = C.layers.Fold(C.layers.GRU(4)), C.layers.Dense(4, name="project")

    @C.Function
    def decode(history, source):
        return C.layers.RecurrenceFrom(C.plus)(encode(source), project(history))

    history, source = C.sequence.input_variable(3), C.sequence.input_variable(2, sequence_axis=C.Axis("source"))
    data = {history: [draw(4, 3), draw(1, 3)], source: [draw(2, 2), draw(5, 2)]}
    expected = decode(history, source).eval(data)
    decode.save(tmp_path / "model")
    loaded = C.load_model(tmp_path / "model")
    assert [(each.name, each.is_placeholder) for each in loaded.arguments] == [("history", True), ("source", True)]
    for found, wanted in zip(loaded(history, source).eval(data), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-6)

    weights = project.W.value
    project.W.value = 0 * weights
    decode.restore(tmp_path / "model")
    np.testing.assert_array_equal(project.W.value, weights)
    with pytest.raises(ValueError, match="placeholder"):
        decode.save(tmp_path / "model.onnx", C.ModelFormat.ONNX)
