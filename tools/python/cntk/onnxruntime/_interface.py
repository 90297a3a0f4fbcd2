"""A model's inputs and outputs as ONNX Runtime would show them, and the way from those to the library's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cntk import _native
from cntk.onnxruntime import errors
from cntk.onnxruntime._options import RunOptions
from cntk.onnxruntime._values import TYPE_NAMES, OrtValue, as_input, numpy_type, onnx_type

Shape = list[int | str | None]


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    #: A size that may vary has a name, or is None.
    shape: Shape


def _tensor(name: str, element_type: int, shape: Shape) -> NodeArg:
    return NodeArg(name, f"tensor({TYPE_NAMES[element_type]})", shape)


def _type_to_give(output: "_native.inference.Declared", computed: np.dtype[Any]) -> np.dtype[Any]:
    """The declared one, unless that is a narrow type and ml_dtypes is not there to supply it."""
    try:
        return numpy_type(output.element_type) if output.element_type != 0 else computed
    except ImportError:
        return computed


class Interface:
    """That of a model whose ports are the library's own."""

    def __init__(self, engine: "_native.inference.Engine") -> None:
        self.engine = engine
        self.inputs = [_tensor(name, onnx_type(dtype), shape) for name, dtype, shape, _ in engine.inputs]
        self.outputs = [_tensor(name, onnx_type(dtype), shape) for name, dtype, shape, _ in engine.outputs]
        self.defaults: list[NodeArg] = []
        #: The position and type of each output that needs no change.
        self._plain = {name: (i, dtype) for i, (name, dtype, _, _) in enumerate(engine.outputs)}

    @property
    def is_plain(self) -> bool:
        """Whether a call can go straight to the engine."""
        return len(self._plain) == len(self.outputs)

    def can_place(self, name: str, dtype: np.dtype[Any]) -> bool:
        """Kernels write float32 where a file has float16."""
        return name in self._plain and self._plain[name][1] == dtype != np.float16

    def run(
        self, names: Sequence[str], feed: dict[str, Any], options: RunOptions | None, places: Mapping[str, OrtValue]
    ) -> list[Any]:
        """An output that has a place is given as its shape."""
        destinations = [
            (self._plain[name][0], place.data_ptr(), place.tensor_size_in_bytes(), place.device_name() != "cpu")
            for name, place in places.items()
        ]
        return self.engine.run(names, feed, options._stop if options else None, destinations)


class OnnxInterface(Interface):
    """As the file declares it, with the text and the maps that classifiers give."""

    def __init__(self, engine: "_native.inference.Engine") -> None:
        super().__init__(engine)
        inputs, outputs = engine.signature.inputs, engine.signature.outputs
        self.inputs = [_tensor(each.name, each.element_type, each.shape) for each in inputs if not each.has_default]
        self.defaults = [_tensor(each.name, each.element_type, each.shape) for each in inputs if each.has_default]
        self._labels = {each.name: np.array(each.labels, object) for each in outputs if each.labels}
        self._keys = {each.name: keys for each in outputs if (keys := each.keys)}
        declared = {each.name: each for each in outputs}
        self.outputs = [self._as_declared(found, declared.get(found.name)) for found in self.outputs]
        self._types = {
            name: wanted
            for name, (_, dtype) in self._plain.items()
            if name in declared
            and name not in self._labels
            and (wanted := _type_to_give(declared[name], dtype)) != dtype
        }
        for name in [*self._labels, *self._keys, *self._types]:
            self._plain.pop(name, None)

    def _as_declared(self, found: NodeArg, declared: "_native.inference.Declared | None") -> NodeArg:
        if keys := self._keys.get(found.name):
            return NodeArg(
                found.name, f"seq(map({'string' if isinstance(keys[0], str) else 'int64'},tensor(float)))", []
            )
        if declared is None or declared.element_type == 0:
            return found
        shape = declared.shape if declared.has_shape else found.shape
        if len(shape) == len(found.shape):
            shape = [ours if isinstance(ours, int) else theirs for theirs, ours in zip(shape, found.shape, strict=True)]
        return _tensor(found.name, declared.element_type, shape)

    def run(
        self, names: Sequence[str], feed: dict[str, Any], options: RunOptions | None, places: Mapping[str, OrtValue]
    ) -> list[Any]:
        results = super().run(names, feed, options, places)
        for i, name in enumerate(names):
            if name in self._labels:
                results[i] = self._labels[name][results[i]]
            elif name in self._types:
                results[i] = results[i].astype(self._types[name])
            elif name in self._keys:
                results[i] = [dict(zip(self._keys[name], row, strict=True)) for row in results[i].tolist()]
        return results


