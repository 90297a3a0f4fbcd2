"""What makes one graph of another: cntk.misc, cntk.contrib.netopt and debug_model."""

import io

import cntk as C
import numpy as np
import pytest
from cntk.contrib.netopt import factorization, quantization

ROWS = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)


def op_names(model, depth=-1):
    return [each.op_name for each in C.logging.depth_first_search(model, lambda n: isinstance(n, C.Function), depth)]


def perceptron(x, activation):
    """The same weights at every call."""
    for seed, size in enumerate((6, 6, 3), 1):
        x = C.layers.Dense(size, activation, C.glorot_uniform(seed=seed), init_bias=0.1, name=f"layer{seed}")(x)
    return x


def tanh_for_sigmoid(model):
    return C.misc.convert(model, lambda node: node.op_name == "StableSigmoid", lambda node: C.tanh(node.inputs[0]))


def test_convert_reaches_blocks_chains_and_outputs():
    x = C.input_variable(4)

    def model(activation):
        hidden = activation(activation(perceptron(x, activation)))
        return C.combine(hidden, activation(hidden + hidden))

    original = model(C.sigmoid)
    converted, expected = tanh_for_sigmoid(original), model(C.tanh)
    assert "StableSigmoid" in op_names(original) and "StableSigmoid" not in op_names(converted)
    assert converted.arguments == (x,) and converted.parameters == original.parameters
    assert converted.layer2.op_name == "Dense"
    for found, wanted in zip(converted.eval(ROWS).values(), expected.eval(ROWS).values(), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-6)
    assert tanh_for_sigmoid(converted) is converted


def test_convert_within_a_recurrence():
    x = C.sequence.input_variable(4)

    def model(activation):
        step = C.layers.RNNStep(3, activation=activation, init=C.glorot_uniform(seed=1))
        return C.layers.Recurrence(lambda h, v: activation(step(h, v)))(x)

    found = tanh_for_sigmoid(model(C.sigmoid)).eval([ROWS])
    np.testing.assert_allclose(found, model(C.tanh).eval([ROWS]), atol=1e-6)


def test_factors_of_full_rank_change_no_result():
    model = perceptron(C.input_variable(4), C.relu)
    whole = factorization.factor_dense(model, lambda weights: min(weights.shape))
    assert op_names(whole, 0) == ["DenseFactored"] * 3
    np.testing.assert_allclose(whole.eval(ROWS), model.eval(ROWS), atol=1e-5)

    thin = factorization.factor_dense(model, lambda _: 2, lambda layer: layer.name == "layer2")
    assert (thin.layer2.W1.shape, thin.layer2.W2.shape, thin.layer1.W) == ((6, 2), (2, 6), model.layer1.W)

    first, second = factorization.svd_subprojection(model.layer1.W.value, 4)
    layer = factorization.dense_factored((4, 6), C.relu, {"W1": first, "W2": second}, init_bias=0.1)
    np.testing.assert_allclose(layer(C.input_variable(4)).eval(ROWS), model.layer1.eval(ROWS), atol=1e-5)


def test_binary_convolutions_multiply_signs_and_learn():
    x = C.input_variable((1, 4, 4))
    images = np.random.default_rng(1).normal(size=(2, 1, 4, 4)).astype(np.float32)
    model = C.layers.Convolution2D((4, 4), 3, C.tanh, init_bias=0.5)(x)
    filters = model.W.value.reshape(3, 16)
    pixels = images.reshape(2, 16)
    products = np.sign(pixels) @ np.sign(filters).T * abs(filters).mean() * abs(pixels).mean(1, keepdims=True)

    binary = quantization.convert_to_binary_convolution(model)
    assert "BinaryConvolution" in op_names(binary, 0)
    np.testing.assert_allclose(binary.eval(images).reshape(2, 3), np.tanh(products + 0.5), atol=1e-5)
    assert np.any(binary.grad({x: images}, [binary.filter]))

    layer = quantization.binary_convolution((4, 4), 3, init=model.W.value)
    np.testing.assert_allclose(layer(x).eval(images).reshape(2, 3), products, atol=1e-5)


def debugged(model, *commands):
    """The model with its stops, and what they will write."""
    written = io.StringIO()
    return C.debugging.debug_model(model, io.StringIO("\n".join(commands) + "\n"), written), written


def stops(written):
    return [line.split(" with ")[0].split()[-1] for line in written.getvalue().splitlines() if " with " in line]


@pytest.mark.parametrize(
    ("commands", "expected"),
    [
        (["n"] * 6, ["Times", "Tanh", "Exp", "Exp", "Tanh", "Times"]),
        (["n 2", "c"], ["Times", "Exp"]),
        (["u squashed", "u squashed", "c"], ["Times", "Tanh", "Tanh"]),
        (["u b", "c"], ["Times", "Exp"]),
        (["u lambda arg, node: np.min(arg) > 0", "c"], ["Times", "Exp"]),
        ([""], ["Times"]),
    ],
)
def test_debug_model_stops_where_it_is_told(commands, expected):
    x, weights = C.input_variable(4), C.parameter((4, 2), C.glorot_uniform(seed=1))
    model = C.exp(C.tanh(C.times(x, weights), name="squashed"))
    stepping, written = debugged(model, *commands)
    np.testing.assert_allclose(stepping.grad({x: ROWS}, [weights]), model.grad({x: ROWS}, [weights]), atol=1e-6)
    assert [name for name in stops(written) if name in ("Times", "Tanh", "Exp")] == expected


def test_debug_model_prints_quits_and_passes_over_recurrences():
    model = C.sequence.last(C.layers.Recurrence(C.layers.LSTM(2))(C.sequence.input_variable(4) * 2))
    stepping, written = debugged(model, "p", "c")
    np.testing.assert_allclose(stepping.eval([ROWS]), model.eval([ROWS]), atol=1e-6)
    assert f"{2 * ROWS[0, 0]:.4f}"[:-1] in written.getvalue()
    with pytest.raises(SystemExit):
        debugged(model, "q")[0].eval([ROWS])
