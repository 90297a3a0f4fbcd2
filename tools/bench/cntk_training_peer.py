"""Runs under CNTK 2.7: cntk_training_peer.py WORKLOAD DATA SAMPLES MINIBATCH EPOCHS THREADS.

Prints each epoch's time as the cntk program did. The loop is CNTK's own, so no minibatch waits for Python.
"""

import sys
import time
from typing import Any

import cntk
import numpy as np
from cntk import io, layers
from workloads import EMBEDDING, HIDDEN, TAGS, WORDS


def resnet20(x: Any) -> Any:
    def layer(x: Any, maps: int, size: int, stride: int) -> Any:
        convolved = layers.Convolution2D(size, maps, strides=stride, pad=size > 1, bias=False)(x)
        return layers.BatchNormalization(map_rank=1, normalization_time_constant=4096)(convolved)

    x = cntk.relu(layer(x, 16, 3, 1))
    for maps in [16] * 3 + [32] * 3 + [64] * 3:
        stride = maps // x.shape[0]
        branch = layer(cntk.relu(layer(x, maps, 3, stride)), maps, 3, 1)
        x = cntk.relu(branch + (x if stride == 1 else layer(x, maps, 1, stride)))
    return layers.Dense(10)(layers.AveragePooling((8, 8))(x))


def main() -> None:
    name, data = sys.argv[1:3]
    samples, minibatch, epochs, threads = map(int, sys.argv[3:])
    cntk.cntk_py.set_max_num_cputhreads(threads)
    momentum = cntk.momentum_schedule(0.9, minibatch_size=minibatch)
    if name == "tagger":
        x, y = (cntk.sequence.input_variable(size, is_sparse=True) for size in (WORDS, TAGS))
        # On a CPU, CNTK's FSAdaGrad takes no sparse gradient. That of a gather is dense.
        words = cntk.reshape(cntk.times(x, cntk.constant(np.arange(WORDS, dtype=np.float32)[:, None])), ())
        embedded = cntk.gather(cntk.parameter((WORDS, EMBEDDING), init=cntk.glorot_uniform()), words)
        z = layers.Dense(TAGS)(layers.Recurrence(layers.LSTM(HIDDEN))(embedded))
        streams = io.StreamDefs(x=io.StreamDef("S0", WORDS, True), y=io.StreamDef("S2", TAGS, True))
        rate = cntk.learning_parameter_schedule_per_sample(0.003)
        learner = cntk.fsadagrad(z.parameters, rate, momentum, gradient_clipping_threshold_per_sample=15)
    else:
        x, y = cntk.input_variable((3, 32, 32)), cntk.input_variable(10, is_sparse=True)
        z = resnet20(x)
        streams = io.StreamDefs(x=io.StreamDef("x", 3072), y=io.StreamDef("y", 10, True))
        rate = cntk.learning_parameter_schedule(0.1, minibatch_size=minibatch)
        learner = cntk.momentum_sgd(z.parameters, rate, momentum, l2_regularization_weight=0.0001)

    ends: list[float] = [time.perf_counter()]

    class Clock(cntk.cntk_py.ProgressWriter):
        def __init__(self) -> None:
            super().__init__(sys.maxsize, 0, sys.maxsize, 0, sys.maxsize, 0)
            self.__disown__()

        def on_write_training_summary(self, *_: Any) -> None:
            ends.append(time.perf_counter())
            print(f"epochTime={ends[-1] - ends[-2]}s", file=sys.stderr)

    criteria = cntk.cross_entropy_with_softmax(z, y), cntk.classification_error(z, y)
    source = io.MinibatchSource(io.CTFDeserializer(data, streams))
    cntk.training_session(
        cntk.Trainer(z, criteria, [learner], [Clock()]),
        source,
        minibatch,
        {x: source.streams.x, y: source.streams.y},
        progress_frequency=samples,
        max_samples=samples * epochs,
    ).train()


if __name__ == "__main__":
    main()
