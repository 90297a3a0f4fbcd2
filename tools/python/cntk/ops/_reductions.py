"""Operations that combine the elements along some axes, or compare them."""

from collections.abc import Sequence
from typing import TypeAlias

from cntk._types import Operand
from cntk.axis import Axis, axis_attribute
from cntk.ops import _elementwise as each
from cntk.ops._building import block, primitive
from cntk.ops._graph import combine
from cntk.ops._shapes import swapaxes
from cntk.ops.functions import Function

__all__ = [
    "argmax",
    "argmin",
    "hardmax",
    "log_softmax",
    "reduce_l1",
    "reduce_l2",
    "reduce_log_sum_exp",
    "reduce_max",
    "reduce_mean",
    "reduce_min",
    "reduce_prod",
    "reduce_sum",
    "reduce_sum_square",
    "softmax",
    "top_k",
]

#: None is all the static axes. Neither they nor `Axis.all_axes()` leave axes of size 1 behind.
Axes: TypeAlias = int | Axis | Sequence[int | Axis] | None


def _reduce(kind: str, x: Operand, axes: Axes, keepdims: bool, name: str) -> Function:
    listed = list(axes) if isinstance(axes, Sequence) else [axes]
    if not listed:
        raise ValueError("there are no axes to reduce")
    if any(isinstance(axis, Axis) and axis.is_sequence_axis for axis in listed):
        raise ValueError("the operations of cntk.sequence reduce along a sequence axis")
    keeps = bool(keepdims) and not any(axis in (None, Axis.all_static_axes(), Axis.all_axes()) for axis in listed)
    indices = [axis_attribute(axis) for axis in listed]
    return primitive("ReduceElements", [x], name, axisVec=indices, reductionOpName=kind, reductionKeepDimensions=keeps)


def reduce_sum(x: Operand, axis: Axes = None, keepdims: bool = True, name: str = "") -> Function:
    return _reduce("Sum", x, axis, keepdims, name)


def reduce_mean(x: Operand, axis: Axes = None, keepdims: bool = True, name: str = "") -> Function:
    return _reduce("Mean", x, axis, keepdims, name)


def reduce_max(x: Operand, axis: Axes = None, keepdims: bool = True, name: str = "") -> Function:
    return _reduce("Max", x, axis, keepdims, name)


def reduce_min(x: Operand, axis: Axes = None, keepdims: bool = True, name: str = "") -> Function:
    return _reduce("Min", x, axis, keepdims, name)


def reduce_prod(x: Operand, axis: Axes = None, keepdims: bool = True, name: str = "") -> Function:
    return _reduce("Prod", x, axis, keepdims, name)


def reduce_log_sum_exp(x: Operand, axis: Axes = None, keepdims: bool = True, name: str = "") -> Function:
    return _reduce("LogSum", x, axis, keepdims, name)


def reduce_l1(x: Operand, axis: Axes = None, keepdims: bool = True, name: str = "") -> Function:
    """The sum of the magnitudes."""
    return block("ReduceL1", lambda a: reduce_sum(each.abs(a), axis, keepdims), [x], name)


def reduce_l2(x: Operand, axis: Axes = None, keepdims: bool = True, name: str = "") -> Function:
    """The square root of the sum of the squares."""
    return block("ReduceL2", lambda a: each.sqrt(reduce_sum(a * a, axis, keepdims)), [x], name)


def reduce_sum_square(x: Operand, axis: Axes = None, keepdims: bool = True, name: str = "") -> Function:
    return block("ReduceSumSquare", lambda a: reduce_sum(a * a, axis, keepdims), [x], name)


def argmax(x: Operand, axis: int | Axis | None = None, name: str = "") -> Function:
    """The position of the first of the largest."""
    return _reduce("Argmax", x, axis, True, name)


def argmin(x: Operand, axis: int | Axis | None = None, name: str = "") -> Function:
    """The position of the first of the smallest."""
    return _reduce("Argmin", x, axis, True, name)


def softmax(x: Operand, axis: int | Axis | None = None, name: str = "") -> Function:
    """Along one axis, or by default over the whole sample."""
    if axis is None or axis == Axis.all_static_axes():
        return primitive("Softmax", [x], name)

    def body(a: Operand) -> Function:
        powers = each.exp(a - reduce_max(a, axis))
        return powers / reduce_sum(powers, axis)

    return block("Softmax", body, [x], name, axis=axis_attribute(axis))


def log_softmax(x: Operand, axis: int | Axis | None = None, name: str = "") -> Function:
    """Along one axis, which by default is the last."""
    along = -1 if axis is None else axis

    def body(a: Operand) -> Function:
        shifted = each.minus(a, reduce_max(a, along))
        return shifted - each.log(reduce_sum(each.exp(shifted), along))

    return block("LogSoftmax", body, [x], name, axis=axis_attribute(along))


def hardmax(x: Operand, name: str = "") -> Function:
    """1 for the first of the largest elements of a sample, and 0 for the rest."""
    return primitive("Hardmax", [x], name)


def top_k(x: Operand, k: int, axis: int | Axis = -1, name: str = "") -> Function:
    """Two outputs: the k largest along an axis, largest first, and their positions."""
    if axis_attribute(axis) == 0:
        return primitive("TopK", [x], name, axis=0, numItems=int(k))

    def body(a: Operand) -> Function:
        return combine([swapaxes(found, axis, -1) for found in top_k(swapaxes(a, axis, -1), k).outputs])

    return block("TopK", body, [x], name, axis=axis_attribute(axis), numItems=int(k))
