"""What the operations are made with."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from cntk import _native
from cntk._native import operations as native
from cntk._types import Operand
from cntk.ops.functions import Function, wrap_graph
from cntk.tensor import TensorOpsMixin
from cntk.variables import Variable, as_variable, wrap


def variables_of(operands: Iterable[Operand]) -> list[Variable]:
    """Plain numbers become constants of the widest type among the variables, or else among the arrays."""
    listed = [as_variable(each) if isinstance(each, TensorOpsMixin) else each for each in operands]
    types = [each.dtype for each in listed if isinstance(each, Variable)]
    if not any(types):
        types = [each.dtype.type for each in listed if isinstance(each, np.ndarray)] if not types else []
    dtype = next((each for each in (np.float64, np.float32, np.float16) if each in types), np.float32)
    return [as_variable(each, dtype) for each in listed]


def all_outputs(operands: Sequence[Any]) -> list[Variable]:
    """For operations that take a list or several arguments, and every output of a function."""
    listed = operands[0] if len(operands) == 1 and isinstance(operands[0], list | tuple) else operands
    return variables_of(
        output for each in listed for output in (each.outputs if isinstance(each, Function) else [each])
    )


def _plain(attributes: dict[str, Any]) -> dict[str, Any]:
    return {key: value.item() if isinstance(value, np.generic) else value for key, value in attributes.items()}


def primitive(operation: str, operands: Iterable[Operand], name: str = "", /, **attributes: Any) -> Function:
    """One operation of the library. Operands and attributes are in its order, which is column-major."""
    handles = [each._handle for each in variables_of(operands)]
    return wrap_graph(_native.make_function(operation, handles, _plain(attributes), name))


def composite(operation: str, operands: Iterable[Operand], name: str = "", /, **settings: Any) -> Function:
    """An operation of schema/library.idl, which the library spells out for all its languages."""
    return wrap_graph(
        native.apply(operation, [each._handle for each in variables_of(operands)], _plain(settings), name)
    )


def block(
    operation: str, body: Callable[..., Function], operands: Iterable[Operand], name: str = "", /, **attributes: Any
) -> Function:
    """Several operations that look like one. `body` is called with a stand-in for each operand."""
    actuals = [each._handle for each in variables_of(operands)]
    formals = [
        _native.make_variable(
            _native.Kind.placeholder, each.shape, each.dtype, each.axes, each.is_sparse, False, each.name
        )
        for each in actuals
    ]
    root = body(*map(wrap, formals))._handle
    pairs = list(zip(formals, actuals, strict=True))
    return wrap_graph(_native.make_block(root, pairs, operation, _plain(attributes), name))


def named(function: Function, name: str) -> Function:
    """The same outputs under a name, if one is given."""
    if not name:
        return function
    return primitive("NoOp" if len(function.outputs) == 1 else "Combine", function.outputs, name)


def known_shape(operand: Operand, needed_for: str) -> tuple[int, ...]:
    sizes = as_variable(operand)._handle.shape
    if sizes is None:
        raise ValueError(f"{needed_for} needs the shape of its operand, which is not known yet")
    return tuple(sizes)


def scores_and_targets(scores: Operand, targets: Operand) -> list[Variable]:
    """Broadcasting would hide labels that are class numbers where one-hot vectors are wanted."""
    pair = variables_of([scores, targets])
    shapes = [each.shape for each in pair]
    if min(*shapes[0], *shapes[1], 1, 1) > 0 and np.prod(shapes[0]) != np.prod(shapes[1]):
        raise _native.Error(f"the outputs have the shape {shapes[0]}, but the targets have {shapes[1]}")
    return pair
