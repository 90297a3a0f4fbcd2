"""The benchmark's networks, written once for every framework. CNTK's Python 3.6 imports this too."""

import time
from typing import Any, Callable, Dict, List, NamedTuple, Tuple

import numpy as np

# The sizes of CNTK's ATIS taggers, and the mean length of a sentence in their test set.
WORDS, EMBEDDING, HIDDEN, TAGS, LENGTH = 943, 150, 300, 129, 12


class Weights:
    """Seeded, so that every framework draws the same numbers."""

    def __init__(self) -> None:
        self.random = np.random.RandomState(1)

    def normal(self, *shape: int, fan_in: int = 100) -> Any:
        return (self.random.randn(*shape) / np.sqrt(fan_in)).astype(np.float32)

    def statistics(self, channels: int) -> List[Any]:
        """Scale, bias, mean and variance."""
        return [self.normal(channels) + 1, self.normal(channels), self.normal(channels), self.normal(channels) + 1]

    def lstm(self, inputs: int, hidden: int) -> List[Any]:
        """Input weights, state weights and bias, with the gates in the order input, forget, candidate, output."""
        return [
            self.normal(4 * hidden, inputs, fan_in=inputs),
            self.normal(4 * hidden, hidden, fan_in=hidden),
            self.normal(4 * hidden),
        ]


def resnet20(ops: Any, x: Any) -> Any:
    weights = Weights()

    def layer(x: Any, inputs: int, outputs: int, size: int, stride: int) -> Any:
        kernel = weights.normal(outputs, inputs, size, size, fan_in=inputs * size * size)
        return ops.batch_norm(ops.conv(x, kernel, stride), *weights.statistics(outputs))

    x, inputs = ops.relu(layer(x, 3, 16, 3, 1)), 16
    for outputs in [16] * 3 + [32] * 3 + [64] * 3:
        stride = outputs // inputs
        branch = layer(ops.relu(layer(x, inputs, outputs, 3, stride)), outputs, outputs, 3, 1)
        x = ops.relu(ops.add(branch, x if stride == 1 else layer(x, inputs, outputs, 1, stride)))
        inputs = outputs
    return ops.dense(ops.global_mean(x), weights.normal(64, 10), weights.normal(10))


def tagger(ops: Any, words: Any, directions: int) -> Any:
    weights = Weights()
    x = ops.embed(words, weights.normal(WORDS, EMBEDDING, fan_in=1))
    x = ops.lstm(x, [weights.lstm(EMBEDDING, HIDDEN // directions) for _ in range(directions)])
    return ops.dense(x, weights.normal(HIDDEN, TAGS), weights.normal(TAGS))


class Workload(NamedTuple):
    build: Callable[[Any, Any], Any]
    reads_words: bool
    cpu_batches: Tuple[int, ...]
    gpu_batches: Tuple[int, ...]

    def inputs(self, batch: int) -> Any:
        """Images, or word numbers. Sentences have one length, so that no peer pays for padding."""
        random = np.random.RandomState(2)
        if self.reads_words:
            return random.randint(WORDS, size=(batch, LENGTH)).astype(np.int64)
        return random.randn(batch, 3, 32, 32).astype(np.float32)


WORKLOADS: Dict[str, Workload] = {
    "resnet20": Workload(resnet20, False, (1, 64), (1, 1024)),
    "tagger": Workload(lambda ops, x: tagger(ops, x, 1), True, (1, 256), (1, 1024)),
    "bidirectional-tagger": Workload(lambda ops, x: tagger(ops, x, 2), True, (1, 256), (1, 1024)),
}


def median_milliseconds(call: Callable[[], Any], seconds: float) -> float:
    """As `cntk-eval --bench` times: a warm-up of a fifth of the time, and then at least five calls."""
    times: List[float] = []
    for duration in (seconds / 5, seconds):
        times = []
        end = time.perf_counter() + duration
        while len(times) < 5 or time.perf_counter() < end:
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
    return float(np.median(times)) * 1000
