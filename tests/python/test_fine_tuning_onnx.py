"""An ONNX model is a function like any other: it can be searched, cut, frozen, extended, trained and saved."""

import warnings

import cntk as C
import numpy as np
import onnx
import onnxruntime
import pytest
from cntk import layers as L
from conftest import FIXTURES, results, run, write_ctf
from onnx import numpy_helper

RANDOM = np.random.default_rng(5)


def weights(**shapes):
    return {name: RANDOM.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}


def file_of(text, stored=None, opset=18):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}, "own": 1]>{text}')
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in (stored or {}).items())
    return model.SerializeToString()


def loaded(*described, **options):
    return C.load_model(file_of(*described, **options))


def by_name(function):
    return {each.name: each for each in function.parameters}


def saved(function, folder):
    function.save(folder / "saved.onnx", C.ModelFormat.ONNX)
    onnx.checker.check_model(folder / "saved.onnx")
    return onnx.load(folder / "saved.onnx"), onnxruntime.InferenceSession(folder / "saved.onnx")


def descend(function, data, steps=1, rate=0.01):
    trainer = C.Trainer(function, C.reduce_sum(C.square(function - 1)), C.sgd(function.parameters, rate))
    for _ in range(steps):
        trainer.train_minibatch(data)
    return trainer


ENCODER = """encoder (int64[B, T] ids, int64[B, T] mask) => (float[B, 4] pooled)
    <int64[4] split = {0, 0, 2, 2}, int64[3] whole = {0, 0, 4}, int64[2] middle = {1, 2}, int64 first = {0},
     float low = {-1e9}, float zero = {0}, float half = {0.5}> {
    embedded = Gather(table, ids)
    heads = Reshape(embedded, split)
    queries = Transpose<perm = [0, 2, 1, 3]>(heads)
    keys = Transpose<perm = [0, 2, 3, 1]>(heads)
    product = MatMul(queries, keys)
    scaled = Mul(product, half)
    sees = Cast<to = 9>(mask)
    penalty = Where(sees, zero, low)
    spread = Unsqueeze(penalty, middle)
    scores = Add(scaled, spread)
    shares = Softmax<axis = -1>(scores)
    mixed = MatMul(shares, queries)
    rows = Transpose<perm = [0, 2, 1, 3]>(mixed)
    joined = Reshape(rows, whole)
    hidden = MatMul(joined, dense)
    pooled = Gather<axis = 1>(hidden, first)
}"""
ENCODER_WEIGHTS = weights(table=(9, 4), dense=(4, 4))
SENTENCES = {"ids": np.array([[1, 5, 2], [7, 0, 3]]), "mask": np.array([[1, 1, 1], [1, 1, 0]])}


def test_values_and_weights_are_found_by_name():
    model = loaded(ENCODER, ENCODER_WEIGHTS)
    assert {name: each.shape for name, each in by_name(model).items()} == {"table": (9, 4), "dense": (4, 4)}
    assert [(each.name, each.dtype) for each in model.arguments] == [("ids", np.int64), ("mask", np.int64)]
    inner = C.as_composite(model.find_by_name("embedded"))
    assert (inner.shape, inner.root_function.op_name) == ((C.FreeDimension, 4), "onnx::Gather")
    np.testing.assert_array_equal(inner.eval(SENTENCES["ids"]), ENCODER_WEIGHTS["table"][SENTENCES["ids"]])


def test_a_second_output_is_found_and_keeps_its_integers():
    model = loaded(
        "g (int64[N, 3] x) => (int64[N, 1] y) <int64[1] k = {1}> { best, place = TopK(x, k) y = Add(best, place) }"
    )
    assert model.eval([[2**60, 5, 2**60 + 1]]).tolist() == [[2**60 + 3]]
    assert C.combine([model.find_by_name("place")]).eval([[0, 7, 1]]).tolist() == [[1]]


def test_gradients_through_attention_are_numerically_right():
    stored = {name: value.astype(np.float64) for name, value in ENCODER_WEIGHTS.items()}
    model = loaded(ENCODER.replace("float", "double"), stored)
    loss, table = C.reduce_sum(C.sin(model)), by_name(model)["table"]
    direction = RANDOM.normal(size=table.shape)
    slope = np.vdot(loss.grad(SENTENCES, [table]), direction)
    sides = []
    for distance in (1e-6, -1e-6):
        table.value = stored["table"] + distance * direction
        sides.append(loss.eval(SENTENCES).sum())
    assert slope == pytest.approx((sides[0] - sides[1]) / 2e-6, rel=1e-6)


