"""Scoring, gradients and training work on the same variables."""

import gc
import threading
import weakref

import cntk as C
import numpy as np
import pytest
from cntk import layers as L


def compilations(function):
    return sum(call.computation.compilations for call in function._calls._latest.values())


def image_model():
    return L.Sequential([L.Convolution((3, 3), 4, activation=C.tanh), L.BatchNormalization(1), L.Dense(2)])(
        C.input_variable((3, 5, 5))
    )


def trainer_for(model, rate=0.01):
    return C.Trainer(model, C.reduce_sum(C.square(model - 1)), C.momentum_sgd(model.parameters, rate, 0.5))


def test_scoring_between_steps_sees_each_and_compiles_no_more(draw):
    model, x = image_model(), draw(4, 3, 5, 5)
    model.eval(x)
    trainer = trainer_for(model)
    for _ in range(5):
        trainer.train_minibatch(x)
        np.testing.assert_allclose(model.eval(x), model.clone("freeze").eval(x), atol=1e-5)
    assert compilations(model) == 2


@pytest.mark.parametrize("trains", [False, True])
def test_a_function_built_afresh_is_compiled_once(draw, trains):
    model, x = image_model(), draw(4, 3, 5, 5)
    trainer, counts = trainer_for(model), []
    for _ in range(4):
        if trains:
            trainer.train_minibatch(x)
        fresh = C.softmax(model * 2)
        np.testing.assert_allclose(fresh.eval(x), C.softmax(model.eval(x) * 2, axis=1).eval(), atol=1e-5)
        counts.append(compilations(fresh))
    assert counts == [1, 0, 0, 0]


@pytest.mark.parametrize("method", ["share", "clone"])
def test_clones_share_a_model_only_while_they_are_the_same(draw, method):
    model, x = L.Dense(2)(C.input_variable(3)), draw(4, 3)
    before = model.eval(x)
    twin = model.clone(method)
    np.testing.assert_array_equal(twin.eval(x), before)
    assert compilations(twin) == 0
    twin.b.value += 1
    np.testing.assert_allclose(twin.eval(x), before + 1, atol=1e-5)
    np.testing.assert_allclose(model.eval(x), before + (method == "share"), atol=1e-5)
    for factor in (2, 3):
        np.testing.assert_allclose((twin * factor).eval(x), (before + 1) * factor, atol=1e-5)


def test_two_trainers_take_turns_on_one_weight_and_leave_it_behind(draw):
    model, x = image_model(), draw(4, 3, 5, 5)
    alone = model.clone("clone")

    def descent(function):
        return C.Trainer(function, C.reduce_sum(C.square(function - 1)), C.sgd(function.parameters, 0.01))

    pair, single = [descent(model), descent(model)], descent(alone)
    for step in range(4):
        pair[step % 2].train_minibatch(x)
        single.train_minibatch(x)
    del pair
    gc.collect()
    for ours, wanted in zip(model.parameters, alone.parameters, strict=True):
        np.testing.assert_array_equal(ours.value, wanted.value)


def test_threads_score_whole_versions_while_another_trains():
    a, b, x = C.parameter(5000, 0), C.parameter(5000, 0), C.input_variable(1)
    trainer = C.Trainer(None, C.reduce_sum((a + b) * x), C.sgd([a, b], 1))
    trainer.train_minibatch([[1]])
    gap, gaps = C.reduce_max(C.abs(a - b) * x), []
    scorer = threading.Thread(target=lambda: gaps.extend(gap.eval([[1]]).item() for _ in range(50)))
    scorer.start()
    while scorer.is_alive():
        trainer.train_minibatch([[1]])
    assert gaps == [0] * 50


def test_a_free_size_is_compiled_once(draw):
    model = L.Convolution((3,), 2, pad=True)(C.input_variable((3, C.FreeDimension)))
    for length in range(4, 16):
        assert model.eval(draw(1, 3, length)).shape == (1, 2, length)
    assert compilations(model) == 1


def test_a_free_size_of_one_still_broadcasts():
    a, b = C.input_variable(C.FreeDimension), C.input_variable(C.FreeDimension, needs_gradient=True)
    product = a * b
    assert product.eval({a: [[1, 2]], b: [[3, 4]]}).tolist() == [[3, 8]]
    assert product.eval({a: [[1, 2]], b: [[3]]}).tolist() == [[3, 6]]
    assert product.eval({a: [[3]], b: [[1, 2]]}).tolist() == [[3, 6]]
    assert product.grad({a: [[1, 2]], b: [[3]]}).tolist() == [[3]]


