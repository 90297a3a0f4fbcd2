"""NDL, SimpleNetworkBuilder and MEL, against NumPy."""

import json

import numpy as np
import pytest
from conftest import assert_close, convert, results, run, write_ctf
from scripts import Built, log_softmax, sigmoid

MACROS = """
Affine(x, rows, cols) {
    W = Parameter(rows, cols, init=Gaussian, initValueScale=5)
    B = Parameter(rows, init="fixedValue", value=$bias$)
    T = Times(w, x) ; P = Plus(T, b)
}
Layer(x, rows, cols) = [
    Layer = Tanh(A)   # the result, although it is not last
    A = Affine(x, rows, cols)
]
Twice(x) = Plus(x, x)
"""

NETWORK = """
load = sizes
run = network
sizes = [ inputs = 3 ; hidden = 4 ]
network = [
    x = Input(inputs, tag=feature)
    y = Input(2, tag="label")
    L1 = Layer(Twice(x), hidden, inputs)
    out = Affine(L1, 2, hidden, tag=output)
    ce = CEWithSM(y, out.P)
    CriterionNodes = (ce)
]
"""


def described(folder, network, macros=MACROS):
    """The keys of a command with an NDL builder."""
    (folder / "macros.ndl").write_text(macros)
    (folder / "network.ndl").write_bytes(b"\xef\xbb\xbf" + network.replace("\n", "\r\n").encode())
    return "bias = 0.5\nNDLNetworkBuilder = [ ndlMacros = macros.ndl ; networkDescription = network.ndl ]"


def attempt(folder, keys):
    (folder / "c.cntk").write_text(f"command = c\nmakeMode = false\nc = [\n{keys}\n]\n")
    return run("cntk-train", "configFile=c.cntk", cwd=folder)


def saved(folder, keys, name="built.model"):
    finished = attempt(folder, f"action = edit ; {keys}")
    assert finished.returncode == 0, finished.stderr
    assert "WARNING" not in finished.stderr
    return Built.at(folder / name)


def built(folder, keys):
    return saved(folder, f"outputModelPath = built.model\n{keys}")


def edited(folder, script):
    (folder / "edit.mel").write_text(script)
    return saved(folder, "editPath = edit.mel ; ndlMacros = macros.ndl ; bias = 1 ; new = new.model", "new.model")


def hidden(weights, x):
    return np.tanh(2 * x @ weights["L1.A.W"].T + 0.5)


def test_macros_sections_and_names(tmp_path, draw):
    model = built(tmp_path, described(tmp_path, NETWORK))
    x, weights = draw(5, 3), model.weights()
    assert_close(
        results(model.path, write_ctf(tmp_path / "x.ctf", x=[x])), [hidden(weights, x) @ weights["out.W"].T + 0.5]
    )
    assert_close(model("L1.Layer", x=[x])["L1.Layer"], [hidden(weights, x)])


def test_a_network_inside_the_config_with_a_recurrence(tmp_path, draw):
    model = built(
        tmp_path,
        """NDLNetworkBuilder = [ run = net ; net = [
            x = Input(2)
            before = Delay(2, sum, delayTime=2, defaultHiddenActivity=1)
            sum = Plus(Scale(Const(0.5), before), x)
            part.rows[0] = RowSlice(1, 1, sum)
            z = part.rows[0]
        ] ]""",
    )
    x = draw(5, 2)
    sums = [1, 1]
    for frame in x[:, 1]:
        sums.append(sums[-2] / 2 + frame)
    assert_close(model(x=[x]), [sums[2:]])


def test_both_forms_of_convolution_agree(tmp_path, draw):
    network = """
        x = ImageInput(6, 5, 2, imageLayout="cudnn") ; W = Parameter(4, 18) ; two = 2
        old = MaxPooling(Convolution(W, x, 3, 3, 4, 1, 1, zeroPadding=true, imageLayout=cudnn),
                         2, 2, 2, 2, imageLayout=cudnn)
        c = Convolution(W, x, {3, 3, two}, mapCount=4, stride={1, 1, two}, autoPadding={true, true, false})
        new = Pooling(c, "max", {two, two, 1}, stride={2, 2, 1}, autoPadding=false)
        legacy = AveragePooling(Convolution(W, ImageInput(6, 5, 2), 3, 3, 4, 1, 1), 2, 2, 1, 1)"""
    model = built(tmp_path, described(tmp_path, network))
    found = model("old", "new", x=[[draw(2, 5, 6)]])
    assert found["old"][0].shape == (1, 4, 2, 3)
    assert_close(found["old"], found["new"])
    assert json.loads(convert(model.path, "--info", "--json", "--node", "legacy").stdout)["outputs"][0]["shape"][
        -3:
    ] == [2, 3, 4]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("z = Sigmiod(x)", "the operation 'Sigmiod' is not supported; the nearest are 'Sigmoid'"),
        ("z = Tanh(ex)", "there is no node 'ex'; the nearest names are 'x'"),
        ("z = Parameter(many, 3)", "shape: expected a whole number, found 'many'"),
        ("z = Layer(x, 2)", "Layer (x, rows, cols) takes 3 operands, not 2"),
        ("z = Times(Parameter(2, 4), x)", "the operands' dimensions are [2 x 4], [3]"),
        ("z = Plus(x, z)", "'z' is defined in terms of itself"),
        ("X = Input(1)", "'X' is already defined at network.ndl:1"),
        ("z = Tanh(x", "expected a value, found the end of the file"),
        ("z = Input($size$)", "$size$ is not defined"),
        ("F(y) = Tanh(F(y)) ; z = F(x)", "this recursion does not end"),
        ("z = SEWithSM(x, x, x)", "the operation 'SequenceWithSoftmax' is not supported"),
    ],
)
def test_a_mistake_in_ndl_names_its_line(tmp_path, line, message):
    finished = attempt(tmp_path, "action = edit ; outputModelPath = m\n" + described(tmp_path, f"x = Input(3)\n{line}"))
    assert finished.returncode == 1
    assert "cntk-train: network.ndl:2: " in finished.stderr
    assert message in finished.stderr


