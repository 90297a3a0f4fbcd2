"""Operations that combine the elements along some axes, or compare them."""

from collections.abc import Sequence
from typing import TypeAlias

from cntk._types import Operand
from cntk.axis import Axis, axis_attribute
from cntk.ops._building import composite, primitive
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
    if any(isinstance(axis, Axis) and axis.is_sequence_axis for axis in listed):
        raise ValueError("the operations of cntk.sequence reduce along a sequence axis")
    indices = [axis_attribute(axis) for axis in listed]
    return composite(kind, [x], name, axisVec=indices, reductionKeepDimensions=bool(keepdims))


def reduce_sum(x: Operand, axis: Axes = None, keepdims: bool = True, name: str = "") -> Function:
    return _reduce("ReduceSum", x, axis, keepdims, name)


def reduce_mean(x: Operand, axis: Axes = None, keepdims: bool = True, name: str = "") -> Function:
    return _reduce("ReduceMean", x, axis, keepdims, name)


def reduce_max(x: Operand, axis: Axes = None, keepdims: bool = True, name: str = "") -> Function:
    return _reduce("ReduceMax", x, axis, keepdims, name)


def reduce_min(x: Operand, axis: Axes = None, keepdims: bool = True, name: str = "") -> Function:
    return _reduce("ReduceMin", x, axis, keepdims, name)


def reduce_prod(x: Operand, axis: Axes = None, keepdims: bool = True, name: str = "") -> Function:
    return _reduce("ReduceProd", x, axis, keepdims, name)


def reduce_log_sum_exp(x: Operand, axis: Axes = None, keepdims: bool = True, name: str = "") -> Function:
    return _reduce("ReduceLogSum", x, axis, keepdims, name)


def reduce_l1(x: Operand, axis: Axes = None, keepdims: bool = True, name: str = "") -> Function:
    """The sum of the magnitudes."""
    return _reduce("ReduceL1", x, axis, keepdims, name)


def reduce_l2(x: Operand, axis: Axes = None, keepdims: bool = True, name: str = "") -> Function:
    """The square root of the sum of the squares."""
    return _reduce("ReduceL2", x, axis, keepdims, name)


def reduce_sum_square(x: Operand, axis: Axes = None, keepdims: bool = True, name: str = "") -> Function:
    return _reduce("ReduceSumSquare", x, axis, keepdims, name)


def argmax(x: Operand, axis: int | Axis | None = None, name: str = "") -> Function:
    """The position of the first of the largest."""
    return _reduce("Argmax", x, axis, True, name)


def argmin(x: Operand, axis: int | Axis | None = None, name: str = "") -> Function:
    """The position of the first of the smallest."""
    return _reduce("Argmin", x, axis, True, name)


def softmax(x: Operand, axis: int | Axis | None = None, name: str = "") -> Function:
    """Along one axis, or by default over the whole sample: over each row, if there are no dynamic axes."""
    return composite("Softmax", [x], name, axis=axis_attribute(axis))


def log_softmax(x: Operand, axis: int | Axis | None = None, name: str = "") -> Function:
    """Along one axis, which by default is the last."""
    return composite("LogSoftmax", [x], name, axis=axis_attribute(-1 if axis is None else axis))


def hardmax(x: Operand, name: str = "") -> Function:
    """1 for the first of the largest elements of a sample (of a row, without dynamic axes), and 0 for the rest."""
    return primitive("Hardmax", [x], name)


def top_k(x: Operand, k: int, axis: int | Axis = -1, name: str = "") -> Function:
    """Two outputs: the k largest along an axis, largest first, and their positions."""
    return composite("TopK", [x], name, axis=axis_attribute(axis), numItems=int(k))
