"""Defaults for the arguments of layers, within a `with` block."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

__all__ = [
    "default_options",
    "default_options_for",
    "default_override_or",
    "get_default_override",
    "get_global_option",
    "is_default_override",
    "set_global_option",
]

# The innermost first: the functions that each block is for, or None for all, and its options.
_scopes: ContextVar[tuple[tuple[list[Any] | None, dict[str, Any]], ...]] = ContextVar("scopes", default=())
_global_options: dict[str, Any] = {}


class default_override_or:
    """The default of an argument that `default_options` may replace."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __repr__(self) -> str:
        return f"default_override_or({self.value!r})"


@contextlib.contextmanager
def _scope(functions: list[Any] | None, options: dict[str, Any]) -> Iterator[None]:
    token = _scopes.set(((functions, options), *_scopes.get()))
    try:
        yield
    finally:
        _scopes.reset(token)


def default_options(**kwargs: Any) -> contextlib.AbstractContextManager[None]:
    """Sets defaults for whatever is made inside the block, such as `activation`, `init`, `pad` or `dtype`."""
    return _scope(None, kwargs)


def default_options_for(functions: Any, **kwargs: Any) -> contextlib.AbstractContextManager[None]:
    """As `default_options`, for one kind of layer or a list of them."""
    return _scope(functions if isinstance(functions, list) else [functions], kwargs)


def is_default_override(value: Any) -> bool:
    return isinstance(value, default_override_or)


def resolve(owner: Callable[..., Any] | None, key: str, value: Any) -> Any:
    """What `owner` should use for its argument `key`, which was given as `value`."""
    if not is_default_override(value):
        return value
    for functions, options in _scopes.get():
        if key in options and (functions is None or owner is None or owner in functions):
            return options[key]
    return value.value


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
    if key in ("align_axis", "python_operand_order"):
        raise NotImplementedError(f"the option {key!r} is not supported")
    _global_options[key] = value


def get_global_option(key: str, default_value: Any) -> Any:
    return _global_options.get(key, default_value)
