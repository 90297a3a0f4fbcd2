"""The benchmark's networks, written once for every framework. CNTK's Python 3.6 imports this too."""

import time
from functools import partial
from typing import Any, Callable, Dict, List, NamedTuple, Tuple

import numpy as np

# The sizes of CNTK's ATIS taggers, and the mean length of a sentence in their test set.
WORDS, EMBEDDING, HIDDEN, TAGS, LENGTH = 943, 150, 300, 129, 12
TOKENS = 128
# For training: the length of the LSTM's sentences, and the side and classes of each network's images.
STEPS = 32
IMAGES = {"resnet20": (32, 10), "resnet50": (224, 1000)}


class Weights:
    """Seeded, so that every framework draws the same numbers."""

    def __init__(self) -> None:
        self.random = np.random.RandomState(1)

    def normal(self, *shape: int, fan_in: int = 100) -> Any:
        return (self.random.randn(*shape) / np.sqrt(fan_in)).astype(np.float32)

    def statistics(self, channels: int) -> List[Any]:
        """Scale, bias, mean and variance."""
        return [self.normal(channels) + 1, self.normal(channels), self.normal(channels), self.normal(channels) + 1]

    def gates(self, count: int, inputs: int, hidden: int, states: int) -> List[Any]:
        """Input weights, state weights and bias. An LSTM's gates are input, forget, candidate and output; a GRU's are
        reset, update and candidate."""
        return [
            self.normal(count * hidden, inputs, fan_in=inputs),
            self.normal(count * hidden, states, fan_in=states),
            self.normal(count * hidden),
        ]


