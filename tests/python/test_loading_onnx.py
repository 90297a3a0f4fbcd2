"""load_model takes whatever ONNX the runtime does."""

import cntk as C
import numpy as np
import onnx
import onnx_suite
import pytest
from cntk import layers as L
from cntk import onnx_backend


def loaded(text):
    return C.load_model(onnx.parser.parse_model('<ir_version: 9, opset_import: ["": 17]>' + text).SerializeToString())


@pytest.mark.parametrize("batch", ["N", 2])
def test_an_onnx_model_may_have_operations_that_cntk_lacks(batch, draw):
    sums, odd = loaded(f"""
        both (float[{batch}, T] x, int64[{batch}, 1] n) => (float[{batch}, T] sums, int64[{batch}, 1] odd) {{
            one = Constant<value_int = 1>()
            two = Constant<value_int = 2>()
            sums = CumSum(x, one)
            odd = Mod(n, two)
        }}""").outputs
    for length in (3, 5):
        x = draw(2, length)
        np.testing.assert_allclose((sums * odd).eval({"x": x, "n": [[4], [7]]}), x.cumsum(1) * [[0], [1]], atol=1e-6)


SEQUENCE_MODELS = {
    "fold": lambda x: L.Fold(L.LSTM(4))(x),
    "backwards": lambda x: L.Recurrence(L.GRU(4), go_backwards=True)(x),
    "peepholes": lambda x: L.Recurrence(L.LSTM(4, 5, use_peepholes=True))(x),
    "stack": lambda x: C.optimized_rnnstack(x, C.parameter((-1, 1), C.glorot_uniform()), 4, 2, bidirectional=True),
    "slice": lambda x: C.sequence.slice(x, 1, 0),
    "gather": lambda x: C.sequence.gather(x, C.greater(x[0], 0)),
}


def exported(model, folder):
    model.save(folder / "model.onnx", C.ModelFormat.ONNX)
    return C.load_model(folder / "model.onnx", format=C.ModelFormat.ONNX)


@pytest.mark.parametrize("name", SEQUENCE_MODELS)
def test_an_exported_sequence_model_loads_again(name, draw, tmp_path):
    model = SEQUENCE_MODELS[name](C.sequence.input_variable(3, name="x"))
    again = exported(model, tmp_path)
    for lengths in ([5, 2], [2, 3, 4]):
        x = draw(len(lengths), max(lengths), 3)
        wanted = model([each[:length] for each, length in zip(x, lengths, strict=True)])
        found = again(x=x, x_lengths=lengths)
        if isinstance(wanted, list):
            found = [each[: int(length)] for each, length in zip(*found, strict=True)]
        for got, expected in zip(found, wanted, strict=True):
            np.testing.assert_allclose(got, expected, atol=1e-6, strict=True)


def test_an_exported_recurrence_takes_sequences_and_a_layer_learns_on_top(draw, tmp_path):
    x, y = C.sequence.input_variable(3, name="x"), C.input_variable(1)
    model = L.Fold(L.LSTM(4))(x)
    padded, mask = C.sequence.unpack(x, 0).outputs
    features = exported(model, tmp_path).clone("freeze")(x=padded, x_lengths=C.reshape(C.reduce_sum(mask), ()))
    data = {x: [draw(length, 3) for length in (4, 1, 3)], y: [[1], [0], [-1]]}
    np.testing.assert_allclose(features.eval(data), model.eval(data), atol=1e-6)

    losses = []
    for below in (features, model.clone("freeze", {x: x})):
        top = L.Dense(1, init=0)(below)
        trainer = C.Trainer(top, C.squared_error(top, y), C.sgd(top.parameters, 1))
        losses.append([trainer.train_minibatch(data) and trainer.previous_minibatch_loss_average for _ in range(3)])
    np.testing.assert_allclose(*losses, rtol=1e-5)


def test_each_use_of_a_model_measures_its_own_sizes():
    ramp = loaded("""ramp (int64[1] n) => (float[M] ones) {
        ones = ConstantOfShape<value = float[1] {1}>(n)
    }""")
    a, b = C.input_variable(1, dynamic_axes=[]), C.input_variable(1, dynamic_axes=[])
    weight = C.parameter((), 1)
    total = (C.reduce_sum(ramp(a)) * 100 + C.reduce_sum(ramp(b))) * weight
    assert [total.eval({a: [m], b: [n]}) for m, n in [(2, 7), (5, 0)]] == [207, 500]
    assert total.grad({a: [3], b: [4]}, [weight]) == 304


def test_a_model_without_inputs_draws_new_numbers():
    noise = loaded("noise () => (double[5000] y) { y = RandomNormal<shape = [5000], mean = 3.0, dtype = 11>() }")
    first, second = noise.eval(), noise.eval()
    assert first.dtype == np.float64
    assert (first.mean(), np.corrcoef(first, second)[0, 1]) == pytest.approx((3, 0), abs=0.06)


def test_an_output_that_is_constant_is_kept():
    model = loaded("two (float[N, 2] x) => (float[N, 2] y, float k) { y = Relu(x) k = Constant<value_float = 7.0>() }")
    assert [each.tolist() for each in model([[-1, 1]])] == [[[0, 1]], 7]


def test_sizes_of_one_name_may_differ():
    model = loaded("join (float[N, T] x, float[N, T] y) => (float[N, U] z) { z = Concat<axis = 1>(x, y) }")
    assert [model(x=np.ones((2, 3)), y=np.ones((2, length))).shape for length in (3, 5)] == [(2, 6), (2, 8)]


def test_a_model_of_doubles_stays_one(tmp_path):
    with C.default_options(dtype=np.float64):
        again = exported(L.Dense(1, init=1 + 1e-12, bias=False)(C.input_variable(1)), tmp_path)
    assert (again([[1]]).item(), len(again.parameters)) == (1 + 1e-12, 1)


MEASURING = (
    "compress",
    "expand",
    "if",
    "loop11",
    "nonmax",
    "nonzero",
    "range",
    "reduce_sum_empty",
    "reshape",
    "scan",
    "top_k",
    "unique",
)
LAYERS = ("add", "div", "leakyrelu", "prelu")


@pytest.mark.parametrize("name", MEASURING + LAYERS)
def test_onnxs_own_cases(name):
    cases = [onnx_suite.Case(each) for each in sorted(onnx_suite.DATA.glob(f"*/test_{name}*"))]
    cases = [each for each in cases if each.is_in_scope() and each.is_plain]
    assert cases
    for case in cases:
        model = C.load_model(case.path)
        found = model.forward({each: case.inputs[each.name] for each in model.arguments})[1].values()
        for got, wanted in zip(found, case.arrays("output", case.graph.output).values(), strict=True):
            assert got.shape == wanted.shape, case.name
            np.testing.assert_allclose(got, wanted, rtol=1e-3, atol=1e-7, err_msg=case.name)


def test_the_onnx_backend_keeps_integers():
    node = onnx.helper.make_node("Add", ["a", "b"], ["sum"])
    [found] = onnx_backend.run_node(node, [np.array([2**60]), np.array([1])])
    assert found.tolist() == [2**60 + 1]


def test_crossed_bounds_of_a_clip_give_the_upper_one():
    clip = loaded("g (float[N, 3] x) => (float[N, 3] y) <float low = {2}, float high = {1}> { y = Clip(x, low, high) }")
    np.testing.assert_array_equal(clip.eval([[-2, 1.5, 6]]), [[1, 1, 1]])
