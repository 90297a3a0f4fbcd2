"""Compares results, gradients and ONNX exports with CNTK 2.7 on seeded random graphs. Run it with CNTK's Python:

    random_graphs.py OUR_PYTHON BUILD FIRST_SEED COUNT FOLDER

Each graph that differs is left in the folder as a case. Graphs that CNTK itself can't run are not counted.
"""

import os
import random
import shutil
import subprocess
import sys

import cntk as C
import numpy as np
from graph_case import CASE, gradients, save
from recording import evaluate, record

SMOOTH = [
    C.tanh,
    C.sigmoid,
    C.relu,
    C.abs,
    C.negate,
    C.sin,
    C.cos,
    C.elu,
    C.softplus,
    C.softsign,
    C.leaky_relu,
    C.selu,
    C.square,
    C.atan,
    C.asinh,
    C.softmax,
    C.log_softmax,
    lambda x: x * C.hardmax(x + np.linspace(0, 0.01, np.prod(x.shape), dtype=x.dtype).reshape(x.shape)),
    C.stop_gradient,
    lambda x: C.dropout(x, 0.3),
    lambda x: C.exp(C.tanh(x)),
    lambda x: C.log(C.abs(x) + 0.5),
    lambda x: C.sqrt(C.abs(x) + 0.1),
    lambda x: C.reciprocal(C.abs(x) + 1),
    lambda x: C.clip(x, -0.4, 0.7),
    lambda x: C.hard_sigmoid(x, 0.3, 0.4),
]
BINARY = [C.plus, C.minus, C.element_times, C.log_add_exp, C.element_max, C.element_min]
REDUCTIONS = [C.reduce_sum, C.reduce_mean, C.reduce_max, C.reduce_min, C.reduce_log_sum_exp, C.reduce_l1, C.reduce_prod]
# Beyond these, CNTK's own writer of the old format fails, or writes what it can't read.
LEGACY_OPERATIONS = set(
    [
        "Abs",
        "BatchNormalization",
        "Clip",
        "Combine",
        "Convolution",
        "Cos",
        "CosDistance",
        "Dropout",
        "ElementTimes",
        "Equal",
        "Exp",
        "Floor",
        "FutureValue",
        "GatherPacked",
        "Greater",
        "Less",
        "Log",
        "LogPlus",
        "Minus",
        "Negate",
        "NoOp",
        "PackedIndex",
        "PastValue",
        "Plus",
        "Pooling",
        "ReLU",
        "Reciprocal",
        "ReconcileDynamicAxis",
        "ReduceElements",
        "Reshape",
        "ScatterPacked",
        "Select",
        "Sin",
        "Slice",
        "Softmax",
        "Splice",
        "Sqrt",
        "Squeeze",
        "StableSigmoid",
        "StopGradient",
        "Tanh",
        "Times",
        "TransposeAxes",
        "TransposeTimes",
        "Where",
    ]
)


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = np.random.RandomState(seed)
        self.choose, self.between = self.random.choice, self.random.randint
        self.dtype = np.float64 if self.chance(0.1) else np.float32
        self.lengths = [self.between(1, 7) for _ in range(self.between(2, 4))]
        self.feeds = {}
        self.values = []

    def chance(self, probability):
        return self.random.random() < probability

    def array(self, shape):
        return np.asarray(np.round(self.numbers.randn(*shape), 3), self.dtype)

    def weights(self, *shape, inputs=()):
        scale = 0.6 / np.sqrt(np.prod(inputs))
        return C.parameter(init=np.asarray(self.array(shape) * scale, self.dtype), dtype=self.dtype)

    def new_input(self, shape, is_sequence, make=None, sparse=False):
        declare = C.sequence.input_variable if is_sequence else C.input_variable
        name = f"x{len(self.feeds)}"
        variable = declare(shape, dtype=self.dtype, is_sparse=sparse, needs_gradient=make is None, name=name)
        self.feeds[variable] = [
            (make or self.array)((length if is_sequence else 1, *shape)).astype(self.dtype) for length in self.lengths
        ]
        return variable

    def any_shape(self):
        return tuple(self.between(1, 7) for _ in range(self.choose([1, 1, 2, 3, 3, 4])))

    def broadcastable(self, shape):
        return tuple(1 if self.chance(0.3) else size for size in shape[self.between(0, len(shape)) :])

    def partner(self, x, shape):
        """Something of a shape that can meet `x`."""
        known = [
            value for value in self.values if value.shape == shape and set(value.dynamic_axes) <= set(x.dynamic_axes)
        ]
        if known and self.chance(0.7):
            return self.choose(known)
        on_input_axis = C.Axis.default_dynamic_axis() in x.dynamic_axes
        return self.new_input(shape, on_input_axis and self.chance(0.6)) if self.chance(0.4) else self.weights(*shape)

    def axis_of(self, x):
        return self.between(-len(x.shape), len(x.shape) - 1)

    def step_unary(self, x):
        return self.choose(SMOOTH)(x)

    def step_binary(self, x):
        operands = [x, self.partner(x, x.shape if self.chance(0.5) else self.broadcastable(x.shape))]
        self.random.shuffle(operands)
        return self.choose(BINARY)(*operands)

    def step_select(self, x):
        condition = self.new_input(self.broadcastable(x.shape), False)
        return C.element_select(C.greater(C.floor(condition), -1), x, self.partner(x, x.shape))

    def step_times(self, x):
        outputs = [self.between(1, 20) for _ in range(self.choose([1, 1, 2]))]
        inputs = x.shape[self.between(0, len(x.shape) - 1) :]
        return C.times(x, self.weights(*inputs, *outputs, inputs=inputs), output_rank=len(outputs))

    def step_other_products(self, x):
        if self.chance(0.3):
            return C.times_transpose(x, self.weights(self.between(1, 5), x.shape[-1]))
        if self.chance(0.3):
            return C.cosine_distance(x + 0.1, self.new_input(x.shape, len(x.dynamic_axes) == 2))
        return C.times(self.partner(x, (self.between(1, 4), x.shape[0])), x, output_rank=max(len(x.shape) - 1, 1))

    def step_embedding(self, x):
        size, is_sequence = self.between(2, 50), len(x.dynamic_axes) == 2
        if self.chance(0.5):
            words = self.new_input(
                (size,), is_sequence, lambda shape: np.eye(size)[self.numbers.randint(size, size=shape[0])], sparse=True
            )
            return x + C.times(words, self.weights(size, x.shape[-1]))
        indices = self.new_input((), is_sequence, lambda shape: self.numbers.randint(size, size=shape))
        table = self.weights(size, x.shape[-1])
        return x * (C.gather(table, indices) if self.chance(0.5) else C.times(C.one_hot(indices, size), table))

    def step_reduce(self, x):
        axes = self.random.sample(range(len(x.shape)), self.between(1, len(x.shape)))
        axis = self.choose([self.axis_of(x), axes, C.Axis.all_static_axes()])
        return self.choose(REDUCTIONS)(C.tanh(x), axis=axis, keepdims=self.chance(0.6))

    def step_normalize(self, x):
        if self.chance(0.3):
            return self.choose([C.softmax, C.log_softmax])(x, axis=self.axis_of(x))
        spatial = len(x.shape) == 3 and self.chance(0.7)
        shape = x.shape[:1] if spatial else x.shape
        statistics = C.constant(self.array(shape)), C.constant(np.abs(self.array(shape)) + 0.2)
        count = C.constant(1, dtype=self.dtype)
        return C.batch_normalization(
            x, self.weights(*shape), self.weights(*shape), *statistics, spatial, running_count=count
        )

    def step_rearrange(self, x):
        order = self.random.sample(range(len(x.shape)), len(x.shape))
        begin = self.between(0, len(x.shape) - 1)
        return self.choose([
            lambda: C.transpose(x, order),
            lambda: C.swapaxes(x, self.axis_of(x), self.axis_of(x)),
            lambda: C.reshape(x, [x.shape[axis] for axis in order]),
            lambda: C.reshape(x, -1, begin, self.between(begin + 1, len(x.shape))),
            lambda: C.expand_dims(x, self.axis_of(x)),
            lambda: C.squeeze(x),
        ])()  # fmt: skip

    def step_slice(self, x):
        axis = self.axis_of(x)
        begin = self.between(0, x.shape[axis] - 1)
        end = self.between(begin + 1, x.shape[axis])
        begin, end = (index - x.shape[axis] if self.chance(0.3) else index for index in (begin, end))
        return C.slice(x, axis, begin, end, self.choose([1, 1, 2, 3, -1, -2]))

    def step_splice(self, x):
        axis, shape = self.axis_of(x), list(x.shape)
        shape[axis] = self.between(1, 4)
        return C.splice(x, self.partner(x, tuple(shape)), *[C.tanh(x)][: self.between(0, 1)], axis=axis)

    def step_pad(self, x):
        amounts = [(self.between(0, min(size - 1, 2)), self.between(0, min(size - 1, 2))) for size in x.shape]
        return C.pad(x, amounts, self.between(0, 2), 0.5)

    def window(self, sizes):
        return ([self.between(1, min(size, 4)) for size in sizes], [self.choose([1, 1, 2, 2, 3]) for _ in sizes],
                [self.chance(0.6) for _ in sizes])  # fmt: skip

    def step_convolve(self, x):
        kernel, strides, padding = self.window(x.shape[1:])
        channels, maps = x.shape[0], self.between(1, 6)
        if self.chance(0.25):
            return C.convolution_transpose(
                self.weights(channels, maps, *kernel), x, [maps, *strides], auto_padding=[False, *padding]
            )
        return C.convolution(
            self.weights(maps, channels, *kernel), x, [channels, *strides], auto_padding=[False, *padding]
        )

    def step_pool(self, x):
        kernel, strides, padding = self.window(x.shape[1:])
        kind, rounds_up = self.choose([C.MAX_POOLING, C.AVG_POOLING]), self.chance(0.2) and not any(padding)
        if self.chance(0.2):
            return C.pooling(x, kind, C.cntk_py.NDShape.unknown().dimensions())
        # CNTK reads outside its input when a window lies wholly past the end.
        strides = list(map(min, strides, kernel)) if rounds_up else strides
        return C.pooling(x, kind, kernel, strides, [False, *padding], rounds_up, self.chance(0.3))

    def step_without_dynamic_axes(self, x):
        """Any steps on a parameter, or on a batch whose axis has become a static one."""
        unpacks = len(x.dynamic_axes) == 1 and self.chance(0.3)
        value = C.unpack_batch(x) if unpacks else self.weights(*self.any_shape())
        if unpacks:
            return C.to_batch(self.choose([C.softmax, C.hardmax, C.log_softmax, C.tanh])(value))
        steps = [self.step_unary] * 3 + [self.step_binary, self.step_times, self.step_reduce, self.step_normalize]
        steps += [self.step_rearrange, self.step_slice, self.step_splice, self.step_pad, self.step_compare]
        for _ in range(self.between(1, 3)):
            # CNTK pools such a tensor as if it had other sizes, and reads beyond it.
            value = self.choose(steps + [self.step_convolve] * (len(value.shape) > 1))(value)
            value = value if value.shape else C.reshape(value, 1)
        return x + C.times(value, self.weights(*value.shape, x.shape[-1], inputs=value.shape))

    def step_compare(self, x):
        other = self.partner(x, x.shape)
        return self.choose([
            lambda: C.squared_error(x, other),
            lambda: C.cosine_distance(x + 0.1, other + 0.2),
            lambda: C.cross_entropy_with_softmax(x, C.softmax(C.stop_gradient(other))),
            lambda: C.binary_cross_entropy(C.sigmoid(C.tanh(x)), C.sigmoid(C.stop_gradient(other))),
        ])()  # fmt: skip

    def step_delay(self, x):
        initial = self.choose([0.25, self.weights(*x.shape), None])
        initial = self.new_input(x.shape, False) if initial is None else initial
        return self.choose([C.sequence.past_value, C.sequence.future_value])(x, initial, self.between(1, 3))

    def step_summarize(self, x):
        summary = self.choose([C.sequence.first, C.sequence.last, C.sequence.reduce_sum, C.sequence.reduce_max])(x)
        return summary if self.chance(0.4) else x - C.sequence.broadcast_as(summary, x)

    def step_along_sequence(self, x):
        def flags(shape):
            return np.concatenate([[1], self.numbers.randint(2, size=shape[0] - 1)])

        condition = self.new_input((), True, flags)
        return self.choose([
            lambda: C.sequence.gather(x, condition),
            lambda: C.sequence.scatter(C.tanh(C.sequence.gather(x, condition)), condition),
            lambda: C.sequence.softmax(x),
            lambda: C.sequence.slice(x, *self.choose([(0, 2), (-2, 0)])),
            lambda: x * C.sequence.is_first(x) + C.sequence.is_last(x),
            lambda: C.to_sequence_like(C.sequence.unpack(x, 0.5, True) * 2, x),
            lambda: C.reduce_sum(C.sequence.unpack(x, 1, True), axis=0),
        ])()  # fmt: skip

    def step_convolve_along_sequence(self, x):
        kernel, strides, _ = self.window((min(self.lengths), *x.shape[1:]))
        weights = self.weights(self.between(1, 4), x.shape[0], *kernel)
        return C.convolution(
            weights, x, [x.shape[0], *strides], auto_padding=[False] + [self.chance(0.7)] * len(kernel), sequential=True
        )

    def step_layer_loop(self, x):
        size, seed = self.between(1, 20), self.between(1, 999)
        options = {"init": C.glorot_uniform(seed=seed), "enable_self_stabilization": self.chance(0.3)}
        with C.default_options(dtype=self.dtype):
            cell = self.choose([
                lambda: C.layers.LSTM(size, self.choose([None, size + 3]), use_peepholes=self.chance(0.5), **options),
                lambda: C.layers.GRU(size, **options),
                lambda: C.layers.RNNStep(size, **options),
            ])()  # fmt: skip
            wrap = self.choose([C.layers.Recurrence, C.layers.Recurrence, C.layers.Fold])
            return wrap(cell, go_backwards=self.chance(0.4), initial_state=self.choose([0, 0.1]))(x)

    def step_own_loop(self, x):
        """States of the operand's shape, with any steps between them."""
        delay = self.choose([C.sequence.past_value, C.sequence.future_value])
        states = [C.placeholder(x.shape, x.dynamic_axes) for _ in range(self.between(1, 2))]
        results = []
        for state in states:
            value = self.choose(BINARY)(delay(state, self.choose([0, 0.3]), self.choose([1, 1, 2])), x)
            for _ in range(self.between(0, 3)):
                step = self.choose(
                    [
                        self.step_unary,
                        self.step_binary,
                        self.step_reduce,
                        self.step_normalize,
                        self.step_rearrange,
                        self.step_times,
                        self.step_slice,
                        self.step_splice,
                    ]
                )
                value = step(value)
            value = (
                value
                if value.shape == x.shape
                else C.times(value, self.weights(*value.shape, *x.shape, inputs=value.shape), len(x.shape))
            )
            results.append(C.tanh(value + delay(self.choose(states))))
        whole = C.combine(results).replace_placeholders(
            {state: result.output for state, result in zip(states, results)}
        )
        return whole.outputs[0] + whole.outputs[-1]

    def graph(self):
        x = self.new_input(self.any_shape(), self.chance(0.7))
        steps = [getattr(self, name) for name in sorted(dir(self)) if name.startswith("step_")]
        needs_sequence = ("delay", "summarize", "sequence", "loop")
        for _ in range(self.between(3, 9)):
            x = x if x.shape else C.reshape(x, 1)
            self.values.append(x)
            step = self.choose(steps)
            if (len(x.dynamic_axes) < 2 and step.__name__.endswith(needs_sequence)) or (
                len(x.shape) < 2 and step.__name__.endswith(("convolve", "pool"))
            ):
                continue
            try:
                result = step(x)
            except (RuntimeError, ValueError):
                continue
            if len(result.shape) <= 4 and 0 < np.prod(result.shape) < 2000:
                x = C.combine([result]).output
        return C.plus(x, 0, name="y")