def test_a_query_that_sees_no_key_has_no_gradient():
    model = loaded(
        """g (float[B, 1, 2, 2] x, float[2, 2] mask) => (float[B, 1, 2, 2] y) <float zero = {0}> {
        q = Mul(x, w)  k = Transpose<perm = [0, 1, 3, 2]>(x)  p = MatMul(q, k)  s = Add(p, mask)  a = Softmax(s)
        bad = IsNaN(a)  clean = Where(bad, zero, a)  y = MatMul(clean, x) }""",
        weights(w=2),
    )
    x = weights(x=(1, 1, 2, 2))["x"]
    blind = model.grad({"x": x, "mask": [[0, 0], [-np.inf, -np.inf]]}, model.parameters)
    np.testing.assert_allclose(blind, model[0, 0].grad({"x": x, "mask": np.zeros((2, 2))}, model.parameters), atol=1e-6)


@pytest.mark.parametrize(("opset", "mixes_opsets"), [(13, False), (18, False), (18, True)])
def test_a_frozen_part_and_a_new_head_are_trained_and_saved_with_their_names(opset, mixes_opsets, tmp_path):
    model = loaded(ENCODER, ENCODER_WEIGHTS, opset=opset)
    joined = model.find_by_name("joined")
    body = model.clone("clone", {joined: C.as_composite(joined).clone("freeze")})
    if mixes_opsets:
        body = loaded("g (float[N, 4] x) => (float[N, 4] y) { y = Erf(x) }", opset=14)(body)
    head = L.Dense(2, name="head")(body)
    assert sorted(by_name(head)) == ["W", "b", "dense"]
    descend(head, SENTENCES, 3)

    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always")
        file, session = saved(head, tmp_path)
    stored = {each.name: numpy_helper.to_array(each) for each in file.graph.initializer}
    np.testing.assert_array_equal(stored["table"], ENCODER_WEIGHTS["table"])
    np.testing.assert_array_equal(stored["dense"], by_name(head)["dense"].value)
    assert not np.array_equal(stored["dense"], ENCODER_WEIGHTS["dense"])
    np.testing.assert_allclose(session.run(["head"], SENTENCES)[0], head.eval(SENTENCES), atol=1e-5)
    assert any("shares" in node.output for node in file.graph.node) == (not mixes_opsets) == (not notes)


@pytest.mark.parametrize("opset", [11, 12, 14])
def test_a_head_is_written_in_the_opset_of_an_older_file(opset, tmp_path):
    body = loaded("g (float[N, T, 4] x) => (float[N, T, 4] y) { y = Mul(x, w) }", weights(w=4), opset=opset)
    head = C.softmax(L.Dense(3, input_rank=1)(body) + C.reduce_sum(body, axis=0)[0, :3], axis=-1, name="head")
    file, session = saved(head, tmp_path)
    x = weights(x=(2, 5, 4))
    assert file.opset_import[0].version == opset
    np.testing.assert_allclose(session.run(None, x)[0], head.eval(x), atol=1e-6)


def test_an_output_of_text_is_saved_as_text(tmp_path):
    model = loaded(
        """g (float[N, 2] x) => (string[N, 1] label) <string[2] names = {"no", "yes"}> {
        h = Mul(x, w)  best = ArgMax<axis = 1>(h)  label = Gather(names, best) }""",
        {"w": np.ones(2, np.float32)},
    )
    model.w.value = [1, 3]
    assert saved(model, tmp_path)[1].run(None, {"x": np.float32([[2, 1]])})[0].tolist() == [["yes"]]


def test_a_layer_may_come_before_a_model_that_is_used_twice(tmp_path):
    model = loaded("g (float[N, 2] x) => (float[N, 2] y) { h = MatMul(x, w) y = Erf(h) }", weights(w=(2, 2)))
    twice = model(model(L.Dense(2)(C.input_variable(3, name="u"))) * 2)
    file, session = saved(twice, tmp_path)
    u = weights(u=(4, 3))
    np.testing.assert_allclose(session.run(None, u)[0], twice.eval(u), atol=1e-6)
    assert [each.name for each in file.graph.initializer].count("w") == 1


