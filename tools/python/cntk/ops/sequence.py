"""Operations along the sequence axis."""

import warnings
from typing import Any

import numpy as np

from cntk._types import Operand, ShapeLike
from cntk.axis import Axis
from cntk.default_options import default_override_or, is_default_override, resolve
from cntk.ops import _graph
from cntk.ops._building import composite, primitive
from cntk.ops.functions import Function
from cntk.variables import Variable

__all__ = [
    "broadcast_as",
    "delay",
    "first",
    "future_value",
    "gather",
    "input",
    "input_variable",
    "is_first",
    "is_last",
    "last",
    "past_value",
    "reduce_max",
    "reduce_sum",
    "scatter",
    "slice",
    "softmax",
    "unpack",
    "where",
]

_DEFAULT_AXIS = Axis.default_dynamic_axis()


def input_variable(
    shape: ShapeLike,
    dtype: Any = default_override_or(np.float32),
    needs_gradient: bool = False,
    is_sparse: bool = False,
    sequence_axis: Axis = _DEFAULT_AXIS,
    name: str = "",
) -> Variable:
    """An input with a batch and a sequence axis. Inputs whose sequences differ in length need axes of their own."""
    axes = [Axis.default_batch_axis(), sequence_axis]
    if is_default_override(dtype):
        # An option for either kind of input holds.
        dtype = resolve(input_variable, "dtype", default_override_or(dtype))
    return _graph.input_variable(shape, dtype, needs_gradient, is_sparse, axes, name)


def input(*args: Any, **kwargs: Any) -> Variable:
    """An older name of `input_variable`."""
    warnings.warn("input is now input_variable", DeprecationWarning, stacklevel=2)
    return input_variable(*args, **kwargs)


def past_value(x: Operand, initial_state: Operand = None, time_step: int = 1, name: str = "") -> Function:
    """The value `time_step` frames earlier. Before the first frame it is `initial_state`, or 0."""
    return primitive("PastValue", [x, 0 if initial_state is None else initial_state], name, offset=time_step)


def future_value(x: Operand, initial_state: Operand = None, time_step: int = 1, name: str = "") -> Function:
    """The value `time_step` frames later. After the last frame it is `initial_state`, or 0."""
    return primitive("FutureValue", [x, 0 if initial_state is None else initial_state], name, offset=time_step)


def delay(x: Operand, initial_state: Operand = None, time_step: int = 1, name: str = "") -> Function:
    """`past_value` for a positive step, and `future_value` for a negative one."""
    if time_step == 0:
        return _graph.alias(x, name)
    return (past_value if time_step > 0 else future_value)(x, initial_state, abs(time_step), name)


def broadcast_as(operand: Operand, broadcast_as_operand: Operand, name: str = "") -> Function:
    """Repeats a value for each frame of a sequence."""
    return composite("Sequence::BroadcastAs", [operand, broadcast_as_operand], name)


def is_first(seq: Operand, name: str = "") -> Function:
    return composite("Sequence::IsFirst", [seq], name)


def is_last(seq: Operand, name: str = "") -> Function:
    return composite("Sequence::IsLast", [seq], name)


def where(condition: Operand, name: str = "") -> Function:
    """The positions of the frames whose condition is not 0. A larger one repeats its position as many times."""
    return primitive("Where", [condition], name)


def _promised(length: tuple[int, int] | None) -> dict[str, int]:
    keys = ("newSequenceAxisLengthScalingFactor", "newSequenceAxisLengthAdditiveFactor")
    return {} if length is None else dict(zip(keys, length, strict=True))


def gather(
    seq: Operand, condition: Operand, new_sequence_axis_typeinfo: tuple[int, int] | None = None, name: str = ""
) -> Function:
    """The frames whose condition is not 0. The pair (a, b) promises that a sequence of n frames leaves a * n + b."""
    return composite("Sequence::Gather", [seq, condition], name, **_promised(new_sequence_axis_typeinfo))


def scatter(
    seq: Operand, condition: Operand, new_sequence_axis_typeinfo: tuple[int, int] | None = None, name: str = ""
) -> Function:
    """The reverse of `gather`: puts the frames where the condition is not 0, among zeros."""
    return composite("Sequence::Scatter", [seq, condition], name, **_promised(new_sequence_axis_typeinfo))


def slice(seq: Operand, begin_index: int, end_index: int, name: str = "") -> Function:
    """Some frames of each sequence. An end of 0 is the sequence's own. A single frame has no sequence axis."""
    return composite("Sequence::Slice", [seq], name, beginIndex=begin_index, endIndex=end_index)


def first(seq: Operand, name: str = "") -> Function:
    return slice(seq, 0, 1, name)


def last(seq: Operand, name: str = "") -> Function:
    return slice(seq, -1, 0, name)


def reduce_sum(seq: Operand, name: str = "") -> Function:
    return composite("Sequence::ReduceSum", [seq], name)


def reduce_max(seq: Operand, name: str = "") -> Function:
    return composite("Sequence::ReduceMax", [seq], name)


def softmax(seq: Operand, name: str = "") -> Function:
    """Over the frames of each sequence."""
    return composite("Sequence::Softmax", [seq], name)


def unpack(x: Operand, padding_value: float, no_mask_output: bool = False, name: str = "") -> Function:
    """Makes the sequence axis the first static one, padded to the longest. A second output marks the real frames."""
    return primitive(
        "UnpackSequence",
        [x],
        name,
        sequenceUnpackPaddingValue=float(padding_value),
        sequenceUnpackSuppressMaskOutput=bool(no_mask_output),
    )
