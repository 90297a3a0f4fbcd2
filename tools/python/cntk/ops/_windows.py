"""Convolution and pooling.

Settings by axis belong to the last axes, and a short list repeats its first entry over the rest of the window.
"""

from collections.abc import Sequence
from typing import Any

from cntk._types import INFERRED, Operand, ShapeLike, as_shape
from cntk._unused import warn_unused
from cntk.axis import Axis
from cntk.ops._attributes import column_major
from cntk.ops._building import block, known_shape, primitive, variables_of
from cntk.ops._graph import stop_gradient, to_sequence
from cntk.ops._shapes import expand_dims, swapaxes
from cntk.ops.functions import Function
from cntk.ops.sequence import unpack

__all__ = [
    "AVG_POOLING",
    "MAX_POOLING",
    "MAX_UNPOOLING",
    "convolution",
    "convolution_transpose",
    "pooling",
    "roipooling",
    "unpooling",
]

MAX_POOLING, AVG_POOLING = 0, 1
MAX_UNPOOLING = MAX_POOLING


def _by_axis(values: Any, window_rank: int, for_channels: int) -> list[int]:
    """A column-major list for the window's axes and, unless it has more, for the channels."""
    listed = column_major(values)
    return listed if len(listed) > window_rank else [*listed, *listed[-1:] * (window_rank - len(listed)), for_channels]


def _settings(strides: Any, sharing: Any, auto_padding: Any, dilation: Any, window_rank: int | None) -> dict[str, Any]:
    """With a `window_rank`, the window covers all the channels, whatever is said of the other axes."""
    given = {"strides": strides, "sharing": sharing, "autoPadding": auto_padding, "dilation": dilation}
    if window_rank is None:
        return {key: column_major(values) for key, values in given.items()}
    return {key: _by_axis(values, window_rank, int(key != "autoPadding")) for key, values in given.items()}


def _check_reduction_rank(reduction_rank: int) -> None:
    if reduction_rank not in (0, 1):
        raise ValueError(f"reduction_rank must be 0 or 1, not {reduction_rank}")


def check_workspace(max_temp_mem_size_in_samples: int) -> None:
    if max_temp_mem_size_in_samples:
        warn_unused("max_temp_mem_size_in_samples", "it bounded a workspace of CNTK's, which is not needed here")


def convolution(
    convolution_map: Operand,
    operand: Operand,
    strides: ShapeLike = (1,),
    sharing: Sequence[bool] = (True,),
    auto_padding: Sequence[bool] = (True,),
    sequential: bool = False,
    dilation: ShapeLike = (1,),
    reduction_rank: int = 1,
    groups: int = 1,
    max_temp_mem_size_in_samples: int = 0,
    name: str = "",
) -> Function:
    """Slides filters (maps, channels, window...) over an operand (channels, ...).

    With a `reduction_rank` of 0, neither has the axis for channels. If it is `sequential`, the first axis of the window
    runs along the sequence.
    """
    _check_reduction_rank(reduction_rank)
    check_workspace(max_temp_mem_size_in_samples)
    if groups < 1 or (groups > 1 and reduction_rank == 0):
        raise ValueError(f"there can't be {groups} groups with a reduction_rank of {reduction_rank}")
    weights, x = variables_of([convolution_map, operand])
    if reduction_rank == 0:
        rank = len(known_shape(x, "a convolution without channels")) + bool(sequential)
        settings = _settings(strides, sharing, auto_padding, dilation, rank)
        return block(
            "Convolution",
            lambda w, a: _convolve(expand_dims(w, -rank - 1), expand_dims(a, 0), settings, sequential, 1, ""),
            [weights, x],
            name,
        )
    window_rank = len(weights.shape) - 1 - weights.shape.index(INFERRED) if INFERRED in weights.shape[:2] else None
    if window_rank is None and groups > 1:
        window_rank = len(weights.shape) - 2
    return _convolve(
        weights, x, _settings(strides, sharing, auto_padding, dilation, window_rank), sequential, groups, name
    )


