"""Matching arguments to a function."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

from cntk._types import NATIVE_TYPES
from cntk.axis import Axis
from cntk.tensor import TensorOpsMixin
from cntk.variables import Variable, as_variable

Key = TypeVar("Key")
Definition = TypeVar("Definition", bound=Callable[..., Any])

being_defined: ContextVar[frozenset[Variable]] = ContextVar("being_defined", default=frozenset())


def own_arguments(arguments: Sequence[Variable]) -> tuple[Variable, ...]:
    enclosing = being_defined.get()
    return tuple(each for each in arguments if each not in enclosing)


def required_parameters(definition: Callable[..., Any]) -> list[inspect.Parameter]:
    """Those with a default are settings, not operands."""
    return [
        each
        for each in inspect.signature(definition).parameters.values()
        if each.default is each.empty and each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
    ]


def match(keys: Sequence[Key], names: Sequence[str], args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[Key, Any]:
    if len(args) + len(kwargs) != len(keys):
        raise TypeError(f"the function takes {len(keys)} arguments, but {len(args) + len(kwargs)} are given")
    matched = dict(zip(keys, args, strict=False))
    for name, value in kwargs.items():
        if name not in names:
            raise TypeError(f"the function has no argument {name!r}; it has {', '.join(map(repr, names))}")
        if keys[names.index(name)] in matched:
            raise TypeError(f"the argument {name!r} is given twice")
        matched[keys[names.index(name)]] = value
    return matched


def check_types(given: Mapping[Variable, Any]) -> None:
    """An argument that is an input has declared its type."""
    for position, (argument, value) in enumerate(given.items()):
        called = f"the argument {argument.name or position + 1!r}"
        if not isinstance(value, TensorOpsMixin):
            raise TypeError(f"{called} is data, while others are symbolic; make it a constant")
        actual = as_variable(value)
        if argument.is_placeholder or not actual.type.shape_is_known:
            continue
        sizes = actual.shape[max(len(actual.shape) - len(argument.shape), 0) :]
        fits = len(sizes) == len(argument.shape)
        fits = fits and all(min(pair) < 0 or pair[0] == pair[1] for pair in zip(sizes, argument.shape, strict=True))
        axes_fit = actual.dynamic_axes in ((), Axis.unknown_dynamic_axes(), argument.dynamic_axes)
        # An ONNX model's whole numbers may come from CNTK's operations, which have only reals.
        type_fits = actual.dtype in (None, argument.dtype) or argument.dtype not in NATIVE_TYPES
        if not fits or not axes_fit or not type_fits:
            raise TypeError(f"{called} takes {argument.type}, but is given {actual.type}")


def Signature(*args: Any, **kwargs: Any) -> Callable[[Definition], Definition]:
    """A decorator that annotates the arguments of a Python function with these types."""

    def annotate(definition: Definition) -> Definition:
        if definition.__annotations__:
            raise ValueError(f"{definition.__name__} is already annotated")
        names = [each.name for each in required_parameters(definition)]
        definition.__annotations__ = match(names, names, args, kwargs)
        return definition

    return annotate
