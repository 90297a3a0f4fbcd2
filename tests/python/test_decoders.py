"""KV caches, fed back and as states, beside ONNX Runtime's scores for whole sequences."""

import functools
import gc
from concurrent.futures import ThreadPoolExecutor

import cntk.onnxruntime as ours
import numpy as np
import onnx
import onnxruntime as theirs
import pytest
from cntk import onnx_backend
from cntk.streaming import Decoder
from conftest import ROOT, convert
from decoder_models import CACHES, FORMS, HEAD, KEY_HEADS, ROOM, WORDS, decoder, step

needs_gpu = pytest.mark.skipif("CUDAExecutionProvider" not in ours.get_available_providers(), reason="there is no GPU")
TOLERANCES = {"fp32": 2e-5, "fp16": 1e-2}
TEXTS = np.random.default_rng(1).integers(0, WORDS, (20, ROOM))


@functools.cache
def whole_scores(bits=0):
    return step(theirs.InferenceSession(decoder("Concat", bits)), TEXTS)[0]


class Setup:
    def __init__(self, device, precision, folder):
        self.device, self.precision, self.folder = device, precision, folder

    def path(self, form, bits=0):
        path = self.folder / f"{form}{bits}.onnx"
        path.write_bytes(decoder(form, bits))
        return path

    def session(self, path):
        provider = "CPUExecutionProvider" if self.device == "cpu" else "CUDAExecutionProvider"
        return ours.InferenceSession(path, providers=[(provider, {"precision": self.precision})])

    def streamed(self, path):
        return Decoder(path, self.device, self.precision)

    def check(self, found, expected):
        bound = TOLERANCES[self.precision] * np.abs(expected).max()
        np.testing.assert_allclose(found, expected, rtol=0, atol=bound, strict=True)

    def go_on(self, model, states, counts, texts=None, bits=0):
        """Gives each state the next tokens of its text."""
        parts = [
            (text, slice(len(state), len(state) + count))
            for text, state, count in zip(texts or range(len(states)), states, counts, strict=True)
        ]
        found = model.run({"input_ids": [TEXTS[part] for part in parts]}, states)["logits"]
        for scores, state, part in zip(found, states, parts, strict=True):
            self.check(scores, whole_scores(bits)[part])
            assert len(state) == part[1].stop


@pytest.fixture(
    params=[("cpu", "fp32"), *(pytest.param(("gpu", each), marks=needs_gpu) for each in TOLERANCES)], ids="-".join
)
def setup(request, tmp_path):
    return Setup(*request.param, tmp_path)


@pytest.mark.parametrize("form", FORMS)
def test_presents_fed_back_are_onnx_runtimes(setup, form):
    session, peer = setup.session(setup.path(form)), theirs.InferenceSession(decoder(form))
    length, pasts, expected, kept = 0, None, None, []
    for count in [250] + [1] * 12:
        tokens = TEXTS[:2, length : length + count]
        scores, pasts = step(session, tokens, length, pasts)
        expected = step(peer, tokens, length, expected)[1]
        setup.check(scores, whole_scores()[:2, length : length + count])
        length += count
        assert not any(present.flags.writeable for present in pasts)
        if length % 4 == 0:
            kept.append((pasts, expected))
    del session
    gc.collect()
    for found, wanted in kept:
        setup.check(np.array(found), np.array(wanted))


@pytest.mark.parametrize("form", FORMS)
def test_a_past_may_be_used_twice_copied_or_reordered(setup, form):
    session = setup.session(setup.path(form))
    pasts = step(session, TEXTS[:3, :9])[1]
    aside = step(session, TEXTS[3:6, :1], 9, pasts)[1]
    before = np.array(aside)
    for rows, given in [
        (slice(3), pasts),
        (slice(3), [np.array(each) for each in pasts]),
        ([2, 0, 0], [each[[2, 0, 0]] for each in pasts]),
        (slice(1), [each[:1] for each in pasts]),
        (slice(1, 3), [each[1:] for each in pasts]),
        (slice(3), [pasts[0].copy(), *pasts[1:]]),
    ]:
        setup.check(step(session, TEXTS[rows, 9:10], 9, given)[0], whole_scores()[rows, 9:10])
    np.testing.assert_array_equal(aside, before)


@pytest.mark.parametrize("form", ["Concat", "GroupQueryAttention"])
def test_a_past_may_be_cut_back(setup, form):
    session = setup.session(setup.path(form))
    pasts = step(session, np.hstack([TEXTS[:1, :6], TEXTS[1:2, :5]]))[1]
    pasts = [each[:, :, :6] for each in pasts]
    for length in range(6, 14):
        scores, pasts = step(session, TEXTS[:1, length : length + 1], length, pasts)
        setup.check(scores, whole_scores()[:1, length : length + 1])


def test_a_padded_batch_goes_on(setup):
    session, peer = setup.session(setup.path("Concat")), theirs.InferenceSession(decoder("Concat"))
    pasts = step(session, TEXTS[:2, :70])[1]
    mask = (np.arange(71) >= [[66], [0]]).astype(np.int64)
    feed = {"input_ids": TEXTS[:2, :1], "attention_mask": mask, "position_ids": mask.sum(1, keepdims=True) - 1}
    feed |= {f"past.{name}": past for name, past in zip(CACHES, pasts, strict=True)}
    setup.check(session.run(["logits"], feed)[0], peer.run(["logits"], feed)[0])


