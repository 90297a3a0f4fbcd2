"""Layers that slide a window. A setting is one value for all the window's axes, or a tuple with one for each."""

from typing import Any

import numpy as np

from cntk import ops
from cntk._types import INFERRED, UNKNOWN_SHAPE, Operand, Shape, ShapeLike, as_shape, as_tuple
from cntk.default_options import default_override_or, resolve, resolve_all
from cntk.initializer import Initializer, glorot_uniform, initializer_with_rank
from cntk.layers.blocks import identity
from cntk.ops import sequence
from cntk.ops.functions import BlockFunction, Function
from cntk.variables import Parameter, Variable

__all__ = [
    "AveragePooling",
    "Convolution",
    "Convolution1D",
    "Convolution2D",
    "Convolution3D",
    "ConvolutionTranspose",
    "ConvolutionTranspose1D",
    "ConvolutionTranspose2D",
    "ConvolutionTranspose3D",
    "GlobalAveragePooling",
    "GlobalMaxPooling",
    "MaxPooling",
    "MaxUnpooling",
    "SequentialConvolution",
]

_IDENTITY, _GLOROT = default_override_or(identity), default_override_or(glorot_uniform())
_NO, _YES, _ZERO = default_override_or(False), default_override_or(True), default_override_or(0)


def _for_each_axis(setting: Any, rank: int, what: str) -> tuple[Any, ...]:
    values = as_tuple(setting)
    if len(values) not in (1, rank):
        raise ValueError(f"{what} needs one value, or one for each of {rank} axes, but is {setting}")
    return values * rank if len(values) == 1 else values


def _with_unit_axes(x: Operand, count: int, before: int) -> Any:
    """Adds axes in front of the last `before`."""
    for _ in range(count):
        x = ops.expand_dims(x, -before - 1)
    return x


class _Filters:
    """The parameters and settings of a convolution."""

    def __init__(
        self, layer: Any, window: Shape, maps: int | None, reduction_rank: int, by_axis: dict[str, Any], **options: Any
    ) -> None:
        if reduction_rank not in (0, 1):
            raise NotImplementedError(f"reduction_rank must be 0 or 1, not {reduction_rank}")
        self.activation, self._init, self._has_bias, self._init_bias = resolve_all(layer, **options)
        self.window, self.maps, self.missing_channels = window, maps or 1, 1 - reduction_rank
        by_axis["pad"] = resolve(layer, "pad", by_axis["pad"])
        settings = {key: _for_each_axis(value, len(window), key) for key, value in by_axis.items()}
        if not all(settings["sharing"]):
            raise NotImplementedError("a layer's filters must be shared; cntk.convolution can do without")
        self.strides, self.pad, self.dilation = settings["strides"], settings["pad"], settings["dilation"]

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


def _convolution(
    layer: Any,
    op_name: str,
    name: str,
    filter_shape: ShapeLike,
    num_filters: int | None,
    along_time: str | None,
    reduction_rank: int,
    groups: int,
    by_axis: dict[str, Any],
    **options: Any,
) -> Function:
    """`along_time` is "spliced" if neighbouring frames are joined first, and "native" for a sequential convolution."""
    maps = None if num_filters is None else int(np.prod(num_filters))
    filters = _Filters(layer, as_shape(filter_shape), maps, reduction_rank, by_axis, **options)
    rank = len(filters.window) - (along_time is not None)
    is_spliced = along_time == "spliced"
    if is_spliced and (filters.strides[0], filters.dilation[0]) != (1, 1):
        raise NotImplementedError("a stride or dilation along the sequence needs SequentialConvolution")
    weights, bias = filters.weights((filters.maps, INFERRED)), filters.bias(rank + is_spliced)
    before = (filters.window[0] - 1) // 2
    after = filters.window[0] - 1 - before

    @BlockFunction(op_name, name)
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
            groups=groups,
        )
        if is_spliced and not filters.pad[0]:
            y = sequence.slice(y, before, -after)
        y = y if bias is None else y + bias
        dropped = [-rank - 1 - index for index in range(is_spliced + (maps is None))]
        return filters.activate(ops.squeeze(y, dropped) if dropped else y)

    return convolve


def _check_not_transposed(transpose_weight: bool) -> None:
    if transpose_weight:
        raise NotImplementedError("transpose_weight is not supported; use ConvolutionTranspose")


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
    _check_not_transposed(transpose_weight)
    by_axis = {"pad": pad, "strides": strides, "sharing": sharing, "dilation": dilation}
    along_time = "spliced" if sequential else None
    return _convolution(
        Convolution,
        op_name,
        name,
        filter_shape,
        num_filters,
        along_time,
        reduction_rank,
        groups,
        by_axis,
        activation=activation,
        init=init,
        bias=bias,
        init_bias=init_bias,
    )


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
    _check_not_transposed(transpose_weight)
    by_axis = {"pad": pad, "strides": strides, "sharing": sharing, "dilation": dilation}
    return _convolution(
        SequentialConvolution,
        op_name,
        name,
        filter_shape,
        num_filters,
        "native",
        reduction_rank,
        groups,
        by_axis,
        activation=activation,
        init=init,
        bias=bias,
        init_bias=init_bias,
    )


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
    window = _for_each_axis(filter_shape, 1, "filter_shape")
    by_axis = {"pad": pad, "strides": strides, "sharing": True, "dilation": dilation}
    return _convolution(
        Convolution1D,
        "Convolution",
        name,
        window,
        num_filters,
        None,
        reduction_rank,
        1,
        by_axis,
        activation=activation,
        init=init,
        bias=bias,
        init_bias=init_bias,
    )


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
    window = _for_each_axis(filter_shape, 2, "filter_shape")
    by_axis = {"pad": pad, "strides": strides, "sharing": True, "dilation": dilation}
    return _convolution(
        Convolution2D,
        "Convolution",
        name,
        window,
        num_filters,
        None,
        reduction_rank,
        groups,
        by_axis,
        activation=activation,
        init=init,
        bias=bias,
        init_bias=init_bias,
    )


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
    window = _for_each_axis(filter_shape, 3, "filter_shape")
    by_axis = {"pad": pad, "strides": strides, "sharing": True, "dilation": dilation}
    return _convolution(
        Convolution3D,
        "Convolution",
        name,
        window,
        num_filters,
        None,
        reduction_rank,
        groups,
        by_axis,
        activation=activation,
        init=init,
        bias=bias,
        init_bias=init_bias,
    )