def test_a_checkpoint_goes_on_and_its_model_opens_everywhere(tmp_path):
    def start():
        model = loaded(ENCODER, ENCODER_WEIGHTS)
        return model, C.Trainer(model, C.reduce_sum(C.square(model)), C.adam(model.parameters, 0.1, 0.9))

    (model, trainer), (resumed_model, resumed) = start(), start()
    trainer.train_minibatch(SENTENCES)
    trainer.save_checkpoint(tmp_path / "checkpoint")
    then = model.eval(SENTENCES)
    resumed.restore_from_checkpoint(tmp_path / "checkpoint")
    for each in (trainer, resumed):
        each.train_minibatch(SENTENCES)
    np.testing.assert_array_equal(resumed_model.eval(SENTENCES), model.eval(SENTENCES))

    np.testing.assert_allclose(C.load_model(tmp_path / "checkpoint").pooled.eval(SENTENCES), then, atol=1e-6)
    np.savez(tmp_path / "in.npz", **SENTENCES)
    finished = run(
        "cntk-eval",
        tmp_path / "checkpoint",
        "--node",
        "pooled",
        "--input",
        tmp_path / "in.npz",
        "--output",
        tmp_path / "out.npz",
    )
    assert finished.returncode == 0, finished.stderr
    np.testing.assert_allclose(np.load(tmp_path / "out.npz")["pooled"], then, atol=1e-6)


def test_the_frozen_file_with_onnx_nodes_opens(tmp_path):
    [found] = results(FIXTURES / "frozen/onnx-nodes.native2", write_ctf(tmp_path / "x.ctf", x=[[[1, 2]]]))
    np.testing.assert_allclose(np.ravel(found), [6, 21])


def test_a_fixed_batch_of_one_takes_any_number_of_samples():
    text = "g (float[1, 2, 2] x) => (float[1, 3] y) <int64[2] flat = {1, 4}> { f = Reshape(x, flat) y = MatMul(f, w) }"
    stored, x = weights(w=(4, 3)), weights(x=(5, 2, 2))["x"]
    np.testing.assert_allclose(loaded(text, stored).eval(x), x.reshape(5, 4) @ stored["w"], atol=1e-5)


def test_a_fixed_first_axis_that_the_model_works_along_is_no_batch():
    model = loaded("g (float[2, 2] x) => (float[2, 2] y) { y = Softmax<axis = 0>(x) }")
    assert (model.shape, model.dynamic_axes) == ((2, 2), ())


def test_open_first_axes_are_one_batch_only_if_the_model_pairs_them():
    apart = loaded("g (float[?, 1] a, float[?, 1] b) => (float[?, 1] p, float[?, 1] q) { p = Neg(a) q = Neg(b) }")
    assert [len(each) for each in apart(a=np.ones((2, 1)), b=np.ones((3, 1)))] == [2, 3]
    paired = loaded("g (float[?, 1] a, float[?, 1] b) => (float[?, 1] p) { p = Add(a, b) }")
    assert [each.shape for each in paired.arguments] == [(1,), (1,)]


def test_settings_and_masks_are_not_parameters():
    model = loaded(
        """g (float[N, 1, 2, 2] x) => (float[N, 1, 4, 4] y)
        <float[2] same = {1, 1}, float[2] twice = {2, 2}, float[4] mask = {0, 0, 0, -3e38}, float[1] gain = {1}> {
        scales = Concat<axis = 0>(same, twice)  big = Resize(x, "", scales)  hidden = Add(big, mask)
        other = Identity(gain)  once = Mul(hidden, gain)  y = Mul(once, other) }"""
    )
    assert (sorted(by_name(model)), model.shape) == (["gain", "other"], (1, 4, 4))


def test_the_frequencies_of_a_position_encoding_are_not_parameters():
    model = loaded(
        """g (float[N, 2] x, int64[N, 1] place) => (float[N, 2] y) { real = Cast<to = 1>(place)
        angles = Mul(real, frequencies)  waves = Sin(angles)  h = MatMul(x, w)
        turned = Mul(h, waves)  y = Sin(turned) }""",
        weights(frequencies=2, w=(2, 2)),
    )
    assert list(by_name(model)) == ["w"]


NORMALIZED = """g (float[N, 2, 3] x) => (float[N, 2, 3] y)
    <float[2] scale = {1, 2}, float[2] bias = {0, 1}, float[2] mean = {1, 1}, float[2] variance = {4, 4}> {
    y = BatchNormalization<momentum = 0.75, epsilon = 0.5>(x, scale, bias, mean, variance) }"""


def test_batch_normalization_trains_with_its_own_momentum_unless_frozen(draw):
    model, x = loaded(NORMALIZED), draw(5, 2, 3)
    frozen = model.clone("freeze") * C.parameter(1, 1)
    for each in (model, frozen):
        descend(each, x)
    np.testing.assert_allclose(model.mean.value, 0.75 + 0.25 * x.mean((0, 2)), rtol=1e-5)
    np.testing.assert_allclose(model.variance.value, 3 + 0.25 * x.var((0, 2), ddof=1), rtol=1e-5)
    assert frozen.mean.value.tolist() == [1, 1]


