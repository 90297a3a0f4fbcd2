"""cntk.onnxruntime, beside the package whose interface it has."""

import os
import pickle
import subprocess
import sys
import threading
import time

import cntk.onnxruntime as ours
import numpy as np
import onnx
import onnx.parser
import onnxruntime as theirs
import pytest
from cntk import onnx_backend
from cntk.onnxruntime import errors
from conftest import BUILD, FIXTURES, convert

HEADER = """<ir_version: 10, opset_import: ["" : 18, "ai.onnx.ml" : 3], producer_name: "me", domain: "tests",
    model_version: 3, doc_string: "two layers", metadata_props: ["rate" : "16000"]>"""
LAYER = """layer (float[batch, 3] x, int64[?] unread) => (float[batch, 2] y, int64[batch] best, float total)
    <float[3, 2] w = {1, -2, 3, 4, 0.5, 6}> {
    y = MatMul (x, w)
    best = ArgMax <axis = 1, keepdims = 0> (y)
    total = ReduceSum <keepdims = 0> (y)
}"""
COUNTING = """count (int64 steps, float[1] x) => (float[1] y) {
    y = Loop (steps, , x) <body = b (int64 i, bool go, float[1] a) => (bool on, float[1] next) {
        on = Identity (go)
        next = Sin (a)
    }>
}"""
X = np.float32([[1, 2, 3], [-4, 0, 1]])
FEED = {"x": X, "unread": np.int64([1])}
CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
HAS_GPU = CUDA in ours.get_available_providers()
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not HAS_GPU, reason="there is no GPU"))]


def model(text):
    return onnx.parser.parse_model(HEADER + text).SerializeToString()


def ports(found):
    return [(port.name, port.type, port.shape) for port in found]


def assert_same(found, expected):
    assert len(found) == len(expected)
    for got, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-6, strict=True)


@pytest.fixture
def session():
    return ours.InferenceSession(model(LAYER))


@pytest.fixture(scope="module")
def expected():
    return theirs.InferenceSession(model(LAYER)).run(None, FEED)


def test_it_describes_and_runs_a_model_as_onnx_runtime_does(session, expected):
    peer = theirs.InferenceSession(model(LAYER))
    assert ports(session.get_inputs()) == ports(peer.get_inputs())
    assert ports(session.get_outputs()) == ports(peer.get_outputs())
    facts = vars(session.get_modelmeta())
    assert facts == {name: getattr(peer.get_modelmeta(), name) for name in facts}
    assert_same(session.run(None, FEED), expected)
    assert_same(session.run(["total", "y", "y"], FEED), [expected[2], expected[0], expected[0]])


def test_results_belong_to_the_caller(session, expected):
    first = session.run(None, FEED)
    session.run(None, {"x": -X})[0][:] = 7
    del session
    assert_same(first, expected)


def test_large_results_that_are_kept_stay_as_they_were():
    session = ours.InferenceSession(
        model("g (float[n] x) => (float[n] y, float[n] z) { y = Neg (x)  z = Identity (x) }")
    )
    kept = []
    for i, size in enumerate([50_000, 50_000, 50_100, 400_000, 400_000, 20_000, 3, 50_000, 50_000, 50_000]):
        x = np.full(size, i, np.float32)
        results = session.run(["y", "z", "y"], {"x": x})
        results[0] += 0.5
        kept += [(results, [0.5 - x, x.copy(), -x])] * (i % 3 > 0)
        x[:] = -1
    for results, wanted in kept:
        assert_same(results, wanted)


def test_an_array_may_lie_in_any_way(session, expected):
    unaligned = np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(X.shape)
    strided = np.repeat(X, 2, 1)[:, ::2]
    forms = [np.asfortranarray(X), strided, unaligned, X.astype(">f4"), X.astype("f8"), X.astype("f2"), X.tolist()]
    for form in [*forms, ours.OrtValue.ortvalue_from_numpy(X)]:
        assert_same(session.run(None, {"x": form}), expected)
    assert session.run(["y"], {"x": X[:0]})[0].shape == (0, 2)


