"""Decoders that keep each sequence's KV cache as a state, on their device. The manual is docs/decoders.md."""

import itertools
import os
import threading
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cntk import _native
from cntk.onnxruntime._providers import PRECISIONS

__all__ = ["Decoder", "State"]


class State:
    """What one sequence remembers. Its length is the number of tokens so far."""

    def __init__(self, own: "_native.streaming.State", lock: "threading.Lock") -> None:
        self._own, self._lock = own, lock

    def __len__(self) -> int:
        return self._own.length()

    def copy(self) -> "State":
        """The two share their memory until one goes on."""
        with self._lock:
            return State(self._own.copy(), self._lock)

    __copy__ = copy

    def truncate(self, length: int) -> None:
        """Forgets all but the first tokens."""
        with self._lock:
            self._own.truncate(length)

    def save(self) -> bytes:
        """For `Decoder.new_state`, with the same model on any device."""
        with self._lock:
            return self._own.save()


class Decoder:
    """An ONNX model with pasts and presents. Calls from several threads take turns."""

    def __init__(
        self, path: str | os.PathLike[str], device: str = "cpu", precision: str | None = None, threads: int = 0
    ) -> None:
        if precision is not None and precision not in PRECISIONS:
            raise ValueError(f"the precision must be one of {', '.join(PRECISIONS)}, not {precision!r}")
        self._own = _native.streaming.Decoder(os.fspath(path), device, precision or "", threads)
        if precision and self._own.precision != PRECISIONS[precision]:
            message = f"{device} has no {precision}, so products are computed in {self._own.precision}"
            warnings.warn(message, stacklevel=2)
        self._lock = threading.Lock()
        self._inputs = {name: (index, dtype, tokens) for index, (name, dtype, tokens) in enumerate(self._own.inputs)}
        self._outputs = self._own.outputs

    @property
    def inputs(self) -> list[str]:
        """Those that a caller gives: no pasts, mask or positions."""
        return list(self._inputs)

    @property
    def outputs(self) -> list[str]:
        return [name for name, *_ in self._outputs]

    def new_state(self, saved: bytes | None = None) -> State:
        state = self._own.new_state()
        if saved is not None:
            state.restore(saved)
        return State(state, self._lock)

    def run(self, inputs: Mapping[str, ArrayLike | Sequence[ArrayLike]], states: Sequence[State]) -> dict[str, Any]:
        """Goes on with each state's sequence. A failure changes none.

        An input of tokens has an entry for each sequence, of any length, and so has such an output. Any other input
        has a row for each, and is read in place by later calls too, until it is given again.
        """
        if not states or any(state._lock is not self._lock for state in states):
            raise ValueError("a call needs a state of this decoder for each sequence")
        with self._lock:
            starts: list[int] = []
            for name, given in inputs.items():
                starts = self._set_input(name, given) or starts
            if not starts:
                raise ValueError(f"a call needs new tokens, and the inputs are {self.inputs}")
            results = self._own.run([state._own for state in states])
        return {
            name: [result[begin:end] for begin, end in itertools.pairwise(starts)] if has_tokens else result
            for (name, _, has_tokens), result in zip(self._outputs, results, strict=True)
        }

    def _set_input(self, name: str, given: Any) -> list[int]:
        if name not in self._inputs:
            raise ValueError(f"the decoder takes no input {name!r}, only {self.inputs}")
        index, dtype, has_tokens = self._inputs[name]
        if has_tokens and not (len(given) and all(hasattr(each, "__len__") and len(each) for each in given)):
            raise ValueError(f"the input {name!r} needs a list of one or more tokens for each sequence")
        starts = [0, *itertools.accumulate(map(len, given))] if has_tokens else []
        array: NDArray[Any] = np.concatenate(given) if has_tokens else np.asarray(given)
        if array.size and not np.can_cast(array.dtype, dtype, "same_kind"):
            raise ValueError(f"the input {name!r} takes {dtype}, but is given {array.dtype}")
        self._own.set_input(index, np.require(array, requirements=["C", "A"]), starts)
        return starts
