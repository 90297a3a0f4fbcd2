"""Defaults for the arguments of layers, within a `with` block."""

import contextlib
import inspect
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from cntk._unused import warn_unused

__all__ = [
    "default_options",
    "default_options_for",
    "default_override_or",
    "get_default_override",
    "get_global_option",
    "is_default_override",
    "set_global_option",
]

#: Those of our own layers. A block may set one although it makes no layer that has it.
_OPTIONS = {
    "activation",
    "axis_offset",
    "bias",
    "disable_regularization",
    "dtype",
    "enable_self_stabilization",
    "epsilon",
    "go_backwards",
    "init",
    "init_bias",
    "initial_state",
    "map_rank",
    "normalization_time_constant",
    "pad",
    "pure",
    "use_cntk_engine",
    "use_peepholes",
}


# The innermost first.
_scopes: ContextVar[tuple["_Scope", ...]] = ContextVar("scopes", default=())
_global_options: dict[str, Any] = {}


class default_override_or:
    """The default of an argument that `default_options` may replace."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __repr__(self) -> str:
        return f"default_override_or({self.value!r})"


class _Scope(contextlib.ContextDecorator):
    """The options of a block, for some functions or, without any, for all."""

    def __init__(self, functions: list[Any] | None, options: dict[str, Any], known: set[str]) -> None:
        self.functions, self.options = functions, options
        self.unknown = options.keys() - known  # until a layer of the user's asks for them

    def __enter__(self) -> None:
        _scopes.set((self, *_scopes.get()))

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        _scopes.set(_scopes.get()[1:])
        for key in sorted(self.unknown) if error is None else ():
            warn_unused(f"the option {key!r}", "nothing that was made in the block takes it")


def _options_of(function: Any) -> set[str]:
    parameters = inspect.signature(function).parameters.values()
    return {each.name for each in parameters if is_default_override(each.default)}


def default_options(**kwargs: Any) -> contextlib.AbstractContextManager[None]:
    """Sets defaults for whatever is made inside the block, such as `activation`, `init`, `pad` or `dtype`."""
    return _Scope(None, kwargs, _OPTIONS)


def default_options_for(functions: Any, **kwargs: Any) -> contextlib.AbstractContextManager[None]:
    """As `default_options`, for one kind of layer or a list of them."""
    listed = functions if isinstance(functions, list) else [functions]
    return _Scope(listed, kwargs, set().union(*map(_options_of, listed)))


def is_default_override(value: Any) -> bool:
    return isinstance(value, default_override_or)


def resolve(owner: Callable[..., Any] | None, key: str, value: Any) -> Any:
    """What `owner` should use for its argument `key`, which was given as `value`."""
    if not is_default_override(value):
        return value
    scopes = [each for each in _scopes.get() if each.functions is None or owner is None or owner in each.functions]
    for scope in scopes:
        scope.unknown.discard(key)
    return next((each.options[key] for each in scopes if key in each.options), value.value)


def resolve_all(owner: Callable[..., Any], **arguments: Any) -> list[Any]:
    return [resolve(owner, key, value) for key, value in arguments.items()]


def get_default_override(function_or_class: Any, **kwargs: Any) -> Any:
    """For the author of a layer: `activation = get_default_override(MyLayer, activation=activation)`."""
    if len(kwargs) != 1:
        raise TypeError(f"expected one keyword argument, found {len(kwargs)}")
    [(key, value)] = kwargs.items()
    if function_or_class is not None:
        if not inspect.isfunction(function_or_class) and not inspect.isclass(function_or_class):
            raise ValueError("the first argument must be a function, a class or None")
        if key not in inspect.signature(function_or_class).parameters:
            raise TypeError(f"{function_or_class.__name__} has no argument {key!r}")
    return resolve(function_or_class, key, value)


def set_global_option(key: str, value: Any) -> None:
    """With "align_axis" at 1, as Keras sets it, the indices of `x[...]` begin at the dynamic axes."""
    if key == "python_operand_order":
        raise NotImplementedError(f"the option {key!r} is not supported")
    _global_options[key] = value


def get_global_option(key: str, default_value: Any) -> Any:
    return _global_options.get(key, default_value)