def test_backward_uses_the_weights_of_its_own_forward_pass():
    x, weight, factor = C.input_variable(1, needs_gradient=True), C.parameter(1, 2), C.constant([5])
    model = x * weight * weight * factor
    first, _ = model.forward([[1]], model.outputs, model.outputs)
    weight.value, factor.value = [3], [7]
    second, _ = model.forward([[1]], model.outputs, model.outputs)
    found = [model.backward(state, {model.output: [[1]]}, [x, weight]) for state in (first, second)]
    assert [(each[x].item(), each[weight].item()) for each in found] == [(20, 20), (63, 42)]


def frames(*values):
    return [np.full((1, 1), each, np.float32) for each in values]


def test_a_sequence_goes_on_when_the_weights_change():
    weight = C.parameter(1, 1)
    total = L.Recurrence(C.plus)(C.sequence.input_variable(1) * weight)
    total.eval((frames(1), [True]))
    weight.value = [10]
    assert total.eval((frames(1), [False]))[0].item() == 11


@pytest.mark.parametrize("between", ["no marks", "fewer sequences", "other outputs"])
def test_a_sequence_never_goes_on_from_an_older_call(between):
    x = C.sequence.input_variable(1)
    doubled = x * 2
    total = L.Recurrence(C.plus)(doubled)
    total.eval((frames(1, 1), [True, True]))
    calls = {
        "no marks": lambda: total.eval(frames(5, 5)),
        "fewer sequences": lambda: total.eval((frames(5), [False])),
        "other outputs": lambda: total.eval((frames(5, 5), [True, True]), [total.output, doubled.output]),
    }
    calls[between]()
    with pytest.raises(ValueError, match="is said to go on"):
        total.eval((frames(1, 1), [False, False]))


class Twice(C.ops.functions.UserFunction):
    def __init__(self, x, name=""):
        super().__init__([x], name=name)

    def infer_outputs(self):
        return [C.output_variable(1, np.float32, self.inputs[0].dynamic_axes)]

    def forward(self, argument, *_):
        return None, [each * 2 for each in argument]


def test_a_user_function_in_a_recurrence_is_freed():
    before = C.placeholder(1, C.Axis.default_input_variable_dynamic_axes())
    function = Twice(C.sequence.past_value(before) + C.sequence.input_variable(1))
    model = C.user_function(function)
    model.replace_placeholders({before: model.output})
    alive = weakref.ref(function)
    del function, before
    gc.collect()
    assert model.eval([np.ones((2, 1), np.float32)])[0].tolist() == [[2], [6]]
    del model
    gc.collect()
    assert alive() is None


class Positives(C.ops.functions.UserFunction):
    """The positive elements of one sample, and their positions."""

    calls = 0

    def infer_outputs(self):
        return [C.output_variable(C.FreeDimension, np.float32, self.inputs[0].dynamic_axes) for _ in range(2)]

    def forward(self, argument, outputs, *_):
        self.calls += 1
        outputs[self.outputs[0]] = argument[argument > 0][None]
        outputs[self.outputs[1]] = np.flatnonzero(argument > 0)[None].astype(np.float32)
        return argument > 0

    def backward(self, mask, gradients):
        result = np.zeros(mask.shape, np.float32)
        result[mask] = gradients[self.outputs[0]][0]
        return result


def test_a_user_function_chooses_its_free_sizes():
    x, weights = C.input_variable(4), C.parameter(4, init=1)
    function = Positives([x * weights])
    values, positions = C.user_function(function).outputs
    loss = C.reduce_sum(values * positions)
    for data, expected in ([1, -2, 3, -4], 6), ([1, 2, 3, -4], 8), ([0, 0, 0, 5], 15), ([0, 0, 0, 0], 0):
        assert loss.eval(np.float32([data])).item() == expected
    assert function.calls == 4
    assert compilations(loss) == 1
    trainer = C.Trainer(None, loss, C.sgd([weights], 0.125))
    trainer.train_minibatch({x: np.float32([[1, -2, 3, -4]])})
    trainer.train_minibatch({x: np.float32([[1, 2, -3, 1]])})
    assert weights.value.tolist() == [1, 0.75, 0.25, 0.625]


def test_the_precision_is_chosen_for_later_calls(draw):
    model, x = L.Dense(64)(C.input_variable(64)), draw(8, 64)
    exact = model.eval(x)
    with pytest.raises(ValueError, match="fp8"):
        C.set_precision("fp8")
    C.set_precision("bf16")
    try:
        assert C.get_precision() == "bf16"
        np.testing.assert_allclose(model.eval(x), exact, atol=0.05)
        if C.use_default_device() == C.cpu():
            with pytest.raises(ValueError, match="needs a GPU"):
                trainer_for(model).train_minibatch(x)
    finally:
        C.set_precision(None)
    np.testing.assert_array_equal(model.eval(x), exact)
