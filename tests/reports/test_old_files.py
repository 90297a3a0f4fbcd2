"""The smallest V1 files that CNTK's later library, or its build for CPUs, would not open."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from conftest import assert_close, convert, results, run, write_ctf
from scripts import Built, sigmoid
from v1_files import CHANNELS_FIRST, V1File, pack, shape, text


def test_precomputed_statistics_become_constants(tmp_path, draw):
    mean, scale, weights, frames = draw(3), draw(3), draw(2, 3), draw(1, 3)
    file = V1File(1)
    x = file.input("x", 3)
    statistics = [
        file.add(kind, x, payload=b"\1" + file.matrix(values))
        for kind, values in [("Mean", mean), ("InvStdDev", scale)]
    ]
    y = file.times(file.parameter(weights), file.add("PerDimMeanVarNormalization", x, *statistics))
    source, data = file.save(tmp_path / "old", [y]), write_ctf(tmp_path / "in.ctf", x=[frames])
    convert(source, "-o", tmp_path / "new")
    for model in source, tmp_path / "new":
        assert_close(results(model, data), [(frames - mean) * scale @ weights.T])
    assert not {"Mean", "InvStdDev"} & set(json.loads(convert(model, "--info", "--json").stdout)["operations"])


def test_cosines_with_negative_samples(tmp_path, draw):
    file = V1File(1)
    operands = file.input("a", 4), file.input("b", 4), file.parameter([1]), file.parameter([2])
    source = file.save(tmp_path / "old", [file.add("CosDistanceWithNegativeSamples", *operands)])
    a, b = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (draw(5, 4), draw(5, 4)))
    expected = np.stack([np.sum(a * np.roll(b, -shift, 0), 1) for shift in range(3)], 1)
    assert_close(results(source, write_ctf(tmp_path / "in.ctf", a=[a], b=[b])), [expected])


def test_a_two_way_lstm_from_cudnn_runs_on_a_cpu_and_as_onnx(tmp_path, draw):
    matrices, biases, frames = [(draw(12, 2), draw(12, 3)) for _ in range(2)], draw(2, 2, 12), draw(4, 2)
    file = V1File(31)
    block = file.parameter(np.concatenate([part.ravel() for part in [*matrices[0], *matrices[1], biases]]))
    payload = pack("3Q", True, 1, 3) + text("lstm") + pack("i", -1)
    source = file.save(tmp_path / "old", [file.add("OptimizedRNNStack", block, file.input("x", 2), payload=payload)])

    def states(frames, direction):
        (w, r), h, c = matrices[direction], np.zeros(3), np.zeros(3)
        for frame in frames:
            write, keep, candidate, read = np.split(w @ frame + r @ h + biases[direction].sum(0), 4)
            c = sigmoid(keep) * c + sigmoid(write) * np.tanh(candidate)
            yield (h := sigmoid(read) * np.tanh(c))

    expected = np.hstack([list(states(frames, 0)), list(states(frames[::-1], 1))[::-1]])
    assert_close(results(source, write_ctf(tmp_path / "in.ctf", x=[frames])), [expected])
    convert(source, "-o", tmp_path / "onnx", "--to", "onnx")
    assert "LSTM" in [node.op_type for node in onnx.load(tmp_path / "onnx").graph.node]
    feeds = {"x": frames[None], "x_lengths": np.array([4])}
    assert_close(onnxruntime.InferenceSession(tmp_path / "onnx").run(None, feeds)[0], [expected])


def even_convolution(file, kernel):
    """Of a 4 by 4 image of one channel, with kernels of 2 by 2, padded to keep its size."""
    window = file.window((2, 2, 1), len(kernel), (1, 1, 1), (True, True, False), CHANNELS_FIRST)
    weights = file.parameter(kernel.reshape(-1, len(kernel)).T)
    return file.add("Convolution", weights, file.input("x", 4, 4, 1), payload=window + b"\0" + shape(1))


def convolved(image, kernel):
    return np.einsum("yxij,mij->myx", np.lib.stride_tricks.sliding_window_view(np.pad(image, (0, 1)), (2, 2)), kernel)


@pytest.mark.parametrize("chose_cudnn", [True, False])
def test_the_engine_of_a_batch_normalization_changes_nothing(chose_cudnn, tmp_path, draw):
    image, kernel, (gain, shift, mean, variance) = draw(4, 4), draw(3, 2, 2), np.abs(draw(4, 3, 1, 1))
    file = V1File(31)
    operands = [even_convolution(file, kernel), *map(file.parameter, (gain, shift, mean, variance, [9]))]
    payload = pack("?2diQd?", True, 0, 0, CHANNELS_FIRST, 9, 1e-3, not chose_cudnn)
    source = file.save(tmp_path / "old", [file.add("BatchNormalization", *operands, payload=payload)])
    expected = (convolved(image, kernel) - mean) / np.sqrt(variance + 1e-3) * gain + shift
    assert_close(results(source, write_ctf(tmp_path / "in.ctf", x=[[image]])), [expected])


@pytest.mark.parametrize(("stored", "flags"), [(np.float32, ["--precision", "fp16"]), (np.float16, [])])
def test_an_even_kernel_takes_half_precision_from_a_flag_or_from_its_file(stored, flags, tmp_path, draw):
    image, kernel, file = draw(4, 4), draw(3, 2, 2), V1File(31, stored)
    source = file.save(tmp_path / "old", [even_convolution(file, kernel)])
    data = write_ctf(tmp_path / "in.ctf", x=[[image]])
    assert_close(results(source, data, *flags), [convolved(image, kernel)], 2e-3)


def test_a_bias_of_rank_three_is_dumped(tmp_path):
    model = Built(tmp_path, "b = ParameterTensor {1:1:16, initValue = 0.25}; z = Input {2:2:16} + b")
    np.testing.assert_array_equal(model.weights()["b"], np.full((1, 1, 16), 0.25), strict=True)
    finished = run(
        "cntk-train", "command=d", f'd=[action=dumpNodes; modelPath="{model.path}"; outputFile=d]', cwd=tmp_path
    )
    assert finished.returncode == 0, finished.stderr
    assert "[1 x 1 x 16]" in (tmp_path / "d").read_text() and (tmp_path / "d").read_text().count("0.25") == 16
