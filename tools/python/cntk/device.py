"""Where functions are computed."""

from __future__ import annotations

import enum
from collections.abc import Iterable
from dataclasses import dataclass

from cntk import _native
from cntk._unused import warn_unused

__all__ = [
    "DeviceDescriptor",
    "DeviceKind",
    "all_devices",
    "cpu",
    "get_gpu_properties",
    "get_precision",
    "gpu",
    "set_excluded_devices",
    "set_precision",
    "try_set_default_device",
    "use_default_device",
]


class DeviceKind(enum.IntEnum):
    CPU = 0
    GPU = 1


@dataclass(frozen=True)
class DeviceDescriptor:
    """Get one from `cpu` or `gpu`."""

    _name: str

    def type(self) -> DeviceKind:
        return DeviceKind.CPU if self._name == "cpu" else DeviceKind.GPU

    def id(self) -> int:
        return int(self._name.partition(":")[2] or 0)

    def is_locked(self) -> bool:
        return False

    def __call__(self) -> DeviceDescriptor:
        """Scripts write `value.device()` too, as it was a method of what CNTK's deep_clone() returned."""
        return self

    def __repr__(self) -> str:
        return "CPU" if self.type() == DeviceKind.CPU else f"GPU[{self.id()}] {get_gpu_properties(self).name}"

    @staticmethod
    def cpu_device() -> DeviceDescriptor:
        return cpu()

    @staticmethod
    def gpu_device(device_id: int) -> DeviceDescriptor:
        return gpu(device_id)

    @staticmethod
    def all_devices() -> tuple[DeviceDescriptor, ...]:
        return all_devices()

    @staticmethod
    def use_default_device() -> DeviceDescriptor:
        return use_default_device()


@dataclass(frozen=True)
class GPUProperties:
    device_id: int
    name: str


_default: DeviceDescriptor | None = None
_excluded: set[DeviceDescriptor] = set()


def cpu() -> DeviceDescriptor:
    return DeviceDescriptor("cpu")


def gpu(device_id: int) -> DeviceDescriptor:
    """Raises an error that says what is missing, if this GPU can't be used."""
    _native.describe_device(f"gpu:{device_id}")
    return DeviceDescriptor(f"gpu:{device_id}")


def all_devices() -> tuple[DeviceDescriptor, ...]:
    """The GPUs, and then the CPU."""
    return (*(DeviceDescriptor(f"gpu:{index}") for index in range(_native.gpu_count())), cpu())


def use_default_device() -> DeviceDescriptor:
    """The device that was set as the default, or else the first of `all_devices` that is not excluded."""
    global _default
    if _default is None:
        allowed = [device for device in all_devices() if device not in _excluded]
        if not allowed:
            raise RuntimeError("every device is excluded")
        _default = allowed[0]
    return _default


def _check_is_device(device: object) -> None:
    if not isinstance(device, DeviceDescriptor):
        raise TypeError(f"expected a device, found {type(device).__name__}")


def check_home_of_weights(device: DeviceDescriptor | None) -> None:
    """Weights go to the device of each call, so asking for the default one changes nothing."""
    if device is None:
        return
    _check_is_device(device)
    if device != use_default_device():
        warn_unused("device", "each call chooses where it computes; give it the device, or use try_set_default_device")


def check_home_of_data(device: DeviceDescriptor | None) -> None:
    """Data waits on the CPU for a call to take it."""
    if device != cpu():
        check_home_of_weights(device)


def try_set_default_device(new_default_device: DeviceDescriptor, acquire_device_lock: bool = False) -> bool:
    """Returns False if the device is excluded."""
    global _default
    _check_is_device(new_default_device)
    if acquire_device_lock and new_default_device.type() == DeviceKind.GPU:
        raise NotImplementedError("acquire_device_lock is not supported; share out GPUs with CUDA_VISIBLE_DEVICES")
    if acquire_device_lock:
        warn_unused("acquire_device_lock", "the CPU can't be locked")
    if new_default_device in _excluded:
        return False
    _default = new_default_device
    return True


def set_excluded_devices(excluded_devices: Iterable[DeviceDescriptor]) -> None:
    """Keeps devices from becoming the default."""
    global _default, _excluded
    _excluded = set(excluded_devices)
    if _default in _excluded:
        _default = None


_PRECISIONS = {"fp32": _native.DType.f32, "fp16": _native.DType.f16, "bf16": _native.DType.bf16, None: None}


def set_precision(precision: str | None) -> None:
    """The precision of products in later scoring and training: "fp32", "fp16", "bf16", or None for each model's own.

    Weights, data and results keep their types. Training in half precision needs a GPU.
    """
    if precision not in _PRECISIONS:
        raise ValueError(f"the precision must be 'fp32', 'fp16', 'bf16' or None, not {precision!r}")
    _native.set_precision(_PRECISIONS[precision])


def get_precision() -> str | None:
    return next(name for name, native in _PRECISIONS.items() if native == _native.precision())


def get_gpu_properties(device: DeviceDescriptor) -> GPUProperties:
    if device.type() != DeviceKind.GPU:
        raise ValueError("the CPU has no GPU properties")
    return GPUProperties(device.id(), _native.describe_device(device._name).partition("(")[2].removesuffix(")"))