def operations_of(function):
    nodes = C.logging.graph.depth_first_search(function, lambda node: isinstance(node, C.Function), depth=-1)
    return {node.op_name for node in nodes if not node.is_block}


def record_all(generator, folder):
    """Leaves no case if CNTK has no result."""
    function = generator.graph()
    expected = evaluate(function, generator.feeds)
    if not all(result.size and np.isfinite(result).all() for result in expected):
        return
    operations = operations_of(function)
    record(folder, function, generator.feeds, generator.chance(0.5) and operations <= LEGACY_OPERATIONS, expected)
    function.save(os.path.join(folder, "trainable.cntk"))
    case = {"feeds": {x.name: generator.feeds[x] for x in function.arguments}, "results": expected}
    save(folder, case)
    # In training, the first draws other numbers than ours, and the second divides by the spread of very few.
    if not operations & {"Dropout", "BatchNormalization"}:
        wanted = {x.name or x.uid for x in function.parameters + function.arguments if x.needs_gradient}
        save(folder, dict(case, gradients=gradients(function, case["feeds"], wanted)))


def main():
    python, build, root = sys.argv[1], sys.argv[2], sys.argv[5]
    seed, wanted = int(sys.argv[3]), int(sys.argv[4])
    environment = {name: value for name, value in os.environ.items() if name != "LD_LIBRARY_PATH"}
    checker = subprocess.Popen(
        [python, os.path.join(os.path.dirname(__file__), "graph_case.py"), build],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        universal_newlines=True,
        env=dict(environment, PYTHONPATH=os.path.join(build, "python")),
    )
    compared = different = 0
    while compared < wanted:
        folder = os.path.join(root, f"seed-{seed}")
        # In a process of its own, because CNTK crashes on some graphs.
        if os.fork() == 0:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
            try:
                record_all(Generator(seed), folder)
            finally:
                os._exit(0)
        os.wait()
        difference = ""
        if os.path.exists(os.path.join(folder, CASE)):
            print(folder, file=checker.stdin, flush=True)
            difference = (checker.stdout.readline() or "the check crashed").strip()
            compared += 1
        if difference:
            print(f"seed {seed}: {difference}", flush=True)
            different += 1
        else:
            shutil.rmtree(folder, ignore_errors=True)
        seed += 1
    print(f"{different} of {compared} graphs differ; the last seed was {seed - 1}")
    return 1 if different else 0


if __name__ == "__main__":
    sys.exit(main())
