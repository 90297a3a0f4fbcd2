"""Stepping through a graph as it computes."""

import pdb
import sys
from collections.abc import Callable, Sequence
from typing import Any, TextIO

import numpy as np

from cntk import ops
from cntk.misc.converter import operations, twin, with_replacements
from cntk.ops.functions import Function
from cntk.variables import Variable

_USAGE = """Commands:
    n [count]   go to the next node, or that many further
    u f, u b    go on until the forward pass, or the backward pass
    u NAME      go on until the node with that name
    u lambda    go on until it is true, as in: u lambda arg, node: np.var(arg) > 1
    c           go on to the end
    p           print the node's value or, in the backward pass, its gradient
    d           start Python's debugger
    q           quit
"""


class _Prompt:
    """What all the stops of a model share."""

    def __init__(self, in_stream: TextIO, out_stream: TextIO, exit_func: Callable[[int], object]) -> None:
        self._in, self._out, self._exit = in_stream, out_stream, exit_func
        self._pass = ""
        self._skips = 0
        self._condition: Callable[[Any, Function], Any] | None = None

    def reach(self, current_pass: str, node: Function, data: Any) -> None:
        is_new_pass, self._pass = current_pass != self._pass, current_pass
        self._skips -= 1
        if self._skips >= 0 or (self._condition is not None and not self._condition(data, node)):
            return
        self._condition = None
        if is_new_pass:
            print(f" {current_pass} ".center(80, "="), file=self._out)
        name = f"name={node.name!r} " if node.name else ""
        print(f"{node.op_name} with {name}uid={node.uid!r} shape={node.shape}", file=self._out)
        while not self._obey(self._read(), node, data):
            pass

    def _read(self) -> str:
        print(f"[CNTK {self._pass}] >>> ", end="", file=self._out, flush=True)
        return (self._in.readline() or "c").strip()

    def _obey(self, line: str, node: Function, data: Any) -> bool:
        """Returns whether the computation goes on."""
        match line.split(maxsplit=1):
            case ["n"]:
                pass
            case ["n", count] if count.isdecimal():
                self._skips = int(count) - 1
            case ["u", "f" | "b" as letter]:
                self._condition = lambda *_: self._pass.startswith(letter)
            case ["u", text] if text.startswith("lambda "):
                try:
                    self._condition = eval(text, {"np": np})
                except SyntaxError as error:
                    print(error, file=self._out)
                    return False
            case ["u", name]:
                self._condition = lambda _, reached: reached.name == name
            case ["c"]:
                self._condition = lambda *_: False
            case ["q"]:
                self._condition = lambda *_: False
                self._exit(0)
            case ["p"]:
                print("Value:" if self._pass == "forward" else "Gradient:", data, sep="\n", file=self._out)
                return False
            case ["d"]:
                pdb.set_trace(header=f"`node` is {node!r}, and `data` its value or gradient")
                return False
            case _:
                self._out.write(_USAGE)
                return False
        return True


class _Stop(ops.UserFunction):
    """Passes on the value of `node`, and its gradient."""

    def __init__(self, value: Variable, node: Function, prompt: _Prompt) -> None:
        self._node, self._prompt = node, prompt
        super().__init__([value])

    def infer_outputs(self) -> list[Variable]:
        [value] = self.inputs
        return [ops.output_variable(value.shape, value.dtype, value.dynamic_axes)]

    def forward(self, argument: Any, *_: Any) -> tuple[None, Any]:
        self._prompt.reach("forward", self._node, argument)
        return None, argument

    def backward(self, _: None, gradient: Any) -> Any:  # type: ignore[override]
        self._prompt.reach("backward", self._node, gradient)
        return gradient

    def clone(self, cloned_inputs: Sequence[Variable]) -> "_Stop":  # type: ignore[override]
        return _Stop(cloned_inputs[0], self._node, self._prompt)


def _within_recurrences(nodes: list[Function]) -> set[Function]:
    delays = [each for each in nodes if each.op_name in ("PastValue", "FutureValue")]
    return {
        node
        for delay in delays
        if delay.inputs[0].is_output
        for node in operations(delay.inputs[0].owner)
        if delay in operations(node)
    }


def debug_model(
    model: Function,
    in_stream: TextIO | None = None,
    out_stream: TextIO | None = None,
    exit_func: Callable[[int], object] = sys.exit,
) -> Function:
    """A copy, with the same parameters, that asks for a command after each operation or block. "help" lists them.

    It does not stop within a recurrence, nor at what is sparse or has several outputs.
    """
    prompt = _Prompt(in_stream or sys.stdin, out_stream or sys.stdout, exit_func)
    nodes = operations(model)
    skipped = _within_recurrences(nodes)
    stops = {
        node: ops.user_function(_Stop(twin(node).output, node, prompt))
        for node in nodes
        if node not in skipped and node.op_name != "Combine" and len(node.outputs) == 1 and not node.output.is_sparse
    }
    return with_replacements(model, stops)
