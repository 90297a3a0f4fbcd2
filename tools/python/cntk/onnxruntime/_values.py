"""Tensors that stay where they are, on the host or on a GPU."""

import ctypes
import functools
import importlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from cntk import _native
from cntk.onnxruntime import errors

#: By ONNX's numbers.
TYPE_NAMES = (
    *("undefined", "float", "uint8", "int8", "uint16", "int16", "int32", "int64", "string", "bool", "float16"),
    *("double", "uint32", "uint64", "complex64", "complex128", "bfloat16", "float8e4m3fn", "float8e4m3fnuz"),
    *("float8e5m2", "float8e5m2fnuz", "uint4", "int4", "float4e2m1", "float8e8m0", "uint2", "int2"),
)
NUMPY_NAMES = {"float": "float32", "double": "float64", "string": "object"}


def numpy_type(element_type: DTypeLike | int) -> np.dtype[Any]:
    """From ONNX's number for it, or whatever NumPy takes."""
    if not isinstance(element_type, int):
        return np.dtype(element_type)
    name = TYPE_NAMES[element_type]
    if element_type < TYPE_NAMES.index("bfloat16"):
        return np.dtype(NUMPY_NAMES.get(name, name))
    narrow: dict[str, type[np.generic]] = vars(importlib.import_module("ml_dtypes"))
    return np.dtype(
        next(kind for own, kind in narrow.items() if own.replace("_", "") in (name, f"{name}fn", f"{name}fnu"))
    )


def onnx_type(dtype: np.dtype[Any]) -> int:
    name = {ours: theirs for theirs, ours in NUMPY_NAMES.items()}.get(dtype.name, dtype.name)
    return TYPE_NAMES.index(name.replace("_", ""))


def device_name(device_type: str, device_id: int) -> str:
    if device_type not in ("cpu", "cuda"):
        raise errors.InvalidArgument(f"the device must be 'cpu' or 'cuda', not {device_type!r}")
    return "cpu" if device_type == "cpu" else f"gpu:{device_id}"


@functools.cache
def _memory(device: str) -> "_native.inference.Memory":
    return _native.inference.Memory(device)


def as_input(given: Any) -> Any:
    """What the library reads in place of anything but a plain, contiguous array."""
    if isinstance(given, OrtValue):
        return given._as_input()
    is_on_gpu = hasattr(given, "__dlpack_device__") and getattr(given, "is_cuda", given.__dlpack_device__()[0] == 2)
    if is_on_gpu or isinstance(given, _native.Batch):
        return given
    array = np.asarray(given)
    if array.dtype.kind in "OSUc":
        raise errors.InvalidArgument(f"an input must be an array of real numbers, not of {array.dtype}")
    # The narrow types of ml_dtypes are widened, as they are in a file.
    dtype = (
        array.dtype.newbyteorder("=") if array.dtype.isbuiltin != 2 else np.int8 if "int" in array.dtype.name else "f"
    )
    return np.require(array, dtype, ["C", "A"])


class OrtValue:
    """A tensor. One on the host is a NumPy array, whose memory it shares."""

    def __init__(
        self, address: int, dtype: np.dtype[Any], shape: Sequence[int], device: str, keeper: Any = None
    ) -> None:
        self._address, self._dtype, self._shape = address, dtype, tuple(shape)
        self._device, self._keeper = device, keeper

    @staticmethod
    def ortvalue_from_numpy(numpy_obj: NDArray[Any], device_type: str = "cpu", device_id: int = 0) -> "OrtValue":
        array = np.require(numpy_obj, numpy_obj.dtype.newbyteorder("="), ["C", "A"])
        if device_type == "cpu":
            return OrtValue(array.ctypes.data, array.dtype, array.shape, "cpu", array)
        value = OrtValue.ortvalue_from_shape_and_type(array.shape, array.dtype, device_type, device_id)
        value.update_inplace(array)
        return value

    @staticmethod
    def ortvalue_from_shape_and_type(
        shape: Sequence[int], element_type: DTypeLike | int, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        dtype, device = numpy_type(element_type), device_name(device_type, device_id)
        if device == "cpu":
            return OrtValue.ortvalue_from_numpy(np.empty(shape, dtype))
        keeper, address = _memory(device).allocate(math.prod(shape) * dtype.itemsize)
        return OrtValue(address, dtype, shape, device, keeper)

    def numpy(self) -> NDArray[Any]:
        """From a GPU, a copy."""
        if isinstance(self._keeper, np.ndarray):
            return self._keeper
        if self._device == "cpu" and self.tensor_size_in_bytes() > 0:
            memory = (ctypes.c_char * self.tensor_size_in_bytes()).from_address(self._address)
            return np.frombuffer(memoryview(memory), self._dtype).reshape(self._shape)
        array = np.empty(self._shape, self._dtype)
        _memory(self._device).copy(array.ctypes.data, self._address, array.nbytes)
        return array

    def update_inplace(self, np_arr: NDArray[Any]) -> None:
        if np_arr.shape != self._shape or np_arr.dtype != self._dtype:
            found = f"{np_arr.dtype} {list(np_arr.shape)}"
            raise errors.InvalidArgument(f"the value holds {self._dtype} {self.shape()}, not {found}")
        array = np.require(np_arr, requirements=["C", "A"])
        _memory(self._device).copy(self._address, array.ctypes.data, array.nbytes)

    def data_ptr(self) -> int:
        return self._address

    def device_name(self) -> str:
        return "cpu" if self._device == "cpu" else "cuda"

    def shape(self) -> list[int]:
        return list(self._shape)

    def element_type(self) -> int:
        return onnx_type(self._dtype)

    def data_type(self) -> str:
        return f"tensor({TYPE_NAMES[self.element_type()]})"

    def tensor_size_in_bytes(self) -> int:
        return math.prod(self._shape) * self._dtype.itemsize

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.numpy(), dtype, copy=copy)

    def _as_input(self) -> Any:
        # The host widens halves.
        is_half = self._dtype.name.endswith("float16")
        if self._device == "cpu" or self.tensor_size_in_bytes() == 0 or is_half:
            return as_input(self.numpy())
        return _native.inference.on_gpu(self._address, self._dtype, self._shape)

    def _overlaps(self, other: "OrtValue") -> bool:
        ends = self._address + self.tensor_size_in_bytes(), other._address + other.tensor_size_in_bytes()
        return self._device == other._device and max(self._address, other._address) < min(ends)


class Present(OrtValue):
    """A result that stays in its model's KV cache, unless the caller asks for its address or changes it."""

    def __init__(self, view: NDArray[Any], device: str) -> None:
        self._view, self._dtype, self._shape, self._device = view, view.dtype, view.shape, device

    def __getattr__(self, name: str) -> Any:
        if name not in ("_address", "_keeper"):
            raise AttributeError(name)
        kind, _, number = self._device.partition(":")
        copy = OrtValue.ortvalue_from_numpy(self._view.copy(), "cpu" if kind == "cpu" else "cuda", int(number or 0))
        self._address, self._keeper = copy._address, copy._keeper
        return getattr(self, name)

    def _as_input(self) -> Any:
        return super()._as_input() if "_address" in vars(self) else self._view

    def _overlaps(self, other: OrtValue) -> bool:
        return "_address" in vars(self) and super()._overlaps(other)


def value_of(result: NDArray[Any], device_type: str = "cpu", device_id: int = 0) -> OrtValue:
    """Of a run's result, among which only presents are read-only."""
    if result.flags.writeable:
        return OrtValue.ortvalue_from_numpy(result, device_type, device_id)
    return Present(result, device_name(device_type, device_id))
