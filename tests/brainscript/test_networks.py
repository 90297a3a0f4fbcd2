"""BS.Network and BS.Seq2Seq."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from conftest import FIXTURES, ROOT, assert_close, convert, results, run, write_ctf
from onnx import TensorProto, helper, numpy_helper
from scripts import Built, edit, log_softmax, lstm_step


@pytest.fixture
def base(tmp_path):
    script = """x = Input {3} ; first = LinearLayer {4} ; second = LinearLayer {2}
        inner = { hidden = Tanh (first (x)) } ; z = second (inner.hidden) ; outputNodes = (z)"""
    return Built(tmp_path, script, "base.model")


def forward(weights, x, between=np.tanh):
    return between(x @ weights["first.W"].T) @ weights["second.W"].T


@pytest.mark.parametrize(
    ("parameters", "copies", "learnable"), [("learnable", 2, 2), ("constant", 2, 0), ("shared", 1, 1)]
)
def test_a_cloned_function(tmp_path, draw, base, parameters, copies, learnable):
    model = Built(
        tmp_path,
        f"""m = BS.Network.Load ('base.model')
        f = BS.Network.CloneFunction (m.x, {{ h = m.inner_hidden ; out = m.z }}, parameters='{parameters}')
        u = Input {{3}} ; z = f (u).out + f (-2 * u).out""",
    )
    u, weights = draw(5, 3), base.weights()
    assert_close(model(u=[u]), [forward(weights, u) + forward(weights, -2 * u)])
    assert len([name for name in model.weights() if name.endswith("first.W")]) == copies
    dump = run("cntk-train", "command=d", f"d={{action=dumpNode;modelPath={model.path};outputFile={tmp_path}/dump}}")
    assert dump.returncode == 0, dump.stderr
    assert (tmp_path / "dump").read_text().count("NeedsGradient=true") == 4 * learnable


@pytest.mark.parametrize(
    ("change", "between"),
    [
        ("ReplaceLinksToNode (m.inner_hidden, ReLU (m.inner_hidden.inputs[0]))", lambda x: np.maximum(x, 0)),
        ("ReplaceLinksToNamedNode ('inner.hidden', 3 * BS.Network.Node (m, 'inner.hidden'))", lambda x: 3 * np.tanh(x)),
    ],
)
def test_an_edit_keeps_names_and_tags(tmp_path, draw, base, change, between):
    script = (
        f"({{ m = BS.Network.Load ('base.model') ; e = BS.Network.Edit (m, BS.Network.Editing.{change}, None) }}.e)"
    )
    model = Built(tmp_path, script)
    x = draw(5, 3)
    assert_close(results(model.path, write_ctf(tmp_path / "x.ctf", x=[x])), [forward(base.weights(), x, between)])
    assert [port["name"] for port in json.loads(convert(model.path, "--info", "--json").stdout)["outputs"]] == ["z"]


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ("z = m.inner_hiden", "z: there is no node 'inner_hiden'; the nearest names are 'inner.hidden'"),
        (
            "z = BS.Network.CloneFunction (m.z, m.inner_hidden) (m.x)",
            "no output of the function depends on its input 'z'",
        ),
        ("z = BS.Network.CloneFunction (m.x, m.z) (Input {5})", "the operands' dimensions are [4 x 3], [5]"),
        ("z = BS.Network.Load ('build.cntk').z", "build.cntk: this is not a CNTK or ONNX model"),
    ],
)
def test_a_mistake_names_its_line(tmp_path, base, members, message):
    finished = edit(tmp_path, f"{{ m = BS.Network.Load ('{base.path}')\n{members} }}")
    assert finished.returncode == 1
    assert "build.cntk:5: " in finished.stderr
    assert message in finished.stderr


def test_loads_each_of_cntks_formats_and_a_plan(tmp_path):
    source, sentences = ROOT / "samples/tagger/tagger.model", ROOT / "samples/tagger/sentences.ctf"
    convert(source, "-o", tmp_path / "tagger.plan", "--to", "plan")
    old = FIXTURES / "cases/v1-tagger"
    for model, data in (
        (source, sentences),
        (tmp_path / "tagger.plan", sentences),
        (old / "model.cntk", old / "input.ctf"),
    ):
        assert_close(results(Built(tmp_path, f"(BS.Network.Load ('{model}'))").path, data), results(model, data))


def save_onnx(path, nodes, weights, shape):
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", *shape])],
        [helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)],
        [numpy_helper.from_array(value, name) for name, value in weights.items()],
    )
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path)
    return onnxruntime.InferenceSession(path)


def test_a_new_head_on_an_onnx_model(tmp_path, draw):
    node = helper.make_node
    nodes = [
        node("Conv", ["x", "w", "b"], ["c"], strides=[2, 1], pads=[1, 0, 2, 1]),
        node("BatchNormalization", ["c", "b", "b", "b", "variance"], ["n"], epsilon=0.01),
        node("LeakyRelu", ["n"], ["l"], alpha=0.2),
        node("Conv", ["l", "grouped"], ["g"], group=2, auto_pad="SAME_LOWER"),
        node("Mul", ["g", "l"], ["s"]),
        node("Concat", ["s", "l"], ["both"], axis=1),
        node("MaxPool", ["both"], ["p"], kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1),
        node("AveragePool", ["p"], ["a"], kernel_shape=[3, 3], pads=[1, 1, 1, 1]),
        node("Softmax", ["a"], ["soft"], axis=1),
        node("GlobalAveragePool", ["soft"], ["mean"]),
        node("Div", ["soft", "mean"], ["ratio"]),
        node("Transpose", ["ratio"], ["t"], perm=[0, 2, 3, 1]),
        node("ReduceMean", ["t"], ["r"], axes=[1], keepdims=0),
        node("Flatten", ["r"], ["/body/flat"]),
        node("Gemm", ["/body/flat", "head", "b"], ["y"], transB=1, alpha=0.5),
    ]
    weights = {
        "w": draw(4, 2, 3, 2),
        "b": draw(4),
        "variance": draw(4) ** 2,
        "grouped": draw(4, 2, 2, 2),
        "head": draw(4, 32),
    }
    session = save_onnx(tmp_path / "body.onnx", nodes, weights, [2, 9, 8])
    model = Built(
        tmp_path,
        """m = BS.Network.Load ('body.onnx') ; u = Input {8:9:2} ; head = LinearLayer {3}
        old = BS.Network.CloneFunction (m.x, { y = m.y ; flat = m._body_flat }) (u)
        y = old.y ; flat = old.flat ; z = head (flat)""",
    )
    x = draw(3, 2, 9, 8)
    found = model("y", "flat", "z", u=x[:, None])
    assert_close(found["y"], session.run(None, {"x": x})[0], 1e-4)
    assert_close(found["z"], [flat @ model.weights()["head.W"].T for flat in found["flat"]])


def test_an_onnx_operation_that_we_lack_matters_only_if_needed(tmp_path):
    nodes = [helper.make_node("Erf", ["x"], ["r"]), helper.make_node("ImageDecoder", ["r"], ["y"])]
    x, y = (helper.make_tensor_value_info(name, 1, ["N", 2]) for name in "xy")
    (tmp_path / "m.onnx").write_bytes(helper.make_model(helper.make_graph(nodes, "m", [x], [y])).SerializeToString())
    assert edit(tmp_path, "{ z = LinearLayer {3} (BS.Network.Load ('m.onnx').r) }").returncode == 0
    assert "ImageDecoder" in edit(tmp_path, "{ z = LinearLayer {3} (BS.Network.Load ('m.onnx').y) }").stderr


WORDS, SPAN = 5, 4
TRANSLATOR = f"""
    axis = DynamicAxis () ; source = Input {{3, dynamicAxis=axis}} ; target = Input {{{WORDS}}}
    embed = EmbeddingLayer {{3, initValueScale=4}} ; cell = BS.RNNs.LSTMBlock {{6, initValueScale=4}}
    out = LinearLayer {{{WORDS}, inputRank=1, initValueScale=2}}
    inputSequence = Pass (source) ; labelSequence = Pass (target)
    decoderHistoryHook = Pass (embed (labelSequence)) ; decoderHistoryFromOutput = Pass (embed (Hardmax (z)))
    beamSearchReorderHook = Pass (BS.Constants.OnesTensor (1:1))
    attend = BS.Seq2Seq.CreateAugmentWithFixedWindowAttentionHook (7, {SPAN}, target, {{ h = inputSequence }})
    before = BS.RNNs.PreviousHC ({{ h = state.h * beamSearchReorderHook ; c = state.c * beamSearchReorderHook }})
    context = attend (None, before)
    state = cell (BS.Loop.PreviousOrDefault (decoderHistoryHook), before, aux=context)
    z = out (state.h)"""


def decoder_step(weights, source, word, state):
    window = source[-SPAN:]
    energies = np.tanh(window @ weights["attend.Wkey"].T + weights["context.Wquery"] @ state[0]) @ weights["context.v"]
    history = np.zeros(3) if word is None else weights["embed.E"][:, word]
    state = lstm_step(weights, "cell", history, *state, aux=np.exp(log_softmax(energies)) @ window)
    return weights["out.W"] @ state[0], state


def beam_search(weights, source, steps, depth):
    beam = [(0.0, [None], (np.full(6, 0.1), np.full(6, 0.1)))]
    for _ in range(steps):
        extended = []
        for score, words, state in beam:
            z, after = decoder_step(weights, source, words[-1], state)
            extended += [(score + gain, [*words, word], after) for word, gain in enumerate(log_softmax(z))]
        beam = sorted(extended, key=lambda hypothesis: -hypothesis[0])[:depth]
    return beam[0][1][1:]


def test_attention_and_decoding(tmp_path, draw):
    model = Built(tmp_path, TRANSLATOR, "translator.model")
    weights = model.weights()
    sources = [5 * draw(length, 3) for length in (2, 6, 4, 1, 3, 5)]
    labels = [draw(length, WORDS).argmax(1) for length in (6, 3, 8, 7, 1, 9)]
    streams = {"source": sources, "target": [np.eye(WORDS)[words] for words in labels]}

    def taught(source, words):
        state = np.full(6, 0.1), np.full(6, 0.1)
        for word in [None, *words[:-1]]:
            z, state = decoder_step(weights, source, word, state)
            yield z

    assert_close(model(**streams), [np.array(list(taught(*pair))) for pair in zip(sources, labels, strict=True)])

    decoded = {}
    for depth, decoder in (
        (1, "GreedySequenceDecoderFrom (m)"),
        (1, "BeamSearchSequenceDecoderFrom (m, 1)"),
        (3, "BeamSearchSequenceDecoderFrom (m, 3)"),
    ):
        built = Built(tmp_path, f"(BS.Seq2Seq.{decoder.replace('(m', f'(BS.Network.Load ({str(model.path)!r})')})")
        found = built("network.decodeOut", **streams)["network.decodeOut"]
        decoded[depth] = [frames.reshape(-1, WORDS).argmax(1).tolist() for frames in found]
        assert decoded[depth] == [beam_search(weights, x, len(y), depth) for x, y in zip(sources, labels, strict=True)]
    assert decoded[1] != decoded[3]
