"""Shapes and element types, between Python's spellings and the library's."""

import operator
from collections.abc import Iterable
from typing import Any, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cntk import _native

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]
ShapeLike: TypeAlias = SupportsIndex | Iterable[SupportsIndex]
#: A Variable, a Function with one output, or numbers that become a constant.
Operand: TypeAlias = Any

INFERRED = -1
FREE = -3
UNKNOWN_SHAPE: Shape = (-2,)
#: As a seed, asks for the next of the process's own.
AUTO_SEED = 2**64 - 3

NATIVE_TYPES = {np.float32: _native.DType.f32, np.float64: _native.DType.f64, np.float16: _native.DType.f16}
#: Only ONNX models have the others.
NUMPY_TYPES: dict[_native.DType, Any] = {
    **{native: scalar for scalar, native in NATIVE_TYPES.items()},
    **{_native.DType[f"{kind}{8 * size}"]: np.dtype(f"{kind}{size}").type for kind in "iu" for size in (1, 2, 4, 8)},
    _native.DType.boolean: np.bool_,
    _native.DType.bf16: np.float32,
}
#: The numbers by which CNTK's files and `cntk_py` name the types.
TYPE_CODES = {np.float32: 1, np.float64: 2, np.float16: 4}
UNKNOWN_TYPE = 0


def as_tuple(value: Any) -> tuple[Any, ...]:
    return (value,) if np.isscalar(value) else tuple(value)


def as_shape(shape: ShapeLike) -> Shape:
    return tuple(operator.index(size) for size in as_tuple(shape))


def for_each_axis(setting: Any, rank: int, what: str) -> tuple[Any, ...]:
    values = as_tuple(setting)
    if len(values) not in (1, rank):
        raise ValueError(f"{what} needs one value, or one for each of {rank} axes, but is {setting}")
    return values * rank if len(values) == 1 else values


def as_dtype(dtype: Any) -> Any:
    """np.float16, np.float32 or np.float64. As in CNTK, "float" and the integer types stand for np.float32."""
    for scalar, code in TYPE_CODES.items():
        if isinstance(dtype, int) and dtype == code:
            return scalar
    if dtype is None or (isinstance(dtype, str) and dtype == "float"):
        return np.float32
    described = np.dtype(dtype)
    if described.type in NATIVE_TYPES:
        return described.type
    if described.kind in "iu" and described.itemsize >= 4:
        return np.float32
    raise ValueError(f"the element type {described} is not supported; use float16, float32 or float64")


def as_seed(seed: int | None) -> int:
    return _native.next_seed() if seed is None or seed == AUTO_SEED else operator.index(seed)
