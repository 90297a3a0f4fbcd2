"""Operations that move the elements of a sample."""

from collections.abc import Sequence
from typing import Any

from cntk._types import Operand, ShapeLike, as_shape
from cntk.axis import Axis, axis_attribute
from cntk.ops._attributes import column_major
from cntk.ops._building import composite, known_shape, primitive
from cntk.ops.functions import Function
from cntk.variables import as_variable

__all__ = [
    "CONSTANT_PAD",
    "REFLECT_PAD",
    "SYMMETRIC_PAD",
    "crop_automatic",
    "crop_automatic_with_ancestors",
    "crop_manual",
    "depth_to_space",
    "expand_dims",
    "eye_like",
    "flatten",
    "gather",
    "one_hot",
    "pad",
    "reshape",
    "slice",
    "space_to_depth",
    "splice",
    "squeeze",
    "swapaxes",
    "transpose",
]

CONSTANT_PAD, REFLECT_PAD, SYMMETRIC_PAD = range(3)


def _static(axis: int | Axis) -> int:
    if isinstance(axis, Axis) and not axis.is_static_axis:
        raise ValueError(f"expected a static axis, found {axis}")
    return axis_attribute(axis)


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Sequence) else [value]


def _boundary(axis: int | Axis) -> int:
    """The place before an axis, as the library counts it: from the end. `new_leading_axis` is the very end here."""
    if axis == Axis.new_leading_axis():
        return 0
    index = _static(axis) + 1
    return index or axis_attribute(Axis.new_leading_axis())


def reshape(
    x: Operand,
    shape: ShapeLike,
    begin_axis: int | Axis | None = None,
    end_axis: int | Axis | None = None,
    name: str = "",
) -> Function:
    """Gives the axes from `begin_axis` up to `end_axis` another shape, one of whose sizes may be -1."""
    sizes = as_shape(shape)
    if sum(size < 0 for size in sizes) > 1 or 0 in sizes:
        raise ValueError(f"the sizes of {sizes} must be positive, but for one that is left open")
    begin, end = 0 if end_axis is None else _boundary(end_axis), _boundary(0 if begin_axis is None else begin_axis)
    return primitive("Reshape", [x], name, newShape=column_major(sizes), beginAxis=begin, endAxis=end)


def squeeze(x: Operand, axes: int | Axis | Sequence[int | Axis] | None = None, name: str = "") -> Function:
    """Drops axes of size 1; by default, all."""
    if axes is None:
        return primitive("Squeeze", [x], name)
    return primitive("Squeeze", [x], name, axisVec=[_static(axis) for axis in _listed(axes)])


def expand_dims(x: Operand, axis: int | Axis, name: str = "") -> Function:
    """Adds an axis of size 1, which is `axis` of the result."""
    index = _static(axis)
    return composite("ExpandDims", [x], name, axis=index if index >= 0 else _boundary(axis))


def flatten(x: Operand, axis: int | Axis | None = None, name: str = "") -> Function:
    """A matrix, whose rows run over the axes before `axis`."""
    shape = known_shape(x, "flatten")
    split = 0 if axis is None else -1 - _static(axis)
    if not -len(shape) <= split <= len(shape):
        raise ValueError(f"the shape {shape} has no axis {split}")
    return composite("Flatten", [x], name, axis=len(shape) - split if split >= 0 else -split)


def transpose(x: Operand, perm: Sequence[int], name: str = "") -> Function:
    """Axis i of the result is axis `perm[i]` of `x`."""
    if isinstance(perm, int | Axis):
        raise TypeError("transpose takes a permutation of all the axes; swapaxes takes two")
    rank = len(perm)
    order = [axis + rank if axis < 0 else axis for axis in perm]
    if sorted(order) != list(range(rank)):
        raise ValueError(f"{perm} is not a permutation of {rank} axes")
    return primitive("TransposeAxes", [x], name, axisVec=column_major([rank - 1 - axis for axis in order]))


def swapaxes(x: Operand, axis1: int | Axis = 0, axis2: int | Axis = 1, name: str = "") -> Function:
    return primitive("TransposeAxes", [x], name, axis1=_static(axis1), axis2=_static(axis2))


