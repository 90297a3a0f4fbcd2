"""What can be fed, and what happens while it is computed."""

import ctypes
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import cntk as C
import numpy as np
import pytest
from scipy import sparse

TABLE = np.arange(12, dtype=np.float32).reshape(4, 3)
CLASSES = [[1, 3, 0], [2]]
ONE_HOT = [np.eye(4)[each] for each in CLASSES]


class OnlyDLPack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize(
    "data",
    [
        ONE_HOT,
        [each.astype(int).tolist() for each in ONE_HOT],
        [sparse.csr_matrix(each) for each in ONE_HOT],
        [sparse.coo_array(each) for each in ONE_HOT],
        C.Value.one_hot(CLASSES, 4),
    ],
)
def test_sequences_in_every_form(data, is_sparse):
    x = C.sequence.input_variable(4, is_sparse=is_sparse, name="x")
    for given in (data, {x: data}, {"x": data}, C.Value.create(x, data)):
        assert [each.tolist() for each in (x @ TABLE).eval(given)] == [TABLE[each].tolist() for each in CLASSES]


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        lambda x: x.astype(np.int8),
        lambda x: x.astype(bool),
        lambda x: np.repeat(x, 2, 1)[:, ::2],
        lambda x: np.broadcast_to(x, x.shape),
        list,
        sparse.csc_matrix,
        C.Value,
        OnlyDLPack,
    ],
)
def test_samples_in_every_form(form):
    found = (C.input_variable(4) @ TABLE).eval(form(ONE_HOT[0]))
    np.testing.assert_array_equal(found, TABLE[CLASSES[0]], strict=True)


def test_host_arrays_may_have_any_strides_and_byte_order():
    values = np.arange(6, dtype=np.float32).reshape(2, 3)
    records = np.rec.fromarrays([values.astype(np.uint8), values])
    doubled = C.input_variable(3) * 2
    for data in (
        OnlyDLPack(values.T.copy().T),
        OnlyDLPack(values.repeat(2, axis=1)[:, ::2]),
        records["f1"],
        values.astype(">f4"),
    ):
        np.testing.assert_array_equal(doubled.eval({doubled.arguments[0]: data}), values * 2)


def test_dlpack_shares_memory_both_ways():
    array = np.ones((2, 3), np.float32)
    value = C.Value._of(C._native.Batch(OnlyDLPack(array), array.shape))
    assert np.shares_memory(np.from_dlpack(value), array)


class SaidToBeOnAGpu(OnlyDLPack):
    CUDA = 2

    def __dlpack__(self, stream=None, **options):
        self.stream, capsule = stream, self.array.__dlpack__()
        contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        tensor = contents(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        ctypes.c_int32.from_address(tensor + ctypes.sizeof(ctypes.c_void_p)).value = self.CUDA  # after the data
        return capsule

    def __dlpack_device__(self):
        return self.CUDA, 0


def test_a_tensor_on_a_gpu_is_not_read_as_host_memory():
    x, tensor = C.input_variable(2, name="x"), SaidToBeOnAGpu(np.ones((2, 2), np.float32))
    with pytest.raises(ValueError, match="said to be on a GPU, but the model runs on"):
        C.relu(x).eval(tensor, device=C.cpu())
    assert tensor.stream == 1  # CUDA's default
    with pytest.raises(TypeError, match="must be contiguous"):
        C.relu(x).eval(SaidToBeOnAGpu(np.ones((2, 4), np.float32)[:, ::2]))
    loss = C.squared_error(x, C.parameter(2))
    with pytest.raises(ValueError, match="said to be on a GPU, but the model runs on"):
        C.Trainer(None, loss, C.sgd(loss.parameters, 1)).train_minibatch(tensor, device=C.cpu())
    with pytest.raises(TypeError, match="in host memory"):
        C.asvalue(x, tensor)


def test_a_value_shows_its_sequences_padded():
    value = C.relu(C.sequence.input_variable(4)).eval(ONE_HOT, as_numpy=False)
    assert (value.shape, value.mask.tolist()) == ((2, 3, 4), [[2, 1, 1], [2, 0, 0]])
    assert value.data.asarray()[1].tolist() == [[0, 0, 1, 0], [0] * 4, [0] * 4]


def test_a_one_hot_sequence_may_be_empty():
    assert C.Value.one_hot([[1], []], 3).mask.tolist() == [[2], [0]]


def test_a_sequence_goes_on_from_the_last_call():
    total = C.layers.Recurrence(C.plus)(C.sequence.input_variable(1))
    found = [total.eval(([[[1], [2]]], [begins]))[0][-1].item() for begins in (True, False, False, True)]
    assert found == [3, 6, 9, 3]
    assert np.ravel(total.eval((np.ones((2, 1)), [False, True]))).tolist() == [4, 1]


def test_free_sizes_differ_between_calls():
    mean = C.layers.GlobalAveragePooling()(C.input_variable((1, C.FreeDimension, C.FreeDimension)))
    assert [mean.eval(np.full((1, 1, size, 5), size)).item() for size in (2, 4, 2)] == pytest.approx([2, 4, 2])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.ones((2, 5)), r"'x' takes samples of the shape \[4\].*\[2, 5\]"),
        ({"y": np.ones((2, 4))}, "no arguments are called 'y'; there are x"),
        ({}, "no data for Input..x"),
        (np.array([["a"] * 4]), "numbers"),
        (np.ones((1, 4), complex), "real numbers"),
        (sparse.csr_matrix(np.ones((2, 5))), "shape"),
        ((np.ones((2, 4)), [True, True]), "no sequence axis"),
    ],
)
def test_bad_data_is_named(data, message):
    with pytest.raises((ValueError, TypeError), match=message):
        C.relu(C.input_variable(4, name="x")).eval(data)


def test_threads_get_their_own_results():
    double = C.input_variable(100) * 2
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda number: double.eval(np.full((3, 100), number)).mean(), range(200)))
    assert found == list(range(0, 400, 2))


def test_ctrl_c_ends_a_long_call_before_it_changes_anything():
    """The signal comes from another thread, which can run only if the GIL is released."""

    class Starter(C.UserFunction):
        def infer_outputs(self):
            return [C.output_variable(1, np.float32, self.inputs[0].dynamic_axes)]

        def forward(self, argument, device=None, outputs_to_retain=None):
            threading.Timer(0.01, os.kill, (os.getpid(), signal.SIGINT)).start()
            return None, argument

    y = Starter([C.input_variable(1)]) * np.ones((1024, 1024))
    for _ in range(300):
        y = C.tanh(y @ y)
    result = C.parameter(init=0)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        time.sleep(0.02)  # A new handler is noticed within 10 ms.
        with pytest.raises(KeyboardInterrupt):
            C.assign(result, C.reduce_mean(y, C.Axis.all_axes())).eval([[1]])
    finally:
        signal.signal(signal.SIGINT, previous)
    assert result.value == 0
