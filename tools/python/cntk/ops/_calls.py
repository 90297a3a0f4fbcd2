"""The compiled forms of a function."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from cntk import _feeding, _native
from cntk.core import Value
from cntk.device import DeviceDescriptor
from cntk.variables import Variable, as_variable, wrap


class Call:
    """One set of outputs and gradients, on one device."""

    def __init__(
        self,
        function: _native.Function,
        outputs: Sequence[Variable],
        roots: Sequence[Variable],
        wrt: Sequence[Variable],
        seeded: bool,
        training: bool,
        device: DeviceDescriptor,
    ) -> None:
        for variable in wrt:
            if not variable.needs_gradient:
                raise _native.Error(
                    f"{variable!r} has no gradient: it is a constant, or was made without needs_gradient"
                )
        outputs_, roots_, wrt_ = ([each._handle for each in group] for group in (outputs, roots, wrt))
        computation = _native.Computation(function, outputs_, roots_, wrt_, seeded, training, device._name)
        self.computation = computation
        self.run = computation.run
        self.device = device
        self.outputs = outputs
        #: The inputs that it needs; and all those of the function, which a caller may name.
        self.arguments: list[Variable] = [wrap(each) for each in computation.arguments]
        inputs = (wrap(each) for each in function.leaves(True) if each.kind == _native.Kind.input)
        self.known: list[Variable] = list(dict.fromkeys([*inputs, *self.arguments]))

    @property
    def gives_one_array(self) -> bool:
        """Whether the library's result is what the caller gets."""
        if len(self.outputs) != 1:
            return False
        output = self.outputs[0]
        has_sequences = any(axis.is_sequence_axis for axis in output.dynamic_axes)
        return not has_sequences and not output.is_sparse and output.dtype is not np.float16

    @staticmethod
    def present(keys: Sequence[Any], results: Sequence[Any], as_numpy: bool) -> dict[Any, Any]:
        convert = _feeding.to_numpy if as_numpy else _feeding.to_value
        return {key: convert(result, as_variable(key)) for key, result in zip(keys, results, strict=False)}


class Calls:
    """The latest calls of a function."""

    LIMIT = 16

    def __init__(self) -> None:
        self._latest: dict[tuple[Any, ...], Call] = {}
        #: By device, the call for the function's own output if it `gives_one_array`.
        self.plain: dict[str, Call] = {}

    def get(self, function: _native.Function, *goal: Any) -> Call:
        call = self._latest.pop(goal, None) or Call(function, *goal)
        self._latest[goal] = call
        for oldest in list(self._latest)[: -self.LIMIT]:
            self._latest.pop(oldest, None)
        return call


class BackPropState:
    """What `backward` needs of a forward pass, which it repeats: the data, the weights, and what was random."""

    def __init__(self, call: Call, data: list[Any], kept: Sequence[Variable]) -> None:
        self._call = call
        self._kept = kept
        self._data = {
            argument: Value.create(argument, each)._batch for argument, each in zip(call.arguments, data, strict=True)
        }
        self._record = _native.ForwardRecord()
        self._sizes: dict[Variable, int] = {}

    def device(self) -> DeviceDescriptor:
        return self._call.device

    def run_forward(self) -> list[Any]:
        results = self._call.run(list(self._data.values()), self._record)
        for output, result in zip(self._call.outputs, results, strict=True):
            self._sizes[output] = _feeding.to_dense(output, result).size
        return results

    def seeds(self, root_gradients: Any) -> dict[Variable, Any]:
        seeds = {}
        for root, data in _feeding.by_variable(self._kept, root_gradients).items():
            if root not in self._kept:
                raise _native.Error(f"{root!r} is not among the outputs that forward kept")
            seeds[root] = _feeding.to_dense(root, data)
            if seeds[root].size != self._sizes[root]:
                raise _native.Error(
                    f"{root!r} had {self._sizes[root]} elements, but its gradient has {seeds[root].size}"
                )
        if not seeds:
            raise ValueError("there are no gradients to go back from")
        return seeds

    def run_backward(self, call: Call, seeds: dict[Variable, Any]) -> list[Any]:
        return call.run([*_feeding.bind(call.arguments, self._data), *seeds.values()], self._record)
