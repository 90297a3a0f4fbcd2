"""Errors for the parts of CNTK that this package lacks."""

from collections.abc import Callable, Mapping
from typing import Any


def reporter(module: str, reasons: Mapping[str, str]) -> Callable[[str], Any]:
    """A module's `__getattr__`, which says why each of the names in `reasons` is missing."""

    def report(name: str) -> Any:
        if name in reasons:
            raise NotImplementedError(f"{module}.{name} is not supported: {reasons[name]}")
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return report
