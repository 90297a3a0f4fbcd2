"""Python's operators on variables and functions."""

import operator
from collections.abc import Callable
from typing import Any

from cntk._methods import method_of
from cntk._types import Operand
from cntk.default_options import default_override_or, get_global_option, resolve
from cntk.ops import _elementwise, _networks, _shapes
from cntk.ops.functions import Function
from cntk.tensor import TensorOpsMixin


def _add_operator(name: str, operation: Callable[[Operand, Operand], Function]) -> None:
    method_of(TensorOpsMixin, f"__{name}__")(operation)
    method_of(TensorOpsMixin, f"__r{name}__")(lambda right, left: operation(left, right))


_add_operator("add", _elementwise.plus)
_add_operator("sub", _elementwise.minus)
_add_operator("mul", _elementwise.element_times)
_add_operator("truediv", _elementwise.element_divide)
_add_operator("matmul", _networks.times)
_add_operator("pow", _elementwise.pow)
method_of(TensorOpsMixin, "__neg__")(_elementwise.negate)
method_of(TensorOpsMixin, "__abs__")(_elementwise.abs)


@method_of(TensorOpsMixin)
def _sliced(x: Operand, indices: Any) -> Any:
    listed = indices if isinstance(indices, tuple) else (indices,)
    shift = -_leading_axes(x)
    for position, index in enumerate(listed):
        if index is Ellipsis:
            shift = -len(listed)
        elif position + shift >= 0 or Ellipsis in listed[:position]:
            x = _select(x, position + shift, index)
        elif index != slice(None):
            raise IndexError(f"a dynamic axis can only be given ':', not {index!r}")
    return x


def _leading_axes(x: Operand) -> int:
    """How many indices belong to dynamic axes."""
    if get_global_option("align_axis", 0) != 1 or not x.dynamic_axes:
        return 0
    return int(resolve(None, "axis_offset", default_override_or(len(x.dynamic_axes))))


def _select(x: Operand, axis: int, index: Any) -> Any:
    if isinstance(index, slice):
        if index.stop == 0:
            raise IndexError("a slice can't be empty")
        if not index.start and index.stop is None and index.step in (None, 1):
            return x
        return _shapes.slice(x, axis, index.start or 0, index.stop or 0, index.step)
    try:
        chosen = [operator.index(each) for each in (index if isinstance(index, tuple | list) else [index])]
    except TypeError:
        raise IndexError(f"an index must be an integer, a list of them or a slice, not {index!r}") from None
    parts = [_shapes.slice(x, axis, each, each + 1) for each in chosen]
    return parts[0] if len(parts) == 1 else _shapes.splice(*parts, axis=axis)
