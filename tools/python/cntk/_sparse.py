"""scipy.sparse, imported when it is first needed. A program that only scores arrays runs without SciPy."""

import importlib
import sys
from typing import Any


def issparse(data: object) -> bool:
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(data))


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return getattr(importlib.import_module("scipy.sparse"), name)
