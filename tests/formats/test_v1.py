"""Old versions, old layouts and the nodes that only V1 has, against plain NumPy."""

import itertools

import numpy as np
import pytest
from conftest import assert_close, refusal, results, score, write_ctf
from v1_files import CHANNELS_FIRST, CHANNELS_LAST, V1File, pack, shape, text

VERSIONS = range(1, 32)


@pytest.fixture
def run_file(tmp_path):
    def run(file, output, **streams):
        return results(file.save(tmp_path / "model", [output]), write_ctf(tmp_path / "input.ctf", **streams))

    return run


def log_softmax(x):
    return x - np.logaddexp.reduce(x, axis=-1, keepdims=True)


def batch_norm_payload(version, epsilon):
    if version < 6:
        return pack("2i2?diQd?", 0x10004, 0x10004, True, False, 0, CHANNELS_FIRST, 7, epsilon, False)
    return (
        pack("?2di", False, 0, 0, CHANNELS_FIRST) + pack("?" if version == 19 else "Q", 7) + pack("d?", epsilon, False)
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("version", VERSIONS)
def test_a_recurrent_network_in_every_version(version, dtype, draw, run_file):
    mean, scale, w, u, b, gain, shift, centre = (
        draw(4),
        draw(4),
        draw(6, 4),
        draw(3, 3),
        draw(3),
        draw(3),
        draw(3),
        draw(3),
    )
    spread, epsilon, initial = np.abs(draw(3)) + 0.5, 1e-2, 0.3 if version >= 2 else 0.1
    file = V1File(version, dtype)
    x = file.input("x", 4)
    statistics = [
        file.add(kind, x, payload=b"\1" + file.matrix(values))
        for kind, values in [("Mean", mean), ("InvStdDev", scale)]
    ]
    wide = file.times(file.parameter(w), file.add("PerDimMeanVarNormalizationNode", x, *statistics))
    rows = file.since(22, pack("i", 1)) + pack("2q", 2, 3) + file.since(3, pack("i", 1)) + file.since(27, pack("i", 1))
    total = file.add(
        "Plus", file.add("RowSlice", wide, payload=rows), file.times(file.parameter(u), file.delay("h", 3, initial))
    )
    h = file.add("Tanh", file.add("Plus", total, file.parameter(b)), name="h")
    # In version 16, a seed is as long as the writer's `long`.
    dropped = file.add(
        "Dropout", h, payload=file.since(16, pack("IQ" if version == 16 and dtype == np.float32 else "2Q", 1, 2))
    )
    operands = [file.parameter(values) for values in (gain, shift, centre, spread, [0])][: 5 if version >= 19 else 4]
    y = file.add("BatchNormalization", dropped, *operands, payload=batch_norm_payload(version, epsilon))

    def reference(frames):
        state, variance = np.full(3, initial), spread if version >= 13 else 1 / spread**2 + epsilon
        for frame in frames:
            state = np.tanh((w @ ((frame - mean) * scale))[2:5] + u @ state + b)
            yield (state - centre) / np.sqrt(variance + epsilon) * gain + shift

    sequences = [draw(3, 4), draw(5, 4)]
    assert_close(run_file(file, y, x=sequences), [np.array(list(reference(frames))) for frames in sequences])


def windows(image, kernel, strides):
    """[channels, height, width] as [channels, rows, columns, kernel...]."""
    return np.lib.stride_tricks.sliding_window_view(image, kernel, axis=(1, 2))[:, :: strides[0], :: strides[1]]


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize(
    ("version", "layout"),
    [(1, CHANNELS_LAST), (2, CHANNELS_LAST), (4, CHANNELS_FIRST), (8, CHANNELS_LAST), (20, CHANNELS_FIRST)],
)
def test_planar_convolution_and_pooling_in_both_layouts(version, layout, padded, draw, run_file):
    channels, height, width, maps, last = 2, 9, 7, 4, layout == CHANNELS_LAST
    image, kernel = draw(channels, height, width), draw(maps, channels, 3, 5)
    source = np.pad(image, [(0, 0), (1, 1), (2, 2)]) if padded else image
    convolved = np.einsum("cyxij,mcij->myx", windows(source, (3, 5), (2, 1)), kernel)
    expected = windows(convolved, (2, 3), (1, 2)).max((3, 4))

    file = V1File(version)
    x = file.input("x", *((channels, width, height) if last else (width, height, channels)))
    # The old layout really has a row of weights for each map; the newer one only says so.
    weights = kernel.transpose(0, 1, 3, 2).reshape(maps, -1) if last else kernel.reshape(-1, maps).T
    if version < 5:
        payload = pack("4Q2I?Q", 5, 3, 1, 2, maps, layout, padded, 0)
    else:
        payload = (
            file.window((5, 3, channels), maps, (1, 2, channels), (padded, padded, False), layout)
            + b"\1"
            + file.since(18, shape(1))
        )
    y = file.add(
        "MaxPooling",
        file.add("Convolution", file.parameter(weights), x, payload=payload),
        payload=pack("2I3Q", 3, layout, 2, 2, 1),
    )
    found = run_file(file, y, x=[[image.T if last else image]])
    assert_close([found[0].ravel()], [(expected.T if last else expected).ravel()])


def test_locally_connected_layer(draw, run_file):
    image, kernels = draw(2, 4, 5), draw(3, 3, 3, 2, 2, 3)
    file = V1File(31)
    payload = (
        file.window((3, 2, 2), 3, (1, 1, 2), (False,), CHANNELS_FIRST, sharing=(False, False, True)) + b"\0" + shape(1)
    )
    y = file.add("Convolution", file.parameter(kernels.reshape(-1, 27).T), file.input("x", 5, 4, 2), payload=payload)
    assert_close(
        run_file(file, y, x=[[image]]), [np.einsum("cyxij,myxcij->myx", windows(image, (2, 3), (1, 1)), kernels)]
    )


TRACE = (
    text("note") + pack("2Q2?", 1, 1, False, False) + text("") + pack("2?", False, True) + b"a\0" * 8 + pack("2Q", 9, 9)
)
W = np.arange(12, dtype=np.float32).reshape(2, 6) % 5 - 1
# From the file and two inputs of six values; and the result, from one sequence of each.
NODES = {
    "LookupTable": (
        lambda f, a, b: f.add("LookupTable", f.parameter(W[:, :3]), a),
        lambda a, b: (a.reshape(-1, 3) @ W[:, :3].T).reshape(-1, 4),
    ),
    "DiagTimes": (lambda f, a, b: f.add("DiagTimes", f.parameter(W[0]), a), lambda a, b: a * W[0]),
    "Diagonal": (lambda f, a, b: f.add("Diagonal", f.parameter(W[:, :2])), None),
    "KhatriRaoProduct": (
        lambda f, a, b: f.add("KhatriRaoProduct", a, b),
        lambda a, b: (b[:, :, None] * a[:, None]).reshape(-1, 36),
    ),
    "QuantizedTimes": (
        lambda f, a, b: f.times(f.parameter(W), a, "QuantizedTimes", pack("2Q", 1, 1)),
        lambda a, b: a @ W.T,
    ),
    "sparse parameter": (lambda f, a, b: f.times(f.parameter(W, sparse=True), a), lambda a, b: a @ W.T),
    "RowRepeat": (lambda f, a, b: f.add("RowRepeat", a, payload=pack("Q", 2)), lambda a, b: np.tile(a, 2)),
    "SumColumnElements": (lambda f, a, b: f.add("SumColumnElements", a), lambda a, b: a.sum(1)),
    "SumElements": (lambda f, a, b: f.add("SumElements", a), lambda a, b: a.sum()),
    "EpochAccumulator": (lambda f, a, b: f.add("EpochAccumulator", a), lambda a, b: a.mean(0)),
    "Trace": (lambda f, a, b: f.add("Trace", a, payload=TRACE), lambda a, b: a),
    "EnvironmentInput": (
        lambda f, a, b: f.add("If", f.add("EnvironmentInput", payload=text("isTraining")), a, b),
        lambda a, b: b,
    ),
    "stacked frames": (
        lambda f, a, b: f.add("LegacyReshape", a, payload=pack("Q", 12) + shape(0, 0, 0)),
        lambda a, b: a.reshape(-1, 12),
    ),
    "split frames": (
        lambda f, a, b: f.add("LegacyReshape", a, payload=pack("Q", 2) + shape(2)),
        lambda a, b: a.reshape(-1, 2),
    ),
    "denormalisation": (
        lambda f, a, b: f.add("PerDimMeanVarDeNormalizationNode", a, f.parameter(W[0]), f.parameter(W[1] + 2)),
        lambda a, b: a / (W[1] + 2) + W[0],
    ),
    "Scale": (lambda f, a, b: f.add("Scale", f.parameter([3]), a), lambda a, b: 3 * a),
    "ColumnElementTimes": (lambda f, a, b: f.add("ColumnElementTimes", a, f.parameter(W[0])), lambda a, b: a * W[0]),
    "RowElementTimes": (
        lambda f, a, b: f.add("RowElementTimes", a, f.add("SumColumnElements", b)),
        lambda a, b: a * b.sum(1, keepdims=True),
    ),
    "Delay": (lambda f, a, b: f.delay(a, 6, 2, "Delay"), lambda a, b: np.vstack([np.full(6, 2), a[:-1]])),
    "ReconcileMBLayout": (lambda f, a, b: f.add("ReconcileMBLayout", a, b), lambda a, b: a),
    "ErrorPrediction": (
        lambda f, a, b: f.add("ErrorPrediction", a, b),
        lambda a, b: np.sum(a.argmax(1) != b.argmax(1)),
    ),
    "top-2 error": (
        lambda f, a, b: f.add("ClassificationError", a, b, f.parameter([2])),
        lambda a, b: np.sum((b.argsort(1)[:, -2:] != a.argmax(1)[:, None]).all(1)),
    ),
    "SquareError": (lambda f, a, b: f.add("SquareError", a, b), lambda a, b: np.sum((a - b) ** 2)),
    "CrossEntropy": (
        lambda f, a, b: f.add("CrossEntropy", a, f.add("Softmax", b)),
        lambda a, b: -np.sum(a * log_softmax(b)),
    ),
    "CrossEntropyWithSoftmax": (
        lambda f, a, b: f.add("CrossEntropyWithSoftmax", a, b),
        lambda a, b: -np.sum(a * log_softmax(b)),
    ),
    "Logistic": (
        lambda f, a, b: f.add("Logistic", f.add("Hardmax", a), f.add("Sigmoid", b)),
        lambda a, b: np.logaddexp(0, np.where(a == a.max(1, keepdims=True), -b, b)).sum(),
    ),
    "MatrixL1Reg": (lambda f, a, b: f.add("MatrixL1Reg", a), lambda a, b: np.abs(a).sum()),
    "MatrixL2Reg": (lambda f, a, b: f.add("MatrixL2Reg", a), lambda a, b: np.linalg.norm(a)),
    "DummyCriterion": (lambda f, a, b: f.add("DummyCriterion", a, b, b), lambda a, b: a.sum()),
}


@pytest.mark.parametrize("name", NODES)
def test_node(name, draw, run_file):
    build, reference = NODES[name]
    file = V1File(31)
    a, b = [draw(4, 6), draw(2, 6)], [draw(4, 6), draw(2, 6)]
    y = build(file, file.input("a", 6), file.input("b", 6))
    if reference is None:
        y, reference = file.times(y, file.times(file.parameter(W), "a")), lambda a, b: a @ W.T @ W.diagonal()
    assert_close(run_file(file, y, a=a, b=b), list(map(reference, a, b)))


def test_class_based_cross_entropy(draw, run_file):
    words, hidden, classes = draw(3, 7), draw(2, 3), draw(2, 2)
    labels = np.array([[1, 0, 0, 3], [5, 1, 3, 7]])
    file = V1File(31)
    y = file.add(
        "ClassBasedCrossEntropyWithSoftmax",
        file.input("labels", 4),
        file.input("hidden", 3),
        file.parameter(words),
        file.input("classes", 2),
    )
    expected = -sum(
        log_softmax(h @ words[:, first:end])[word - first] + log_softmax(c)[group]
        for (word, group, first, end), h, c in zip(labels, hidden, classes, strict=True)
    )
    assert_close(run_file(file, y, labels=[labels], hidden=[hidden], classes=[classes]), [expected])


@pytest.mark.parametrize("labels", [[[4], [2]], [[-4], [-2]], [[4, -1.5, 0, 2, 3, 1], [2, -0.5, 1, 3, 1, 3]]])
def test_noise_contrastive_estimation(labels, draw, run_file):
    labels, words, bias, hidden = np.array(labels), draw(3, 5), draw(1, 5), draw(2, 3)
    file = V1File(31)
    operands = (
        file.input("labels", labels.shape[1]),
        file.input("hidden", 3),
        file.parameter(words),
        file.parameter(bias),
    )
    y = file.add("NCEBasedCrossEntropyWithSoftmax", *operands, payload=pack("i", 2))
    scores = hidden @ words + bias
    picked = np.take_along_axis(
        log_softmax(scores) if labels.shape[1] == 1 and labels.min() > 0 else scores,
        np.abs(labels[:, ::2]).astype(int),
        1,
    )
    if labels.shape[1] > 1:
        noise = np.log(2) + labels[:, 1::2] * [1, -1, -1]
        picked = np.where([True, False, False], picked, noise) - np.logaddexp(picked, noise)
    assert_close(run_file(file, y, labels=[labels], hidden=[hidden]), [-picked.sum()])


@pytest.mark.parametrize("delay", [-1, 1])
def test_ctc_is_the_sum_over_all_alignments(delay, draw, run_file):
    scores, target, blank = draw(7, 3), [0, 0, 1], 2
    marks = np.eye(3)[[0, 0, 0, 1, 1, 1, 1]] * np.array([2, 2, 1, 2, 1, 1, 1])[:, None]
    file = V1File(31)
    operands = file.add("LabelsToGraph", file.input("marks", 3)), file.input("scores", 3)
    y = file.add("ForwardBackward", *operands, payload=pack("iQ", delay, blank))

    def spelled(path):
        return [label for label, _ in itertools.groupby(path) if label != blank]

    def is_late(path, frame):
        """A label must be over, and so must the blank before it, soon after the next one was due."""
        on_blank = path[frame] == blank
        next_due = [1, 3, 7, 7][len(spelled(path[: frame + 1])) - (not on_blank)]
        return delay >= 0 and frame > next_due + delay - on_blank

    paths = [path for path in itertools.product(range(3), repeat=7) if spelled(path) == target]
    paths = [path for path in paths if not any(is_late(path, frame) for frame in range(7))]
    expected = -np.logaddexp.reduce([log_softmax(scores)[range(7), path].sum() for path in paths])
    assert_close(run_file(file, y, marks=[marks], scores=[scores]), [expected])


@pytest.mark.parametrize(("version", "cell"), [(13, "GRU"), (31, "gru")])
def test_a_bidirectional_cudnn_gru_stack(version, cell, draw, run_file):
    hidden, sizes = 3, [2, 2, 6, 6]
    matrices = [(draw(3 * hidden, size), draw(3 * hidden, hidden)) for size in sizes]
    biases = draw(4, 2, 3 * hidden)
    file = V1File(version)
    operands = [
        file.parameter(np.concatenate([part.ravel() for part in [*sum(matrices, ()), biases]])),
        file.input("x", 2),
    ]
    payload = pack("3Q", 1, 2, hidden) + text(cell) + file.since(14, pack("i", -1))
    y = file.add(
        "OptimizedRNNStack" if version >= 14 else "RNN", *operands[:: 1 if version >= 14 else -1], payload=payload
    )

    def direction(frames, index):
        state, states = np.zeros(hidden), []
        for frame in frames:
            x, h = (
                np.split(w @ v + b, 3) for w, v, b in zip(matrices[index], (frame, state), biases[index], strict=True)
            )
            reset, update = (1 / (1 + np.exp(-x[gate] - h[gate])) for gate in (0, 1))
            state = (1 - update) * np.tanh(x[2] + reset * h[2]) + update * state
            states.append(state)
        return np.array(states)

    def layer(frames, first):
        return np.hstack([direction(frames, first), direction(frames[::-1], first + 1)[::-1]])

    sequences = [draw(4, 2), draw(2, 2)]
    assert_close(run_file(file, y, x=sequences), [layer(layer(frames, 0), 2) for frames in sequences])


def test_a_lattice_criterion_is_refused_only_when_it_is_needed(tmp_path):
    file = V1File(31)
    x, labels = file.input("x", 6), file.input("labels", 2)
    scores = file.times(file.parameter(W), x)
    payload = text("path") * 5 + pack("6d2?", *[0] * 8)
    criterion = file.add("LatticeSequenceWithSoftmax", labels, scores, scores, labels, payload=payload, name="mmi")
    model, source = (
        file.save(tmp_path / "model", criteria=[criterion]),
        write_ctf(tmp_path / "input.ctf", x=[[np.ones(6)]]),
    )
    assert score(model, source)[0]["outputs"] == {scores: [W.sum(1).tolist()]}
    assert "'mmi' (LatticeSequenceWithSoftmax)" in refusal(model, source, "--node", "mmi")


def test_a_version_from_the_future_is_named(tmp_path):
    assert "version 32, but CNTK wrote 1 to 31" in refusal(V1File(32).save(tmp_path / "model"), "-")
