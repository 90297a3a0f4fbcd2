"""Writes tests/fixtures with CNTK 2.7: make_fixtures.py FOLDER. Run it with CNTK's Python."""

import os
import sys

import cntk as C
import numpy as np
from cntk.ops.functions import UserFunction
from recording import record

RANDOM = np.random.RandomState(1)
LENGTHS = (4, 1, 6)


def draw(*shape):
    return np.round(RANDOM.randn(*shape), 2).astype(np.float32)


def weights(*shape):
    return C.parameter(init=draw(*shape) * 0.5)


def sequences(name, *shape, make=draw, lengths=LENGTHS, **options):
    variable = C.sequence.input_variable(shape, name=name, **options)
    return variable, {variable: [make(length, *shape) for length in lengths]}


def samples(name, *shape, make=draw):
    variable = C.input_variable(shape, name=name)
    return variable, {variable: [make(1, *shape) for _ in LENGTHS]}


def one_hot(length, size):
    return np.eye(size, dtype=np.float32)[RANDOM.randint(size, size=length)]


def running_sum():
    x, feeds = sequences("x", 2)
    return C.layers.Recurrence(C.plus)(x), feeds


def tagger():
    words, feeds = sequences("words", 40, make=one_hot, is_sparse=True)
    embedded = C.layers.Embedding(5, name="embedded")(words)
    forward = C.layers.Recurrence(C.layers.LSTM(4, 6, use_peepholes=True, enable_self_stabilization=True))(embedded)
    return C.layers.Dense(3)(
        C.splice(forward, C.layers.Recurrence(C.layers.GRU(3), go_backwards=True)(embedded))
    ), feeds


def looks_only_back():
    x, feeds = sequences("x", 3)
    window = C.splice(x, C.sequence.past_value(x, 0.5, 2))
    return C.layers.Recurrence(C.layers.GRU(3))(C.layers.Recurrence(C.layers.LSTM(4), initial_state=0.1)(window)), feeds


def image_network():
    x, feeds = samples("x", 3, 8, 6)
    y = C.convolution(weights(4, 3, 2, 2), x, auto_padding=[False, True, True])
    y = C.batch_normalization(
        y,
        weights(4),
        weights(4),
        C.constant(draw(4)),
        C.constant(np.abs(draw(4)) + 1),
        True,
        running_count=C.constant(1),
    )
    return C.times(C.pooling(C.relu(y), C.MAX_POOLING, (3, 3), (2, 2), [False, True, True]), weights(4, 4, 3, 5)), feeds


def permuted_axes():
    x, feeds = samples("x", 2, 3, 4)
    return C.transpose(x, (1, 2, 0)), feeds


def crop_with_found_offsets():
    x, feeds = samples("x", 1, 8, 8)
    small = C.pooling(
        C.convolution(weights(2, 1, 3, 3), x, auto_padding=[False, True, True]), C.MAX_POOLING, (2, 2), (2, 2)
    )
    return C.crop_automatic(
        C.convolution_transpose(weights(2, 1, 4, 4), small, (1, 2, 2), auto_padding=[False]), x
    ), feeds


def free_image_size():
    x = C.input_variable((2, C.FreeDimension, 5), name="x")
    y = C.convolution(weights(3, 2, 3, 3), x, (2, 3, 2), auto_padding=[False, True, True])
    return y, {x: [draw(1, 2, height, 5) for height in (9, 4, 8)]}


def attention():
    question, feeds = sequences("question", 3, sequence_axis=C.Axis("question"), lengths=(2, 5, 3))
    answer, more = sequences("answer", 3)
    encoded, model, cell = C.layers.Recurrence(C.layers.GRU(4))(question), C.layers.AttentionModel(3), C.layers.GRU(4)

    state = C.placeholder(4, answer.dynamic_axes)
    h = C.sequence.past_value(state)
    result = cell(h, C.splice(answer, model(encoded.output, h)))
    return result.replace_placeholders({state: result.output}), {**feeds, **more}


def beam_search():
    """As BrainScript's decoder: a loop that keeps the best paths, and a loop back along them."""
    words, beam = 4, 3
    x, feeds = sequences("x", words)
    previous, back = C.placeholder((beam, words), x.dynamic_axes), C.placeholder((beam, 1), x.dynamic_axes)
    tokens = C.sequence.past_value(previous, 0)
    scores = C.placeholder((beam, 1), x.dynamic_axes)
    start = C.constant(np.array([[0], [-1e3], [-1e3]], np.float32))
    candidates = C.log_softmax(C.times(tokens, weights(words, words)) + x, axis=1) + C.sequence.past_value(
        scores, start
    )
    picks, remaining = [], candidates
    for _ in range(beam):
        picks.append(C.hardmax(remaining))
        remaining = remaining - picks[-1] * 1e4
    chosen = C.splice(*[C.reshape(pick, (1, beam, words)) for pick in picks], axis=0)
    next_tokens = C.reshape(C.reduce_sum(chosen, axis=1), (beam, words))
    next_scores = C.reshape(C.reduce_sum(chosen * candidates, axis=[1, 2]), (beam, 1))
    C.combine([next_tokens, next_scores]).replace_placeholders(
        {previous: next_tokens.output, scores: next_scores.output}
    )
    on_path = C.sequence.future_value(back, C.constant(np.eye(beam, 1, dtype=np.float32)))
    origin = C.reshape(C.reduce_sum(C.reduce_sum(chosen, axis=2) * C.reshape(on_path, (beam, 1, 1)), axis=0), (beam, 1))
    origin.replace_placeholders({back: origin.output})
    return C.reduce_sum(next_tokens * on_path, axis=0), feeds


