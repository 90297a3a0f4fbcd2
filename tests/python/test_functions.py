"""Building, changing, computing and saving graphs."""

import gc
import inspect
import weakref

import cntk as C
import numpy as np
import onnx
import onnxruntime
import pytest
from cntk import layers as L
from cntk import onnx_backend
from cntk.layers.typing import Sequence, Tensor
from conftest import FIXTURES, results, write_ctf


@pytest.fixture
def network():
    return L.Sequential([L.Dense(4, C.relu, name="hidden"), L.Dense(2, name="top")])(C.input_variable(3, name="x"))


def by_numpy(network, x):
    hidden, top = network.hidden, network.top
    return np.maximum(x @ hidden.W.value + hidden.b.value, 0) @ top.W.value + top.b.value


def test_results_follow_each_change_of_a_parameter(network, draw):
    x = draw(5, 3)
    for calls in (1, 1, 200, 1):  # Weights that rest are folded into the program again.
        network.top.b.value = draw(2)
        found = [network.eval(x) for _ in range(calls)]
        np.testing.assert_allclose(found, [by_numpy(network, x)] * calls, atol=1e-6)


def test_clones_share_copy_or_freeze(network, draw):
    x = draw(2, 3)
    before = network(x)
    shared, copied, frozen = (network.clone(method) for method in C.CloneMethod)
    network.top.b.value += 1
    np.testing.assert_allclose([shared(x), copied(x), frozen(x)], [before + 1, before, before], atol=1e-6)
    assert (len(copied.parameters), len(frozen.parameters)) == (4, 0)


def test_a_part_is_cut_out_by_name(network, draw):
    top = network.clone("share", {network.find_by_name("hidden"): C.placeholder()})(C.input_variable(4))
    h = draw(2, 4)
    np.testing.assert_allclose(top(h), h @ network.top.W.value, atol=1e-6)


def test_annotations_declare_and_check_types():
    dense = L.Dense(2)

    @C.Function
    def model(words: Sequence[Tensor[5]], offset: "Tensor[2]"):
        return offset + dense(words)

    assert str(model) == "Composite(words: Sequence[Tensor[5]], offset: Tensor[2]) -> Sequence[Tensor[2]]"
    assert dense.W.shape == (5, 2)
    with pytest.raises(TypeError, match=r"'offset' takes Tensor\[2\], but is given Tensor\[3\]"):
        model(C.sequence.input_variable(5), C.input_variable(3))


def test_default_options_nest_and_yield_to_arguments():
    with C.default_options(bias=False, init=2), C.default_options_for(L.Embedding, init=3):
        made = [L.Dense(1), L.Embedding(1), L.Dense(1, init=4, bias=True)]
    assert [len(each.parameters) for each in made] == [1, 1, 2]
    assert [each(C.input_variable(1)).eval([[1]]).item() for each in made] == [2, 3, 4]


@pytest.mark.parametrize(
    ("initializer", "deviation"),
    [
        (C.uniform(0.3), 0.3 / 3**0.5),
        (C.normal(0.3), 0.3),
        (C.glorot_uniform(), (2 / (9 * 90)) ** 0.5),
        (C.he_normal(2), 2 * (2 / (9 * 30)) ** 0.5),
    ],
)
def test_initializers_know_the_axes_of_a_filter(initializer, deviation):
    layer = L.Convolution2D(3, 60, init=initializer)(C.input_variable((30, 3, 3)))
    assert layer.W.value.std() == pytest.approx(deviation, rel=0.03)


def test_backward_sees_the_dropout_and_the_data_of_its_forward_pass():
    x = C.input_variable(1000, needs_gradient=True)
    y = C.dropout(x * x, 0.5)
    data = np.ones((1, 1000), np.float32)
    passes = [y.forward(data, keep_for_backward=y.outputs) for _ in range(2)]
    data[:] = 7
    for state, outputs in passes:
        np.testing.assert_array_equal(y.backward(state, np.ones_like(data), [x])[x], 2 * outputs[y.output])
    assert not np.array_equal(*(outputs[y.output] for _, outputs in passes))
    np.testing.assert_array_equal(y.eval(data), data * data)


def test_statistics_are_gathered_once_and_only_in_training(draw):
    x = C.input_variable(2, needs_gradient=True)
    y, data = L.BatchNormalization()(x), draw(8, 2)
    y.eval(data)
    state, _ = y.forward(data, keep_for_backward=y.outputs)
    y.backward(state, data, [x])
    assert y.aggregate_count.value == 8
    np.testing.assert_allclose(y.aggregate_mean.value, data.mean(0), atol=1e-6)


def test_assign_takes_effect_after_the_call():
    count = C.parameter(init=0)
    step = C.combine(count + 0, C.assign(count, count + 1))
    assert [step.eval()[step.outputs[0]] for _ in range(3)] == [0, 1, 2]


