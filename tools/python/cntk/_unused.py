"""Warnings for arguments that are accepted, as scripts pass them, and can't change a result."""

import os
import sys
import warnings

_PACKAGE = os.path.dirname(__file__) + os.sep


def warn_unused(argument: str, reason: str) -> None:
    """It points at the caller's own line, so Python shows it once for each such line."""
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(f"{argument} has no effect: {reason}", RuntimeWarning, stacklevel=level)
