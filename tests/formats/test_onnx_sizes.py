"""What a file says about its sizes is a hint. One session takes each call in turn, as ONNX Runtime's does."""

import numpy as np
import onnx
import pytest
from cntk import onnx_backend
from conftest import run
from onnx_models import floats, ints, parsed, reference
from onnx_suite import scored

YES, NO = np.array(True), np.array(False)

# Each is a graph, and the inputs of some calls.
MODELS = {
    "one_name_for_two_sizes": (
        """g (float[1, 1, n, n] x) => (float[1, 1, n, n] y) <float[1, 1, 2, 2] w = {1, 2, 3, 4}> { y = Conv(x, w) }""",
        [[floats(1, 1, *size)] for size in ((4, 4), (4, 6), (7, 3), (5, 5))],
    ),
    "an_unread_cache_of_another_length": (
        """g (float[n] x, float[n] past, bool c) => (float[n] y) {
            y = If(c) <then_branch = a () => (float[] p) { p = Abs(past) },
                       else_branch = b () => (float[] q) { q = Neg(x) }> }""",
        [[floats(3), floats(0), NO], [floats(3), floats(3), YES], [floats(2), floats(5), YES]],
    ),
    "squeeze_without_axes": (
        """g (float[a, b, 3] x) => (float[] y) { flat = Squeeze(x)  y = Softmax<axis = 0>(flat) }""",
        [[floats(*size, 3)] for size in ((2, 2), (1, 2), (1, 1), (4, 1), (2, 5))],
    ),
    "squeeze_of_a_measured_size": (
        """g (int64[n] x) => (int64[] y, int64[] size) { at = NonZero(x)  y = Squeeze(at)  size = Shape(y) }""",
        [[ints(*numbers)] for numbers in ((1, 0, 1), (0, 1, 0), (0, 0, 0), (0, 0, 1), (1, 1, 1))],
    ),
    "branches_of_two_ranks_by_size": (
        """g (float[a, b] x) => (float[] y) <int64[1] one = {1}> {
            size = Shape<start = 1>(x)  c = Equal(size, one)
            z = If(c) <then_branch = t () => (float[] p) { p = Squeeze(x, one) },
                       else_branch = e () => (float[] q) { q = Identity(x) }>
            y = Softmax(z) }""",
        [[floats(2, 3)], [floats(4, 1)], [floats(1, 2)]],
    ),
    "branches_of_two_ranks_by_data": (
        """g (float[2, 3] x, bool c) => (float[] y) {
            z = If(c) <then_branch = t () => (float[] p) { p = ReduceMax<keepdims = 0>(x) },
                       else_branch = e () => (float[] q) { q = Identity(x) }>
            y = Exp(z) }""",
        [[floats(2, 3), each] for each in (NO, YES, NO)],
    ),
    "a_branch_that_suits_only_other_sizes": (
        """g (float[n] x, bool c) => (float[] y) <int64[1] zero = {0}, int64[1] five = {5}> {
            y = If(c) <then_branch = t () => (float[] p) {
                           size = Shape(x)  more = Sub(five, size)  zeros = ConstantOfShape(more)
                           p = Concat<axis = 0>(x, zeros) },
                       else_branch = e () => (float[] q) { q = Slice(x, zero, five) }> }""",
        [[floats(9), NO], [floats(2), YES], [floats(3), NO]],
    ),
    "a_loop_that_does_not_run": (
        """g (float[n] x, int64 steps) => (float[] y, float[] z) <int64[1] three = {3}, int64[1] zero = {0}> {
            y = Loop(steps, "", x) <body = b (int64 i, bool c, float[n] v) => (bool d, float[n] next) {
                d = Identity(c)  size = Shape(v)  less = Sub(size, three)  some = ConstantOfShape(less)
                sum = ReduceSum(some)  next = Add(v, sum) }>
            z = Slice(y, zero, three) }""",
        [[floats(5), np.array(2)], [floats(2), np.array(0)]],
    ),
    "computed_sizes_broadcast": (
        """g (float[n, 2] a, float[m, 2] b) => (float[] y, float[] z, int64[] size)
           <int64[1] one = {1}, int64[1] end = {1000000}> {
            rest = Slice(a, one, end)  y = Add(rest, b)  z = Max(b, rest, y)  size = Shape(z) }""",
        [[floats(n, 2), floats(m, 2)] for n, m in ((4, 3), (2, 4), (5, 1), (2, 0), (1, 1), (3, 2))],
    ),
    "one_against_zero": (
        """g (float[n] a, float[m] b) => (float[] y, int64[] size) { y = Mul(a, b)  size = Shape(y) }""",
        [[floats(n), floats(m)] for n, m in ((3, 1), (1, 0), (0, 1), (2, 2), (0, 0))],
    ),
    "batches_of_products_broadcast": (
        """g (float[n, 2, 3] a, float[m, 3, 2] b) => (float[] y) {
            twice = Concat<axis = 0>(b, b)  c = Split<num_outputs = 1>(twice)  y = MatMul(a, c) }""",
        [[floats(n, 2, 3), floats(m, 3, 2)] for n, m in ((4, 2), (1, 3))],
    ),
    "a_computed_size_of_zero_in_a_reshape": (
        """g (float[n, m] x, float[k] like) => (float[] y) <int64[1] rest = {-1}> {
            size = Shape(like)  shape = Concat<axis = 0>(size, rest)  y = Reshape(x, shape) }""",
        [[floats(2, 6), floats(k)] for k in (3, 0, 4)],
    ),
    "no_declared_rank": (
        """g (float[] x) => (float[] y) { s = Softmax(x)  y = Transpose(s) }""",
        [[floats(*size)] for size in ((3,), (2, 3), (2, 3, 4), (5, 2))],
    ),
    "a_shape_of_open_length": (
        """g (float[12] x, int64[rank] shape) => (float[] y) { y = Reshape(x, shape) }""",
        [[floats(12), ints(*shape)] for shape in ((3, 4), (2, -1, 2), (12,), (6, 2))],
    ),
    "a_shape_of_measured_length": (
        """g (float[12] x, int64[4] sizes) => (float[] y) <int64 zero = {0}> {
            kept = Greater(sizes, zero)  shape = Compress(sizes, kept)  y = Reshape(x, shape) }""",
        [[floats(12), ints(*sizes)] for sizes in ((3, 0, 4, 0), (2, 3, 2, 1), (0, 0, 12, 0))],
    ),
    "a_kernel_that_is_an_input": (
        """g (float[1, c, h, w] x, float[1, c, r, s] k) => (float[] y) { y = Conv(x, k) }""",
        [[floats(1, 2, *image), floats(1, 2, *kernel)] for image, kernel in (((5, 5), (2, 2)), ((6, 4), (3, 1)))],
    ),
    "slices_between_sliced_offsets": (
        """g (float[n, 2] rows, int64[m] edges, int64 count) => (float[] sums) <int64[1] one = {1}, int64[1] o = {0}> {
            sums = Loop(count, "") <body = b (int64 i, bool c) => (bool d, float[2] sum) {
                d = Identity(c)  at = Reshape(i, one)  next = Add(at, one)  after = Add(next, one)
                from = Slice(edges, at, next)  to = Slice(edges, next, after)
                some = Slice(rows, from, to)  sum = ReduceSum<keepdims = 0>(some, o) }> }""",
        [[floats(7, 2), ints(0, 3, 3, 7), np.array(3)], [floats(2, 2), ints(0, 2), np.array(1)]],
    ),
    "a_loop_that_gathers_unequal_items": (
        """g (float[2, n, 3] x, int64[k] lengths, int64 at) => (float[] y, float[] one, int64 count) {
            parts = SplitToSequence<axis = 1>(x, lengths)  steps = SequenceLength(parts)  none = SequenceEmpty()
            all = Loop(steps, "", none) <body = b (int64 i, bool c, seq(float[]) done) => (bool d, seq(float[]) more) {
                d = Identity(c)  part = SequenceAt(parts, i)  twice = Concat<axis = 1>(part, part)
                first = Constant<value_int = 0>()  more = SequenceInsert(done, twice, first) }>
            rest = SequenceErase(all, at)  count = SequenceLength(rest)
            y = ConcatFromSequence<axis = 1>(rest)  one = SequenceAt(all, at) }""",
        [[floats(2, 6, 3), ints(1, 0, 3, 2), np.array(1)], [floats(2, 3, 3), ints(2, 1), np.array(-1)]],
    ),
    "a_loop_that_appends_at_times": (
        """g (int64[n] sizes) => (float[] y) <int64 two = {2}, int64[1] axis = {0}> {
            steps = Size(sizes)  none = SequenceEmpty()
            all = Loop(steps, "", none) <body = b (int64 i, bool c, seq(float[]) done) => (bool d, seq(float[]) more) {
                d = Identity(c)  size = Gather(sizes, i)  large = Greater(size, two)
                more = If(large) <
                    then_branch = t () => (seq(float[]) longer) {
                        list = Unsqueeze(size, axis)  number = Cast<to = 1>(size)  run = Expand(number, list)
                        longer = SequenceInsert(done, run) },
                    else_branch = e () => (seq(float[]) same) { same = Identity(done) }> }>
            y = ConcatFromSequence<axis = 0>(all) }""",
        [[ints(1, 3, 2, 5)], [ints(4)]],
    ),
    "parts_of_one_length_but_the_last": (
        """g (float[n, 2] x) => (float[] y) <int64 three = {3}, int64 last = {-1}> {
            parts = SplitToSequence(x, three)  y = SequenceAt(parts, last) }""",
        [[floats(n, 2)] for n in (7, 6, 2)],
    ),
    "padding_after_a_crop": (
        """g (float[n] x, int64[2] amounts) => (float[] a, float[] b, float[] c) {
            a = Pad<mode = "wrap">(x, amounts)  b = Pad<mode = "reflect">(x, amounts)
            c = Pad<mode = "edge">(x, amounts) }""",
        [[floats(7), ints(-2, 3)], [floats(6), ints(2, -3)]],
    ),
}


