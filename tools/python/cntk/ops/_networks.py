"""Products, normalisations, and the other operations that layers are made of."""

import warnings
from collections.abc import Sequence

import numpy as np

from cntk._types import AUTO_SEED, Operand, as_seed
from cntk._unused import warn_unused
from cntk.ops._attributes import check_dropout_rate
from cntk.ops._building import composite, primitive
from cntk.ops._graph import constant
from cntk.ops.functions import Function
from cntk.variables import as_variable

__all__ = [
    "TIMES_NO_INFERRED_INPUT_RANK",
    "TIMES_REDUCE_SEQUENCE_AXIS_WITHOUT_INFERRED_INPUT_RANK",
    "batch_normalization",
    "dropout",
    "forward_backward",
    "image_scaler",
    "labels_to_graph",
    "local_response_normalization",
    "mean_variance_normalization",
    "optimized_rnnstack",
    "per_dim_mean_variance_normalize",
    "random_sample",
    "random_sample_inclusion_frequency",
    "times",
    "times_transpose",
]

TIMES_NO_INFERRED_INPUT_RANK = -1
TIMES_REDUCE_SEQUENCE_AXIS_WITHOUT_INFERRED_INPUT_RANK = -2


def times(
    left: Operand,
    right: Operand,
    output_rank: int = 1,
    infer_input_rank_to_map: int = TIMES_NO_INFERRED_INPUT_RANK,
    name: str = "",
) -> Function:
    """A matrix product: the last `output_rank` axes of `right` stay, and the others consume the last axes of `left`.

    Where `right` leaves its shape to be inferred, it consumes all but `infer_input_rank_to_map` axes.
    """
    return primitive("Times", [right, left], name, outputRank=output_rank, inferInputRankToMap=infer_input_rank_to_map)


def times_transpose(left: Operand, right: Operand, name: str = "") -> Function:
    """The product of `left` and the transpose of a matrix or a row."""
    return primitive("TransposeTimes", [right, left], name, outputRank=1)


def dropout(x: Operand, dropout_rate: float = 0.0, seed: int | None = AUTO_SEED, name: str = "") -> Function:
    """In training, sets a share of the elements to 0 and scales up the rest."""
    seed = as_seed(seed)
    return primitive("Dropout", [x], name, dropoutRate=check_dropout_rate(dropout_rate), rngSeed=seed, fixedSeed=seed)


def batch_normalization(
    operand: Operand,
    scale: Operand,
    bias: Operand,
    running_mean: Operand,
    running_inv_std: Operand,
    spatial: bool,
    normalization_time_constant: float = 5000,
    blend_time_constant: float = 0,
    epsilon: float = 1e-5,
    use_cudnn_engine: bool = False,
    disable_regularization: bool = False,
    name: str = "",
    running_count: Operand = None,
) -> Function:
    """Normalises by the batch in training, and by the running statistics otherwise.

    Despite its name, `running_inv_std` holds the variance. The time constants count samples. If it is `spatial`, each
    channel has one mean and variance.
    """
    if use_cudnn_engine:
        warn_unused("use_cudnn_engine", "there is only one engine")
    if running_count is None:
        warnings.warn("batch_normalization should be given a running_count, such as constant(0)", stacklevel=2)
        running_count = constant(0)
    return primitive(
        "BatchNormalization",
        [operand, scale, bias, running_mean, running_inv_std, running_count],
        name,
        spatial=bool(spatial),
        normalizationTimeConstant=float(normalization_time_constant),
        blendTimeConstant=float(blend_time_constant),
        epsilon=float(epsilon),
        useCuDNNEngine=bool(use_cudnn_engine),
        disableRegularization=bool(disable_regularization),
    )


def local_response_normalization(
    operand: Operand, depth_radius: int, bias: float, alpha: float, beta: float, name: str = ""
) -> Function:
    """x / (bias + alpha * m) ** beta, where m is the mean square of the channels within `depth_radius`."""
    return composite(
        "LocalResponseNormalization",
        [operand],
        name,
        depthRadius=depth_radius,
        bias=float(bias),
        alpha=float(alpha),
        beta=float(beta),
    )


