"""Larger parts of models."""

from cntk.layers.models.attention import AttentionModel

__all__ = ["AttentionModel"]
