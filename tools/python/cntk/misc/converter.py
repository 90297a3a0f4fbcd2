"""Replacing operations throughout a graph."""

from collections.abc import Callable, Iterable
from typing import Any

from cntk import ops
from cntk.logging.graph import depth_first_search
from cntk.ops.functions import Function
from cntk.variables import Variable

Converter = Callable[[Function], Any]


def operations(root: Function) -> list[Function]:
    """Those outside blocks, and the blocks."""
    return depth_first_search(root, lambda each: isinstance(each, Function))


def _kept(variables: Iterable[Variable]) -> dict[Variable, Variable]:
    return {each: each for each in variables}


def twin(node: Function) -> Function:
    """The same operation on the same operands. What is built on it stays valid when `node` is replaced."""
    return node.clone("share", _kept(node.inputs)).root_function


def with_replacements(root: Function, replacements: dict[Function, Any]) -> Function:
    """A copy that shares the parameters, in which the graph and the replacements read each operation's replacement."""
    if not replacements:
        return root
    pairs: list[tuple[Variable, Variable]] = []
    for node, replacement in replacements.items():
        outputs = ops.combine(replacement).outputs
        if len(outputs) != len(node.outputs):
            raise ValueError(f"{node.op_name} has {len(node.outputs)} outputs, but its replacement {len(outputs)}")
        pairs += zip(node.outputs, outputs, strict=True)
    # Placeholders cut the graph at each operation, so one copy serves for all, even within a recurrence.
    cuts = {old: ops.placeholder() for old, _ in pairs}
    whole = ops.combine(*root.outputs, *(new for _, new in pairs))
    whole = whole._copy(ops.CloneMethod.share, {**_kept(whole.arguments), **cuts})
    count = len(root.outputs)
    joints = zip(cuts.values(), whole.outputs[count:], strict=True)
    whole.replace_placeholders({cut: new for cut, new in joints if cut in whole.placeholders})
    outputs = whole.outputs[:count]
    is_one_node = outputs[0].is_output and outputs[0].owner.outputs == outputs
    return ops.as_composite(outputs[0].owner) if is_one_node else ops.combine(outputs)


def body_of(block: Function) -> Function:
    return ops.as_composite(block.block_root)


def with_body(block: Function, body: Function, op_name: str) -> Function:
    """A block on the operands of `block`. `body` reads the placeholders of its body."""
    mapping = [(formal, actual) for formal, actual in block.block_arguments_mapping if formal in body.placeholders]
    fresh = {formal: ops.placeholder(name=formal.name) for formal, _ in mapping}
    pairs = [(fresh[formal], actual) for formal, actual in mapping]
    return ops.as_block(body.clone("share", fresh), pairs, op_name, block.name).root_function


def convert(root_func: Function, filter: Callable[[Function], Any], converter: Converter) -> Function:
    """Replaces each operation that passes `filter`, also within blocks, by what `converter` makes of it.

    The result shares its inputs and parameters with `root_func`, which stays as it is.
    """
    replacements: dict[Function, Any] = {}
    for node in operations(root_func):
        if node.is_block:
            body = body_of(node)
            converted = convert(body, filter, converter)
            if converted is not body:
                replacements[node] = with_body(node, converted, node.op_name)
        if filter(node):
            replacements[node] = converter(replacements[node] if node in replacements else twin(node))
    return with_replacements(root_func, replacements)