def _transposed(
    layer: Any,
    name: str,
    filter_shape: ShapeLike,
    num_filters: int,
    output_shape: Any,
    reduction_rank: int,
    by_axis: dict[str, Any],
    **options: Any,
) -> Function:
    filters = _Filters(layer, as_shape(filter_shape), int(np.prod(num_filters)), reduction_rank, by_axis, **options)
    rank = len(filters.window)
    weights, bias = filters.weights((INFERRED, filters.maps)), filters.bias(rank)
    full_shape = None if output_shape is None else (filters.maps, *as_shape(output_shape))

    @BlockFunction("ConvolutionTranspose", name)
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
    by_axis = {"pad": pad, "strides": strides, "sharing": sharing, "dilation": dilation}
    return _transposed(
        ConvolutionTranspose,
        name,
        filter_shape,
        num_filters,
        output_shape,
        reduction_rank,
        by_axis,
        activation=activation,
        init=init,
        bias=bias,
        init_bias=init_bias,
    )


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
    window = _for_each_axis(filter_shape, 1, "filter_shape")
    by_axis = {"pad": pad, "strides": strides, "sharing": True, "dilation": dilation}
    return _transposed(
        ConvolutionTranspose1D,
        name,
        window,
        num_filters,
        output_shape,
        reduction_rank,
        by_axis,
        activation=activation,
        init=init,
        bias=bias,
        init_bias=init_bias,
    )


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
    window = _for_each_axis(filter_shape, 2, "filter_shape")
    by_axis = {"pad": pad, "strides": strides, "sharing": True, "dilation": dilation}
    return _transposed(
        ConvolutionTranspose2D,
        name,
        window,
        num_filters,
        output_shape,
        reduction_rank,
        by_axis,
        activation=activation,
        init=init,
        bias=bias,
        init_bias=init_bias,
    )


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
    window = _for_each_axis(filter_shape, 3, "filter_shape")
    by_axis = {"pad": pad, "strides": strides, "sharing": True, "dilation": dilation}
    return _transposed(
        ConvolutionTranspose3D,
        name,
        window,
        num_filters,
        output_shape,
        reduction_rank,
        by_axis,
        activation=activation,
        init=init,
        bias=bias,
        init_bias=init_bias,
    )


def _pooling(op_name: str, name: str, kind: int, filter_shape: ShapeLike, strides: ShapeLike, pad: Any) -> Function:
    window = as_shape(filter_shape)
    steps, padding = _for_each_axis(strides, len(window), "strides"), _for_each_axis(pad, len(window), "pad")
    return BlockFunction(op_name, name)(lambda x: ops.pooling(x, kind, window, steps, padding))


def MaxPooling(filter_shape: ShapeLike, strides: ShapeLike = 1, pad: Any = _NO, name: str = "") -> Function:
    return _pooling("MaxPooling", name, ops.MAX_POOLING, filter_shape, strides, resolve(MaxPooling, "pad", pad))


def AveragePooling(filter_shape: ShapeLike, strides: ShapeLike = 1, pad: Any = _NO, name: str = "") -> Function:
    """Padding does not count towards a mean."""
    return _pooling("AveragePooling", name, ops.AVG_POOLING, filter_shape, strides, resolve(AveragePooling, "pad", pad))


def GlobalMaxPooling(name: str = "") -> Function:
    """The largest element of each channel."""
    return _pooling("GlobalMaxPooling", name, ops.MAX_POOLING, UNKNOWN_SHAPE, 1, False)


def GlobalAveragePooling(name: str = "") -> Function:
    """The mean of each channel."""
    return _pooling("GlobalAveragePooling", name, ops.AVG_POOLING, UNKNOWN_SHAPE, 1, False)


def MaxUnpooling(filter_shape: ShapeLike, strides: ShapeLike = 1, pad: Any = False, name: str = "") -> Function:
    """A layer `(pooled, original)` that puts each element back where its maximum was."""
    window = as_shape(filter_shape)
    steps, padding = _for_each_axis(strides, len(window), "strides"), _for_each_axis(pad, len(window), "pad")
    return BlockFunction("MaxUnpooling", name)(
        lambda x, y: ops.unpooling(x, y, ops.MAX_UNPOOLING, window, steps, padding)
    )