@pytest.mark.parametrize(
    ("names", "feed", "message"),
    [
        (None, {}, "the input 'x' is required"),
        (None, {"x": X, "X": X}, "no input 'X'; the nearest names are 'x'"),
        (["yy"], FEED, "no output 'yy'; the nearest names are 'y'"),
        (None, {"x": X.T}, r"input 'x': expected the shape \[batch, 3\], found \[3, 2\]"),
        (None, {"x": [["a", "b", "c"]]}, "real numbers"),
    ],
)
def test_a_bad_call_is_told_why_and_harms_nothing(names, feed, message, session, expected):
    session.run(None, FEED)
    with pytest.raises(errors.InvalidArgument, match=message):
        session.run(names, feed)
    assert_same(session.run(None, FEED), expected)


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float8e4m3fn", "int4", "double"])
def test_inputs_and_outputs_have_their_declared_types(name):
    prepared = onnx_backend.prepare(
        onnx.load_from_string(model(f"g ({name}[n] x) => ({name}[n] y) {{ y = Identity (x) }}"))
    )
    x = np.array([1, -2, 6]).astype(onnx.helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, name.upper())))
    np.testing.assert_array_equal(prepared.run(x).y, x, strict=True)


def test_an_input_with_a_default_may_be_fed_in_any_call():
    text = "g (float[n] x, float[1] shift) => (float[n] y) <float[1] shift = {10}> { y = Add (x, shift) }"
    session = ours.InferenceSession(model(text))
    assert [port.name for port in session.get_inputs() + session.get_overridable_initializers()] == ["x", "shift"]
    found = [session.run(None, {"x": [1]} | more)[0] for more in ({}, {"shift": [2]}, {}, {"shift": [3]})]
    assert np.ravel(found).tolist() == [11, 3, 11, 4]


def test_reals_are_not_cut_down_to_integers():
    with pytest.raises(errors.InvalidArgument, match="'steps' takes int64, but is given float64"):
        ours.InferenceSession(model(COUNTING)).run(None, {"steps": 2.5, "x": [1]})


def test_a_bad_file_raises_what_onnx_runtime_does(tmp_path):
    with pytest.raises(errors.NoSuchFile, match="missing"):
        ours.InferenceSession(tmp_path / "missing")
    (tmp_path / "cut").write_bytes(model(LAYER)[:60])
    with pytest.raises(errors.InvalidProtobuf, match="cut: the file is truncated"):
        ours.InferenceSession(tmp_path / "cut")
    with pytest.raises(errors.NotImplemented, match=r"can't run Mystery \(1 node\)"):
        ours.InferenceSession(model("g (float x) => (float y) { y = Mystery (x) }"))


@pytest.mark.parametrize("labels", ['strings = ["a cat", "", "dög"]', "ints = [7, 5, 9]"])
def test_a_classifier_gives_its_labels_and_a_map_for_each_row(labels):
    kind = "string" if "strings" in labels else "int64"
    text = f"""g (float[n, 3] x) => ({kind}[n] label, seq(map({kind}, float)) shares) {{
        raw, scores = ai.onnx.ml.LinearClassifier <classlabels_{labels}, post_transform = "SOFTMAX",
            coefficients = [1.0, 0.0, 0.0, -1.0, 0.0, 0.0, 0.0, 0.0, 1.0], intercepts = [0.0, 0.0, 0.0]> (x)
        label = Identity (raw)
        shares = ai.onnx.ml.ZipMap <classlabels_{labels.replace("ints", "int64s")}> (scores)
    }}"""
    session, peer = (each.InferenceSession(model(text)) for each in (ours, theirs))
    assert ports(session.get_outputs())[0] == ports(peer.get_outputs())[0]
    assert session.get_outputs()[1].type == peer.get_outputs()[1].type
    (label, shares), (their_label, their_shares) = (each.run(None, {"x": X}) for each in (session, peer))
    np.testing.assert_array_equal(label, their_label, strict=True)
    assert shares == [pytest.approx(row, rel=1e-5) for row in their_shares]


def test_text_may_be_looked_up_but_not_computed_on():
    text = """g (int64[n] i) => ({}[n] y) <string[3] names = {{"7", "8", "9"}}> {{
        name = Gather (names, i)
        y = {} (name)
    }}"""
    session = ours.InferenceSession(model(text.format("string", "Identity")))
    assert session.run(None, {"i": [2, 0]})[0].tolist() == ["9", "7"]
    with pytest.raises(errors.NotImplemented, match="strings are not supported"):
        ours.InferenceSession(model(text.format("float", "Cast <to = 1>")))


@pytest.mark.parametrize("case", ["tagger", "image-network"])
def test_a_cntk_model_and_its_plan_have_the_interface_of_its_export(case, tmp_path, draw):
    source = FIXTURES / "cases" / case / "model.cntk"
    for form in ("onnx", "plan"):
        convert(source, "-o", tmp_path / form, "--to", form)
    export = theirs.InferenceSession(tmp_path / "onnx")
    feed = {
        port.name: np.int64([4, 2])
        if port.name.endswith("_lengths")
        else draw(*[{"batch": 2}.get(size, 4) if isinstance(size, str) else size for size in port.shape])
        for port in export.get_inputs()
    }
    for path in (source, tmp_path / "plan"):
        session = pickle.loads(pickle.dumps(ours.InferenceSession(path)))
        assert ports(session.get_inputs()) == ports(export.get_inputs())
        assert [port.name for port in session.get_outputs()] == [port.name for port in export.get_outputs()]
        found, wanted = session.run(None, feed), export.run(None, feed)
        if case == "tagger":
            wanted[0][1, 2:] = 0
        assert_same(found, wanted)


