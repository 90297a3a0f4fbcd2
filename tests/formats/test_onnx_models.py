"""What whole ONNX models have besides operators: control flow, functions, open sizes and other files."""

import os
import re

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from conftest import refusal, run
from onnx import numpy_helper
from onnx_models import floats, ints
from onnx_suite import scored


def save(path, text, opset=18):
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "mine" : 1]>'
    onnx.save(onnx.parser.parse_model(header + text), path)
    return path


def assert_agrees(model, feeds, folder):
    feeds = {name: np.asarray(value) for name, value in feeds.items()}
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(model, options)
    found = scored(model, feeds, folder)
    for port, wanted in zip(session.get_outputs(), session.run(None, feeds), strict=True):
        tolerance = 2e-3 if wanted.dtype == np.float16 else 1e-5
        np.testing.assert_allclose(
            found[port.name], wanted, rtol=tolerance, atol=tolerance, strict=True, err_msg=port.name
        )


def final_graph(model, feeds, folder):
    np.savez(folder / "in.npz", **feeds)
    printing = os.environ | {"CNTK_PRINT_PASSES": "1"}
    return run("cntk-eval", model, "--input", folder / "in.npz", env=printing).stderr.split("== ")[-1]


MODELS = {
    "branches_of_different_sizes": (
        """g (float[n, 3] x, bool c) => (float[?, 3] y, int64[2] size) {
            y = If (c) <
                then_branch = a () => (float[?, 3] twice) { twice = Concat <axis = 0> (x, x) },
                else_branch = b () => (float[?, 3] some) <float zero = {0}, int64[1] last = {1}> {
                    sums = ReduceSum <keepdims = 0> (x, last)
                    positive = Greater (sums, zero)
                    some = Compress <axis = 0> (x, positive)
                }>
            size = Shape (y)
        }""",
        [{"x": floats(n, 3), "c": c} for n in (1, 7) for c in (True, False)],
    ),
    "a_branch_that_would_fail": (
        """g (float[n] x, int64 i) => (float y) {
            n = Size (x)
            fits = Less (i, n)
            y = If (fits) <then_branch = a () => (float item) { item = Gather (x, i) },
                           else_branch = b () => (float none) { none = Constant <value_float = -1.0> () }>
        }""",
        [{"x": floats(4), "i": i} for i in (2, 9)],
    ),
    "greedy_decoding": (
        """g (int64[b, n] prompt, float[7, 7] table, int64 most) => (int64[b, ?] tokens, float[?, b] scores)
           <bool yes = {1}, int64[1] time = {1}, int64 stop = {3}> {
            tokens, scores = Loop (most, yes, prompt) <body = step (int64 i, bool on, int64[b, ?] seen)
                    => (bool more, int64[b, ?] longer, float[b] best) {
                rows = Gather (table, seen)
                mean = ReduceMean <keepdims = 0> (rows, time)
                next = ArgMin <axis = 1> (mean)
                best = ReduceMax <keepdims = 0> (mean, time)
                longer = Concat <axis = 1> (seen, next)
                lowest = ReduceMin <keepdims = 0> (next)
                ends = Equal (lowest, stop)
                more = Not (ends)
            }>
        }""",
        [
            {"prompt": ints(*range(b * 2)).reshape(b, 2), "table": floats(7, 7), "most": m}
            for b in (1, 3)
            for m in (1, 40)
        ],
    ),
    "nested_loops_that_swap": (
        """g (float[n] a, float[n] b, int64 m) => (float[n] p, float[n] q) <bool yes = {1}> {
            p, q = Loop (m, yes, a, b) <body = outer (int64 i, bool c, float[n] u, float[n] v)
                    => (bool c2, float[n] u2, float[n] v2) {
                c2 = Identity (c)
                u2 = Identity (v)
                v2 = Loop (i, yes, u) <body = inner (int64 j, bool d, float[n] w) => (bool d2, float[n] w2) {
                    d2 = Identity (d)
                    w2 = Add (w, a)
                }>
            }>
        }""",
        [{"a": floats(3), "b": floats(3) * 2, "m": m} for m in (0, 1, 5)],
    ),
    "a_list_that_a_loop_fills": (
        """g (float[n, 4] x) => (float[?] y, int64 count) <bool yes = {1}> {
            rows = SplitToSequence <keepdims = 0> (x)
            count = SequenceLength (rows)
            empty = SequenceEmpty ()
            filled = Loop (count, yes, empty) <body = step (int64 i, bool c, seq(float[4]) list)
                    => (bool c2, seq(float[4]) longer) {
                c2 = Identity (c)
                row = SequenceAt (rows, i)
                changed = Softmax (row)
                longer = SequenceInsert (list, changed)
            }>
            y = ConcatFromSequence <axis = 0> (filled)
        }""",
        [{"x": floats(n, 4)} for n in (1, 6)],
    ),
    "scans_both_ways": (
        """g (float[b, t, 2] x, float[b, 2] h) => (float[b, 2] last, float[b, 2, t] y) {
            last, y = Scan (h, x, x) <num_scan_inputs = 2, scan_input_axes = [1, 1], scan_input_directions = [0, 1],
                    scan_output_axes = [-1], scan_output_directions = [1],
                    body = step (float[b, 2] s, float[b, 2] p, float[b, 2] q) => (float[b, 2] s2, float[b, 2] out) {
                sum = Sum (s, p, h)
                s2 = Tanh (sum)
                out = Mul (s2, q)
            }>
        }""",
        [{"x": floats(b, t, 2), "h": floats(b, 2)} for b, t in ((1, 1), (3, 9))],
    ),
    "functions_with_attributes": (
        """g (float[n, 3] x) => (float[n, 3] y) {
            a = mine.Twice <slope = 0.5> (x)
            y = mine.Twice (a)
        }
        <domain: "mine", opset_import: ["" : 18, "mine" : 1]>
        Twice <slope: float = 0.25> (x) => (y) {
            once = mine.Leak <by: float = @slope> (x)
            y = mine.Leak (once)
        }
        <domain: "mine", opset_import: ["" : 18]>
        Leak <by> (x) => (y) { y = LeakyRelu <alpha: float = @by> (x) }""",
        [{"x": floats(2, 3)}],
    ),
    "a_size_that_only_a_shape_reads": (
        """g (float[n] x) => (float[1, ?] y) {
            positive = Relu (x)
            places = NonZero (positive)
            shape = Shape (places)
            y = ConstantOfShape <value = float[1] {2}> (shape)
        }""",
        [{"x": floats(9)}, {"x": -np.ones(3, np.float32)}],
    ),
    "open_sizes_that_broadcast": (
        "g (float[a, b] x, float[c, d] z) => (float[?, ?] y) { y = Sub (x, z) }",
        [{"x": floats(*p), "z": floats(*q)} for p, q in (((1, 3), (4, 1)), ((4, 3), (4, 3)), ((2, 1), (1, 5)))],
    ),
    "slices_by_sizes": (
        """g (float[n] x, float[m] z) => (float[?] tail, float[?] head, float[?] back)
           <int64[1] end = {9223372036854775807}, int64[1] zero = {0}, int64[1] two = {2}, int64[1] down = {-2}> {
            m = Shape (z)
            minus = Neg (m)
            tail = Slice (x, minus, end)
            fewer = Sub (m, two)
            head = Slice (x, zero, fewer)
            back = Slice (x, fewer, minus, zero, down)
        }""",
        [{"x": floats(n), "z": floats(m)} for n in (1, 6) for m in (0, 1, 2, 4, 9)],
    ),
    "an_empty_batch": (
        """g (float[n, 2, 3, 3] x) => (float[n, 2] y, float[2, 3, 3] total)
           <float[2, 2, 1, 1] w = {1, 2, 3, 4}, float[2, 2] v = {1, 0, 2, 1}, int64[1] first = {0}> {
            maps = Conv (x, w)
            pooled = GlobalAveragePool (maps)
            flat = Flatten (pooled)
            product = MatMul (flat, v)
            y = Softmax (product)
            total = ReduceSum <keepdims = 0> (x, first)
        }""",
        [{"x": floats(n, 2, 3, 3)} for n in (0, 2)],
    ),
    "no_rows": ("g (int32[n, 3] x) => (int32[n, 3] y) { y = Neg (x) }", [{"x": np.zeros((0, 3), np.int32)}]),
    "halves": (
        """g (float[n, 4] x, float16[4, 2] w) => (float16[n, 2] y, float[n, 4] rounded) <float k = {1000}> {
            half = Cast <to = 10> (x)
            y = MatMul (half, w)
            back = Cast <to = 1> (half)
            lost = Sub (x, back)
            rounded = Mul (lost, k)
        }""",
        [{"x": floats(3, 4), "w": floats(4, 2).astype(np.float16)}],
    ),
    "integers_stay_exact": (
        """g (int64[n] x, int64[n] d) => (int64[n] y, int64[n] rest, int64[n] sums) <int64 axis = {0}> {
            y = Div (x, d)
            rest = Mod (x, d)
            sums = CumSum (x, axis)
        }""",
        [{"x": ints(2**60 + 1, -(2**59) - 3, 7), "d": ints(3, 7, -2)}],
    ),
    "a_recurrent_layer_with_every_setting": (
        """g (float[t, b, 3] x, int32[b] lengths, float[2, 8, 3] w, float[2, 8, 2] r)
                => (float[t, 2, b, 2] y, float[2, b, 2] h, float[2, b, 2] c) {
            y, h, c = LSTM (x, w, r, "", lengths) <hidden_size = 2, direction = "bidirectional", clip = 0.7,
                input_forget = 1, activations = ["HardSigmoid", "LeakyRelu", "Softsign", "Sigmoid", "Elu", "Tanh"],
                activation_alpha = [0.3, 0.1, 0.9], activation_beta = [0.4]>
        }""",
        [{"x": floats(5, 3, 3), "lengths": np.array([5, 1, 3], np.int32), "w": floats(2, 8, 3), "r": floats(2, 8, 2)}],
    ),
    "detection": (
        """g (float[1, n, 4] boxes, float[1, 2, n] scores) => (float[?, 4] kept, float[1, 2, 20] best)
           <int64[1] most = {9}, float[1] overlap = {0.2}, int64 box = {2}, int64 first = {0}, int64[1] k = {20}> {
            rows = NonMaxSuppression (boxes, scores, most, overlap)
            numbers = Gather <axis = 1> (rows, box)
            image = Gather (boxes, first)
            kept = Gather (image, numbers)
            best, places = TopK (scores, k)
        }""",
        [{"boxes": floats(1, n, 4), "scores": floats(1, 2, n)} for n in (20, 300)],
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_agrees_with_onnx_runtime(name, tmp_path):
    text, all_feeds = MODELS[name]
    model = save(tmp_path / "model.onnx", text)
    for feeds in all_feeds:
        assert_agrees(model, feeds, tmp_path)


@pytest.mark.parametrize(("mixing", "runs_as"), [("Identity (h)", "Scan"), ("Softmax <axis = 0> (h)", "Loop")])
def test_a_scan_that_keeps_its_rows_apart_is_one_kernel(mixing, runs_as, tmp_path):
    model = save(
        tmp_path / "model.onnx",
        f"""g (float[t, n, 2] x, float[n, 2] start) => (float[n, 2] last, float[t, n, 2] all)
            <float[2, 2] w = {{0.5, -1, 0.25, 2}}> {{
            last, all = Scan <num_scan_inputs = 1, body = b (float[n, 2] h, float[n, 2] frame)
                                                           => (float[n, 2] next, float[n, 2] twice) {{
                mixed = {mixing}
                product = MatMul (mixed, w)
                sum = Add (product, frame)
                next = Tanh (sum)
                twice = Add (next, next)
            }}> (start, x)
        }}""",
    )
    feeds = {"x": floats(5, 3, 2), "start": floats(3, 2)}
    assert_agrees(model, feeds, tmp_path)
    assert re.findall(r"\b(Scan|Loop)\b[ (]", final_graph(model, feeds, tmp_path))[0] == runs_as


def test_arithmetic_on_shapes_leaves_no_trace(tmp_path):
    model = save(
        tmp_path / "model.onnx",
        """g (float[b, 2, h, w] x) => (float[b, ?, 2] y)
           <int64[1] zero = {0}, int64[1] two = {2}, int64[1] four = {4}, int64[1] open = {-1}, float[1] k = {1.5},
            int64[1] one = {1}> {
            shape = Shape (x)
            lead = Slice (shape, zero, two)
            pixels = Slice (shape, two, four)
            real = Cast <to = 1> (pixels)
            scaled = Mul (real, k)
            whole = Floor (scaled)
            larger = Cast <to = 7> (whole)
            sizes = Concat <axis = 0> (lead, larger)
            resized = Resize <mode = "linear"> (x, "", "", sizes)
            batch = Gather (shape, zero)
            wanted = Concat <axis = 0> (batch, open, two)
            flat = Reshape (resized, wanted)
            is_open = Equal (wanted, open)
            target = Where (is_open, one, wanted)
            y = Expand (flat, target)
        }""",
    )
    for feeds in ({"x": floats(1, 2, 4, 6)}, {"x": floats(3, 2, 5, 3)}):
        assert_agrees(model, feeds, tmp_path)
    assert "return" in (graph := final_graph(model, feeds, tmp_path))
    assert "measured" not in graph


def test_the_operators_of_cntks_first_exports(tmp_path):
    model = save(
        tmp_path / "model.onnx",
        """g (float[1, 2, 5, 5] x) => (float[1, 2, 6, 4] y) {
            scaled = ImageScaler <scale = 0.5, bias = [1.0, -1.0]> (x)
            cropped = Crop <border = [1, 2, 2, 0]> (scaled)
            plain = MeanVarianceNormalization <across_channels = 1> (cropped)
            moved = Affine <alpha = 2.0, beta = 0.5> (plain)
            bent = ScaledTanh <alpha = 2.0, beta = 0.5> (moved)
            soft = ParametricSoftplus <alpha = 2.0, beta = 0.5> (bent)
            y = Upsample <scales = [1.0, 1.0, 2.0, 2.0], mode = "linear"> (soft)
        }""",
        opset=7,
    )
    assert_agrees(model, {"x": floats(1, 2, 5, 5)}, tmp_path)


def test_random_numbers_have_their_distributions(tmp_path):
    model = save(
        tmp_path / "model.onnx",
        """g (float[n] x)
               => (float[n] normal, float[n] uniform, float[n] coin, float[n] dropped, int32[1, 9999] classes)
           <float ratio = {0.25}, bool trains = {1}, float[1, 3] logs = {0, 0, 0.693147}> {
            normal = RandomNormalLike <mean = 3.0, scale = 2.0> (x)
            uniform = RandomUniformLike <low = -1.0, high = 5.0> (x)
            coin = Bernoulli (x)
            dropped = Dropout (x, ratio, trains)
            classes = Multinomial <sample_size = 9999> (logs)
        }""",
    )
    found = scored(model, {"x": np.full(20000, 0.3, np.float32)}, tmp_path)
    assert [found["normal"].mean(), found["normal"].std()] == pytest.approx([3, 2], abs=0.05)
    assert [found["uniform"].min(), found["uniform"].mean(), found["uniform"].max()] == pytest.approx(
        [-1, 2, 5], abs=0.05
    )
    assert [found["coin"].mean(), found["dropped"].mean(), (found["dropped"] == 0).mean()] == pytest.approx(
        [0.3, 0.3, 0.25], abs=0.02
    )
    assert np.bincount(found["classes"][0]) / 9999 == pytest.approx([0.25, 0.25, 0.5], abs=0.02)


def test_every_unsupported_node_is_listed(tmp_path):
    model = save(
        tmp_path / "model.onnx",
        """g (float[1, 1, 4, 4] x, bool c) => (float[?, ?, ?, ?] y) <int64[8] pads = {0, 0, 1, 1, 0, 0, 1, 1}> {
            a = mine.Mystery (x)
            b = Relu <slope = 2.0> (a)
            d = Pad <mode = "mirror"> (b, pads)
            e = mine.Mystery (d)
            unused = mine.Other (e)
            y = If (c) <then_branch = p () => (float[?] f) { f = MaxPool <kernel_shape = [2, 2], auto_pad = "UP"> (e) },
                        else_branch = q () => (float[?] h) { h = Identity (e) }>
        }""",
    )
    summary, details = refusal(model, "-").split("model.onnx: ")[1].strip().split(": ", 1)
    assert summary == "can't run mine.Mystery (2 nodes), Relu (1 node), Pad (1 node), MaxPool (1 node)"
    assert details.split("; ") == [
        "nodes 'a', 'e' (mine.Mystery, opset 1): the operation is not supported",
        "node 'b' (Relu, opset 18): the attribute 'slope' is not supported",
        "node 'd' (Pad, opset 18): the attribute 'mode' is 'mirror', which is not supported",
        "node 'f' (MaxPool, opset 18): the attribute 'auto_pad' is 'UP', which is not supported",
    ]


@pytest.mark.parametrize(
    ("text", "opset", "message"),
    [
        ("g (float[2] x) => (float[2] y) { y = Relu (x) }", 99, "has opset 99, but this release reads up to opset 29"),
        ("g (string[2] x) => (string[2] y) { y = Identity (x) }", 18, "'x' .*strings are not supported"),
        (
            'g (float[2] x) => (float[2] y) { y = mine.F (x) } <domain: "mine"> F (a) => (b) { b = mine.F (a) }',
            18,
            "nested more than 64 deep",
        ),
    ],
)
def test_a_bad_model_is_told_why(text, opset, message, tmp_path):
    assert re.search(message, refusal(save(tmp_path / "model.onnx", text, opset), "-"))


def test_a_bad_size_at_run_time_names_its_node(tmp_path):
    model = save(tmp_path / "model.onnx", "g (float[6] x, int64[2] s) => (float[?, ?] y) { y = Reshape (x, s) }")
    for shape, message in ((ints(4, 2), "[6] can't be reshaped to [4, 2]"), (ints(-3, 2), "a size can't be -3")):
        np.savez(tmp_path / "in.npz", x=floats(6), s=shape)
        assert f"node y: {message}" in refusal(model, tmp_path / "in.npz")


@pytest.fixture
def with_external_data(tmp_path):
    """A model in a folder of its own, and a function that points it to its weights."""
    (tmp_path / "model").mkdir()
    path = save(tmp_path / "model/model.onnx", "g (float[n, 40] x) => (float[n, 30] y) { y = MatMul (x, w) }")
    model = onnx.load(path)
    model.graph.initializer.append(numpy_helper.from_array(floats(40, 30), "w"))
    onnx.save(model, path, save_as_external_data=True, location="weights")

    def point_to(location):
        model = onnx.load(path, load_external_data=False)
        model.graph.initializer[0].external_data[0].value = str(location)
        path.write_bytes(model.SerializeToString())
        return path

    return point_to


def test_external_data(with_external_data, tmp_path):
    assert_agrees(with_external_data("weights"), {"x": floats(2, 40)}, tmp_path)
    os.truncate(tmp_path / "model/weights", 100)
    assert "'weights' is truncated or damaged" in refusal(with_external_data("weights"), "-")
    assert "missing" in refusal(with_external_data("missing"), "-")


def test_external_data_must_be_inside_the_models_folder(with_external_data, tmp_path):
    (tmp_path / "model/weights").rename(tmp_path / "outside")
    (tmp_path / "model/link").symlink_to(tmp_path / "outside")
    for location in ("../outside", tmp_path / "outside", "link"):
        assert "is outside the model's folder" in refusal(with_external_data(location), "-")
