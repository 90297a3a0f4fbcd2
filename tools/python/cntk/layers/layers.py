"""The common layers."""

from typing import Any

import numpy as np

from cntk import ops
from cntk._types import AUTO_SEED, INFERRED, ShapeLike, as_dtype, as_shape
from cntk._unused import warn_unused
from cntk.default_options import default_override_or, is_default_override, resolve, resolve_all
from cntk.initializer import Initializer, glorot_uniform, initializer_with_rank
from cntk.layers._convolutions import *  # Scripts import these from here too.
from cntk.layers._pooling import *
from cntk.layers.blocks import identity
from cntk.ops.functions import BlockFunction, Function
from cntk.variables import Constant, Parameter, Variable

__all__ = ["Activation", "BatchNormalization", "Dense", "Dropout", "Embedding", "Label", "LayerNormalization"]


def Dense(
    shape: ShapeLike,
    activation: Any = default_override_or(identity),
    init: Any = default_override_or(glorot_uniform()),
    input_rank: int | None = None,
    map_rank: int | None = None,
    bias: Any = default_override_or(True),
    init_bias: Any = default_override_or(0),
    name: str = "",
) -> Function:
    """activation(x @ W + b). It consumes the whole sample, or its last `input_rank` axes, or all but `map_rank`."""
    activation, init, bias, init_bias = resolve_all(
        Dense, activation=activation, init=init, bias=bias, init_bias=init_bias
    )
    if input_rank is not None and map_rank is not None:
        raise ValueError("Dense takes an input_rank or a map_rank, but not both")
    outputs = as_shape(shape)
    if isinstance(init, Initializer):
        init = initializer_with_rank(init, output_rank=len(outputs))
    weights = Parameter((INFERRED,) * (1 if input_rank is None else input_rank) + outputs, init, name="W")
    offsets = Parameter(outputs, init_bias, name="b") if bias else None
    mapped = (map_rank or 0) if input_rank is None else ops.TIMES_NO_INFERRED_INPUT_RANK

    @BlockFunction("Dense", name)
    def dense(x: Variable) -> Any:
        y = ops.times(x, weights, len(outputs), mapped)
        y = y if offsets is None else y + offsets
        return y if activation is None else activation(y)

    return dense


def Embedding(
    shape: ShapeLike | None = None,
    init: Any = default_override_or(glorot_uniform()),
    weights: Any = None,
    name: str = "",
) -> Function:
    """The row of a table `E` for each one-hot input. The table is learned, unless its `weights` are given."""
    table: Variable
    if weights is None and shape is not None:
        outputs = as_shape(shape)
        table = Parameter((INFERRED, *outputs), resolve(Embedding, "init", init), name="E")
    elif weights is not None and shape is None and is_default_override(init):
        table = Constant(weights, name="E")
    else:
        raise ValueError("Embedding takes either a shape and an init, or fixed weights")
    return BlockFunction("Embedding", name)(lambda x: ops.times(x, table, len(table.shape) - 1))


def Dropout(
    dropout_rate: float | None = None, keep_prob: float | None = None, seed: int | None = AUTO_SEED, name: str = ""
) -> Function:
    """In training, drops a share of the elements. Give that share or the rest."""
    if (dropout_rate is None) == (keep_prob is None):
        raise ValueError("Dropout takes either a dropout_rate or a keep_prob")
    rate = 1 - keep_prob if keep_prob is not None else dropout_rate or 0
    return BlockFunction("Dropout", name)(lambda x: ops.dropout(x, rate, seed))


def Activation(activation: Any = default_override_or(identity), name: str = "") -> Function:
    """A function as a layer with a name."""
    apply = resolve(Activation, "activation", activation) or identity
    return BlockFunction("Activation", name)(lambda x: apply(x))


def BatchNormalization(
    map_rank: Any = default_override_or(None),
    init_scale: Any = 1,
    normalization_time_constant: Any = default_override_or(5000),
    blend_time_constant: float = 0,
    epsilon: Any = default_override_or(1e-5),
    use_cntk_engine: Any = default_override_or(False),
    disable_regularization: Any = default_override_or(False),
    name: str = "",
) -> Function:
    """Normalises each element over the batch or, with a `map_rank` of 1, each channel. See `batch_normalization`."""
    map_rank, memory, epsilon, use_cntk_engine, unregularized = resolve_all(
        BatchNormalization,
        map_rank=map_rank,
        normalization_time_constant=normalization_time_constant,
        epsilon=epsilon,
        use_cntk_engine=use_cntk_engine,
        disable_regularization=disable_regularization,
    )
    if use_cntk_engine:
        warn_unused("use_cntk_engine", "there is only one engine")
    if map_rank not in (None, 1):
        raise NotImplementedError(f"the map_rank of BatchNormalization must be None or 1, not {map_rank}")
    dtype = np.promote_types(as_dtype(resolve(None, "dtype", default_override_or(None))), np.float32)
    scale, bias = Parameter(INFERRED, init_scale, dtype, name="scale"), Parameter(INFERRED, 0, dtype, name="bias")
    mean, variance = (Constant(0, INFERRED, dtype, name=each) for each in ("aggregate_mean", "aggregate_variance"))
    count = Constant(0, (), dtype, name="aggregate_count")

    @BlockFunction("BatchNormalization", name)
    def normalize(x: Variable) -> Function:
        return ops.batch_normalization(
            x,
            scale,
            bias,
            mean,
            variance,
            map_rank == 1,
            memory,
            blend_time_constant,
            epsilon,
            disable_regularization=unregularized,
            running_count=count,
        )

    return normalize


def LayerNormalization(
    initial_scale: Any = 1, initial_bias: Any = 0, epsilon: Any = default_override_or(1e-5), name: str = ""
) -> Function:
    """(x - mean) / (deviation + epsilon) * scale + bias, over each sample."""
    epsilon = resolve(LayerNormalization, "epsilon", epsilon)
    scale, bias = Parameter(INFERRED, initial_scale, name="scale"), Parameter(INFERRED, initial_bias, name="bias")

    @BlockFunction("LayerNormalization", name)
    def normalize(x: Variable) -> Any:
        centred = x - ops.reduce_mean(x)
        return centred / (ops.sqrt(ops.reduce_mean(centred * centred)) + epsilon) * scale + bias

    return normalize


def Label(name: str) -> Function:
    """Gives a name to what passes through it."""
    return Function(lambda x: ops.alias(x, name))
