"""Layers that are made of others."""

import functools
import inspect
import operator
from collections.abc import Callable, Iterable
from typing import Any

from cntk.layers.blocks import identity
from cntk.ops._building import named
from cntk.ops.functions import Function

__all__ = ["For", "ResNetBlock", "Sequential", "SequentialClique"]


def Sequential(layers: Any, name: str = "") -> Any:
    """Applies a list of layers in turn. A list in it is spliced in, and a tuple is applied side by side."""
    if not isinstance(layers, list):
        return Sequential([layers], name) if name else layers
    return named(functools.reduce(operator.rshift, map(Sequential, layers), identity), name)


def For(what_range: Iterable[Any], constructor: Callable[..., Any], name: str = "") -> Any:
    """A `Sequential` of what `constructor` makes for each item, which it is given if it takes an argument."""
    if not inspect.isfunction(constructor):
        raise ValueError("the constructor must be a Python function that makes a layer, such as `lambda: Dense(10)`")
    takes_item = bool(inspect.signature(constructor).parameters)
    return Sequential([constructor(item) if takes_item else constructor() for item in what_range], name)


def _graph_if_named(apply: Callable[[Any], Any], name: str) -> Any:
    """A plain Python function may hold others that make parameters, which a `Function` may not."""
    return named(Function(apply), name) if name else apply


def SequentialClique(functions: Iterable[Any], name: str = "") -> Any:
    """Applies each function to the sum of the input and all earlier results, and gives the last result."""
    *earlier, last = functions
    return _graph_if_named(lambda x: last(functools.reduce(lambda total, f: total + f(total), earlier, x)), name)


def ResNetBlock(f: Any, name: str = "") -> Any:
    """f(x) + x"""
    return _graph_if_named(lambda x: f(x) + x, name)