def test_a_pickle_holds_the_model_and_its_external_data(tmp_path, expected):
    loaded = onnx.load_from_string(model(LAYER))
    loaded.graph.initializer[0].CopyFrom(
        onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(loaded.graph.initializer[0]), "w")
    )
    onnx.save(loaded, tmp_path / "model.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    session = ours.InferenceSession(tmp_path / "model.onnx", ours.SessionOptions(intra_op_num_threads=1))
    for file in tmp_path.iterdir():
        file.unlink()
    copy = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(session))))
    assert copy.get_session_options().intra_op_num_threads == 1
    assert_same(copy.run(None, FEED), expected)


def test_a_file_that_has_been_written_over_is_not_pickled(tmp_path):
    (tmp_path / "model.onnx").write_bytes(model(LAYER))
    session = ours.InferenceSession(tmp_path / "model.onnx")
    (tmp_path / "model.onnx").write_bytes(model(COUNTING))
    with pytest.raises(errors.InvalidProtobuf, match="has been written to"):
        pickle.dumps(session)


def test_a_call_neither_waits_for_another_nor_is_stopped_with_it(monkeypatch):
    monkeypatch.setenv("CNTK_UNLIMITED", "1")
    session, options, messages = ours.InferenceSession(model(COUNTING)), ours.RunOptions(), []
    ended = threading.Event()
    endless, short = ({"steps": np.array(steps), "x": np.float32([1])} for steps in (2**62, 1))
    session.run_async(
        None, endless, lambda results, data, message: (messages.append(message), ended.set()), None, options
    )
    try:
        for _ in range(20):
            time.sleep(0.005)
            assert_same(session.run(None, short), [np.sin(short["x"])])
    finally:
        options.terminate = True
    assert ended.wait(60) and "terminate flag" in messages[0]
    with pytest.raises(errors.Fail):
        session.run(None, short, options)
    options.terminate = False
    assert_same(session.run(None, short, options), [np.sin(short["x"])])


