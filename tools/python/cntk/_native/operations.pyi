from collections.abc import Sequence
from typing import Any

from cntk._native import Function, Variable

def apply(operation: str, operands: Sequence[Variable], settings: dict[str, Any], name: str, /) -> Function: ...
