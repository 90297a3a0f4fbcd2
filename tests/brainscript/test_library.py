"""The standard library's numbers, against NumPy. NumPy's axes are the reverse of BrainScript's."""

import numpy as np
import pytest
from conftest import assert_close
from scripts import Built, log_softmax, lstm, sigmoid

LENGTHS = (4, 2, 7, 1)


def shifted(x, by, fill=0.0):
    padded = np.concatenate([np.full((abs(by), *x.shape[1:]), fill), x, np.full((abs(by), *x.shape[1:]), fill)])
    return padded[abs(by) - by :][: len(x)]


def check_all(folder, cases, shape, sequences):
    members = "\n".join(f"case{i} = Pass ({expression})" for i, expression in enumerate(cases))
    found = Built(folder, f"x = Input {{{shape}}}\n{members}")(*(f"case{i}" for i in range(len(cases))), x=sequences)
    for (expression, reference), values in zip(cases.items(), found.values(), strict=True):
        for got, x in zip(values, sequences, strict=True):
            wanted = np.squeeze(reference(x)).astype(float)
            np.testing.assert_allclose(np.squeeze(got), wanted, atol=2e-5, rtol=2e-5, strict=True, err_msg=expression)


def test_operators_and_primitives(tmp_path, draw):
    def standardized(x):
        return (x - x.mean((1, 2), keepdims=True)) / x.std((1, 2), keepdims=True)

    cases = {
        "2 * x - x / 4 + 1 / (x .* x + 1) - -x": lambda x: 2.75 * x + 1 / (x * x + 1),
        "x / Exp (x) + Abs (x) ** 1.5": lambda x: x / np.exp(x) + abs(x) ** 1.5,
        "if x > 0 && !(x >= 1) || x < -1 then x else 5": lambda x: np.where((x > 0) & (x < 1) | (x < -1), x, 5),
        "Ceil (x) + 10 * Round (x) + 100 * Floor (x)": lambda x: np.ceil(x) + 10 * np.round(x) + 100 * np.floor(x),
        "Clip (-0.5, 1, x) + CNTK2.Clip (x, 0, 2)": lambda x: x.clip(-0.5, 1) + x.clip(0, 2),
        "BS.Boolean.Or (x > 1, x < 0) + 2 * BS.Boolean.Xor (x > 0, x > 1)": lambda x: 1 + (x > 0) * (x <= 1),
        "Softmax (x, axis=2)": lambda x: np.exp(log_softmax(x, 1)),
        "ReduceMax (x, axis=1) + ReduceMean (x)": lambda x: x.max(2) + x.mean((1, 2))[:, None],
        "Splice (x : Slice (1, 0, x, axis=2), axis=2)": lambda x: np.concatenate([x, x[:, 1:]], 1),
        "RowSlice (1, 2, x)": lambda x: x[..., 1:3],
        "Transpose (x)": lambda x: x.swapaxes(1, 2),
        "SplitDimension (FlattenDimensions (x, 1, 2), 1, 6)": lambda x: x.reshape(-1, 6, 2),
        "TransposeTimes (x, x)": lambda x: x @ x.swapaxes(1, 2),
        "x + BS.Constants.Range (4)": lambda x: x + np.arange(4),
        "CrossEntropyWithSoftmax (Softmax (-x, axis=1), x, axis=1)": lambda x: (
            -(np.exp(log_softmax(-x)) * log_softmax(x)).sum(2)
        ),
        "ClassificationError (BS.Constants.Range (4) == 1, x, axis=1)": lambda x: (x.argmax(2) != 1).mean(1),
        "LayerNormalizationLayer {initScale=2, initBias=1} (x)": lambda x: 2 * standardized(x) + 1,
        "StabilizerLayer {} (x) + BS.Parameters.StabilizeElements (x)": lambda x: 2 * x,
        "MergeBinary (Exp : Tanh, Minus) (x, -x)": lambda x: np.exp(x) + np.tanh(x),
        "new ComputationNode { operation='Slice' ; inputs=x ; beginIndex=0 ; endIndex=1 ; axis=2 }": lambda x: x[:, 0],
    }
    check_all(tmp_path, cases, "4:3", [draw(2, 3, 4), draw(3, 3, 4)])


