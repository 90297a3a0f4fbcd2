"""Convolution layers. A setting is one value for all the window's axes, or a tuple with one for each."""

from typing import Any

import numpy as np

from cntk import ops
from cntk._types import INFERRED, Operand, Shape, ShapeLike, as_shape, for_each_axis
from cntk.default_options import default_override_or, resolve
from cntk.initializer import Initializer, glorot_uniform, initializer_with_rank
from cntk.layers.blocks import identity
from cntk.ops import sequence
from cntk.ops._windows import check_workspace
from cntk.ops.functions import BlockFunction, Function
from cntk.variables import Parameter, Variable

__all__ = [
    "Convolution",
    "Convolution1D",
    "Convolution2D",
    "Convolution3D",
    "ConvolutionTranspose",
    "ConvolutionTranspose1D",
    "ConvolutionTranspose2D",
    "ConvolutionTranspose3D",
    "SequentialConvolution",
]

_IDENTITY, _GLOROT = default_override_or(identity), default_override_or(glorot_uniform())
_NO, _YES, _ZERO = default_override_or(False), default_override_or(True), default_override_or(0)


def _with_unit_axes(x: Operand, count: int, before: int) -> Any:
    """Adds axes in front of the last `before`."""
    for _ in range(count):
        x = ops.expand_dims(x, -before - 1)
    return x


class _Filters:
    """The parameters and settings of a convolution. `given` has the arguments of `layer`, by name."""

    def __init__(self, layer: Any, given: dict[str, Any], rank: int | None) -> None:
        given = {key: resolve(layer, key, value) for key, value in given.items()}
        if given["reduction_rank"] not in (0, 1):
            raise NotImplementedError(f"reduction_rank must be 0 or 1, not {given['reduction_rank']}")
        if given.get("transpose_weight"):
            raise NotImplementedError("transpose_weight is not supported; use ConvolutionTranspose")
        check_workspace(given.get("max_temp_mem_size_in_samples", 0))
        shape = given["filter_shape"]
        self.window = as_shape(shape if rank is None else for_each_axis(shape, rank, "filter_shape"))
        self.maps = 1 if given["num_filters"] is None else int(np.prod(given["num_filters"]))
        self.missing_channels = 1 - given["reduction_rank"]
        self.strides, self.pad, self.dilation, sharing = (
            for_each_axis(given.get(key, True), len(self.window), key)
            for key in ("strides", "pad", "dilation", "sharing")
        )
        if not all(sharing):
            raise NotImplementedError("sharing must be true in a layer; cntk.convolution can do without")
        self.activation, self._init = given["activation"], given["init"]
        self._has_bias, self._init_bias = given["bias"], given["init_bias"]

    def weights(self, leading: Shape) -> Parameter:
        init = self._init
        if isinstance(init, Initializer):
            init = initializer_with_rank(init, output_rank=-1, filter_rank=len(self.window))
        elif isinstance(init, np.ndarray):
            init = init.reshape(leading + self.window)
        return Parameter(leading + self.window, init, name="W")

    def bias(self, rank: int) -> Parameter | None:
        return Parameter((self.maps,) + (1,) * rank, self._init_bias, name="b") if self._has_bias else None

    def activate(self, x: Operand) -> Any:
        return x if self.activation is None else self.activation(x)


def _convolution(layer: Any, given: dict[str, Any], axes: int | None = None, along_time: str | None = None) -> Function:
    """`along_time` is "spliced" if neighbouring frames are joined first, and "native" for a sequential convolution."""
    filters = _Filters(layer, given, axes)
    rank = len(filters.window) - (along_time is not None)
    is_spliced = along_time == "spliced"
    if is_spliced and (filters.strides[0], filters.dilation[0]) != (1, 1):
        raise NotImplementedError("a stride or dilation along the sequence needs SequentialConvolution")
    weights, bias = filters.weights((filters.maps, INFERRED)), filters.bias(rank + is_spliced)
    before = (filters.window[0] - 1) // 2
    after = filters.window[0] - 1 - before

    @BlockFunction(given.get("op_name", "Convolution"), given["name"])
    def convolve(x: Variable) -> Any:
        image = _with_unit_axes(x, filters.missing_channels + is_spliced, rank)
        pad = filters.pad
        if is_spliced:
            image = ops.splice(
                *(sequence.delay(image, 0, age) for age in range(before, -after - 1, -1)), axis=-rank - 1
            )
            pad = (False, *pad[1:])
        y = ops.convolution(
            weights,
            image,
            filters.strides,
            (True,),
            (False, *pad),
            along_time == "native",
            filters.dilation,
            groups=given.get("groups", 1),
        )
        if is_spliced and not filters.pad[0]:
            y = sequence.slice(y, before, -after)
        y = y if bias is None else y + bias
        dropped = [-rank - 1 - index for index in range(is_spliced + (given["num_filters"] is None))]
        return filters.activate(ops.squeeze(y, dropped) if dropped else y)

    return convolve


def Convolution(
    filter_shape: ShapeLike,
    num_filters: int | None = None,
    sequential: bool = False,
    activation: Any = _IDENTITY,
    init: Any = _GLOROT,
    pad: Any = _NO,
    strides: ShapeLike = 1,
    sharing: Any = True,
    bias: Any = _YES,
    init_bias: Any = _ZERO,
    reduction_rank: int = 1,
    transpose_weight: bool = False,
    dilation: ShapeLike = 1,
    groups: int = 1,
    max_temp_mem_size_in_samples: int = 0,
    op_name: str = "Convolution",
    name: str = "",
) -> Function:
    """From (channels, ...) to (num_filters, ...).

    With a `reduction_rank` of 0 the input has no axis for channels, and without `num_filters` the output has none. If
    it is `sequential`, the first axis of the filter runs along the sequence.
    """
    return _convolution(Convolution, locals(), along_time="spliced" if sequential else None)


