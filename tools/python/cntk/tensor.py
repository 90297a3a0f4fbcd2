"""Python's operators on variables and functions."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

import cntk
from cntk._types import Operand

if TYPE_CHECKING:
    from cntk.ops.functions import Function


class TensorOpsMixin:
    # Makes NumPy leave `array + variable` to us.
    __array_priority__ = 100

    def __add__(self, other: Operand) -> Function:
        return cntk.ops.plus(self, other)

    def __radd__(self, other: Operand) -> Function:
        return cntk.ops.plus(other, self)

    def __sub__(self, other: Operand) -> Function:
        return cntk.ops.minus(self, other)

    def __rsub__(self, other: Operand) -> Function:
        return cntk.ops.minus(other, self)

    def __mul__(self, other: Operand) -> Function:
        return cntk.ops.element_times(self, other)

    def __rmul__(self, other: Operand) -> Function:
        return cntk.ops.element_times(other, self)

    def __truediv__(self, other: Operand) -> Function:
        return cntk.ops.element_divide(self, other)

    def __rtruediv__(self, other: Operand) -> Function:
        return cntk.ops.element_divide(other, self)

    def __matmul__(self, other: Operand) -> Function:
        return cntk.ops.times(self, other)

    def __rmatmul__(self, other: Operand) -> Function:
        return cntk.ops.times(other, self)

    def __pow__(self, other: Operand) -> Function:
        return cntk.ops.pow(self, other)

    def __rpow__(self, other: Operand) -> Function:
        return cntk.ops.pow(other, self)

    def __neg__(self) -> Function:
        return cntk.ops.negate(self)

    def __abs__(self) -> Function:
        return cntk.ops.abs(self)

    def __iter__(self) -> Any:
        raise TypeError("a symbolic value can't be iterated over")

    def __getitem__(self, indices: Any) -> Any:
        """Slices the static axes. Unlike in NumPy, an axis that is given one index stays, with the size 1."""
        listed = indices if isinstance(indices, tuple) else (indices,)
        result: Any = self
        shift = 0
        for position, index in enumerate(listed):
            if index is Ellipsis:
                shift = -len(listed)
            else:
                result = _select(result, position + shift, index)
        return result


def _select(x: Operand, axis: int, index: Any) -> Any:
    if isinstance(index, slice):
        if index.stop == 0:
            raise IndexError("a slice can't be empty")
        if not index.start and index.stop is None and index.step in (None, 1):
            return x
        return cntk.ops.slice(x, axis, index.start or 0, index.stop or 0, index.step)
    try:
        chosen = [operator.index(each) for each in (index if isinstance(index, tuple | list) else [index])]
    except TypeError:
        raise IndexError(f"an index must be an integer, a list of them or a slice, not {index!r}") from None
    parts = [cntk.ops.slice(x, axis, each, each + 1) for each in chosen]
    return parts[0] if len(parts) == 1 else cntk.ops.splice(*parts, axis=axis)
