"""Static and dynamic axes."""

from __future__ import annotations

import itertools
from collections.abc import Iterable

from cntk import _native

__all__ = ["Axis"]

# What an attribute holds for the axes that are no one static axis.
_ALL_STATIC, _ALL, _SEQUENCE, _BATCH, _NEW_LEADING = range(1000, 1005)
_NAMES = {_ALL_STATIC: "AllStaticAxes", _ALL: "AllAxes", _NEW_LEADING: "NewLeadingAxis"}
_UNKNOWN = "UnknownAxes"
_unique = itertools.count()


class Axis:
    """A static axis by its number, or a sequence axis by its name."""

    def __init__(self, index_or_name: int | str, is_ordered: bool = True) -> None:
        if isinstance(index_or_name, str):
            self._index, self._name = _SEQUENCE if is_ordered else _BATCH, index_or_name
        else:
            self._index, self._name = int(index_or_name), f"staticAxisIdx={index_or_name}"

    @property
    def name(self) -> str:
        return self._name

    @property
    def is_static_axis(self) -> bool:
        return self._index < _ALL_STATIC or self._index == _NEW_LEADING

    @property
    def is_dynamic_axis(self) -> bool:
        return self._index in (_SEQUENCE, _BATCH)

    @property
    def is_sequence_axis(self) -> bool:
        return self._index == _SEQUENCE

    @property
    def is_batch_axis(self) -> bool:
        return self._index == _BATCH

    @property
    def is_ordered(self) -> bool:
        return self.is_static_axis or self.is_sequence_axis

    def static_axis_index(self, checked: bool = True) -> int:
        if checked and not self.is_static_axis:
            raise ValueError(f"{self} is not a static axis")
        return self._index

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Axis) and (self._index, self._name) == (other._index, other._name)

    def __hash__(self) -> int:
        return hash((self._index, self._name))

    def __repr__(self) -> str:
        shown = self._name if self.is_dynamic_axis else _NAMES.get(self._index, self._index)
        return f"Axis({shown!r})"

    @staticmethod
    def default_batch_axis() -> Axis:
        return Axis("defaultBatchAxis", False)

    @staticmethod
    def default_dynamic_axis() -> Axis:
        return Axis("defaultDynamicAxis")

    @staticmethod
    def default_input_variable_dynamic_axes() -> tuple[Axis, ...]:
        return Axis.default_batch_axis(), Axis.default_dynamic_axis()

    @staticmethod
    def unknown_dynamic_axes() -> tuple[Axis, ...]:
        return (Axis(_UNKNOWN),)

    @staticmethod
    def new_unique_dynamic_axis(name: str) -> Axis:
        return Axis(f"{name}_{next(_unique)}")

    @staticmethod
    def all_static_axes() -> Axis:
        return Axis(_ALL_STATIC)

    @staticmethod
    def all_axes() -> Axis:
        return Axis(_ALL)

    @staticmethod
    def new_leading_axis() -> Axis:
        """The place in front of the first static axis."""
        return Axis(_NEW_LEADING)


def axis_attribute(axis: int | Axis | None) -> int:
    """Attributes count static axes from the fastest-varying one. None is all static axes."""
    index = _ALL_STATIC if axis is None else axis._index if isinstance(axis, Axis) else int(axis)
    return index if index >= _ALL_STATIC else -1 - index


def to_native_axes(axes: Axis | Iterable[Axis]) -> tuple[bool, str] | None:
    listed = [axes] if isinstance(axes, Axis) else list(axes)
    for axis in listed:
        if not isinstance(axis, Axis):
            raise TypeError(f"expected an Axis, found {type(axis).__name__}")
        if not axis.is_dynamic_axis:
            raise ValueError(f"{axis} is not a dynamic axis")
    names = [axis.name for axis in listed if axis.is_sequence_axis]
    if len(names) > 1 or len(listed) - len(names) > 1:
        raise _native.Error(f"a variable has at most a batch and a sequence axis, not {listed}")
    return None if names == [_UNKNOWN] else (bool(listed), "".join(names))


def from_native_axes(axes: tuple[bool, str] | None) -> tuple[Axis, ...]:
    if axes is None:
        return Axis.unknown_dynamic_axes()
    has_batch, sequence = axes
    if sequence:
        return Axis.default_batch_axis(), Axis(sequence)
    return (Axis.default_batch_axis(),) if has_batch else ()
