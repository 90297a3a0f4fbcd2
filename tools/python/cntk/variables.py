"""The inputs, parameters, constants and results of functions."""

from __future__ import annotations

import typing
import weakref
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from cntk import _native
from cntk._types import (
    NATIVE_TYPES,
    NUMPY_TYPES,
    TYPE_CODES,
    UNKNOWN_SHAPE,
    UNKNOWN_TYPE,
    Array,
    Operand,
    Shape,
    ShapeLike,
    as_dtype,
    as_shape,
)
from cntk._unused import warn_unused
from cntk.axis import Axis, from_native_axes, to_native_axes
from cntk.default_options import default_override_or, resolve
from cntk.device import DeviceDescriptor, check_home_of_weights
from cntk.initializer import Initializer
from cntk.tensor import TensorOpsMixin

if TYPE_CHECKING:
    from cntk.ops.functions import Function

__all__ = ["Constant", "Parameter", "Record", "Variable"]


class Record(dict[str, Any]):
    """A dictionary whose entries can be read as attributes."""

    def __init__(self, **entries: Any) -> None:
        super().__init__(entries)
        self.__dict__.update(entries)

    def __getattr__(self, key: str) -> Any:
        if key not in self:
            raise AttributeError(f"the record has no {key!r}")
        return self[key]

    def __setattr__(self, key: str, value: Any) -> None:
        raise AttributeError("a record can't be changed; use updated_with")

    def updated_with(self, **entries: Any) -> Record:
        return Record(**{**self, **entries})


class VariableType(Record):
    """What is known of a variable, as arguments for `input_variable`."""

    def __init__(self, **entries: Any) -> None:
        super().__init__(**{key: value for key, value in entries.items() if value is not None})

    @staticmethod
    def of(annotation: Any) -> VariableType | None:
        """What an annotation says, if it is one of CNTK's."""
        if isinstance(annotation, VariableType):
            return annotation
        if typing.get_origin(annotation) is not None and "Sequence" in str(annotation):
            raise TypeError("Python's Sequence is not a type of variable; use that of cntk.layers.typing")
        if annotation is float or any(annotation is scalar for scalar in NATIVE_TYPES):
            dtype = None if annotation is float else annotation
            return VariableType(shape=(), dtype=dtype, is_sparse=False, dynamic_axes=[Axis.default_batch_axis()])
        return None

    @property
    def shape_is_known(self) -> bool:
        return bool(self.get("shape", UNKNOWN_SHAPE) != UNKNOWN_SHAPE)

    def __call__(self) -> None:
        raise TypeError(f"{self} is a type; input_variable(**{self}) makes a variable of it")

    def __str__(self) -> str:
        axes, dtype = self.get("dynamic_axes", ()), self.get("dtype")
        if not self.shape_is_known:
            text = "tensor"
        elif not self.shape:
            text = "float" if dtype is None else f"np.{dtype.__name__}"
        else:
            sizes = [*([] if dtype in (None, np.float32) else [f"np.{dtype.__name__}"]), *map(str, self.shape)]
            text = f"{'Sparse' if self.get('is_sparse') else '' if axes else 'Parameter'}Tensor[{','.join(sizes)}]"
        for axis in axes:
            if axis in (Axis.default_dynamic_axis(), *Axis.unknown_dynamic_axes()):
                text = f"Sequence[{text}]"
            elif axis.is_sequence_axis:
                text = f"SequenceOver[{axis.name}][{text}]"
        return text


# Each variable has one Python object at a time, so variables compare and hash by identity.
_wrappers: weakref.WeakValueDictionary[int, Variable] = weakref.WeakValueDictionary()


class Variable(TensorOpsMixin):
    """A symbolic value. Its constructor makes an input; `input_variable` is the usual way."""

    _handle: _native.Variable
    _wrap_owner: ClassVar[Callable[[Any, _native.Function], Function]]

    def __init__(
        self,
        shape: ShapeLike = (),
        dtype: Any = None,
        needs_gradient: bool = False,
        is_sparse: bool = False,
        dynamic_axes: Iterable[Axis] = Axis.default_input_variable_dynamic_axes(),
        name: str = "",
    ) -> None:
        element_type, axes = NATIVE_TYPES[as_dtype(dtype)], to_native_axes(dynamic_axes)
        self._adopt(
            _native.make_variable(
                _native.Kind.input, as_shape(shape), element_type, axes, bool(is_sparse), bool(needs_gradient), name
            )
        )

    def _adopt(self, handle: _native.Variable) -> None:
        self._handle = handle
        _wrappers[handle.id] = self

    @property
    def name(self) -> str:
        return self._handle.name

    @property
    def uid(self) -> str:
        return self._handle.uid

    @property
    def shape(self) -> Shape:
        """That of a sample; (-2,) while it is unknown."""
        sizes = self._handle.shape
        return UNKNOWN_SHAPE if sizes is None else tuple(sizes)

    @property
    def dtype(self) -> Any:
        """None while it is unknown."""
        native = self._handle.dtype
        return None if native is None else NUMPY_TYPES[native]

    def get_data_type(self) -> int:
        """One of `cntk_py.DataType_Float` and its like."""
        return TYPE_CODES.get(self.dtype, UNKNOWN_TYPE)

    @property
    def dynamic_axes(self) -> tuple[Axis, ...]:
        return from_native_axes(self._handle.axes)

    @property
    def is_sparse(self) -> bool:
        return self._handle.is_sparse

    @property
    def needs_gradient(self) -> bool:
        return self._handle.needs_gradient

    @property
    def is_input(self) -> bool:
        return self._handle.kind == _native.Kind.input

    @property
    def is_output(self) -> bool:
        return self._handle.kind == _native.Kind.output

    @property
    def is_parameter(self) -> bool:
        return self._handle.kind == _native.Kind.parameter

    @property
    def is_constant(self) -> bool:
        return self._handle.kind == _native.Kind.constant

    @property
    def is_placeholder(self) -> bool:
        return self._handle.kind == _native.Kind.placeholder

    @property
    def owner(self) -> Function:
        """The operation whose output this is."""
        handle = self._handle.owner
        if handle is None:
            raise RuntimeError(f"{self!r} is not the output of a function")
        return self._wrap_owner(handle)

    @property
    def type(self) -> VariableType:
        return VariableType(
            shape=self.shape,
            dtype=self.dtype,
            needs_gradient=self.needs_gradient,
            is_sparse=self.is_sparse,
            dynamic_axes=self.dynamic_axes,
        )

    def as_parameter(self) -> Parameter:
        if not isinstance(self, Parameter):
            raise TypeError(f"{self!r} is not a parameter")
        return self

    def as_constant(self) -> Constant:
        if not isinstance(self, Constant):
            raise TypeError(f"{self!r} is not a constant")
        return self

    def __repr__(self) -> str:
        axes = ", ".join("#" if axis.is_batch_axis else "*" for axis in self.dynamic_axes)
        sizes = " x ".join({-1: "?", -2: "???", -3: "*"}.get(size, str(size)) for size in self.shape)
        return f"{self._handle.kind.name.capitalize()}({self.name or self.uid!r}, [{axes}], [{sizes}])"