def test_sequences_and_loops(tmp_path, draw):
    def window(x):
        return np.concatenate([x[::-1], np.zeros((5, 2))])[:5]

    cases = {
        "BS.Loop.Previous (x)": lambda x: shifted(x, 1, 0.1),
        "DelayLayer {T=-2} (x)": lambda x: shifted(x, -2),
        "BS.Loop.NextOrDefault (x, defaultValue=7)": lambda x: shifted(x, -1, 7),
        "BS.Loop.PreviousOrDefault (x, defaultValue=BS.Sequences.Last (x))": lambda x: np.roll(x, 1, 0),
        "BS.Loop.IsFirstN (2, x) + 2 * BS.Loop.IsLast (x)": lambda x: [
            (t < 2) + 2 * (t == len(x) - 1) for t in range(len(x))
        ],
        "BS.Loop.Iteration (x)": lambda x: np.arange(len(x)) + 1,
        "BS.Loop.Count (x)": len,
        "BS.Boolean.Toggle (RowSlice (0, 1, x) > 0)": lambda x: np.cumsum(x[:, 0] > 0) % 2,
        "BS.Sequences.First (x) - BS.Sequences.Last (x)": lambda x: x[0] - x[-1],
        "BS.Sequences.BroadcastSequenceAs (x, BS.Sequences.Last (x))": lambda x: 0 * x + x[-1],
        "BS.Sequences.Scatter (BS.Loop.IsLast (x), BS.Sequences.First (x))": lambda x: shifted(x, len(x) - 1),
        "BS.Sequences.FoldL (Plus, 1, x)": lambda x: 1 + x.sum(0),
        "BS.Sequences.FoldR (Minus, 0, x)": lambda x: x[::2].sum(0) - x[1::2].sum(0),
        "BS.Sequences.PastValueWindow (5, x).value": window,
        "BS.Sequences.PastValueWindow (5, x, axis=3).valid": lambda x: np.arange(5) < len(x),
        "Slice (1, -1, x, axis=-1)": lambda x: x[1:-1],
        "Slice (-2, 0, x, axis=-1)": lambda x: x[-2:],
        "Slice (0, 2, x, axis=-1)": lambda x: x[:2],
        "TimeReverse (x)": lambda x: x[::-1],
    }
    check_all(tmp_path, cases, "2", [draw(length, 2) for length in (4, 3, 7)])


def test_dense_and_embedding_layers(tmp_path, draw):
    table = draw(3, 5)
    np.savetxt(tmp_path / "table.txt", table, newline="\r\n")
    model = Built(
        tmp_path,
        """x = Input {3} ; embed = EmbeddingLayer {5, embeddingPath='table.txt', transpose=true}
        dense = DenseLayer {2, activation=Sigmoid, initBias=0.5} ; z = dense (embed (x))""",
    )
    x = draw(4, 3)
    assert_close(model(x=[x]), [sigmoid(x @ table @ model.weights()["dense.arrayOfFunctions[0].W"].T + 0.5)])


def test_convolution_and_pooling_layers(tmp_path, draw):
    model = Built(
        tmp_path,
        """x = Input {6:4:2} ; f = ConvolutionalLayer {3, (3:3), pad=true, initBias=1, activation=ReLU}
        z = Splice (MaxPoolingLayer {(2:2), stride=(2:2)} (y) : AveragePoolingLayer {(2:2), stride=2} (y), axis=3)
        y = f (x)""",
    )
    x = draw(2, 4, 6)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (1, 1), (1, 1)]), (3, 3), (1, 2))
    y = np.maximum(np.einsum("cyxij,jicm->myx", windows, model.weights()["f.W"]) + 1, 0).reshape(3, 2, 2, 3, 2)
    assert_close(model(x=[[x]]), [np.concatenate([y.max((2, 4)), y.mean((2, 4))])])


def test_upsampling_layers(tmp_path, draw):
    model = Built(
        tmp_path,
        """x = Input {3:3:2} ; smooth = BilinearUpsamplingLayer {2, 3, 2} (x)
        f = ConvolutionTransposeLayer {4, (2:2), 2, stride=2, initValueScale=1} ; z = f (x)""",
    )
    x = draw(2, 3, 3)
    found = model("z", "smooth", x=[[x]])
    assert_close(found["z"], [np.einsum("cyx,jimc->myixj", x, model.weights()["f.W"]).reshape(4, 6, 6)])
    assert_close([found["smooth"][0][0, :, 1::2, 2:-1:2]], [(x[..., 1:] + x[..., :-1]) / 2])