def test_dropout_in_a_function_drops_the_same_in_both_passes():
    model = loaded(
        """g (float[N, 4000] x) => (float[N, 4000] y) { h = Mul(x, w) y = own.Thin(h) }
        <domain: "own", opset_import: ["": 18]>
        Thin (a) => (b) { r = Constant<value_float = 0.25>() b = Dropout(a, r) }""",
        {"w": np.ones(4000, np.float32)},
    )
    ones = np.ones((1, 4000), np.float32)
    state, found = model.forward(ones, model.outputs, model.outputs)
    assert (found[model.output] == 0).mean() == pytest.approx(0.25, abs=0.03)
    np.testing.assert_array_equal(
        model.backward(state, {model.output: ones}, [model.w])[model.w], found[model.output][0]
    )
    np.testing.assert_array_equal(model.eval(ones), ones)


def test_bodies_read_parameters_and_are_saved(tmp_path):
    model = loaded(
        """g (float[N, 2] x, bool flag) => (float[N, 2] y) { y = If(flag) <
            then_branch = a () => (float[N, 2] p) { p = Add(x, w) },
            else_branch = b () => (float[N, 2] q) { q = Mul(x, w) }> }""",
        weights(w=2),
    )
    model.w.value = [3, 4]
    head = model(x=C.input_variable(2, name="u") + 1, flag=model.flag)
    for flag, wanted in ((True, [[5, 6]]), (False, [[6, 8]])):
        data = {"u": np.ones((1, 2), np.float32), "flag": np.array(flag)}
        assert head.eval(data).tolist() == saved(head, tmp_path)[1].run(None, data)[0].tolist() == wanted


@pytest.mark.parametrize(
    "nodes", ["y = Det(h)", "s = Constant<value_float = 0.1>() y = QuantizeLinear(h, s) z = DequantizeLinear(y, s)"]
)
def test_a_node_without_a_gradient_is_named_when_the_trainer_is_built(nodes):
    output = "z" if "z =" in nodes else "y"
    model = loaded(f"g (float[N, 2, 2] x) => (float[] {output}) {{ h = Mul(x, w) {nodes} }}", weights(w=2))
    with pytest.raises(ValueError, match=r"node y: .* no gradient"):
        descend(model, None, steps=0)


def test_running_sums_and_measured_sizes_are_trained_through():
    model = loaded(
        """g (float[N, 3] x, bool[3] keep) => (float[N, K] y) <int64 one = {1}> {
        h = Mul(x, w)  sums = CumSum(h, one)  y = Compress<axis = 1>(sums, keep) }""",
        {"w": np.zeros(3, np.float32)},
    )
    descend(model, {"x": np.float32([[1, 2, 3]]), "keep": np.array([False, True, False])}, rate=0.5)
    np.testing.assert_allclose(model.w.value, [1, 2, 0])


def test_a_model_in_half_precision_is_saved_as_one(tmp_path):
    model = loaded("g (float16[N, 2] x) => (float16[N, 2] y) { y = Mul(x, w) }", {"w": np.float16([1, 2])})
    x = np.float16([[1, 3]])
    descend(model, x)
    np.testing.assert_allclose(saved(model, tmp_path)[1].run(None, {"x": x})[0], model.eval(x), rtol=2e-3, strict=True)


def test_cntk_train_fine_tunes_one(tmp_path, draw):
    stored = weights(w=(2, 2))
    (tmp_path / "body.onnx").write_bytes(
        file_of("g (float[1, 2] x) => (float[1, 2] y) { h = MatMul(x, w) y = Erf(h) }", stored)
    )
    x = draw(8, 2)
    write_ctf(tmp_path / "data.ctf", x=x[:, None], target=np.ones((8, 1, 2)))
    (tmp_path / "tune.cntk").write_text("""command = tune ; deviceId = -1
        tune = { action = "train" ; modelPath = "tuned"
            BrainScriptNetworkBuilder = {
                body = BS.Network.Load ('body.onnx') ; target = Input {2}
                criterionNodes = (SquareError (target, body.y)) ; outputNodes = (body.y) }
            SGD = { maxEpochs = 1 ; minibatchSize = 8 ; learningRatesPerSample = 0.01 ; momentumPerMB = 0 }
            reader = { readerType = "CNTKTextFormatReader" ; file = "data.ctf"
                input = { x = { dim = 2 ; format = "dense" } ; target = { dim = 2 ; format = "dense" } } } }""")
    finished = run("cntk-train", "configFile=tune.cntk", cwd=tmp_path)
    assert finished.returncode == 0, finished.stderr
    model = C.load_model(tmp_path / "body.onnx")
    wanted = stored["w"] - 0.01 * C.square(model - 1).grad(x, model.parameters)
    np.testing.assert_allclose(C.load_model(tmp_path / "tuned").w.value, wanted, atol=1e-5)
