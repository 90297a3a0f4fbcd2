"""Dense layers whose weights are the product of two thin matrices."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cntk import ops
from cntk._types import INFERRED
from cntk.default_options import default_override_or, resolve_all
from cntk.layers import Dense, identity
from cntk.misc.converter import body_of, convert, with_body
from cntk.ops.functions import BlockFunction, Function
from cntk.variables import Parameter

Matrix = NDArray[Any]


def svd_subprojection(matrix: Matrix, k: int) -> tuple[Matrix, Matrix]:
    """Two matrices whose product is the closest to `matrix` that has the rank `k`."""
    left, scales, right = np.linalg.svd(matrix, full_matrices=False)
    return np.ascontiguousarray(left[:, :k]), scales[:k, None] * right[:k]


def factor_dense(
    model: Function,
    projection_function: Callable[[Matrix], int] | None = None,
    filter_function: Callable[[Function], Any] | None = None,
    factor_function: Callable[[Matrix, int], tuple[Matrix, Matrix]] | None = None,
) -> Function:
    """Splits the weights of each Dense layer that passes `filter_function`. Its bias and activation stay.

    `projection_function(W)` chooses the rank, and `factor_function(W, rank)` the two matrices.
    """
    if projection_function is None and factor_function is None:
        raise ValueError("give a projection_function, which chooses the rank, or a factor_function")

    def is_chosen(node: Function) -> Any:
        return node.is_block and node.op_name == "Dense" and (filter_function is None or filter_function(node))

    def factored(layer: Function) -> Function:
        weights = body_of(layer).W
        matrix = weights.value
        if matrix.ndim != 2:
            raise ValueError(f"only a matrix can be factored, not weights of {matrix.shape}; give a filter_function")
        rank = min(matrix.shape) if projection_function is None else int(projection_function(matrix))
        first, second = (
            Parameter(init=each, dtype=weights.dtype, name=name)
            for name, each in zip(("W1", "W2"), (factor_function or svd_subprojection)(matrix, rank), strict=True)
        )

        def two_products(product: Function) -> Function:
            [x] = (each for each in product.inputs if each != weights)
            return ops.times(ops.times(x, first), second)

        body = convert(body_of(layer), lambda node: weights in node.inputs, two_products)
        return with_body(layer, body, "DenseFactored")

    return convert(model, is_chosen, factored)


def dense_factored(
    shapes: tuple[int, int],
    activation: Any = default_override_or(identity),
    init: Mapping[str, Any] | None = None,
    input_rank: None = None,
    map_rank: None = None,
    bias: Any = default_override_or(True),
    init_bias: Any = default_override_or(0),
    name: str = "",
) -> Function:
    """A layer whose `shapes` are the rank and the number of outputs. `init` has the keys "W1" and "W2"."""
    if input_rank is not None or map_rank is not None:
        raise ValueError("a factored layer takes vectors, and so no input_rank or map_rank")
    activation, bias, init_bias = resolve_all(Dense, activation=activation, bias=bias, init_bias=init_bias)
    rank, outputs = shapes
    first = Parameter((INFERRED, rank), (init or {}).get("W1"), name="W1")
    second = Parameter((rank, outputs), (init or {}).get("W2"), name="W2")
    offset = Parameter(outputs, init_bias, name="b") if bias else None

    def layer(x: Any) -> Any:
        product = ops.times(ops.times(x, first), second)
        return (activation or identity)(product if offset is None else product + offset)

    return BlockFunction("DenseFactored", name)(layer)
