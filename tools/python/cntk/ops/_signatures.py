"""Making a graph of a Python function, and matching arguments to it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

import cntk
from cntk import _native
from cntk._types import NATIVE_TYPES, as_dtype
from cntk.axis import Axis, to_native_axes
from cntk.default_options import default_options, default_override_or, resolve
from cntk.tensor import TensorOpsMixin
from cntk.variables import Variable, VariableType, as_variable, wrap

Key = TypeVar("Key")

_being_defined: ContextVar[frozenset[Variable]] = ContextVar("being_defined", default=frozenset())


def own_arguments(arguments: Sequence[Variable]) -> tuple[Variable, ...]:
    enclosing = _being_defined.get()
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


def _declared_type(definition: Callable[..., Any], parameter: inspect.Parameter) -> VariableType | None:
    annotation = parameter.annotation
    if isinstance(annotation, str):
        annotation = inspect.get_annotations(definition, eval_str=True)[parameter.name]
    declared = VariableType.of(annotation)
    return declared if declared is not None and declared.shape_is_known else None


def _stand_in(name: str, declared: VariableType | None) -> Variable:
    if declared is None:
        return cntk.ops.placeholder(name=name)
    dtype = NATIVE_TYPES[as_dtype(resolve(None, "dtype", declared.get("dtype", default_override_or(None))))]
    axes = to_native_axes(declared.dynamic_axes)
    kind = _native.Kind.placeholder
    return as_variable(wrap(_native.make_variable(kind, declared.shape, dtype, axes, declared.is_sparse, False, name)))


def _result_of(definition: Callable[..., Any], stand_ins: Sequence[Variable]) -> cntk.ops.Function:
    token = _being_defined.set(_being_defined.get().union(stand_ins))
    try:
        with default_options(pure=True):
            result = definition(*stand_ins)
    finally:
        _being_defined.reset(token)
    if isinstance(result, cntk.ops.Function):
        return cntk.ops.as_composite(result)
    if result is None:
        raise TypeError(f"{definition.__name__} returns nothing, so it can't be made a Function")
    outputs: list[Variable] = []
    for output in cntk.ops.combine(result).outputs:
        outputs.append(cntk.ops.alias(output).output if output in outputs else output)
    return cntk.ops.combine(outputs)


def trace(definition: Callable[..., Any], block: str | None, name: str) -> _native.Function:
    if isinstance(definition, cntk.ops.Function) or not callable(definition):
        raise TypeError(f"expected a Python function, found {type(definition).__name__}")
    declared = {each.name: _declared_type(definition, each) for each in required_parameters(definition)}
    stand_ins = [_stand_in(*each) for each in declared.items()]
    body = _result_of(definition, stand_ins)

    used = body.signature
    title = getattr(definition, "__name__", "the function")
    if foreign := [each.name or each.uid for each in used if each not in stand_ins]:
        raise TypeError(f"{title} reads {', '.join(foreign)}, which must be among its arguments")
    if block is None and (unused := [each.name for each in stand_ins if each not in used]):
        raise TypeError(f"{title} does not use its arguments {', '.join(unused)}")

    arguments: Sequence[Any] = [
        cntk.ops.placeholder(name=key) if given is None else cntk.ops.input_variable(name=key, **given)
        for key, given in declared.items()
    ]
    if block is not None:
        return cntk.ops.as_block(body, list(zip(stand_ins, arguments, strict=True)), block, name)._handle
    # A graph has its arguments in the order in which it first reads them. This block reads them all at once.
    if list(used) != stand_ins:
        arguments = cntk.ops._building.block("Tuple", lambda *each: cntk.ops.combine(each), arguments).outputs
    elif not any(declared.values()):
        arguments = []
    if arguments:
        body.replace_placeholders(dict(zip(stand_ins, arguments, strict=True)))
    return (cntk.ops._building.named(body, name) if name else body)._handle
