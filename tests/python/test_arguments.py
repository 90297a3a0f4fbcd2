"""No argument is silently ignored: it takes effect, or an error or one warning names it."""

import ast
import importlib
import inspect
import re
import warnings

import cntk as C
import numpy as np
import onnx
import pytest
from cntk import layers as L
from cntk import onnx_backend
from cntk.default_options import _OPTIONS, default_override_or
from conftest import FIXTURES, ROOT
from scipy import sparse

PACKAGE = ROOT / "tools/python/cntk"
TREES = {path.relative_to(PACKAGE): ast.parse(path.read_text()) for path in sorted(PACKAGE.rglob("*.py"))}


def nodes(tree, kind):
    return [node for node in ast.walk(tree) if isinstance(node, kind)]


def unread_parameters(function, module):
    """A function that hands on its locals() reads those that its module spells as text."""
    body = ast.Module(function.body, [])
    read = {name.id for name in nodes(body, ast.Name) if isinstance(name.ctx, ast.Load)}
    if "locals" in read:
        read |= {constant.value for constant in nodes(module, ast.Constant)}
    return [each.arg for each in nodes(function.args, ast.arg) if each.arg not in {*read, "self", "cls", "_"}]


def is_told_more_than_it_needs(function):
    """A callback for users to override, or a function that only refuses or says why it has nothing to do."""
    has_no_work = len(function.body) == 1 and ast.get_docstring(function)
    return has_no_work or re.fullmatch(r"on_\w+|write", function.name) or isinstance(function.body[-1], ast.Raise)


def test_every_parameter_is_read():
    unread = [
        f"{path}: {function.name}({parameter})"
        for path, module in TREES.items()
        for function in nodes(module, ast.FunctionDef)
        if not is_told_more_than_it_needs(function)
        for parameter in unread_parameters(function, module)
    ]
    assert unread == []


def test_the_scan_finds_what_is_not_read():
    module = ast.parse("def f(a, b, c, *d, **e):\n del b\n c = 1\n return a")
    assert sorted(unread_parameters(module.body[0], module)) == ["b", "c", "d", "e"]


def test_the_library_reads_every_setting_of_an_operation():
    calls = [call for module in TREES.values() for call in nodes(module, ast.Call)]
    settings = {each.arg for call in calls if ast.unparse(call.func) == "primitive" for each in call.keywords}
    sources = "".join(path.read_text() for top in ("runtime", "trainer") for path in (ROOT / top).rglob("*.cpp"))
    assert {key for key in settings - {None} if f'"{key}"' not in sources} == {"useCuDNNEngine"}  # which warns


def test_the_known_options_are_those_that_something_takes():
    taken = {"pure"}
    for module in map(importlib.import_module, ("cntk.layers", "cntk.ops", "cntk.random")):
        for _, function in inspect.getmembers(module, inspect.isfunction):
            parameters = inspect.signature(function).parameters.values()
            taken |= {each.name for each in parameters if C.is_default_override(each.default)}
    assert taken | {"axis_offset"} == _OPTIONS  # indexing takes that one


def image():
    return C.input_variable((1, 4, 4))


def in_block(options, make=lambda: L.Dense(1)):
    with options:
        make()


def rows():
    return C.io.MinibatchSourceFromData({"x": np.ones((2, 1))})


def text_source():
    path = ROOT / "samples/configs/data/spirals.test.ctf"
    return C.io.MinibatchSource(C.io.CTFDeserializer(path, C.io.StreamDefs(x=C.io.StreamDef("point", 2))))


def feed_an_inner_node():
    x = C.input_variable(1)
    inner = C.relu(x, name="inner")
    (inner + 1).eval({x: [[1]], inner: [[2]]})


def summarize_rarely():
    C.logging.TrainingSummaryProgressCallback(10, lambda *_: None).on_write_training_summary(20, 2, 1, 0, 0, 0)