def SequentialConvolution(
    filter_shape: ShapeLike,
    num_filters: int | None = None,
    activation: Any = _IDENTITY,
    init: Any = _GLOROT,
    pad: Any = _NO,
    strides: ShapeLike = 1,
    sharing: Any = True,
    bias: Any = _YES,
    init_bias: Any = _ZERO,
    reduction_rank: int = 1,
    transpose_weight: bool = False,
    dilation: ShapeLike = 1,
    groups: int = 1,
    max_temp_mem_size_in_samples: int = 0,
    op_name: str = "Convolution",
    name: str = "",
) -> Function:
    """A `Convolution` whose first axis runs along the sequence, with any stride and dilation."""
    return _convolution(SequentialConvolution, locals(), along_time="native")


def Convolution1D(
    filter_shape: ShapeLike,
    num_filters: int | None = None,
    activation: Any = _IDENTITY,
    init: Any = _GLOROT,
    pad: Any = _NO,
    strides: ShapeLike = 1,
    bias: Any = _YES,
    init_bias: Any = _ZERO,
    reduction_rank: int = 1,
    dilation: ShapeLike = 1,
    name: str = "",
) -> Function:
    """A `Convolution` along one axis."""
    return _convolution(Convolution1D, locals(), 1)


def Convolution2D(
    filter_shape: ShapeLike,
    num_filters: int | None = None,
    activation: Any = _IDENTITY,
    init: Any = _GLOROT,
    pad: Any = _NO,
    strides: ShapeLike = 1,
    bias: Any = _YES,
    init_bias: Any = _ZERO,
    reduction_rank: int = 1,
    dilation: ShapeLike = 1,
    groups: int = 1,
    name: str = "",
) -> Function:
    """A `Convolution` along two axes."""
    return _convolution(Convolution2D, locals(), 2)


def Convolution3D(
    filter_shape: ShapeLike,
    num_filters: int | None = None,
    activation: Any = _IDENTITY,
    init: Any = _GLOROT,
    pad: Any = _NO,
    strides: ShapeLike = 1,
    bias: Any = _YES,
    init_bias: Any = _ZERO,
    reduction_rank: int = 1,
    dilation: ShapeLike = 1,
    groups: int = 1,
    name: str = "",
) -> Function:
    """A `Convolution` along three axes."""
    return _convolution(Convolution3D, locals(), 3)


def _transposed(layer: Any, given: dict[str, Any], axes: int | None = None) -> Function:
    filters, output_shape = _Filters(layer, given, axes), given["output_shape"]
    rank = len(filters.window)
    weights, bias = filters.weights((INFERRED, filters.maps)), filters.bias(rank)
    full_shape = None if output_shape is None else (filters.maps, *as_shape(output_shape))

    @BlockFunction("ConvolutionTranspose", given["name"])
    def convolve(x: Variable) -> Any:
        image = _with_unit_axes(x, filters.missing_channels, rank)
        y = ops.convolution_transpose(
            weights, image, filters.strides, (True,), (False, *filters.pad), full_shape, filters.dilation
        )
        return filters.activate(y if bias is None else y + bias)

    return convolve


def ConvolutionTranspose(
    filter_shape: ShapeLike,
    num_filters: int,
    activation: Any = _IDENTITY,
    init: Any = _GLOROT,
    pad: Any = _NO,
    strides: ShapeLike = 1,
    sharing: Any = True,
    bias: Any = _YES,
    init_bias: Any = _ZERO,
    output_shape: ShapeLike | None = None,
    reduction_rank: int = 1,
    dilation: ShapeLike = 1,
    max_temp_mem_size_in_samples: int = 0,
    name: str = "",
) -> Function:
    """The reverse of a `Convolution`, so that strides enlarge. `output_shape` leaves out the filters."""
    return _transposed(ConvolutionTranspose, locals())


def ConvolutionTranspose1D(
    filter_shape: ShapeLike,
    num_filters: int,
    activation: Any = _IDENTITY,
    init: Any = _GLOROT,
    pad: Any = _NO,
    strides: ShapeLike = 1,
    bias: Any = _YES,
    init_bias: Any = _ZERO,
    output_shape: ShapeLike | None = None,
    reduction_rank: int = 1,
    dilation: ShapeLike = 1,
    name: str = "",
) -> Function:
    """A `ConvolutionTranspose` along one axis."""
    return _transposed(ConvolutionTranspose1D, locals(), 1)


def ConvolutionTranspose2D(
    filter_shape: ShapeLike,
    num_filters: int,
    activation: Any = _IDENTITY,
    init: Any = _GLOROT,
    pad: Any = _NO,
    strides: ShapeLike = 1,
    bias: Any = _YES,
    init_bias: Any = _ZERO,
    output_shape: ShapeLike | None = None,
    reduction_rank: int = 1,
    dilation: ShapeLike = 1,
    name: str = "",
) -> Function:
    """A `ConvolutionTranspose` along two axes."""
    return _transposed(ConvolutionTranspose2D, locals(), 2)


def ConvolutionTranspose3D(
    filter_shape: ShapeLike,
    num_filters: int,
    activation: Any = _IDENTITY,
    init: Any = _GLOROT,
    pad: Any = _NO,
    strides: ShapeLike = 1,
    bias: Any = _YES,
    init_bias: Any = _ZERO,
    output_shape: ShapeLike | None = None,
    reduction_rank: int = 1,
    dilation: ShapeLike = 1,
    name: str = "",
) -> Function:
    """A `ConvolutionTranspose` along three axes."""
    return _transposed(ConvolutionTranspose3D, locals(), 3)