def _convolve(
    weights: Operand, x: Operand, settings: dict[str, Any], sequential: bool, groups: int, name: str
) -> Function:
    settings = {**settings, "transpose": False, "groups": groups}
    if not sequential:
        return primitive("Convolution", [weights, x], name, **settings)
    # The library knows this chain from CNTK's files, and convolves the sequences without padding them.
    convolved = primitive("Convolution", [weights, swapaxes(unpack(x, 0, no_mask_output=True))], **settings)
    lengths = primitive("ConvolutionSequenceShape", [weights, x], **settings)
    return to_sequence(swapaxes(convolved), stop_gradient(lengths), "ConvOverSequenceAxisPrefix", name)


def convolution_transpose(
    convolution_map: Operand,
    operand: Operand,
    strides: ShapeLike = (1,),
    sharing: Sequence[bool] = (True,),
    auto_padding: Sequence[bool] = (True,),
    output_shape: ShapeLike | None = None,
    dilation: ShapeLike = (1,),
    reduction_rank: int = 1,
    max_temp_mem_size_in_samples: int = 0,
    name: str = "",
) -> Function:
    """The gradient of a convolution, as an operation. The filters are (channels, maps, window...)."""
    _check_reduction_rank(reduction_rank)
    check_workspace(max_temp_mem_size_in_samples)
    weights, x = variables_of([convolution_map, operand])
    rank = len(known_shape(x, "a convolution without channels")) if reduction_rank == 0 else None
    settings = _settings(strides, sharing, auto_padding, dilation, rank)
    settings.update(transpose=True, outputShape=column_major(0 if output_shape is None else as_shape(output_shape)))
    if rank is None:
        return primitive("Convolution", [weights, x], name, **settings)

    def body(w: Operand, a: Operand) -> Function:
        return primitive("Convolution", [expand_dims(w, Axis(0)), expand_dims(a, 0)], **settings)

    return block("ConvolutionTranspose", body, [weights, x], name)


def pooling(
    operand: Operand,
    pooling_type: int,
    pooling_window_shape: ShapeLike,
    strides: ShapeLike = (1,),
    auto_padding: Sequence[bool] = (False,),
    ceil_out_dim: bool = False,
    include_pad: bool = False,
    name: str = "",
) -> Function:
    """The largest or the mean of each window."""
    if pooling_type not in (MAX_POOLING, AVG_POOLING):
        raise ValueError(f"the pooling type must be MAX_POOLING or AVG_POOLING, not {pooling_type!r}")
    return primitive(
        "Pooling",
        [operand],
        name,
        poolingType=pooling_type,
        poolingWindowShape=column_major(as_shape(pooling_window_shape)),
        strides=column_major(strides),
        autoPadding=column_major(auto_padding),
        ceilOutDim=bool(ceil_out_dim),
        includePad=bool(include_pad),
    )


def _check_is_max(pooling_type: int) -> None:
    if pooling_type != MAX_POOLING:
        raise ValueError("this operation has only MAX_POOLING")


def unpooling(
    operand: Operand,
    pooling_input: Operand,
    unpooling_type: int,
    unpooling_window_shape: ShapeLike,
    strides: ShapeLike = (1,),
    auto_padding: Sequence[bool] = (False,),
    name: str = "",
) -> Function:
    """Puts each element of `operand` where the largest of its window in `pooling_input` was, among zeros."""
    _check_is_max(unpooling_type)
    return primitive(
        "Unpooling",
        [operand, pooling_input],
        name,
        poolingType=unpooling_type,
        unpoolingWindowShape=column_major(as_shape(unpooling_window_shape)),
        strides=column_major(strides),
        autoPadding=column_major(auto_padding),
    )


def roipooling(
    operand: Operand,
    rois: Operand,
    pooling_type: int,
    roi_output_shape: ShapeLike,
    spatial_scale: float,
    name: str = "",
) -> Function:
    """Pools each region (x1, y1, x2, y2) to one size. `spatial_scale` takes its corners to the operand's pixels."""
    _check_is_max(pooling_type)
    return primitive(
        "ROIPooling",
        [operand, rois],
        name,
        poolingType=pooling_type,
        roiOutputShape=column_major(as_shape(roi_output_shape)),
        spatialScale=float(spatial_scale),
    )