class Layers:
    """The layers that the networks share, with fresh weights for each call."""

    def __init__(self, ops: Any) -> None:
        self.ops, self.weights = ops, Weights()

    def conv(self, x: Any, inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> Any:
        kernel = self.weights.normal(outputs, inputs // groups, size, size, fan_in=inputs // groups * size * size)
        return self.ops.batch_norm(self.ops.conv(x, kernel, stride, groups), *self.weights.statistics(outputs))

    def dense(self, x: Any, inputs: int, outputs: int) -> Any:
        return self.ops.dense(x, self.weights.normal(inputs, outputs, fan_in=inputs), self.weights.normal(outputs))

    def layer_norm(self, x: Any, width: int) -> Any:
        return self.ops.layer_norm(x, *self.weights.statistics(width)[:2])


def resnet20(ops: Any, x: Any) -> Any:
    new = Layers(ops)
    x, inputs = ops.relu(new.conv(x, 3, 16, 3)), 16
    for outputs in [16] * 3 + [32] * 3 + [64] * 3:
        stride = outputs // inputs
        branch = new.conv(ops.relu(new.conv(x, inputs, outputs, 3, stride)), outputs, outputs, 3)
        x = ops.relu(ops.add(branch, x if stride == 1 else new.conv(x, inputs, outputs, 1, stride)))
        inputs = outputs
    return new.dense(ops.global_mean(x), 64, 10)


def resnet50(ops: Any, x: Any) -> Any:
    new = Layers(ops)
    x, inputs = ops.max_pool(ops.relu(new.conv(x, 3, 64, 7, 2)), 3), 64
    for width in [64] * 3 + [128] * 4 + [256] * 6 + [512] * 3:
        stride = 2 if inputs == 2 * width else 1
        branch = ops.relu(new.conv(ops.relu(new.conv(x, inputs, width, 1)), width, width, 3, stride))
        branch = new.conv(branch, width, 4 * width, 1)
        x = ops.relu(ops.add(branch, x if inputs == 4 * width else new.conv(x, inputs, 4 * width, 1, stride)))
        inputs = 4 * width
    return new.dense(ops.global_mean(x), 2048, 1000)


def mobilenet_v2(ops: Any, x: Any) -> Any:
    new = Layers(ops)
    x = ops.relu6(new.conv(ops.relu6(new.conv(x, 3, 32, 3, 2)), 32, 32, 3, groups=32))
    x, inputs = new.conv(x, 32, 16, 1), 16
    for outputs in [24] * 2 + [32] * 3 + [64] * 4 + [96] * 3 + [160] * 3 + [320]:
        wide, stride = 6 * inputs, 1 if outputs in (inputs, 96, 320) else 2
        branch = ops.relu6(new.conv(ops.relu6(new.conv(x, inputs, wide, 1)), wide, wide, 3, stride, wide))
        branch = new.conv(branch, wide, outputs, 1)
        x, inputs = ops.add(branch, x) if inputs == outputs else branch, outputs
    return new.dense(ops.global_mean(ops.relu6(new.conv(x, 320, 1280, 1))), 1280, 1000)


def unet(ops: Any, x: Any) -> Any:
    new = Layers(ops)

    def twice(x: Any, inputs: int, outputs: int) -> Any:
        return ops.relu(new.conv(ops.relu(new.conv(x, inputs, outputs, 3)), outputs, outputs, 3))

    def level(x: Any, inputs: int, width: int) -> Any:
        x = twice(x, inputs, width)
        if width == 256:
            return x
        inner = level(ops.max_pool(x, 2), width, 2 * width)
        enlarged = ops.enlarge(inner, new.weights.normal(2 * width, width, 2, 2, fan_in=2 * width))
        return twice(ops.join_channels(x, enlarged), 2 * width, width)

    return new.conv(level(x, 3, 32), 32, 2, 1)


def mlp(ops: Any, x: Any) -> Any:
    new = Layers(ops)
    return new.dense(ops.relu(new.dense(ops.relu(new.dense(x, 784, 200)), 200, 200)), 200, 10)


def tagger(ops: Any, words: Any, directions: int) -> Any:
    new, hidden = Layers(ops), HIDDEN // directions
    x = ops.embed(ops.time_first(words), new.weights.normal(WORDS, EMBEDDING, fan_in=1))
    x = ops.lstm(x, [new.weights.gates(4, EMBEDDING, hidden, hidden) for _ in range(directions)])
    return new.dense(ops.batch_first(x), HIDDEN, TAGS)


def gru_stack(ops: Any, x: Any) -> Any:
    new = Layers(ops)
    x = ops.time_first(x)
    for inputs in (40, 256, 256):
        x = ops.gru(x, *new.weights.gates(3, inputs, 256, 256))
    return new.dense(ops.batch_first(x), 256, 32)


def projected_lstm(ops: Any, x: Any, has_peepholes: bool) -> Any:
    weights = Weights()
    x = ops.time_first(x)
    for inputs in (80, 512, 512):
        gates, projection = weights.gates(4, inputs, 1024, 512), weights.normal(512, 1024, fan_in=1024)
        x = ops.projected_lstm(x, *gates, projection, weights.normal(3, 1024) if has_peepholes else None)
    return ops.batch_first(x)


def encoder(ops: Any, words: Any, layers: int, width: int) -> Any:
    new = Layers(ops)
    x = ops.shift(ops.embed(words, new.weights.normal(WORDS, width, fan_in=1)), new.weights.normal(TOKENS, width))
    x = new.layer_norm(x, width)
    for _ in range(layers):
        mixed = ops.attention(*[new.dense(x, width, width) for _ in range(3)], 12, width // 12)
        x = new.layer_norm(ops.add(new.dense(mixed, width, width), x), width)
        x = new.layer_norm(ops.add(new.dense(ops.gelu(new.dense(x, width, 4 * width)), 4 * width, width), x), width)
    return x


class Workload(NamedTuple):
    build: Callable[[Any, Any], Any]
    kind: str  # of input: "samples", "frames" or "words"
    sample: Tuple[int, ...]
    cpu_batches: Tuple[int, ...]
    gpu_batches: Tuple[int, ...]
    in_cntk: bool = False
    in_int8: bool = False

    def inputs(self, batch: int) -> Any:
        """Sequences have one length, so that no peer pays for padding."""
        random = np.random.RandomState(2)
        if self.kind == "words":
            return random.randint(WORDS, size=(batch, *self.sample)).astype(np.int64)
        return random.randn(batch, *self.sample).astype(np.float32)


# cuDNN has no peepholes, so the GPU's LSTM goes without them.
WORKLOADS: Dict[str, Workload] = {
    "resnet20": Workload(resnet20, "samples", (3, 32, 32), (1, 64), (1, 1024), in_cntk=True, in_int8=True),
    "resnet50": Workload(resnet50, "samples", (3, 224, 224), (1, 8), (1, 64), in_cntk=True, in_int8=True),
    "mobilenet": Workload(mobilenet_v2, "samples", (3, 224, 224), (1, 16), (1, 64)),
    "unet": Workload(unet, "samples", (3, 128, 128), (1, 8), (1, 64)),
    "mlp": Workload(mlp, "samples", (784,), (1, 1024), (1, 16384), in_cntk=True, in_int8=True),
    "tagger": Workload(partial(tagger, directions=1), "words", (LENGTH,), (1, 256), (1, 1024), in_cntk=True),
    "bidirectional-tagger": Workload(
        partial(tagger, directions=2), "words", (LENGTH,), (1, 256), (1, 1024), in_cntk=True
    ),
    "gru-stack": Workload(gru_stack, "frames", (50, 40), (1, 64), (1, 256)),
    "peephole-lstm": Workload(
        partial(projected_lstm, has_peepholes=True), "frames", (50, 80), (1, 16), (), in_cntk=True
    ),
    "projected-lstm": Workload(partial(projected_lstm, has_peepholes=False), "frames", (200, 80), (), (1, 32)),
    "minilm": Workload(partial(encoder, layers=6, width=384), "words", (TOKENS,), (1, 16), (1, 32), in_int8=True),
    "bert": Workload(partial(encoder, layers=12, width=768), "words", (TOKENS,), (1, 4), (1, 32), in_int8=True),
}


def median_milliseconds(
    call: Callable[[], Any], seconds: float, clock: Callable[[], float] = time.perf_counter
) -> float:
    """As `cntk-eval --bench` times: a warm-up of a fifth of the time, and then at least five calls."""
    times: List[float] = []
    for duration in (seconds / 5, seconds):
        times = []
        end = clock() + duration
        while len(times) < 5 or clock() < end:
            start = clock()
            call()
            times.append(clock() - start)
    return float(np.median(times)) * 1000
