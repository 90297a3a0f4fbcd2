"""The helpers of CNTK's own that scripts are known to use."""

import numbers
from collections.abc import Callable
from typing import Any

from cntk._types import TYPE_CODES, as_dtype
from cntk._types import as_shape as sanitize_shape
from cntk.variables import as_variable as sanitize_input

__all__ = ["sanitize_dtype_cntk", "sanitize_input", "sanitize_shape", "typemap"]


def _as_tuple(x: Any) -> tuple[Any, ...]:
    return (x,) if isinstance(x, numbers.Number) else tuple(x)


def typemap(f: Callable[..., Any]) -> Callable[..., Any]:
    """It gave the results of CNTK's generated binding their Python classes, which ours have."""
    return f


def sanitize_dtype_cntk(dtype: Any) -> int:
    return TYPE_CODES[as_dtype(dtype)]