def test_the_onnx_backend_gives_presents_that_can_be_changed():
    feed = {"input_ids": TEXTS[:1, :1], "attention_mask": np.ones((1, 1), np.int64)}
    feed |= {f"past.{name}": np.zeros((1, KEY_HEADS, 0, HEAD), np.float32) for name in CACHES}
    results = onnx_backend.prepare(onnx.load_from_string(decoder("GroupQueryAttention"))).run(feed)
    assert all(result.flags.writeable for result in results)


def test_threads_generate_side_by_side(setup):
    session = setup.session(setup.path("Concat"))

    def generate(text):
        pasts = None
        for length in range(40):
            scores, pasts = step(session, TEXTS[text, None, length : length + 1], length, pasts)
            setup.check(scores[0, 0], whole_scores()[text, length])

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(generate, range(6)))


@pytest.mark.parametrize("form", FORMS)
def test_sequences_of_different_lengths_share_a_call(setup, form):
    model = setup.streamed(setup.path(form))
    assert (model.inputs, model.outputs) == (["input_ids"], ["logits"])
    states = [model.new_state() for _ in range(4)]
    setup.go_on(model, states, [3, 60, 60, 252])
    for counts in [[1] * 4] * 8 + [[2] * 4, [5, 1, 1, 7]]:
        setup.go_on(model, states, counts)


@pytest.mark.parametrize("bits", [0, 4, 8])
def test_any_number_of_sequences_and_any_weights(setup, bits):
    model = setup.streamed(setup.path("GroupQueryAttention", bits))
    states = [model.new_state() for _ in TEXTS]
    for count in (1, 2, 3, 7, 9, 16, 20):
        setup.go_on(model, states[:count], [1] * count, bits=bits)


@pytest.mark.parametrize("form", FORMS)
def test_a_state_is_copied_cut_back_and_saved(setup, form):
    path = setup.path(form)
    model = setup.streamed(path)
    state = model.new_state()
    setup.go_on(model, [state], [10])
    branch = state.copy()
    model.run({"input_ids": [TEXTS[5, :4]]}, [branch])
    setup.go_on(model, [state], [2])
    branch.truncate(7)
    setup.go_on(model, [branch, state], [1, 1], [0, 0])
    other = Decoder(path)
    setup.go_on(other, [other.new_state(state.save())], [3])
    setup.go_on(model, [model.new_state(branch.save()), model.new_state(model.new_state().save())], [1, 1])
    with pytest.raises(ValueError, match="13 tokens can't be cut back to 14"):
        state.truncate(14)
    with pytest.raises(ValueError, match="damaged"):
        model.new_state(state.save()[:-8])


@pytest.mark.parametrize("form", FORMS)
def test_a_failure_leaves_every_state_as_it_was(setup, form):
    model = setup.streamed(setup.path(form))
    states = [model.new_state(), model.new_state()]
    setup.go_on(model, states, [4, ROOM - 2])
    with pytest.raises(ValueError, match=f"{ROOM + 1} tokens"):
        model.run({"input_ids": [[1], [1, 2, 3]]}, states)
    with pytest.raises(ValueError, match=str(WORDS)):
        model.run({"input_ids": [[1], [WORDS]]}, states)
    for tokens in [[1], []], [1, 2]:
        with pytest.raises(ValueError, match="one or more tokens for each sequence"):
            model.run({"input_ids": tokens}, states)
    with pytest.raises(ValueError, match="the same state"):
        model.run({"input_ids": [[1], [1]]}, states[:1] * 2)
    setup.go_on(model, states, [2, 2])


def test_a_plan_keeps_the_cache(setup):
    plan = setup.folder / "decoder.plan"
    convert(setup.path("Concat"), "-o", plan, "--to", "plan", "--device", setup.device, "--precision", setup.precision)
    model = setup.streamed(plan)
    states = [model.new_state(), model.new_state()]
    setup.go_on(model, states, [5, 2])
    setup.go_on(model, states, [1, 1])


@pytest.mark.parametrize("form", FORMS)
def test_an_exported_decoder_has_the_same_scores(tmp_path, form):
    (tmp_path / "given.onnx").write_bytes(decoder(form))
    convert(tmp_path / "given.onnx", "-o", tmp_path / "native.model")
    convert(tmp_path / "native.model", "-o", tmp_path / "standard.onnx", "--to", "onnx")
    peer = theirs.InferenceSession(tmp_path / "standard.onnx")
    scores = step(peer, TEXTS[:2, 5:6], 5, step(peer, TEXTS[:2, :5])[1])[0]
    np.testing.assert_allclose(scores, whole_scores()[:2, 5:6], atol=1e-4)


def test_a_model_without_a_cache_is_refused():
    with pytest.raises(ValueError, match="no KV cache"):
        Decoder(ROOT / "samples/tagger/tagger.model")