def edit_distance():
    said, feeds = sequences("said", 4, lengths=(7, 5, 9))
    meant, more = sequences("meant", 4, make=one_hot, lengths=(7, 5, 9))
    return C.edit_distance_error(said, meant, 1, 2, 0.5, True, [3]), {**feeds, **more}


def ctc():
    def marks(length, size):
        return np.repeat(one_hot(length // 2, size - 1), 2, 0).dot(
            np.eye(size - 1, size, dtype=np.float32)
        ) * np.float32([[2], [1]] * (length // 2))

    scores, feeds = sequences("scores", 4, lengths=(6, 4, 8))
    labels, more = sequences("labels", 4, make=marks, lengths=(6, 4, 8))
    return C.forward_backward(C.labels_to_graph(labels), scores, 3, -1), {**feeds, **more}


def ranking(metric):
    lengths = (6, 6, 6)
    scores, feeds = sequences("scores", 1, lengths=lengths)
    gains, second = sequences("gains", 1, make=lambda *_: np.float32([[7], [3], [0], [15], [1], [1]]), lengths=lengths)
    queries, third = sequences("queries", 1, make=lambda *_: np.float32([[0]] * 3 + [[1]] * 3), lengths=lengths)
    return metric(scores, gains, queries), {**feeds, **second, **third}


def negative_samples():
    query, feeds = sequences("query", 3, lengths=(4, 5, 3))
    document, more = sequences("document", 3, lengths=(4, 5, 3))
    return C.cosine_distance_with_negative_samples(query, document, 1, 2), {**feeds, **more}


def weighted_logistic():
    x, feeds = sequences("x", 1)
    return C.weighted_binary_cross_entropy(C.sigmoid(x), C.greater(C.sin(x * 9), 0), C.abs(x) + 1), feeds


class Opaque(UserFunction):
    def __init__(self, operands, name, shape, state=None):
        super().__init__(operands, name=name)
        self.result_shape, self.state = shape, state or {}

    def infer_outputs(self):
        return [C.output_variable(self.result_shape, np.float32, self.inputs[0].dynamic_axes)]

    def serialize(self):
        return self.state


class ProposalLayer(Opaque):
    pass


def write_models_without_results(folder):
    """What CNTK can't score without the author's code, or scores at random."""
    x = C.input_variable(2, name="x")
    before = C.plus(x, 1, name="before")
    C.plus(C.user_function(Opaque([before], "mine", (2,))), 1, name="y").save(
        os.path.join(folder, "user-function.cntk")
    )

    operands = [
        C.input_variable(shape, name=name)
        for name, shape in [("scores", (12, 4, 5)), ("deltas", (24, 4, 5)), ("sizes", 6)]
    ]
    settings = {
        "feat_stride": 16,
        "scales": [1, 3],
        "test_pre_nms_topN": 60,
        "test_post_nms_topN": 50,
        "test_nms_thresh": 0.5,
        "test_min_size": 4.0,
    }
    C.user_function(ProposalLayer(operands, "y", (50, 4), {"layer_config": settings})).save(
        os.path.join(folder, "proposals.cntk")
    )

    hidden = C.tanh(C.times(x, weights(2, 3)), name="twice")
    z, labels = C.times(C.relu(hidden, name="twice"), weights(3, 2), name="z"), C.input_variable(2, name="labels")
    C.combine([C.cross_entropy_with_softmax(z, labels, name="loss"), C.classification_error(z, labels)]).save(
        os.path.join(folder, "with-loss.cntk")
    )

    shares = C.constant(np.float32([1, 2, 3, 4]))
    C.combine(
        [
            C.random.uniform(4000, low=1, high=3, seed=1, name="uniform"),
            C.random.normal(4000, mean=1, scale=2, seed=2, name="normal"),
            C.random.gumbel(4000, seed=3, name="gumbel"),
            C.random.bernoulli(4000, mean=0.2, seed=4, name="bernoulli"),
            C.random_sample(shares, 4000, True, name="with_repeats"),
            C.random_sample(shares, 3, False, name="without_repeats"),
            C.random_sample_inclusion_frequency(shares, 3, False, name="inclusion"),
        ]
    ).save(os.path.join(folder, "random.cntk"))


def main():
    root = sys.argv[1]
    C.cntk_py.set_fixed_random_seed(1)
    cases = [
        running_sum,
        tagger,
        looks_only_back,
        image_network,
        permuted_axes,
        crop_with_found_offsets,
        free_image_size,
        attention,
        beam_search,
        edit_distance,
        ctc,
        negative_samples,
        weighted_logistic,
    ]
    builders = {case.__name__.replace("_", "-"): case for case in cases}
    builders.update({"lambda-rank": lambda: ranking(C.lambda_rank), "ndcg": lambda: ranking(C.ndcg_at_1)})
    for name, build in builders.items():
        function, feeds = build()
        function = C.plus(function, 0, name="y")
        record(os.path.join(root, "cases", name), function, feeds)
        if name in ("tagger", "image-network", "permuted-axes"):
            record(os.path.join(root, "cases", "v1-" + name), function, feeds, legacy=True)
    write_models_without_results(root)


if __name__ == "__main__":
    main()
