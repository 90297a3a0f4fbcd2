"""Making a graph of a Python function."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from cntk import _native
from cntk._methods import method_of
from cntk._types import NATIVE_TYPES, as_dtype
from cntk.axis import to_native_axes
from cntk.default_options import default_options, default_override_or, resolve
from cntk.ops import _building
from cntk.ops._graph import alias, as_block, as_composite, combine, input_variable, placeholder
from cntk.ops._signatures import being_defined, required_parameters
from cntk.ops.functions import Function
from cntk.variables import Variable, VariableType, as_variable, wrap


def _declared_type(definition: Callable[..., Any], parameter: inspect.Parameter) -> VariableType | None:
    annotation = parameter.annotation
    if isinstance(annotation, str):
        annotation = inspect.get_annotations(definition, eval_str=True)[parameter.name]
    declared = VariableType.of(annotation)
    return declared if declared is not None and declared.shape_is_known else None


def _stand_in(name: str, declared: VariableType | None) -> Variable:
    if declared is None:
        return placeholder(name=name)
    dtype = NATIVE_TYPES[as_dtype(resolve(None, "dtype", declared.get("dtype", default_override_or(None))))]
    axes = to_native_axes(declared.dynamic_axes)
    kind = _native.Kind.placeholder
    return as_variable(wrap(_native.make_variable(kind, declared.shape, dtype, axes, declared.is_sparse, False, name)))


def _result_of(definition: Callable[..., Any], stand_ins: Sequence[Variable]) -> Function:
    token = being_defined.set(being_defined.get().union(stand_ins))
    try:
        with default_options(pure=True):
            result = definition(*stand_ins)
    finally:
        being_defined.reset(token)
    if isinstance(result, Function):
        return as_composite(result)
    if result is None:
        raise TypeError(f"{definition.__name__} returns nothing, so it can't be made a Function")
    outputs: list[Variable] = []
    for output in combine(result).outputs:
        outputs.append(alias(output).output if output in outputs else output)
    return combine(outputs)


@method_of(Function)
def _trace(_: Function, definition: Callable[..., Any], block: str | None, name: str) -> _native.Function:
    if isinstance(definition, Function) or not callable(definition):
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
        placeholder(name=key) if given is None else input_variable(name=key, **given) for key, given in declared.items()
    ]
    if block is not None:
        return as_block(body, list(zip(stand_ins, arguments, strict=True)), block, name)._handle
    # A graph has its arguments in the order in which it first reads them. This block reads them all at once.
    if list(used) != stand_ins:
        arguments = _building.block("Tuple", lambda *each: combine(each), arguments).outputs
    elif not any(declared.values()):
        arguments = []
    if arguments:
        body.replace_placeholders(dict(zip(stand_ins, arguments, strict=True)))
    return (_building.named(body, name) if name else body)._handle
