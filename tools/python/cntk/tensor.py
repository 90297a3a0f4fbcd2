"""What variables and functions share. `cntk.ops._operators` gives them Python's operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

if TYPE_CHECKING:
    from cntk.ops.functions import Function

_Binary: TypeAlias = "Callable[[Any, Any], Function]"


class TensorOpsMixin:
    # Makes NumPy leave `array + variable` to us.
    __array_priority__ = 100

    __add__: ClassVar[_Binary]
    __radd__: ClassVar[_Binary]
    __sub__: ClassVar[_Binary]
    __rsub__: ClassVar[_Binary]
    __mul__: ClassVar[_Binary]
    __rmul__: ClassVar[_Binary]
    __truediv__: ClassVar[_Binary]
    __rtruediv__: ClassVar[_Binary]
    __matmul__: ClassVar[_Binary]
    __rmatmul__: ClassVar[_Binary]
    __pow__: ClassVar[_Binary]
    __rpow__: ClassVar[_Binary]
    __neg__: ClassVar[Callable[[Any], Function]]
    __abs__: ClassVar[Callable[[Any], Function]]
    _sliced: ClassVar[Callable[[Any, Any], Any]]

    def __iter__(self) -> Any:
        raise TypeError("a symbolic value can't be iterated over")

    def __getitem__(self, indices: Any) -> Any:
        """Slices the static axes. Unlike in NumPy, an axis that is given one index stays, with the size 1."""
        return self._sliced(indices)