def test_threads_get_their_own_results(session):
    def work(rows):
        x = np.full((rows, 3), rows, np.float32)
        right[rows] = all((session.run(["y"], {"x": x})[0] == [4.5 * rows, 8 * rows]).all() for _ in range(300))

    right = {}
    threads = [threading.Thread(target=work, args=(rows,)) for rows in range(1, 7)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert list(right.values()) == [True] * 6


@pytest.mark.parametrize("device", DEVICES)
def test_bound_memory_is_read_and_written_in_each_run(device, expected):
    session = ours.InferenceSession(model(LAYER), providers=[CPU if device == "cpu" else CUDA])
    x = ours.OrtValue.ortvalue_from_numpy(X * 0, device)
    y = ours.OrtValue.ortvalue_from_shape_and_type([2, 2], np.float32, device)
    binding = session.io_binding()
    binding.bind_input("x", device, 0, np.float32, x.shape(), x.data_ptr())
    binding.bind_output("y", device, 0, onnx.TensorProto.FLOAT, y.shape(), y.data_ptr())
    binding.bind_output("best", device)
    binding.bind_output("total")
    session.run_with_iobinding(binding)
    x.update_inplace(X)
    session.run_with_iobinding(binding)
    assert_same(binding.copy_outputs_to_cpu(), expected)
    assert [value.device_name() for value in binding.get_outputs()] == [device, device, "cpu"]
    session.run(None, {"x": -X})
    assert_same([y.numpy()], expected[:1])
    for shape, message in (([1, 2], "needs 16 bytes"), ([4, 1], r"has the shape \[2, 2\]")):
        binding.bind_ortvalue_output("y", ours.OrtValue.ortvalue_from_shape_and_type(shape, np.float32, device))
        with pytest.raises(errors.InvalidArgument, match=message):
            session.run_with_iobinding(binding)


@pytest.mark.parametrize("device", DEVICES)
def test_an_output_may_be_bound_to_the_memory_of_an_input(device):
    text = "g (float[n, n] x) => (float[n, n] y) { y = Transpose (x) }"
    session = ours.InferenceSession(model(text), providers=[CPU if device == "cpu" else CUDA])
    x = np.arange(9, dtype=np.float32).reshape(3, 3)
    value, binding = ours.OrtValue.ortvalue_from_numpy(x.copy(), device), session.io_binding()
    binding.bind_ortvalue_input("x", value)
    binding.bind_ortvalue_output("y", value)
    session.run_with_iobinding(binding)
    assert_same([value.numpy()], [x.T])


def test_tuning_is_accepted_and_any_other_option_is_refused_by_name():
    options = ours.SessionOptions()
    options.graph_optimization_level, options.enable_mem_pattern = ours.GraphOptimizationLevel.ORT_ENABLE_BASIC, False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_free_dimension_override_by_name("batch", 2)
    session = ours.InferenceSession(model(LAYER), options, [(CPU, {"arena_extend_strategy": "kSameAsRequested"})])
    assert (session.get_providers(), session.get_inputs()[0].shape) == ([CPU], [2, 3])
    for name, attempt in {
        "session.load_model_format": lambda: options.add_session_config_entry("session.load_model_format", "ORT"),
        "register_custom_ops_library": lambda: options.register_custom_ops_library("mine.so"),
        "enable_profiling": lambda: ours.InferenceSession(model(LAYER), ours.SessionOptions(enable_profiling=True)),
        "gpu_mem_limit": lambda: ours.InferenceSession(model(LAYER), None, [CPU], [{"gpu_mem_limit": 5}]),
    }.items():
        with pytest.raises(errors.NotImplemented, match=name):
            attempt()
    with pytest.raises(AttributeError):
        options.intra_op_threads = 1


def test_nothing_falls_back_in_silence():
    with pytest.warns(UserWarning, match="CoreMLExecutionProvider is not available, so CPUExecutionProvider"):
        ours.InferenceSession(model(LAYER), providers=["CoreMLExecutionProvider", CPU])
    with pytest.raises(errors.EPFail, match="CoreMLExecutionProvider is not available"):
        ours.InferenceSession(model(LAYER), providers=["CoreMLExecutionProvider"])
    with pytest.warns(UserWarning, match="cpu has no fp16, so products are computed in float32"):
        ours.InferenceSession(model(LAYER), providers=[(CPU, {"precision": "fp16"})])


def python(script, *arguments):
    environment = os.environ | {"PYTHONPATH": str(BUILD / "python")}
    return subprocess.run([sys.executable, "-c", script, *arguments], env=environment, capture_output=True, text=True)


def test_after_install_the_usual_imports_give_this_module_with_numpy_alone(tmp_path):
    (tmp_path / "model.onnx").write_bytes(model(LAYER))
    finished = python(
        """
import importlib.metadata, importlib.util, sys
sys.modules.update(scipy=None, onnx=None)
import cntk.onnxruntime
cntk.onnxruntime.install()
cntk.onnxruntime.install()
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
assert onnxruntime is cntk.onnxruntime and InvalidArgument is onnxruntime.errors.InvalidArgument
assert importlib.util.find_spec("onnxruntime") and importlib.metadata.version("onnxruntime")
print(onnxruntime.InferenceSession(sys.argv[1]).run(["total"], {"x": [[1, 0, 0]]})[0])
""",
        tmp_path / "model.onnx",
    )
    assert finished.stdout == "-1.0\n", finished.stderr


def test_install_is_too_late_once_the_real_one_is_imported():
    with pytest.raises(RuntimeError, match="imported already"):
        ours.install()


@pytest.mark.parametrize("device", DEVICES)
def test_tf32_is_used_only_on_request(device, draw):
    layers = model("""layers (float[8, 64, 16, 16] x, float[64, 64, 3, 3] w, float[256, 256] m)
        => (float[?, ?, ?, ?] y, float[?, ?] z) {
        y = Conv (x, w)
        z = MatMul (m, m)
    }""")
    feed = {"x": draw(8, 64, 16, 16), "w": draw(64, 64, 3, 3), "m": draw(256, 256)}
    expected = theirs.InferenceSession(layers).run(None, feed)

    def errors_in(precision):
        session = ours.InferenceSession(
            layers, providers=[(CPU if device == "cpu" else CUDA, {"precision": precision})]
        )
        return [np.abs(a - b).max() / np.abs(b).max() for a, b in zip(session.run(None, feed), expected, strict=True)]

    assert max(errors_in("fp32")) < 2e-5
    if device == "cpu":
        with pytest.warns(UserWarning, match="cpu has no tf32"):
            assert max(errors_in("tf32")) < 2e-5
    else:
        assert 2e-5 < max(errors_in("tf32")) < 2e-3
