"""Making the user-defined functions of a file again."""

import sys
from collections.abc import Callable
from typing import Any

from cntk import _native
from cntk.ops import _attributes
from cntk.variables import wrap

_factories: dict[str, Callable[..., Any]] = {}
# What a file holds of a function besides its state.
_IDENTITY = {"class", "module", "op_name", "version", "what", "output"}


class Revivable:
    """The base of `UserFunction`."""


def register(op_name: str, factory: Callable[..., Any]) -> None:
    if op_name in _factories:
        raise ValueError(f"there is already a callback for {op_name!r}")
    _factories[op_name] = factory


def revive(operands: list[_native.Variable], name: str, saved: dict[str, Any]) -> _native.Function | None:
    """A file is not trusted to import anything: it can only name a `UserFunction` that the program already has."""
    factory = _factories.get(saved.get("op_name", ""))
    if factory is None:
        module = sys.modules.get(saved.get("module", ""))
        kind = vars(module).get(saved.get("class", "")) if module else None
        if not isinstance(kind, type) or not issubclass(kind, Revivable) or not hasattr(kind, "deserialize"):
            return None
        factory = kind.deserialize
    # CNTK's own files have the entries of the state among the rest.
    state = {key: value for key, value in saved.items() if key not in _IDENTITY}
    if "version" not in saved:
        state = _attributes.decode(saved.get("state", "{}"))
    made = factory([wrap(each) for each in operands], name, state)
    if _native.user_object(made._handle) is None:
        raise TypeError(f"what was made for {saved.get('op_name')!r} is not a UserFunction")
    handle: _native.Function = made._handle
    return handle
