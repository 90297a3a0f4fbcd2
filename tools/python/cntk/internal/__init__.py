"""The helpers of CNTK's own that scripts are known to use."""

from typing import Any

from cntk._types import TYPE_CODES, as_dtype
from cntk._types import as_shape as sanitize_shape
from cntk.variables import as_variable as sanitize_input

__all__ = ["sanitize_dtype_cntk", "sanitize_input", "sanitize_shape"]


def sanitize_dtype_cntk(dtype: Any) -> int:
    return TYPE_CODES[as_dtype(dtype)]