def slice(
    x: Operand,
    axis: Any,
    begin_index: ShapeLike,
    end_index: ShapeLike,
    strides: ShapeLike | None = None,
    name: str = "",
) -> Function:
    """Along one axis or a list of them. An end of 0 is the axis's own, and a negative stride reverses the slice."""
    axes = [_static(each) for each in _listed(axis)]
    steps = [1] * len(axes) if strides is None else list(as_shape(strides))
    lists = {
        "axis": axes,
        "beginIndex": list(as_shape(begin_index)),
        "endIndex": list(as_shape(end_index)),
        "sliceStrides": steps,
    }
    if any(len(each) != len(axes) for each in lists.values()):
        raise ValueError("each axis needs a beginning, an end and a stride")
    if len(axes) == 1:
        return primitive("Slice", [x], name, **{key: each[0] for key, each in lists.items()})
    return primitive("Slice", [x], name, **{key + "Vec": each for key, each in lists.items()})


def splice(*inputs: Operand, axis: int | Axis = -1, name: str = "") -> Function:
    """Joins the operands along an axis. They broadcast along the others."""
    if len(inputs) == 1:
        return primitive("Combine", inputs, name)
    return primitive("Splice", inputs, name, axis=_static(axis))


def pad(
    x: Operand, pattern: Sequence[tuple[int, int]], mode: int = CONSTANT_PAD, constant_value: float = 0, name: str = ""
) -> Function:
    """`pattern` has, for each axis, how much to add before and after."""
    if any(len(pair) != 2 or min(pair) < 0 for pair in pattern):
        raise ValueError("the pattern must have two counts for each axis")
    head, foot = (column_major([pair[side] for pair in pattern]) for side in (0, 1))
    return primitive(
        "Pad",
        [x],
        name,
        paddingHead=head,
        paddingFoot=foot,
        paddingMode=mode,
        paddingConstantValue=float(constant_value),
    )


def one_hot(
    x: Operand, num_classes: int, sparse_output: bool = False, axis: int | Axis = -1, name: str = ""
) -> Function:
    """Adds an axis for the classes. A class that is out of range gives zeros."""
    return primitive(
        "OneHot", [x], name, numClass=int(num_classes), oneHotOutputSparse=bool(sparse_output), onehotAxis=_static(axis)
    )


def eye_like(x: Operand, sparse_output: bool = True, name: str = "") -> Function:
    """Ones on the diagonal of a matrix like `x`, whose rows may be its batch axis."""
    variable = as_variable(x)
    if len(variable.dynamic_axes) + len(variable.shape) != 2 or any(
        axis.is_sequence_axis for axis in variable.dynamic_axes
    ):
        raise ValueError(f"eye_like needs two axes, neither of them a sequence axis, but is given {variable!r}")
    return primitive("EyeLikeOp", [x], name, OutputSparse=bool(sparse_output))


def gather(reference: Operand, indices: Operand, axis: int | Axis | None = None, name: str = "") -> Function:
    """The slices of `reference` at `indices`, along its first axis or another."""
    return composite("GatherOp", [indices, reference], name, axis=-1 if axis is None else _static(axis))


def _block_size(block_size: int) -> int:
    if block_size < 1 or block_size != int(block_size):
        raise ValueError(f"the block size must be a positive integer, not {block_size}")
    return int(block_size)


def depth_to_space(operand: Operand, block_size: int, name: str = "") -> Function:
    """From (C * b * b, H, W) to (C, H * b, W * b)."""
    return composite("DepthToSpace", [operand], name, blockSize=_block_size(block_size))


def space_to_depth(operand: Operand, block_size: int, name: str = "") -> Function:
    """From (C, H * b, W * b) to (C * b * b, H, W)."""
    return composite("SpaceToDepth", [operand], name, blockSize=_block_size(block_size))


def crop_manual(node_input: Operand, node_referent: Operand, offset_x: int, offset_y: int, name: str = "") -> Function:
    """A part of an image with the width and height of another."""
    return primitive("Crop", [node_input, node_referent], name, offset=[int(offset_x), int(offset_y)])


def crop_automatic(node_input: Operand, node_referent: Operand, name: str = "") -> Function:
    """As `crop_manual`, at the offsets that align the two with the image that both are computed from."""
    return primitive("Crop", [node_input, node_referent], name)


def crop_automatic_with_ancestors(
    node_input: Operand, node_referent: Operand, ancestor_input: Operand, ancestor_referent: Operand, name: str = ""
) -> Function:
    """As `crop_automatic`, for images that are computed from two others, which are aligned."""
    return primitive("Crop", [node_input, node_referent, ancestor_input, ancestor_referent], name)
