"""Layers along the sequence axis."""

import inspect
from collections.abc import Sequence
from typing import Any

from cntk import ops
from cntk._types import Operand
from cntk.axis import Axis
from cntk.default_options import default_override_or, resolve, resolve_all
from cntk.layers.blocks import ForwardDeclaration, _get_initial_state_or_default
from cntk.ops import sequence
from cntk.ops._building import named
from cntk.ops.functions import BlockFunction, Function
from cntk.variables import Variable

__all__ = ["Delay", "Fold", "PastValueWindow", "Recurrence", "RecurrenceFrom", "UnfoldFrom"]


def _as_function(step: Any) -> Function:
    return step if isinstance(step, Function) else Function(step)


_santize_step_function = _as_function  # as people's own layers spell it


def Delay(T: int = 1, initial_state: Any = default_override_or(0), name: str = "") -> Function:
    """The value T frames earlier or, if T is negative, later."""
    initial = _get_initial_state_or_default(resolve(Delay, "initial_state", initial_state))
    return BlockFunction("Delay", name)(lambda x: sequence.delay(x, initial, T))


def PastValueWindow(
    window_size: int, axis: int | Axis, go_backwards: Any = default_override_or(False), name: str = ""
) -> Function:
    """Two outputs: the last frames of each sequence along a static axis, newest first; and 1 for each that exists."""
    edge, direction = (
        (sequence.first, -1) if resolve(PastValueWindow, "go_backwards", go_backwards) else (sequence.last, 1)
    )

    def stacked(x: Operand, called: str) -> Function:
        frames = [edge(sequence.delay(x, 0, direction * age)) for age in range(window_size)]
        return ops.splice(*frames, axis=axis, name=called)

    return BlockFunction("PastValueWindow", name)(
        lambda x: (stacked(x, "value"), stacked(sequence.broadcast_as(1, x), "valid"))
    )


def _states_of(step: Function) -> list[str]:
    states = [each.name for each in step.signature[:-1]]
    if not states or len(states) != len(step.outputs):
        raise TypeError(
            f"a step takes its states and then the input, and returns the states; this one takes "
            f"{len(step.signature)} arguments and returns {len(step.outputs)} values"
        )
    return states


def _recur(
    step: Function, initial: Sequence[Operand], x: Operand, go_backwards: bool, return_full_state: bool
) -> Function:
    states = [ForwardDeclaration(each.name) for each in step.signature[:-1]]
    delayed = [sequence.delay(*pair, -1 if go_backwards else 1) for pair in zip(states, initial, strict=True)]
    result: Function = step(*delayed, x)
    result.replace_placeholders(dict(zip(states, result.outputs, strict=True)))
    return result if return_full_state else ops.combine(result.outputs[0])


def RecurrenceFrom(
    step_function: Any, go_backwards: Any = default_override_or(False), return_full_state: bool = False, name: str = ""
) -> Function:
    """As `Recurrence`, but the layer takes the initial states as arguments, before the sequence."""
    go_backwards = resolve(RecurrenceFrom, "go_backwards", go_backwards)
    step = _as_function(step_function)
    count = len(_states_of(step))

    def layer(*arguments: Variable) -> Function:
        return _recur(step, arguments[:-1], arguments[-1], go_backwards, return_full_state)

    names = [*["h", "c", *(f"state{index}" for index in range(2, count))][:count], "x"]
    vars(layer)["__signature__"] = inspect.Signature(
        [inspect.Parameter(each, inspect.Parameter.POSITIONAL_ONLY) for each in names]
    )
    return named(Function(layer), name)


def Recurrence(
    step_function: Any,
    go_backwards: Any = default_override_or(False),
    initial_state: Any = default_override_or(0),
    return_full_state: bool = False,
    name: str = "",
) -> Function:
    """Runs a step `(states..., x) -> states` along a sequence, and gives the first state, or all, at every frame.

    `initial_state` is one value for all the states, or a tuple with one for each.
    """
    go_backwards, initial_state = resolve_all(Recurrence, go_backwards=go_backwards, initial_state=initial_state)
    step = _as_function(step_function)
    count = len(_states_of(step))
    initial = [
        _get_initial_state_or_default(each)
        for each in (initial_state if isinstance(initial_state, tuple) else [initial_state])
    ]
    if len(initial) not in (1, count):
        raise TypeError(f"the step has {count} states, but there are {len(initial)} initial ones")
    return named(
        Function(lambda x: _recur(step, initial * (count // len(initial)), x, go_backwards, return_full_state)), name
    )


def Fold(
    folder_function: Any,
    go_backwards: Any = default_override_or(False),
    initial_state: Any = default_override_or(0),
    return_full_state: bool = False,
    name: str = "",
) -> Function:
    """As `Recurrence`, but gives only the final state."""
    go_backwards, initial_state = resolve_all(Fold, go_backwards=go_backwards, initial_state=initial_state)
    states = Recurrence(folder_function, go_backwards, initial_state, return_full_state)
    return named(states >> (sequence.first if go_backwards else sequence.last,) * len(states.outputs), name)


def UnfoldFrom(
    generator_function: Any, until_predicate: Any = None, length_increase: float = 1, name: str = ""
) -> Function:
    """Generates a sequence by a step `state -> state` or `state -> (output, state)`.

    The layer takes the initial state, and a sequence whose length times `length_increase` bounds that of the result.
    It stops after the first output for which `until_predicate` gives 1.
    """
    generate = _as_function(generator_function)
    if len(generate.signature) != 1 or len(generate.outputs) > 2:
        raise TypeError("the generator must take a state, and return a state or a pair of an output and a state")
    is_final = None if until_predicate is None else _as_function(until_predicate)

    @Function
    def unfold(initial_state: Variable, dynamic_axes_like: Variable) -> Function:
        steps: Operand = dynamic_axes_like
        if length_increase != 1:
            steps = sequence.where(sequence.broadcast_as(length_increase, steps))
        state = ForwardDeclaration("unfold_state_fwd")
        results = generate(sequence.past_value(state, initial_state, name="unfold_prev_state")).outputs
        state.resolve_to(ops.reconcile_dynamic_axes(results[-1], steps, "unfold_new_state"))
        output = ops.combine(results[0], name="unfold_output")
        if is_final is None:
            return output
        has_ended = Recurrence(ops.element_max, False, 0)(sequence.past_value(is_final(output)))
        return sequence.gather(output, 1 - has_ended, name="valid_output")

    return named(unfold, name)
