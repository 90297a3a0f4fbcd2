"""Rewriting a graph."""

from cntk.misc.converter import convert
from cntk.ops.functions import Function

__all__ = ["convert", "convert_optimized_rnnstack"]


def convert_optimized_rnnstack(cudnn_model: Function) -> Function:
    """A copy that shares the parameters. optimized_rnnstack runs on any device, so it stays."""
    return cudnn_model.clone("share")