def test_an_idle_option_or_key_gets_a_warning(tmp_path):
    keys = "action = edit ; outputModelPath = m\n" + described(tmp_path, "W = Parameter(2, 2, initValueScales=2)")
    assert (
        "network.ndl:1: the option initValueScales has no effect here; the nearest known key is 'initValueScale'"
        in attempt(tmp_path, keys).stderr
    )
    keys = (
        f"action = edit ; outputModelPath = m\nSimpleNetworkBuilder = [ layerSizes = 2:2 ; needPriors = true\n{PLAIN} ]"
    )
    assert (
        "c.cntk:5: needPriors = 'true': this key has no effect here; the nearest known key is 'needPrior'"
        in attempt(tmp_path, keys).stderr
    )


def test_mel_inserts_a_layer(tmp_path, draw):
    base = built(tmp_path, described(tmp_path, NETWORK))
    model = edited(
        tmp_path,
        """m = LoadModel("built.model", format="cntk")
        SetDefaultModel(m)
        size = 4
        L2 = Layer(L1.Layer, size, size)
        SetInput(OUT.*T, 1, L2.Layer)
        SetPropertyForSubTree(L1.Layer, needGradient, false)
        Rename(out.*, top.*)
        Remove(ce)
        error = SE(y, top.P, tag=criterion)
        SaveModel(m, "$new$")
        Dump(m, dump.txt)""",
    )
    x, old, new = draw(5, 3), base.weights(), model.weights()
    expected = np.tanh(hidden(old, x) @ new["L2.A.W"].T + 1) @ old["out.W"].T + 0.5
    assert_close(model("top.P", x=[x])["top.P"], [expected])
    dump = (tmp_path / "dump.txt").read_text()
    assert (dump.count("NeedsGradient=true"), dump.count("NeedsGradient=false"), dump.count("ce=")) == (4, 2, 0)


def test_mel_copies_between_models(tmp_path, draw):
    base = built(tmp_path, described(tmp_path, NETWORK))
    (tmp_path / "bias.txt").write_text("7\n8\n")
    model = edited(
        tmp_path,
        """LoadModelWithName(old, built.model)
        fresh = [ x = Input(3) ; out = Affine(x, 2, 4) ]
        CopySubTree(old.L1.Layer, fresh, "kept.")
        SetDefaultModel(fresh)
        SetInputs(kept.L1.A.T, kept.L1.A.W, x)
        Delete(kept.x, kept.unnamed*)
        Copy(old.out.W, fresh.out.W, copy=value)
        SetInput(out.T, 1, kept.L1.Layer)
        ReviseParameter(out.B, bias.txt)
        SetProperty(out.P, output, true)
        SaveDefaultModel($new$)""",
    )
    x, weights = draw(5, 3), base.weights()
    assert_close(
        results(model.path, write_ctf(tmp_path / "x.ctf", x=[x])),
        [hidden(weights, x / 2) @ weights["out.W"].T + [7, 8]],
    )


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("SetInput(out.Q, 0, x)", "there is no node 'out.Q'; the nearest names are 'out.B'"),
        ("SetInput(out.T, 2, x)", "'out.T' has 2 inputs"),
        ("Remove(out.W) ; SaveDefaultModel(new.model)", "'out.T' still reads 'out.W', which is not in the model"),
        ("ce = Tanh(x)", "the model already has a node 'ce'"),
        ("Shrink(x)", "there is no command 'Shrink'"),
        ("LoadModel(absent.model)", "there is no model 'absent.model'"),
    ],
)
def test_a_mistake_in_mel_names_its_line_and_saves_nothing(tmp_path, lines, message):
    built(tmp_path, described(tmp_path, NETWORK))
    (tmp_path / "edit.mel").write_text(f"LoadModel(built.model)\n{lines}")
    finished = attempt(tmp_path, "action = edit ; editPath = edit.mel")
    assert finished.returncode == 1
    assert f"edit.mel:2: {message}" in finished.stderr
    assert not (tmp_path / "new.model").exists()


