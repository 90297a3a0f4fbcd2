"""Searching and drawing graphs. `depth` is how many blocks deep to look; -1 is all the way."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from cntk import _native
from cntk.ops.functions import Function
from cntk.variables import Variable

__all__ = ["depth_first_search", "find_all_with_name", "find_by_name", "find_by_uid", "get_node_outputs", "plot"]


def _walk(root: Function | Variable, depth: int) -> Iterator[Any]:
    """Each operation, and then what it reads. An output stands for its operation."""
    pending: list[tuple[Any, int]] = [(root.root_function if isinstance(root, Function) else root, depth)]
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


def depth_first_search(root: Function | Variable, visitor: Callable[[Any], Any], depth: int = 0) -> list[Any]:
    """The operations, inputs, parameters and constants for which `visitor` is true."""
    return [node for node in _walk(root, depth) if visitor(node)]


def find_all_with_name(node: Function | Variable, node_name: str, depth: int = 0) -> list[Any]:
    found = []
    for each in _walk(node, depth):
        if each.name == node_name:
            found.append(each)
        elif isinstance(each, Function) and each.op_name.startswith("onnx::"):
            found += [output for output in each.outputs if output.name == node_name]
    return found


def _only(found: list[Any], key: str) -> Any:
    if not isinstance(key, str):
        raise ValueError(f"expected a string, found {type(key).__name__}")
    if len(found) > 1:
        raise ValueError(f"{len(found)} nodes are called {key!r}; find_all_with_name gives them all")
    return found[0] if found else None


def find_by_name(node: Function | Variable, node_name: str, depth: int = 0) -> Any:
    """The one node of that name, or None."""
    return _only(find_all_with_name(node, node_name, depth), node_name)


def find_by_uid(node: Function | Variable, node_uid: str, depth: int = 0) -> Any:
    return _only(depth_first_search(node, lambda each: each.uid == node_uid, depth), node_uid)


def get_node_outputs(node: Function | Variable, depth: int = 0) -> list[Variable]:
    """The outputs of every operation."""
    return [output for each in _walk(node, depth) if isinstance(each, Function) for output in each.outputs]


def _shown_inputs(function: Function) -> list[Variable]:
    return [each for each in function.inputs if not (function.is_block and each.is_constant)]


def _label(*lines: str) -> str:
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines if line)
    return '"' + "\\n".join(escaped) + '"'


def _axes(variable: Variable) -> str:
    dynamic = ",".join("#" if axis.is_batch_axis else "*" for axis in variable.dynamic_axes)
    return (f"[{dynamic}]" if dynamic else "") + str(variable.shape)


def _dot(root: Function, functions: list[Function]) -> str:
    numbers: dict[Any, int] = {}
    lines = ["digraph model {", 'node [fontname="sans-serif", style=filled]; edge [fontname="sans-serif", fontsize=9];']

    def place(node: Any) -> int:
        if isinstance(node, Variable) and node.is_output:
            node = node.owner
        if node not in numbers:
            numbers[node] = len(numbers)
            if isinstance(node, Function):
                look = f"label={_label(node.op_name, node.name)}, shape=box, fillcolor=gainsboro"
            else:
                colour = "palegreen" if node.is_parameter else "lightblue" if node.is_constant else "gold"
                look = f"label={_label(node.name or node.uid)}, fillcolor={colour}"
            lines.append(f"{numbers[node]} [{look}];")
        return numbers[node]

    for function in functions:
        for each in _shown_inputs(function):
            lines.append(f"{place(each)} -> {place(function)} [label={_label(_axes(each))}];")
    for index, output in enumerate(root.outputs):
        lines.append(f"out{index} [label={_label(output.name or output.uid, _axes(output))}, fillcolor=gold];")
        lines.append(f"{place(root.root_function)} -> out{index};")
    return "\n".join([*lines, "}", ""])


def plot(root: Function, filename: str | os.PathLike[str] | None = None) -> str:
    """Describes the graph in text, and draws it in a .dot file or, by Graphviz's `dot`, in a .svg, .pdf or .png."""
    functions = depth_first_search(root, lambda each: isinstance(each, Function))
    if filename is not None:
        path = Path(filename)
        kind = path.suffix.lower()[1:]
        if kind not in ("dot", "svg", "pdf", "png"):
            raise ValueError(f"a drawing must be a .dot, .svg, .pdf or .png file, not {path.name}")
        drawing = _dot(root, functions).encode()
        if kind != "dot":
            try:
                drawing = subprocess.run(["dot", f"-T{kind}"], input=drawing, stdout=subprocess.PIPE, check=True).stdout
            except FileNotFoundError:
                raise RuntimeError(
                    f"a .{kind} needs Graphviz's program dot, which is not installed; a .dot does not"
                ) from None
        _native.write_file(str(path), drawing)
    return "\n".join(
        f"{function.op_name}({', '.join(each.uid for each in _shown_inputs(function))}) -> {output.uid};\n"
        for function in reversed(functions)
        for output in function.outputs
    )
