"""Searching a graph. `depth` is how many blocks deep to look; -1 is all the way."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from cntk._types import Operand
from cntk.variables import Variable


def walk(root: Operand, depth: int) -> Iterator[Any]:
    """Each operation, and then what it reads. An output stands for its operation."""
    pending: list[tuple[Any, int]] = [(root if isinstance(root, Variable) else root.root_function, depth)]
    seen = set()
    while pending:
        node, levels = pending.pop()
        if isinstance(node, Variable) and node.is_output:
            node = node.owner
        if node in seen:
            continue
        seen.add(node)
        yield node
        if isinstance(node, Variable):
            continue
        following = [(each, levels) for each in node.inputs]
        if node.is_block and levels != 0:
            mapping = node.block_arguments_mapping
            seen.update(formal for formal, _ in mapping)
            following = [(node.block_root, levels - 1), *((actual, levels) for _, actual in mapping)]
        pending.extend(reversed(following))


def depth_first_search(root: Operand, visitor: Callable[[Any], Any], depth: int = 0) -> list[Any]:
    """The operations, inputs, parameters and constants for which `visitor` is true."""
    return [node for node in walk(root, depth) if visitor(node)]


def find_all_with_name(node: Operand, node_name: str, depth: int = 0) -> list[Any]:
    found = []
    for each in walk(node, depth):
        if each.name == node_name:
            found.append(each)
        elif not isinstance(each, Variable) and each.op_name.startswith("onnx::"):
            found += [output for output in each.outputs if output.name == node_name]
    return found


def _only(found: list[Any], key: str) -> Any:
    if not isinstance(key, str):
        raise ValueError(f"expected a string, found {type(key).__name__}")
    if len(found) > 1:
        raise ValueError(f"{len(found)} nodes are called {key!r}; find_all_with_name gives them all")
    return found[0] if found else None


def find_by_name(node: Operand, node_name: str, depth: int = 0) -> Any:
    """The one node of that name, or None."""
    return _only(find_all_with_name(node, node_name, depth), node_name)


def find_by_uid(node: Operand, node_uid: str, depth: int = 0) -> Any:
    return _only(depth_first_search(node, lambda each: each.uid == node_uid, depth), node_uid)


def get_node_outputs(node: Operand, depth: int = 0) -> list[Variable]:
    """The outputs of every operation."""
    return [output for each in walk(node, depth) if not isinstance(each, Variable) for output in each.outputs]