def mean_variance_normalization(
    operand: Operand,
    epsilon: float = 1e-5,
    use_stats_across_channels: bool = False,
    do_variance_scaling: bool = True,
    name: str = "",
) -> Function:
    """Centres each channel, or the whole sample, and divides it by its standard deviation plus `epsilon`."""
    return composite(
        "MeanVarianceNormalization",
        [operand],
        name,
        epsilon=float(epsilon),
        useStatsAcrossChannels=bool(use_stats_across_channels),
        doVarianceScaling=bool(do_variance_scaling),
    )


def per_dim_mean_variance_normalize(operand: Operand, mean: Operand, inv_stddev: Operand, name: str = "") -> Function:
    """(operand - mean) * inv_stddev"""
    return composite("PerDimMeanVarianceNormalize", [operand, mean, inv_stddev], name)


def image_scaler(x: Operand, scalar: float, biases: Sequence[float], name: str = "") -> Function:
    """Scales an image (channels, height, width), and adds a bias to each channel."""
    return composite("ImageScaler", [x], name, scaler=float(scalar), biases=np.array(biases, float))


def optimized_rnnstack(
    operand: Operand,
    weights: Operand,
    hidden_size: int,
    num_layers: int,
    bidirectional: bool = False,
    recurrent_op: str = "lstm",
    name: str = "",
) -> Function:
    """A stack of recurrent layers, whose weights are one parameter in cuDNN's layout. It runs on any device."""
    kinds = ("lstm", "gru", "rnnReLU", "rnnTanh")
    if recurrent_op not in kinds:
        raise ValueError(f"recurrent_op must be one of {kinds}, not {recurrent_op!r}")
    return primitive(
        "OptimizedRNNStack",
        [operand, weights],
        name,
        hiddenSize=hidden_size,
        numLayers=num_layers,
        bidirectional=bool(bidirectional),
        recurrentOp=recurrent_op,
    )


def _sampling(operation: str, weights: Operand, count: int, duplicates: bool, seed: int | None, name: str) -> Function:
    variable = as_variable(weights)
    if variable.is_constant and (variable.as_constant().value < 0).any():
        raise ValueError("the weights of classes can't be negative")
    if count < 1 or (not duplicates and 0 < int(np.prod(variable.shape)) <= count):
        raise ValueError(
            f"{count} samples can't be drawn from {variable!r}" + ("" if duplicates else " without duplicates")
        )
    return primitive(
        operation, [variable], name, numSamples=count, allowDuplicates=bool(duplicates), rngSeed=as_seed(seed)
    )


def random_sample(
    weights: Operand, num_samples: int, allow_duplicates: bool, seed: int | None = AUTO_SEED, name: str = ""
) -> Function:
    """A one-hot row for each class that is drawn, with probabilities in proportion to `weights`."""
    return _sampling("RandomSample", weights, num_samples, allow_duplicates, seed, name)


def random_sample_inclusion_frequency(
    weights: Operand, num_samples: int, allow_duplicates: bool, seed: int | None = AUTO_SEED, name: str = ""
) -> Function:
    """How often each class is expected among the draws of `random_sample`."""
    return _sampling("RandomSampleInclusionFrequency", weights, num_samples, allow_duplicates, seed, name)


def labels_to_graph(labels: Operand, name: str = "") -> Function:
    """Prepares labels for `forward_backward`."""
    return primitive("LabelsToGraph", [labels], name)


def forward_backward(
    graph: Operand, features: Operand, blankTokenId: int, delayConstraint: int = -1, name: str = ""
) -> Function:
    """The loss of connectionist temporal classification (CTC)."""
    return primitive(
        "ForwardBackward", [graph, features], name, BlankTokenId=blankTokenId, DelayConstraint=delayConstraint
    )