PLAIN = "trainingCriterion = CrossEntropyWithSoftmax ; evalCriterion = ErrorPrediction ; initValueScale = 20"
CLASSES = (
    "trainingCriterion = classCrossEntropyWithSoftmax ; evalCriterion = classCrossEntropyWithSoftmax ; nbrClass = 2"
)
NOISE = "trainingCriterion = noiseContrastiveEstimation ; evalCriterion = noiseContrastiveEstimation ; noise_number = 1"


def simple(folder, keys):
    return built(folder, f"SimpleNetworkBuilder = [\n{keys}\n]")


def test_a_simple_feed_forward_network(tmp_path, draw):
    model = simple(
        tmp_path, f"layerSizes = 3:4*2:2 ; layerTypes = Tanh:RectifiedLinear ; addDropoutNodes = true\n{PLAIN}"
    )
    x, w = draw(5, 3), model.weights()
    z = np.maximum(np.tanh(x @ w["W0"].T) @ w["W1"].T, 0) @ w["W2"].T
    found = model("HLast", "posteriorprob", features=[x])
    assert_close(found["HLast"], [z])
    assert_close(found["posteriorprob"], [np.exp(log_softmax(z))])


def test_a_simple_lstm(tmp_path, draw):
    model = simple(
        tmp_path, f"rnnType = LSTM ; layerSizes = 6:2:3:2 ; lookupTableOrder = 2 ; forgetGateInitVal = 1\n{PLAIN}"
    )
    frames, w = draw(5, 6), model.weights()
    h, c, expected = np.full(3, 0.1), np.full(3, 0.1), []
    for x in (frames.reshape(5, 2, 3) @ w["E0"].T).reshape(5, 4):
        drive = {part: w[f"WX{part}0"] @ x + w[f"WH{part}0"] @ h for part in "IFOC"}
        c = sigmoid(drive["F"] + 1 + w["WCF0"][:, 0] * c) * c + sigmoid(drive["I"] - 1 + w["WCI0"][:, 0] * c) * np.tanh(
            drive["C"]
        )
        h = sigmoid(drive["O"] - 1 + w["WCO0"][:, 0] * c) * np.tanh(c)
        expected.append(w["W2"] @ h)
    assert_close(model("outputs", features=[frames])["outputs"], [np.array(expected)])


@pytest.mark.parametrize(
    "keys",
    [
        f"rnnType = SIMPLERNN ; recurrentLayer = 1 ; {PLAIN}",
        f"rnnType = NPLM ; recurrentLayer = 1:2 ; {PLAIN}",
        f"rnnType = LBLM ; maOrder = 2 ; recurrentLayer = 2 ; {PLAIN}",
        f"applyMeanVarNorm = true ; needPrior = true ; {PLAIN}",
        f"rnnType = CLASSLM ; recurrentLayer = 1 ; {CLASSES}",
        f"rnnType = CLASSLSTM ; lookupTableOrder = 1 ; {CLASSES}",
        f"rnnType = CLSTM ; lookupTableOrder = 1 ; auxFeatDim = 1 ; {CLASSES}",
        f"rnnType = NCELSTM ; lookupTableOrder = 1 ; directConnect = 1 ; {NOISE}",
    ],
)
def test_each_simple_network_learns_to_count(tmp_path, keys):
    def label(word):
        if CLASSES in keys:
            return [word, word // 2, word // 2 * 2, word // 2 * 2 + 2]
        return [word, np.log(0.25), (word + 1) % 4, -np.log(0.25)] if NOISE in keys else np.eye(4)[word]

    words = [(start + np.arange(6)) % 4 for start in range(4)]
    write_ctf(
        tmp_path / "data.ctf",
        features=[np.eye(4)[sentence] for sentence in words],
        labels=[[label((word + 1) % 4) for word in sentence] for sentence in words],
        binaryFeature=[np.ones((6, 1))] * 4,
    )
    streams = " ; ".join(
        f"{name} = [ dim = {size} ; format = dense ]"
        for name, size in [("features", 4), ("labels", 4), ("binaryFeature", 1)]
    )
    finished = attempt(
        tmp_path,
        f"""action = trainRNN ; modelPath = m
        SimpleNetworkBuilder = [ initValueScale = 20 ; layerSizes = 4:8:8:4 ; {keys} ]
        SGD = [ maxEpochs = 5 ; epochSize = 2400 ; minibatchSize = 24 ; learningRatesPerSample = 0.01 ]
        reader = [ readerType = CNTKTextFormatReader ; file = data.ctf ; input = [ {streams} ] ]""",
    )
    assert finished.returncode == 0, finished.stderr
    losses = [float(line.split(" = ")[1].split()[0]) for line in finished.stderr.splitlines() if "[Training]" in line]
    assert losses[-1] < 0.3