@pytest.mark.parametrize("shape", ["9", "9:1", "9:2"])
def test_a_plain_one_dimensional_convolution(tmp_path, draw, shape):
    model = Built(tmp_path, f"x = Input {{{shape}}} ; f = ConvolutionalLayer {{4, 3}} ; z = f (x)")
    kernel = model.weights()["f.W"]
    x = draw(kernel.shape[1], 9)
    assert_close(model(x=[[x]]), [np.einsum("cxi,icm->mx", np.lib.stride_tricks.sliding_window_view(x, 3, 1), kernel)])


@pytest.mark.parametrize(
    ("options", "before", "after", "stride", "dilation"),
    [
        ("causal=true", 2, 0, 1, 1),
        ("pad=true", 1, 1, 1, 1),
        ("causal=true, stride=2, dilation=2", 4, 0, 2, 2),
        ("stride=3", 0, 0, 3, 1),
    ],
)
def test_a_convolution_along_time_stays_inside_its_sequence(tmp_path, draw, options, before, after, stride, dilation):
    model = Built(tmp_path, f"x = Input {{2}} ; f = SequentialConvolutionLayer {{5, 3, {options}}} ; z = f (x)")
    kernel = model.weights()["f.W"]

    def convolved(x):
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(before, after), (0, 0)]), 2 * dilation + 1, 0)
        return np.einsum("tck,mck->tm", windows[::stride, :, ::dilation], kernel)

    sequences = [draw(length, 2) for length in (LENGTHS if before else (4, 3, 7))]
    assert_close(model(x=sequences), [convolved(x) for x in sequences])


@pytest.mark.parametrize(
    ("options", "backwards", "initial"),
    [
        ("", False, 0.1),
        (", goBackwards=true, usePeepholes=true, enableSelfStabilization=true", True, 0.1),
        (", cellShape=6, trainInitialState=true", False, 0),
    ],
)
def test_an_lstm_layer(tmp_path, draw, options, backwards, initial):
    model = Built(tmp_path, f"x = Input {{3}} ; f = RecurrentLSTMLayer {{4{options}}} ; z = f (x)")
    weights, sequences = model.weights(), [draw(length, 3) for length in LENGTHS]
    assert_close(model(x=sequences), [lstm(weights, "f.lstm", x, backwards, initial) for x in sequences])


def test_stacks_of_lstms(tmp_path, draw):
    model = Built(
        tmp_path,
        """x = Input {3} ; s = BS.RNNs.RecurrentBidirectionalLSTMPStack (4:2, cellDims=5:2, x)
        f = RecurrentLSTMLayerStack {3:2} ; z = f (s[1].h)
        stacked = RecurrentLSTMLayerStack {3:3, allowOptimizedEngine=true} (x)""",
    )
    weights = model.weights()

    def expected(x):
        for layer in "s.layers[0]", "s.layers[1]":
            x = np.hstack(
                [lstm(weights, f"{layer}.fwd.lstmState", x), lstm(weights, f"{layer}.bwd.lstmState", x, True)]
            )
        return lstm(weights, "f.arrayOfFunctions[1].lstm", lstm(weights, "f.arrayOfFunctions[0].lstm", x))

    sequences = [draw(length, 3) for length in LENGTHS]
    assert_close(model(x=sequences), [expected(x) for x in sequences])
    assert weights["stacked.W"].size == 2 * 4 * 3 * (3 + 3 + 2)


def test_a_gru(tmp_path, draw):
    model = Built(tmp_path, "x = Input {3} ; g = BS.RNNs.RecurrentGRU (4, x) ; z = g.h")
    weights = model.weights()

    def drive(part, x, h):
        return weights[f"g.lstmState.{part}.W"] @ x + weights[f"g.lstmState.{part}.H"] @ h

    def expected(frames):
        states = [np.full(4, 0.1)]
        for x in frames:
            keep, reset = np.split(sigmoid(drive("gates", x, states[-1])), 2)
            states.append(keep * states[-1] + (1 - keep) * np.tanh(drive("candidate", x, reset * states[-1])))
        return np.array(states[1:])

    sequences = [20 * draw(length, 3) for length in LENGTHS]
    assert_close(model(x=sequences), [expected(x) for x in sequences])