def _check_shape(sizes: Shape, values: Array) -> None:
    """As in CNTK, the array's own shape holds. An open size may stand for several axes."""
    fixed = [size for size in sizes if size > 0]
    if len(fixed) == len(sizes) and values.size != np.prod(sizes):
        raise ValueError(f"the shape is {sizes}, but the value has the shape {values.shape}")
    axes = iter(values.shape)
    if not all(size in axes for size in fixed):
        warn_unused(f"the shape {sizes}", f"the array has its own, {values.shape}")


class _Stored(Variable):
    """A variable with a value. That stays on the device that changes it, until something else reads it."""

    def _fill(self, kind: _native.Kind, shape: ShapeLike | None, given: Any, dtype: Any, name: str) -> None:
        dtype = resolve(type(self), "dtype", dtype)
        is_open = isinstance(dtype, int) and dtype == UNKNOWN_TYPE  # until its first use
        if dtype is None or is_open:
            dtype = given.dtype if getattr(given, "dtype", None) in tuple(NATIVE_TYPES) else None
        element_type = NATIVE_TYPES[as_dtype(dtype)]
        sizes = None if shape is None else as_shape(shape)
        if not isinstance(given, Initializer):
            values = np.asarray(given, as_dtype(dtype))
            if values.ndim > 0 or not sizes:
                if sizes:
                    _check_shape(sizes, values)
                self._adopt(_native.make_leaf(kind, values, element_type, name))
                return
            given = Initializer("fixedValue", float(values))
        if sizes is None:
            raise ValueError("an initializer needs a shape")
        if given.window not in (None, sizes[-2:]):
            raise ValueError(f"a bilinear kernel of {given.window} does not fit the shape {sizes}")
        self._adopt(_native.make_initialized(kind, sizes, None if is_open else element_type, given._to_native(), name))

    @property
    def value(self) -> Array:
        """A copy. Assign to it to change the variable."""
        return self._handle.value()

    @value.setter
    def value(self, values: Any) -> None:
        self._handle.set_value(np.asarray(values, self.dtype))

    def set_value(self, values: Any) -> None:
        self.value = values

    def asarray(self) -> Array:
        return self.value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.value, dtype, copy=copy)


class Parameter(_Stored):
    """A value that training changes. `init` is a number, an array or an initializer."""

    def __init__(
        self,
        shape: ShapeLike | None = None,
        init: Any = None,
        dtype: Any = default_override_or(np.float32),
        device: DeviceDescriptor | None = None,
        name: str = "",
    ) -> None:
        if resolve(None, "pure", default_override_or(False)):
            raise TypeError(
                "parameters cannot be created inside a @Function: make the layers first, and call them in it"
            )
        check_home_of_weights(device)
        self._fill(_native.Kind.parameter, shape, 0 if init is None else init, dtype, name)


class Constant(_Stored):
    """A value that training leaves alone."""

    def __init__(
        self,
        value: Any = None,
        shape: ShapeLike | None = None,
        dtype: Any = default_override_or(np.float32),
        device: DeviceDescriptor | None = None,
        name: str = "",
    ) -> None:
        if value is None and shape is None:
            raise ValueError("a constant needs a value or a shape")
        check_home_of_weights(device)
        self._fill(_native.Kind.constant, shape, 0 if value is None else value, dtype, name)


def wrap(handle: _native.Variable) -> Any:
    """The Variable, Parameter or Constant that stands for a variable of the library."""
    variable = _wrappers.get(handle.id)
    if variable is None:
        kind = {_native.Kind.parameter: Parameter, _native.Kind.constant: Constant}.get(handle.kind, Variable)
        variable = object.__new__(kind)
        variable._adopt(handle)
    return variable


def as_variable(operand: Operand, dtype: Any = np.float32) -> Variable:
    """The output of a function, or a constant of `dtype` for plain numbers."""
    if isinstance(operand, Variable):
        return operand
    if isinstance(operand, TensorOpsMixin):
        return typing.cast("Function", operand).output
    if isinstance(operand, VariableType):
        raise ValueError(f"{operand} is a type; input_variable(**{operand}) makes a variable of it")
    if operand is None or callable(operand):
        raise TypeError(f"expected a variable, a function or numbers, found {operand!r}")
    if isinstance(operand, list) and not operand:
        raise ValueError("an operand can't be empty")
    return Constant(operand, dtype=dtype)