ONES = np.ones((1, 2), np.float32)
RELU = onnx.helper.make_node("Relu", ["x"], ["y"])
HOMES = [
    lambda device: C.parameter(2, device=device),
    lambda device: C.constant(2, device=device),
    lambda device: C.load_model(FIXTURES / "user-function.cntk", device),
    lambda device: C.NDArrayView(2, np.float32, device),
    lambda device: C.NDArrayView.from_data(ONES, device),
    lambda device: C.NDArrayView.from_data(sparse.csr_matrix(ONES), device),
    lambda device: C.Value(C.NDArrayView.from_dense(ONES), device=device),
    lambda device: C.Value.create(C.input_variable(2), ONES, device=device),
    lambda device: C.Value.one_hot([1], 2, device=device),
    lambda device: rows().next_minibatch(1, device=device),
    lambda device: text_source().next_minibatch(1, device=device),
]
WORKSPACE = {"max_temp_mem_size_in_samples": 8}
HINTS = [
    *(("device", lambda make=make: make(C.DeviceDescriptor("gpu:99"))) for make in HOMES),
    ("max_temp_mem", lambda: C.convolution(C.parameter((1, 1, 2, 2)), image(), **WORKSPACE)),
    ("max_temp_mem", lambda: C.convolution_transpose(C.parameter((1, 1, 2, 2)), image(), **WORKSPACE)),
    ("max_temp_mem", lambda: L.Convolution((2, 2), 1, **WORKSPACE)(image())),
    ("max_temp_mem", lambda: L.SequentialConvolution(2, 1, **WORKSPACE)),
    ("max_temp_mem", lambda: L.ConvolutionTranspose((2, 2), 1, **WORKSPACE)),
    ("use_cntk_engine", lambda: L.BatchNormalization(use_cntk_engine=True)(image())),
    ("use_cudnn_engine", lambda: C.batch_normalization(image(), *[[1]] * 4, 1, use_cudnn_engine=1, running_count=0)),
    ("format", lambda: C.load_model(FIXTURES / "user-function.cntk", format=C.ModelFormat.ONNX)),
    ("op_name", lambda: C.Function(lambda x: x + 1, op_name="Next")),
    ("shape", lambda: C.constant(np.arange(6), shape=(2, 3))),
    ("shape", lambda: L.Dense(3, init=np.ones((2, 4)))),
    ("filter_rank", lambda: C.normal(1, filter_rank=2)),
    ("outputs_info", lambda: onnx_backend.run_node(RELU, [ONES], outputs_info=[(np.float32, (1, 2))])),
    ("acquire_device_lock", lambda: C.try_set_default_device(C.cpu(), acquire_device_lock=True)),
    ("criterion", lambda: C.TestConfig(rows(), criterion=C.relu(image()))),
    ("epoch_size", summarize_rarely),
    ("'inner'", feed_an_inner_node),
    ("'stranger'", lambda: C.relu(image()).clone("share", {C.input_variable(1, name="stranger"): 1})),
    ("'activaton'", lambda: in_block(C.default_options(activaton=C.relu))),
    ("'pad'", lambda: in_block(C.default_options_for(L.Dense, pad=True))),
]


@pytest.mark.parametrize(("name", "call"), HINTS)
def test_a_hint_gives_one_warning_at_the_callers_line(name, call, monkeypatch):
    monkeypatch.setattr(C.device, "_default", C.use_default_device())
    with pytest.warns(RuntimeWarning, match=f"{name}.* has no effect") as caught:
        call()
    assert [each.filename for each in caught] == [__file__]


def test_what_takes_effect_gives_no_warning():
    def Scaled(factor=default_override_or(1)):
        return C.get_default_override(Scaled, factor=factor)

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for make in HOMES:
            make(C.use_default_device())
        with C.default_options(pad=True, initial_state=1, factor=3):
            assert Scaled() == 3
            L.Sequential([L.Convolution2D(2, 1), L.BatchNormalization(), L.Dense(2, init=np.ones((1, 4, 4, 2)))])
        with C.default_options_for(C.sequence.input_variable, dtype=np.float64):
            assert C.sequence.input_variable(1).dtype == np.float64
        inner = C.relu(image())
        C.tanh(inner).clone("share", {inner: C.placeholder()})
        assert L.Sequential(L.Dense(1), name="alone").name == "alone"
        assert C.NDArrayView.from_data(C.NDArrayView(2, np.float32), read_only=True).is_read_only


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("expected a device", lambda: C.parameter(2, 0, np.float32, "W")),
        ("'first'", lambda: C.plus(1, 2, "first", name="second")),
        ("colour", lambda: C.relu(C.input_variable(2, name="x"))(colour=ONES)),
        ("colour", lambda: C.relu(image()).train(ONES, colour=1)),
        ("colour", lambda: L.Signature(colour=L.Tensor[1])(lambda x: x)),
        ("colour", lambda: onnx_backend.run_node(RELU, [ONES], colour=1)),
    ],
)
def test_an_argument_that_fits_nowhere_is_refused(message, call):
    with pytest.raises(TypeError, match=message):
        call()
