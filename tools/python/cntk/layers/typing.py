"""Types for the arguments of a `Function`: `Tensor[13, 42]`, `Sequence[SparseTensor[943]]`, `Tensor[np.float64, 3]`."""

from collections.abc import Callable
from typing import Any

from cntk._types import NATIVE_TYPES, UNKNOWN_SHAPE, as_shape
from cntk.axis import Axis
from cntk.ops._signatures import Signature as Signature
from cntk.variables import VariableType

__all__ = ["ParameterTensor", "Sequence", "SequenceOver", "Signature", "SparseTensor", "Tensor", "tensor"]


class _Subscripted:
    def __init__(self, make: Callable[[Any], Any]) -> None:
        self._make = make

    def __getitem__(self, argument: Any) -> Any:
        return self._make(argument)


def _tensors(is_sparse: bool, axes: list[Axis]) -> _Subscripted:
    def make(shape: Any) -> VariableType:
        sizes = list(shape) if isinstance(shape, tuple) else [shape]
        dtype = sizes.pop(0) if sizes and sizes[0] in NATIVE_TYPES else None
        return VariableType(shape=as_shape(sizes), dtype=dtype, is_sparse=is_sparse, dynamic_axes=axes)

    return _Subscripted(make)


def _sequences(axis: Axis) -> _Subscripted:
    def make(item: Any) -> VariableType:
        described = VariableType.of(item)
        if described is None or any(each.is_sequence_axis for each in described.get("dynamic_axes", ())):
            raise TypeError(f"there are no sequences of {item}")
        return VariableType(**described.updated_with(dynamic_axes=[Axis.default_batch_axis(), axis]))

    return _Subscripted(make)


Tensor = _tensors(False, [Axis.default_batch_axis()])
SparseTensor = _tensors(True, [Axis.default_batch_axis()])
#: Without a batch axis.
ParameterTensor = _tensors(False, [])
#: Of any shape.
tensor = Tensor[UNKNOWN_SHAPE]
Sequence = _sequences(Axis.default_dynamic_axis())
#: `SequenceOver[axis]` is like `Sequence`, with an axis of its own.
SequenceOver = _Subscripted(_sequences)