def feeds_of(model, arrays):
    return {port.name: array for port, array in zip(model.graph.input, arrays, strict=True)}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("order", [1, -1], ids=["forwards", "backwards"])
def test_each_call_agrees_with_onnx_runtime(name, order):
    text, calls = MODELS[name]
    model = parsed(text)
    ours, theirs = onnx_backend.prepare(model), reference(model)
    for arrays in calls[::order] * 2:
        feeds = feeds_of(model, arrays)
        for found, wanted in zip(ours.run(feeds), theirs.run(None, feeds), strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize("name", ["one_name_for_two_sizes", "squeeze_without_axes", "squeeze_of_a_measured_size"])
def test_a_plan_serves_calls_that_break_its_assumptions(name, tmp_path):
    text, calls = MODELS[name]
    model = parsed(text)
    onnx.save(model, tmp_path / "model.onnx")
    assert run("cntk-convert", tmp_path / "model.onnx", "-o", tmp_path / "plan", "--to", "plan").returncode == 0
    for arrays in calls:
        feeds = feeds_of(model, arrays)
        found = scored(tmp_path / "plan", feeds, tmp_path)["y"]
        np.testing.assert_allclose(found, reference(model).run(["y"], feeds)[0], rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize("name", ["computed_sizes_broadcast", "one_against_zero", "padding_after_a_crop"])
def test_a_written_model_assumes_nothing(name, tmp_path):
    text, calls = MODELS[name]
    model = parsed(text)
    onnx.save(model, tmp_path / "model.onnx")
    finished = run("cntk-convert", tmp_path / "model.onnx", "-o", tmp_path / "new.onnx", "--to", "onnx", "--opset", 21)
    assert finished.returncode == 0, finished.stderr
    written = reference(onnx.load(tmp_path / "new.onnx"))
    for arrays in calls:
        feeds = feeds_of(model, arrays)
        for found, wanted in zip(written.run(None, feeds), reference(model).run(None, feeds), strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-5, strict=True)


def test_a_model_whose_rank_turns_on_a_size_is_not_written_for_one_case(tmp_path):
    onnx.save(parsed(MODELS["squeeze_without_axes"][0]), tmp_path / "model.onnx")
    finished = run("cntk-convert", tmp_path / "model.onnx", "-o", tmp_path / "new.onnx", "--to", "onnx", "--opset", 21)
    assert finished.returncode == 1
    assert "'flat'" in finished.stderr


def test_sizes_that_really_clash_are_named_and_spare_the_session():
    session = onnx_backend.prepare(parsed("g (float[n] a, float[n] b) => (float[n] y) { y = Add(a, b) }"))
    with pytest.raises(Exception, match="the input 'b' has 3 along 'n', but an earlier input has 2"):
        session.run([floats(2), floats(3)])
    np.testing.assert_array_equal(session.run([floats(2), floats(2)])[0], floats(2) * 2)


def test_a_rank_that_differs_between_the_steps_of_a_loop_is_an_error():
    model = parsed("""g (int64[n] sizes) => (int64[] y) <int64[1] axis = {0}> {
        steps = Size(sizes)
        y = Loop(steps, "") <body = b (int64 i, bool c) => (bool d, int64 rank) {
            d = Identity(c)  size = Gather(sizes, i)  list = Unsqueeze(size, axis)  some = ConstantOfShape(list)
            flat = Squeeze(some)  shape = Shape(flat)  rank = Size(shape) }> }""")
    session = onnx_backend.prepare(model)
    assert session.run([ints(1, 1)])[0].tolist() == [0, 0]
    assert session.run([ints(2, 3)])[0].tolist() == [1, 1]
    with pytest.raises(Exception, match="only some steps of a loop"):
        session.run([ints(2, 1, 2)])
