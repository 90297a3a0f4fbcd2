"""What training minimises."""

import math

from cntk import _missing, ops
from cntk._types import AUTO_SEED, Operand, as_seed
from cntk.axis import Axis, axis_attribute
from cntk.initializer import glorot_normal
from cntk.ops._building import composite, primitive, scores_and_targets
from cntk.ops.functions import Function

__all__ = [
    "binary_cross_entropy",
    "cosine_distance",
    "cosine_distance_with_negative_samples",
    "cross_entropy_with_softmax",
    "fmeasure",
    "hierarchical_softmax_layer",
    "lambda_rank",
    "nce_loss",
    "squared_error",
    "weighted_binary_cross_entropy",
]


def squared_error(output: Operand, target: Operand, name: str = "") -> Function:
    """The sum of the squared differences in a sample."""
    return composite("SquaredError", [output, target], name)


def cross_entropy_with_softmax(
    output_vector: Operand, target_vector: Operand, axis: int | Axis = -1, name: str = ""
) -> Function:
    """-sum(target * log(softmax(output))) along an axis, for targets that sum to 1."""
    return composite("CrossEntropyWithSoftmax", [output_vector, target_vector], name, axis=axis_attribute(axis))


def binary_cross_entropy(output: Operand, target: Operand, name: str = "") -> Function:
    """For each element, whose `output` is a probability. As in CNTK, 1e-6 keeps the logarithms finite."""
    return composite("BinaryCrossEntropy", [output, target], name)


def weighted_binary_cross_entropy(output: Operand, target: Operand, weight: Operand, name: str = "") -> Function:
    """One number for the whole batch, in which each sample has a weight."""
    return primitive("Logistic", [output, target, weight], name)


def cosine_distance(x: Operand, y: Operand, name: str = "") -> Function:
    """The cosine of the angle between two vectors; so it is 1 for those that point the same way."""
    return primitive("CosDistance", [x, y], name)


def cosine_distance_with_negative_samples(
    x: Operand, y: Operand, shift: int, num_negative_samples: int, name: str = ""
) -> Function:
    """The cosine between x and its own y, and then the y of other samples, from `shift` places later on."""
    return primitive("CosDistanceWithNegativeSamples", [x, y, shift, num_negative_samples], name)


def lambda_rank(output: Operand, gain: Operand, group: Operand, name: str = "") -> Function:
    """A loss for ranking the samples of each group by their gains, whose gradient improves their NDCG."""
    return primitive("LambdaRank", [output, gain, group], name)


def nce_loss(
    weights: Operand,
    biases: Operand,
    inputs: Operand,
    labels: Operand,
    noise_distribution: Operand,
    num_samples: int = 32,
    allow_duplicates: bool = True,
    seed: int | None = AUTO_SEED,
    name: str = "",
) -> Function:
    """Noise-contrastive estimation: tells the label from classes that are drawn as noise.

    `weights` is (classes, inputs) and `biases` is (classes, 1). The batch shares its noise.
    """
    return composite(
        "NCELoss",
        [weights, biases, inputs, labels, noise_distribution],
        name,
        numSamples=num_samples,
        allowDuplicates=bool(allow_duplicates),
        rngSeed=as_seed(seed),
    )


def hierarchical_softmax_layer(
    input_var: Operand, label_index: Operand, label_dim: int, label_classes: int | None = None
) -> tuple[Function, Function, list[Function]]:
    """A softmax in two steps, first of a class and then of a word in it, with parameters of its own.

    Returns the probability of the label, those of the classes, and for each class those of its words.
    """
    classes = label_classes or math.ceil(math.sqrt(label_dim))
    words, inputs = math.ceil(label_dim / classes), input_var.shape[0]
    shapes = {"w1": (inputs, classes), "b1": (classes,), "w2s": (classes, inputs, words), "b2s": (classes, words)}
    w1, b1, w2, b2 = (ops.parameter(shape, glorot_normal(), name="hsoftmax_" + key) for key, shape in shapes.items())
    of_classes = ops.softmax(b1 + ops.times(input_var, w1))

    def of_words_in(index: Operand) -> Function:
        chosen = ops.reshape(ops.one_hot(index, classes), classes)
        scores = ops.times(chosen, b2) + ops.times(input_var, ops.times(chosen, w2, output_rank=2))
        return ops.softmax(scores) * ops.times_transpose(of_classes, chosen)

    own_class = ops.floor((label_index + 0.5) / words)
    own_word = ops.one_hot(ops.round(label_index - own_class * words), words)
    return ops.times_transpose(own_word, of_words_in(own_class)), of_classes, [of_words_in(i) for i in range(classes)]


def fmeasure(output: Operand, target: Operand, beta: float = 1) -> Function:
    """1 - F, where F weighs recall `beta` times as much as precision. Each channel of an image has its own."""
    output, target = scores_and_targets(output, target)
    axes = (1, 2) if len(output.shape) == 3 else None
    hits, found, wanted = (ops.reduce_sum(each, axes) for each in (output * target, output, target))
    return 1 - (1 + beta**2) * hits / (beta**2 * wanted + found)


__getattr__ = _missing.reporter(__name__, {"lattice_sequence_with_softmax": "there is no training on lattices"})