class SequenceInterface(Interface):
    """That of a CNTK model with sequences, which is the one that its export to ONNX has.

    If the model looks along them, each is [batch, time, ...], padded at its end, and NAME_lengths holds the lengths.
    Unlike in an export, inputs may do without lengths. Any other model takes a frame for each row.
    """

    def __init__(self, engine: "_native.inference.Engine") -> None:
        super().__init__(engine)
        self._is_padded = engine.looks_along_sequences
        self._sequence_inputs = [name for name, *_, has_sequences in engine.inputs if has_sequences]
        self._sequence_outputs = [name for name, *_, has_sequences in engine.outputs if has_sequences]
        self.inputs = self._shown(self.inputs, self._sequence_inputs)
        self.outputs = self._shown(self.outputs, self._sequence_outputs)
        self._plain = {}

    def _shown(self, ports: list[NodeArg], sequences: list[str]) -> list[NodeArg]:
        axes: Shape = ["batch", "time"] if self._is_padded else ["batch"]
        shown = []
        for port in ports:
            shown.append(NodeArg(port.name, port.type, axes + port.shape[1:]) if port.name in sequences else port)
            if port.name in sequences and self._is_padded:
                shown.append(NodeArg(f"{port.name}_lengths", "tensor(int64)", ["batch"]))
        return shown

    def run(
        self, names: Sequence[str], feed: dict[str, Any], options: RunOptions | None, places: Mapping[str, OrtValue]
    ) -> list[Any]:
        if not self._is_padded:
            results = super().run(names, feed, options, places)
            return [each.values if isinstance(each, _native.Batch) else each for each in results]
        packed = dict(feed)
        lengths = None
        for name in filter(feed.__contains__, self._sequence_inputs):
            lengths = packed.pop(f"{name}_lengths", lengths)
            packed[name] = _packed(name, np.asarray(as_input(feed[name])), lengths)
        owners = {f"{name}_lengths": name for name in self._sequence_outputs}
        results = super().run([owners.get(name, name) for name in names], packed, options, places)
        return [
            np.diff(each.sequence_starts)
            if name in owners
            else _padded(each)
            if name in self._sequence_outputs
            else each
            for name, each in zip(names, results, strict=True)
        ]


def _packed(name: str, padded: NDArray[Any], given: Any) -> _native.Batch:
    if padded.ndim < 2:
        raise errors.InvalidArgument(f"the input {name!r} must be [batch, time, ...], not {list(padded.shape)}")
    batch, time = padded.shape[:2]
    lengths = np.full(batch, time) if given is None else np.asarray(given)
    if lengths.shape != (batch,) or lengths.dtype.kind not in "iu" or ((lengths < 0) | (lengths > time)).any():
        raise errors.InvalidArgument(f"the input {name!r} needs {batch} whole lengths from 0 to {time}, not {lengths}")
    frames = padded[np.arange(time) < lengths[:, None]]
    return _native.Batch(frames, frames.shape, np.append(0, lengths.cumsum(dtype=np.int64)))


def _padded(sequences: Any) -> NDArray[Any]:
    lengths = np.diff(sequences.sequence_starts)
    is_frame = np.arange(lengths.max(initial=0)) < lengths[:, None]
    padded = np.zeros(is_frame.shape + sequences.shape[1:], sequences.values.dtype)
    padded[is_frame] = sequences.values
    return padded


def interface_of(engine: "_native.inference.Engine") -> Interface:
    if engine.signature.outputs:
        return OnnxInterface(engine)
    has_sequences = any(port[-1] for port in engine.inputs + engine.outputs)
    return SequenceInterface(engine) if has_sequences else Interface(engine)
