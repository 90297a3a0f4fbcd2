"""Models that are built by the same lines under CNTK 2.7 and under this package.

Run under CNTK, it records their parameters, outputs and gradients: python_models.py tests/fixtures/python-models.npz
"""

import sys

import cntk as C
import numpy as np
from cntk import layers as L

LENGTHS = (5, 3, 6)


def samples(*shape):
    return C.input_variable(shape, needs_gradient=True)


def frames(*shape, axis="time"):
    return C.sequence.input_variable(shape, needs_gradient=True, sequence_axis=C.Axis(axis))


def two_ways():
    backwards = L.Recurrence(L.GRU(3), go_backwards=True, initial_state=0.2)
    return L.Sequential([L.Dense(4), (L.Recurrence(L.RNNStep(2)), backwards), C.splice, L.LayerNormalization()])


def decoder(**span):
    attend, step, encoded = L.AttentionModel(3, **span), L.LSTM(4), L.Recurrence(L.GRU(2))(frames(3, axis="source"))

    @C.Function
    def decode(source, x):
        @C.Function
        def attending(dh, dc, x):
            return step(dh, dc, C.splice(x, C.reshape(attend(source, dh), -1)))

        return L.Recurrence(attending)(x)

    return decode(encoded, frames(2))


def from_encoder():
    h, c = L.Fold(L.LSTM(3), return_full_state=True)(frames(2, axis="source")).outputs
    return L.RecurrenceFrom(L.LSTM(3))(h, c, frames(4))


def by_hand():
    state = L.ForwardDeclaration()
    total = C.tanh(L.Dense(3)(frames(2)) + C.sequence.past_value(state, 0.5) * 0.7)
    state.resolve_to(total)
    return total


def out_of_order():
    dense = L.Dense(3)
    return C.Function(lambda a, b: dense(b) - a)(samples(3), samples(2))


def chosen_frames():
    x = frames(2)
    keeps = C.greater(x[0], -1)
    return C.sequence.scatter(C.sequence.softmax(C.sequence.gather(x, keeps)), keeps)


def with_labels(criterion, *shape, **options):
    return criterion(samples(*shape), C.softmax(C.stop_gradient(samples(*shape)), axis=options.get("axis")), **options)


MODELS = {
    "dense": lambda: L.For(range(2), lambda i: L.Dense((2, 3 + i), C.tanh))(samples(2, 3)),
    "dense_ranks": lambda: (L.Dense(4, map_rank=1) >> L.Dense(2, input_rank=1, bias=False))(samples(2, 3, 2)),
    "residual": lambda: L.Sequential([L.ResNetBlock(L.Dense(3)), L.SequentialClique([L.Dense(3), L.Stabilizer()])])(
        samples(3)
    ),
    "image": lambda: L.Sequential(
        [
            L.Convolution2D(3, 4, C.relu, pad=True, strides=2),
            L.BatchNormalization(1),
            L.MaxPooling((2, 2), 2, pad=True),
            L.Convolution((1, 2), 3),
            L.GlobalAveragePooling(),
        ]
    )(samples(2, 9, 10)),
    "no_channels": lambda: L.Convolution((2, 3), reduction_rank=0, pad=(True, False))(samples(4, 5)),
    "volume": lambda: (L.Convolution3D(2, 2) >> L.AveragePooling((2, 2, 1), pad=True))(samples(2, 3, 4, 3)),
    "transposed": lambda: L.ConvolutionTranspose2D(3, 2, pad=True, strides=2, output_shape=(8, 6))(samples(3, 4, 3)),
    "inferred_channels": lambda: C.convolution(C.parameter((2, C.InferredDimension, 3, 3)), samples(3, 4, 4)),
    "spliced_frames": lambda: L.Convolution(3, 4, sequential=True)(frames(2)),
    "sequential_convolution": lambda: L.SequentialConvolution((3, 2), 2, pad=True)(frames(2, 3)),
    "response_normalization": lambda: C.local_response_normalization(samples(6, 2, 2), 1, 1.0, 0.3, 0.75),
    "space_and_depth": lambda: C.space_to_depth(C.depth_to_space(samples(8, 2, 3), 2) * C.parameter((2, 4, 6)), 2),
    "lstm": lambda: L.Recurrence(L.LSTM(3, 4, use_peepholes=True, enable_self_stabilization=True))(frames(2)),
    "two_ways": lambda: two_ways()(frames(3)),
    "fold": lambda: L.Fold(C.element_max, initial_state=-9)(L.Embedding(3)(frames(4))),
    "from_encoder": from_encoder,
    "by_hand": by_hand,
    "attention": decoder,
    "attention_window": lambda: decoder(attention_span=4, attention_axis=-3),
    "unfold": lambda: L.UnfoldFrom(L.Dense(2, C.tanh), length_increase=2)(samples(2), C.stop_gradient(frames(1))),
    "delays": lambda: (L.Delay(-2, 0.5) >> (lambda x: C.sequence.slice(x, 1, -1)))(frames(2)),
    "chosen_frames": chosen_frames,
    "out_of_order": out_of_order,
    "indexing": lambda: C.flatten(C.transpose(samples(3, 4, 5)[1:, [0, 2], -2], (2, 0, 1)), 2),
    "activations": lambda: C.selu(C.softplus(samples(9), 3) - 1) + C.hard_sigmoid(C.leaky_relu(samples(9)), 0.6, 0.5),
    "reductions": lambda: C.reduce_l2(C.mean_variance_normalization(samples(2, 3, 4)), (0, 2), keepdims=False),
    "cross_entropy": lambda: with_labels(C.cross_entropy_with_softmax, 5),
    "cross_entropy_by_pixel": lambda: with_labels(C.cross_entropy_with_softmax, 3, 2, 2, axis=0),
    "binary_cross_entropy": lambda: with_labels(lambda x, y: C.binary_cross_entropy(C.sigmoid(x), y), 3),
    "hierarchical_softmax": lambda: C.hierarchical_softmax_layer(samples(3), C.constant(4), 9)[0],
}


def observe(name):
    """What a script can see of a model, as arrays. Sequences are joined."""
    model = MODELS[name]()
    random = np.random.RandomState(1)
    for parameter in model.parameters:
        parameter.value = np.array(random.randn(*parameter.shape) * 0.5, np.float32)
    data = {}
    for argument in model.arguments:
        drawn = [random.randn(length, *argument.shape).astype(np.float32) for length in LENGTHS]
        data[argument] = drawn if len(argument.dynamic_axes) == 2 else np.array([each[0] for each in drawn])

    def joined(value):
        return np.concatenate(value) if isinstance(value, list) else value

    seen = {"parameters": np.array(str([(each.name, each.shape) for each in model.parameters]))}
    seen["output"] = joined(model.eval(data))
    wrt = list(model.parameters + model.arguments)
    state, outputs = model.forward(data, model.outputs, set(model.outputs))
    output = outputs[model.output]
    weights = [np.cos(each) for each in output] if isinstance(output, list) else np.cos(output)
    gradients = model.backward(state, {model.output: weights}, set(wrt))
    for index, variable in enumerate(wrt):
        seen["gradient" + str(index)] = joined(gradients[variable])
    return seen


if __name__ == "__main__":
    np.savez_compressed(
        sys.argv[1], **{name + "." + key: value for name in MODELS for key, value in observe(name).items()}
    )
