"""Inputs and outputs that are bound to memory ahead of a run."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import DTypeLike, NDArray

from cntk.onnxruntime import errors
from cntk.onnxruntime._interface import Interface
from cntk.onnxruntime._options import RunOptions
from cntk.onnxruntime._values import OrtValue, device_name, numpy_type, value_of


class IOBinding:
    def __init__(self, session: object) -> None:
        self._session = session
        self._inputs: dict[str, OrtValue] = {}
        #: The caller's memory, or the device on which each run allocates some.
        self._outputs: dict[str, OrtValue | tuple[str, int]] = {}
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        self._inputs[name] = OrtValue.ortvalue_from_numpy(arr_on_cpu)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: DTypeLike | int,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        self._inputs[name] = OrtValue(buffer_ptr, numpy_type(element_type), shape, device_name(device_type, device_id))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: DTypeLike | int | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        device = device_name(device_type, device_id)
        if buffer_ptr is None:
            self._outputs[name] = device_type, device_id
        elif element_type is None or shape is None:
            raise errors.InvalidArgument(f"the buffer of the output {name!r} needs an element_type and a shape")
        else:
            self._outputs[name] = OrtValue(buffer_ptr, numpy_type(element_type), shape, device)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        """Of the last run, in the order in which they were bound."""
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        return [value.numpy().copy() for value in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """A run waits for CUDA's default stream by itself."""

    def synchronize_outputs(self) -> None:
        """A run has ended when it returns."""

    def _run(self, interface: Interface, options: RunOptions | None) -> None:
        if not self._outputs:
            raise errors.InvalidArgument("no output is bound")
        # Kernels write straight into a buffer of their own type, unless that holds an input too.
        direct = {
            name: place
            for name, place in self._outputs.items()
            if isinstance(place, OrtValue)
            and interface.can_place(name, place._dtype)
            and place.tensor_size_in_bytes() > 0
            and not any(given._overlaps(place) for given in self._inputs.values())
        }
        self._results = []
        results = interface.run(list(self._outputs), self._inputs, options, direct)
        for (name, place), result in zip(self._outputs.items(), results, strict=True):
            if name not in direct and not hasattr(result, "shape"):
                raise errors.NotImplemented(f"the output {name!r} is not a tensor, and so can't be bound")
            if not isinstance(place, OrtValue):
                self._results.append(value_of(result, *place))
                continue
            if (shape := list(result if name in direct else result.shape)) != place.shape():
                raise errors.InvalidArgument(
                    f"the output {name!r} has the shape {shape}, but its buffer {place.shape()}"
                )
            if name not in direct:
                place.update_inplace(result)
            self._results.append(place)