def test_random_numbers_are_new_in_each_call():
    noise = C.random.normal(20000, mean=3, scale=2)
    first, second = noise.eval(), noise.eval()
    assert (first.mean(), first.std(), np.corrcoef(first, second)[0, 1]) == pytest.approx((3, 2, 0), abs=0.06)


def test_a_saved_model_runs_in_the_program_and_in_onnx_runtime(network, draw, tmp_path):
    x = draw(2, 3)
    network.custom_attributes = {"classes": ["no", "yes"]}
    network.save(tmp_path / "native")
    network.save(tmp_path / "standard", C.ModelFormat.ONNX)
    again = C.load_model((tmp_path / "native").read_bytes())
    assert (again.top.W.shape, again.custom_attributes) == ((4, 2), {"classes": ["no", "yes"]})
    found = [
        again(x),
        C.load_model(tmp_path / "standard", format=C.ModelFormat.ONNX)(x),
        np.float32(results(tmp_path / "native", write_ctf(tmp_path / "x.ctf", x=x[:, None]))),
        onnxruntime.InferenceSession(tmp_path / "standard").run(None, {"x": x})[0],
        onnx_backend.prepare(onnx.load(tmp_path / "standard")).run(x)["top"],
    ]
    for each in found:
        np.testing.assert_allclose(each, by_numpy(network, x), atol=1e-5, strict=True)


def test_a_stack_decides_the_shape_of_its_weights():
    weights = C.parameter((C.InferredDimension, 1), 0.1)
    C.optimized_rnnstack(C.sequence.input_variable(3), weights, 4, 2, bidirectional=True)
    assert weights.value.shape == (184, 4)  # as in CNTK


def test_a_parameter_of_no_type_takes_that_of_its_first_use():
    weights = C.parameter((C.InferredDimension, 1), C.glorot_uniform(), C.cntk_py.DataType_Unknown)
    assert weights.get_data_type() == C.cntk_py.DataType_Unknown
    product = C.input_variable(2, np.float64) @ weights
    assert (weights.dtype, product.eval([[1, 0]]).item()) == (np.float64, weights.value[0, 0])


def test_a_name_is_changed_only_when_that_is_allowed(network, monkeypatch):
    monkeypatch.setattr(C.Function, "_may_be_renamed", False)
    with pytest.raises(ValueError, match="already has the name"):
        network.name = "other"
    C.cntk_py.allow_renaming_functions()
    network.name = "other"
    assert network.output.name == "other"


def test_every_change_of_custom_attributes_reaches_the_function(network):
    network.custom_attributes.update(a=1, b=2, c=3)
    del network.custom_attributes["a"]
    assert (network.custom_attributes.pop("b"), network.custom_attributes.setdefault("d", 4)) == (2, 4)
    assert network.custom_attributes == {"c": 3, "d": 4}
    network.custom_attributes.clear()
    assert network.custom_attributes == {}


def test_a_very_deep_graph_is_freed():
    y = x = C.input_variable(1)
    for _ in range(60000):
        y = C.negate(y)
    assert y.arguments == (x,)
    del y


def test_a_restore_that_fails_changes_nothing(network, tmp_path):
    L.Sequential([L.Dense(4), L.Dense(5)])(C.input_variable(3)).save(tmp_path / "other")
    before = network.hidden.W.value
    with pytest.raises(ValueError, match="counterpart"):
        network.restore(tmp_path / "other")
    np.testing.assert_array_equal(network.hidden.W.value, before)


def test_a_drawing_keeps_names_as_text(tmp_path):
    C.logging.plot(C.relu(C.input_variable(2, name='a"b\\n<i>')), tmp_path / "graph.dot")
    assert r'label="a\"b\\n<i>"' in (tmp_path / "graph.dot").read_text()


class Scale(C.ops.functions.UserFunction):
    def __init__(self, x, factor=2.0, name=""):
        super().__init__([x], name=name)
        self.factor = factor

    def infer_outputs(self):
        return [C.output_variable(self.inputs[0].shape, self.inputs[0].dtype, self.inputs[0].dynamic_axes)]

    def forward(self, argument, device=None, outputs_to_retain=None):
        return "state", [each * self.factor for each in argument]

    def backward(self, state, root_gradients):
        assert state == "state"
        return [each * self.factor for each in root_gradients]

    def clone(self, cloned_inputs):
        return Scale(*cloned_inputs, self.factor, self.name)

    def serialize(self):
        return {"factor": np.array(self.factor)}

    @staticmethod
    def deserialize(inputs, name, state):
        return Scale(*inputs, state["factor"], name)


def test_a_user_function_in_a_recurrence_has_a_gradient_and_is_saved(tmp_path):
    x = C.sequence.input_variable(1, needs_gradient=True)
    y = L.Recurrence(lambda h, x: C.user_function(Scale(h, 3)) + x)(x)
    data = [np.ones((3, 1)), np.ones((1, 1))]
    assert [each.ravel().tolist() for each in y.grad(data)] == [[13, 4, 1], [1]]
    y.save(tmp_path / "model")
    assert [each.ravel().tolist() for each in C.load_model(tmp_path / "model")(data)] == [[1, 4, 13], [1]]


