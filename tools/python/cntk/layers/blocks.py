"""The steps of recurrent networks, and small parts of layers."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from cntk import ops
from cntk._types import INFERRED, Operand, ShapeLike, as_shape
from cntk.default_options import default_override_or, resolve, resolve_all
from cntk.initializer import Initializer, glorot_uniform, initializer_with_rank
from cntk.ops._building import named
from cntk.ops.functions import BlockFunction, Function
from cntk.variables import Constant, Parameter, Variable, as_variable

__all__ = ["GRU", "LSTM", "ForwardDeclaration", "RNNStep", "RNNUnit", "Stabilizer", "identity"]

#: The function that gives its argument.
identity = Function(lambda keep: keep)

# People's own layers import the next four names.
_INFERRED = (INFERRED,)


def _initializer_for(init: Any, rank_params: dict[str, int] | None = None) -> Any:
    if init is None:
        raise ValueError("expected an initializer, a number or an array, found None")
    return initializer_with_rank(init, **rank_params or {}) if isinstance(init, Initializer) else init


def _get_initial_state_or_default(initial: Any) -> Any:
    if isinstance(initial, tuple):
        return tuple(map(_get_initial_state_or_default, initial))
    if initial is None or np.isscalar(initial):
        return Constant(initial or 0)
    return Constant(initial) if isinstance(initial, np.ndarray) else initial


def _inject_name(f: Any, name: str) -> Any:
    return named(f if isinstance(f, Function) else Function(f), name) if name else f


class ForwardDeclaration(Variable):
    """A placeholder for a value that is computed from it, through `past_value` or `future_value`."""

    def __init__(self, name: str = "forward_declaration") -> None:
        self._adopt(ops.placeholder(name=name)._handle)

    def resolve_to(self, var: Operand) -> None:
        """Closes the recurrence."""
        variable = as_variable(var)
        ops.as_composite(variable.owner).replace_placeholders({self: variable})


def Stabilizer(
    steepness: float = 4, enable_self_stabilization: Any = default_override_or(True), name: str = ""
) -> Function:
    """Multiplies by a positive factor that is learned, and begins as 1."""
    if not resolve(Stabilizer, "enable_self_stabilization", enable_self_stabilization):
        return identity
    alpha = Parameter((), math.log(math.expm1(steepness)) / steepness, name="alpha")
    return BlockFunction("Stabilizer", name)(lambda x: ops.softplus(alpha, steepness) * x)


class _Cell:
    """What the steps have in common. The gates lie side by side in `b`, `W` and `H`.

    The order of a sum's terms is that of `parameters`, which scripts rely on.
    """

    def __init__(
        self,
        shape: ShapeLike,
        cell_shape: ShapeLike | None,
        gates: int,
        recurrent_gates: int,
        init: Any,
        init_bias: Any,
        stabilizes: bool,
    ) -> None:
        outer, inner = as_shape(shape), as_shape(shape if cell_shape is None else cell_shape)
        if len(outer) != 1 or len(inner) != 1:
            raise ValueError(f"the shapes of a recurrent step must be vectors, not {outer} and {inner}")
        self.outputs, self.size = outer[0], inner[0]
        self._stabilizes = stabilizes
        self.bias = Parameter(gates * self.size, init_bias, name="b")
        self.weights = Parameter((INFERRED, gates * self.size), init, name="W")
        self.recurrent_weights = Parameter((self.outputs, recurrent_gates * self.size), init, name="H")
        self.stabilize_state = self.stabilizer("dh_stabilizer")
        self.project: Callable[[Operand], Any] = lambda h: h
        if cell_shape is not None:
            projection, stabilize = (
                Parameter((self.size, self.outputs), init, name="P"),
                self.stabilizer("P_stabilizer"),
            )
            self.project = lambda h: ops.times(stabilize(h), projection)

    def stabilizer(self, name: str) -> Callable[[Operand], Any]:
        return Stabilizer(enable_self_stabilization=True, name=name) if self._stabilizes else lambda x: x

    def from_input(self, x: Operand) -> Function:
        return self.bias + ops.times(x, self.weights)

    def split(self, stacked: Operand, count: int) -> list[Function]:
        return [ops.slice(stacked, -1, gate * self.size, (gate + 1) * self.size) for gate in range(count)]


def LSTM(
    shape: ShapeLike,
    cell_shape: ShapeLike | None = None,
    activation: Any = default_override_or(ops.tanh),
    use_peepholes: Any = default_override_or(False),
    init: Any = default_override_or(glorot_uniform()),
    init_bias: Any = default_override_or(0),
    enable_self_stabilization: Any = default_override_or(False),
    name: str = "",
) -> Function:
    """A step `(h, c, x) -> (h, c)`, for `Recurrence`. With a `cell_shape`, the output is projected to `shape`."""
    activation, use_peepholes, init, init_bias, stabilizes = resolve_all(
        LSTM,
        activation=activation,
        use_peepholes=use_peepholes,
        init=init,
        init_bias=init_bias,
        enable_self_stabilization=enable_self_stabilization,
    )
    cell = _Cell(shape, cell_shape, 4, 4, init, init_bias, stabilizes)
    peepholes = {key: Parameter(cell.size, init, name=key) for key in ("Ci", "Cf", "Co") if use_peepholes}
    stabilize_old, stabilize_new = cell.stabilizer("dc_stabilizer"), cell.stabilizer("c_stabilizer")

    def gate(total: Function, peephole: str, memory: Operand) -> Function:
        return ops.sigmoid(total + peepholes[peephole] * memory if use_peepholes else total)

    @BlockFunction("LSTM", name)
    def step(dh: Variable, dc: Variable, x: Variable) -> tuple[Function, Function]:
        totals = cell.from_input(x) + ops.times(cell.stabilize_state(dh), cell.recurrent_weights)
        admit, candidate, retain, reveal = cell.split(totals, 4)
        old = stabilize_old(dc)
        memory = gate(retain, "Cf", old) * dc + gate(admit, "Ci", old) * activation(candidate)
        return cell.project(gate(reveal, "Co", stabilize_new(memory)) * activation(memory)), memory

    return step


def GRU(
    shape: ShapeLike,
    cell_shape: ShapeLike | None = None,
    activation: Any = default_override_or(ops.tanh),
    init: Any = default_override_or(glorot_uniform()),
    init_bias: Any = default_override_or(0),
    enable_self_stabilization: Any = default_override_or(False),
    name: str = "",
) -> Function:
    """A gated recurrent unit: a step `(h, x) -> h`, for `Recurrence`."""
    activation, init, init_bias, stabilizes = resolve_all(
        GRU, activation=activation, init=init, init_bias=init_bias, enable_self_stabilization=enable_self_stabilization
    )
    cell = _Cell(shape, cell_shape, 3, 2, init, init_bias, stabilizes)
    candidate_weights = Parameter((cell.outputs, cell.size), init, name="H1")

    @BlockFunction("GRU", name)
    def step(dh: Variable, x: Variable) -> Any:
        state = cell.stabilize_state(dh)
        fed, carried = cell.split(cell.from_input(x), 3), cell.split(ops.times(state, cell.recurrent_weights), 2)
        retain, reset = ops.sigmoid(fed[0] + carried[0]), ops.sigmoid(fed[1] + carried[1])
        candidate = activation(fed[2] + ops.times(state * reset, candidate_weights))
        return cell.project((1 - retain) * candidate + retain * state)

    return step


def RNNStep(
    shape: ShapeLike,
    cell_shape: ShapeLike | None = None,
    activation: Any = default_override_or(ops.sigmoid),
    init: Any = default_override_or(glorot_uniform()),
    init_bias: Any = default_override_or(0),
    enable_self_stabilization: Any = default_override_or(False),
    name: str = "",
) -> Function:
    """The plain step `(h, x) -> activation(x @ W + h @ H + b)`, for `Recurrence`."""
    activation, init, init_bias, stabilizes = resolve_all(
        RNNStep,
        activation=activation,
        init=init,
        init_bias=init_bias,
        enable_self_stabilization=enable_self_stabilization,
    )
    cell = _Cell(shape, cell_shape, 1, 1, init, init_bias, stabilizes)

    @BlockFunction("RNNStep", name)
    def step(dh: Variable, x: Variable) -> Any:
        total = ops.times(x, cell.weights) + ops.times(cell.stabilize_state(dh), cell.recurrent_weights)
        return cell.project(activation(total + cell.bias))

    return step


def RNNUnit(*args: Any, **kwargs: Any) -> Function:
    """An older name of `RNNStep`."""
    warnings.warn("RNNUnit is now RNNStep", DeprecationWarning, stacklevel=2)
    return RNNStep(*args, **kwargs)
