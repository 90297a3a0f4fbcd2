"""Convolution and pooling.

Settings by axis belong to the last axes, and a short list repeats its first entry over the rest of the window.
"""

from collections.abc import Sequence
from typing import Any

from cntk._types import Operand, ShapeLike, as_shape
from cntk._unused import warn_unused
from cntk.ops._attributes import column_major
from cntk.ops._building import composite, primitive
from cntk.ops.functions import Function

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


def _settings(strides: Any, sharing: Any, auto_padding: Any, dilation: Any) -> dict[str, Any]:
    given = {"strides": strides, "sharing": sharing, "autoPadding": auto_padding, "dilation": dilation}
    return {key: column_major(values) for key, values in given.items()}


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
    check_workspace(max_temp_mem_size_in_samples)
    settings = _settings(strides, sharing, auto_padding, dilation)
    settings.update(reductionRank=reduction_rank, groups=groups, sequential=bool(sequential))
    return composite("Convolution", [convolution_map, operand], name, **settings)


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
    check_workspace(max_temp_mem_size_in_samples)
    settings = _settings(strides, sharing, auto_padding, dilation)
    settings["outputShape"] = column_major(0 if output_shape is None else as_shape(output_shape))
    return composite("ConvolutionTranspose", [convolution_map, operand], name, reductionRank=reduction_rank, **settings)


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