def test_errors_in_a_user_function_reach_the_caller():
    function = Scale(C.input_variable(2), "two")
    with pytest.raises(TypeError):
        function.eval([[1, 2]])
    function.factor = np.ones((3, 1))
    with pytest.raises(ValueError, match="gave 6 numbers"):
        function.eval([[1, 2]])


def test_a_user_function_lives_as_long_as_its_graph():
    function = Scale(C.input_variable(1))
    alive, graph = weakref.ref(function), function + 1
    del function
    gc.collect()
    assert graph.eval([[1]]) == 3
    del graph
    gc.collect()
    assert alive() is None


def test_a_recurrence_that_nothing_refers_to_is_freed():
    x, state = C.sequence.input_variable(1), L.ForwardDeclaration()
    function = Scale(x)
    total = C.sequence.past_value(state) + function
    state.resolve_to(total)
    alive = weakref.ref(function)
    del function, state
    C._native.free_unused_cycles()
    assert total.eval([np.ones((2, 1))])[0].ravel().tolist() == [2, 4]
    del total
    gc.collect()
    C._native.free_unused_cycles()
    gc.collect()
    assert alive() is None


def test_a_model_with_unknown_code_opens_and_names_it():
    model = C.load_model(FIXTURES / "user-function.cntk")
    assert C.combine(model.before).eval([[1, 2]]).tolist() == [[2, 3]]
    with pytest.raises(RuntimeError, match="user-defined function 'Opaque'"):
        model.eval([[1, 2]])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: C.times(x, C.parameter((4, 2))), r"take \[4\], but the operand is \[3\]"),
        (lambda x: C.cross_entropy_with_softmax(x, C.input_variable(1)), r"targets have \[1\]"),
        (lambda x: L.Convolution2D(3, 2)(C.input_variable((8, 8))), "the first for its channels"),
        (lambda x: (x + C.placeholder(name="later")).eval([[1, 2, 3]]), "placeholder 'later'"),
        (lambda x: C.relu(x).grad([[1, 2, 3]], [x]), "needs_gradient"),
        (lambda x: C.pooling(x, C.MAX_POOLING, 2, strides=1.5), "whole numbers"),
        (lambda x: C.softsign(x, steepness=2), "steepness"),
        (lambda x: C.lattice_sequence_with_softmax, "lattice_sequence_with_softmax is not supported"),
        (lambda x: C.load_model("nowhere.model"), "nowhere.model"),
        (lambda x: C.gpu(99), "(?i)gpu|cuda"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises((ValueError, RuntimeError), match=message):
        mistake(C.input_variable(3))


def test_what_is_missing_does_not_upset_introspection():
    assert "times" in dict(inspect.getmembers(C))


def test_a_crop_finds_its_offsets_through_convolutions(draw):
    image = C.input_variable((1, 7, 9))
    centre = np.zeros((1, 1, 3, 5), np.float32)
    centre[0, 0, 1, 2] = 1
    inner = C.convolution(C.constant(centre), image, auto_padding=[False])
    data = draw(2, 1, 7, 9)
    np.testing.assert_allclose(C.crop_automatic(image, inner).eval(data), inner.eval(data), atol=1e-6)


@pytest.mark.parametrize(
    "keep",
    [
        lambda f: f.output,
        lambda f: [f.outputs, f.output, {"own": C.user_function(f)}],
        lambda f: (C.tanh(f) + f.inputs[0], f.forward),
    ],
)
@pytest.mark.parametrize("recurs", [False, True])
def test_a_user_function_that_holds_parts_of_its_graph_is_freed(keep, recurs):
    state = L.ForwardDeclaration()
    function = Scale(C.sequence.input_variable(1) + (C.sequence.past_value(state) if recurs else 0))
    if recurs:
        state.resolve_to(function)
    function.kept = keep(function)
    alive, output = weakref.ref(function), function.output
    del function, state
    gc.collect()
    assert C.combine(output).eval([np.ones((2, 1))])[0].ravel().tolist() == [2, 6 if recurs else 2]
    assert alive().kept is not None
    del output
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("kind", [C.ModelFormat.CNTKv2, C.ModelFormat.NATIVE])
def test_a_saved_input_still_has_its_gradient(kind, tmp_path):
    x, y = C.input_variable(1, needs_gradient=True, name="x"), C.input_variable(1, name="y")
    (x * y).save(tmp_path / "model", kind)
    model = C.load_model(tmp_path / "model")
    x, y = model.arguments
    assert (x.needs_gradient, y.needs_gradient) == (True, False)
    assert model.grad({x: [[2]], y: [[3]]}, [x]).tolist() == [[3]]
