"""The samples for CNTK's C++ and C# classes are one program. This is it in Python."""

import re

import cntk as C
import pytest
from conftest import ROOT

DATA = ROOT / "samples/configs/data"


def losses_in_python():
    def project(x, outputs, seed):
        return C.times(x, C.parameter((C.InferredDimension, outputs), C.glorot_uniform(1, 1, 0, seed)))

    words, tags = (C.sequence.input_variable(size, is_sparse=True) for size in (17, 4))
    state = C.tanh(project(words, 24, 1) + project(C.placeholder(24, words.dynamic_axes), 24, 2))
    state.replace_placeholder(C.sequence.past_value(state))
    scores = project(state, 4, 3) + C.parameter(4, 0)
    learner = C.adam(scores.parameters, C.learning_parameter_schedule_per_sample(0.02), 0.9, True, 0.999)
    trainer = C.Trainer(scores, C.cross_entropy_with_softmax(scores, tags), [learner])
    streams = C.io.StreamDefs(words=C.io.StreamDef("words", 17, True), tags=C.io.StreamDef("tags", 4, True))
    source = C.io.MinibatchSource(C.io.CTFDeserializer(DATA / "requests.train.ctf", streams))
    for _ in range(100):
        trainer.train_minibatch(source.next_minibatch(64, {words: source.streams.words, tags: source.streams.tags}))
        yield trainer.previous_minibatch_loss_average


def check_output(printed):
    losses = [float(number) for number in re.findall(r"loss (\S+)", printed)]
    assert losses == pytest.approx(list(losses_in_python())[19::20], abs=2e-6)
    assert printed.endswith("tags: 0 0 1 0 2\n")
