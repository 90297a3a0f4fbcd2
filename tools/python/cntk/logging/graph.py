"""Searching and drawing graphs. `depth` is how many blocks deep to look; -1 is all the way."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path
from typing import Any

from cntk import _native
from cntk.ops._search import depth_first_search, find_all_with_name, find_by_name, find_by_uid, get_node_outputs
from cntk.ops.functions import Function
from cntk.variables import Variable

__all__ = ["depth_first_search", "find_all_with_name", "find_by_name", "find_by_uid", "get_node_outputs", "plot"]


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
