"""Pooling layers. A setting is one value for all the window's axes, or a tuple with one for each."""

from typing import Any

from cntk import ops
from cntk._types import UNKNOWN_SHAPE, ShapeLike, as_shape, for_each_axis
from cntk.default_options import default_override_or, resolve
from cntk.ops.functions import BlockFunction, Function

__all__ = ["AveragePooling", "GlobalAveragePooling", "GlobalMaxPooling", "MaxPooling", "MaxUnpooling"]

_NO = default_override_or(False)


def _pooling(op_name: str, name: str, kind: int, filter_shape: ShapeLike, strides: ShapeLike, pad: Any) -> Function:
    window = as_shape(filter_shape)
    steps, padding = for_each_axis(strides, len(window), "strides"), for_each_axis(pad, len(window), "pad")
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
    steps, padding = for_each_axis(strides, len(window), "strides"), for_each_axis(pad, len(window), "pad")
    return BlockFunction("MaxUnpooling", name)(
        lambda x, y: ops.unpooling(x, y, ops.MAX_UNPOOLING, window, steps, padding)
    )
