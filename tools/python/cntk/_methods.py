"""Variables and functions have methods, such as `+` and `train`, that need modules which are built on them.

The class only declares such a method, and the module above gives it. So no import leads in a circle.
"""

from collections.abc import Callable
from typing import Any, TypeVar

Method = TypeVar("Method", bound=Callable[..., Any])


def method_of(owner: type, name: str = "") -> Callable[[Method], Method]:
    """A decorator that makes a function a method too, by default under its own name."""

    def attach(method: Method) -> Method:
        setattr(owner, name or method.__name__, method)
        return method

    return attach
