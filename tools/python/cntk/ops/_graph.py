"""The leaves of a graph, and operations that give it structure."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from cntk import _native
from cntk._types import NATIVE_TYPES, TYPE_CODES, UNKNOWN_SHAPE, Operand, ShapeLike, as_dtype, as_shape
from cntk.axis import Axis, to_native_axes
from cntk.default_options import default_override_or, resolve
from cntk.device import DeviceDescriptor
from cntk.ops._building import all_outputs, primitive
from cntk.ops.functions import Function, wrap_graph
from cntk.variables import Constant, Parameter, Variable, as_variable, wrap

__all__ = [
    "alias",
    "as_block",
    "as_composite",
    "assign",
    "cast",
    "combine",
    "constant",
    "input",
    "input_variable",
    "output_variable",
    "parameter",
    "placeholder",
    "reconcile_dynamic_axes",
    "stop_gradient",
    "to_batch",
    "to_sequence",
    "to_sequence_like",
    "unpack_batch",
]


def input_variable(
    shape: ShapeLike,
    dtype: Any = default_override_or(np.float32),
    needs_gradient: bool = False,
    is_sparse: bool = False,
    dynamic_axes: Iterable[Axis] = (Axis.default_batch_axis(),),
    name: str = "",
) -> Variable:
    """An input with a batch axis. `shape` is that of one sample."""
    return Variable(shape, resolve(input_variable, "dtype", dtype), needs_gradient, is_sparse, dynamic_axes, name)


def input(*args: Any, **kwargs: Any) -> Variable:
    """An older name of `input_variable`."""
    warnings.warn("input is now input_variable", DeprecationWarning, stacklevel=2)
    return input_variable(*args, **kwargs)


def _partly_known(
    kind: _native.Kind, shape: ShapeLike | None, dtype: Any, axes: Any, needs_gradient: bool, name: str
) -> Variable:
    sizes = None if shape is None or as_shape(shape) == UNKNOWN_SHAPE else as_shape(shape)
    element_type = None if dtype is None else NATIVE_TYPES[as_dtype(dtype)]
    native_axes = None if axes is None else to_native_axes(axes)
    return as_variable(wrap(_native.make_variable(kind, sizes, element_type, native_axes, False, needs_gradient, name)))


def output_variable(
    shape: ShapeLike, dtype: Any, dynamic_axes: Iterable[Axis], needs_gradient: bool = True, name: str = ""
) -> Variable:
    """Describes an output of a `UserFunction`."""
    return _partly_known(_native.Kind.output, shape, dtype, dynamic_axes, bool(needs_gradient), name)


def placeholder(shape: ShapeLike | None = None, dynamic_axes: Iterable[Axis] | None = None, name: str = "") -> Variable:
    """Stands for a variable that is given later, by calling the function or by `replace_placeholders`."""
    return _partly_known(_native.Kind.placeholder, shape, None, dynamic_axes, False, name)


def parameter(
    shape: ShapeLike | None = None,
    init: Any = None,
    dtype: Any = None,
    device: DeviceDescriptor | None = None,
    name: str = "",
) -> Parameter:
    """A `Parameter`, which by default has the type of an array that is given as `init`."""
    return Parameter(shape, init, default_override_or(None) if dtype is None else dtype, device, name)


def constant(
    value: Any = None,
    shape: ShapeLike | None = None,
    dtype: Any = None,
    device: DeviceDescriptor | None = None,
    name: str = "",
) -> Constant:
    """A `Constant`, which by default has the type of an array that is given as `value`."""
    return Constant(value, shape, dtype, device, name)


def combine(*operands: Any, name: str = "") -> Function:
    """A function whose outputs are those of all the operands."""
    return primitive("Combine", all_outputs(operands), name)


def alias(x: Operand, name: str = "") -> Function:
    """`x` under another name."""
    return primitive("NoOp", [x], name)


def as_block(
    composite: Function,
    block_arguments_map: Sequence[tuple[Variable, Operand]],
    block_op_name: str,
    block_instance_name: str = "",
) -> Function:
    """Makes a graph look like one operation. The map pairs each of its placeholders with an operand."""
    pairs = [(formal._handle, as_variable(actual)._handle) for formal, actual in block_arguments_map]
    body = composite if isinstance(composite, Function) else combine(composite)
    return wrap_graph(_native.make_block(body._handle, pairs, block_op_name, {}, block_instance_name))


def as_composite(root_function: Function, name: str = "") -> Function:
    """The whole graph behind a primitive."""
    outputs = root_function.outputs
    return combine(outputs, name=name) if name else wrap_graph(root_function._handle)


def stop_gradient(input: Operand, name: str = "") -> Function:
    """The same values, through which no gradient passes."""
    return primitive("StopGradient", [input], name)


def assign(ref: Operand, input: Operand, name: str = "") -> Function:
    """Gives `input`, and stores it in the parameter or constant `ref` after the call, or after its backward pass."""
    target, value = as_variable(ref), as_variable(input, as_variable(ref).dtype)
    if target.is_input or target.is_output:
        raise _native.Error(f"only a parameter or a constant can be assigned to, not {target!r}")
    if value._handle.axes not in (None, (False, "")):
        raise _native.Error(f"what is assigned can't have dynamic axes, as {value!r} has")
    if min(*target.shape, *value.shape, 1, 1) > 0 and target.shape != value.shape:
        raise _native.Error(f"{value!r} does not have the shape of {target!r}")
    return primitive("Assign", [target, value], name)


def cast(node_input: Operand, dtype: Any, name: str = "") -> Function:
    """The same values in another element type."""
    return primitive("Cast", [node_input], name, newDataType=TYPE_CODES[as_dtype(dtype)])


def reconcile_dynamic_axes(x: Operand, dynamic_axes_as: Operand, name: str = "") -> Function:
    """`x` on the dynamic axes of another variable, repeated where it has none."""
    return primitive("ReconcileDynamicAxis", [x, dynamic_axes_as], name)


def to_batch(x: Operand, name: str = "") -> Function:
    """Makes the first static axis the batch axis."""
    return primitive("ToBatch", [x], name)


def unpack_batch(x: Operand, name: str = "") -> Function:
    """Makes the batch axis the first static axis."""
    return primitive("UnpackBatch", [x], name)


def to_sequence(
    x: Operand, sequence_lengths: Operand = None, sequence_axis_name_prefix: str = "toSequence_", name: str = ""
) -> Function:
    """Makes the first static axis a new sequence axis, and cuts each sequence to its length."""
    operands = [x] if sequence_lengths is None else [x, sequence_lengths]
    return primitive("ToSequence", operands, name, sequenceAxisNamePrefix=sequence_axis_name_prefix)


def to_sequence_like(x: Operand, dynamic_axes_like: Operand, name: str = "") -> Function:
    """Makes the first static axis the sequence axis of another variable."""
    return primitive("ToSequenceLike", [x, dynamic_axes_like], name)
