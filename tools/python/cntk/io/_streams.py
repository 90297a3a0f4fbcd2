"""What every source of minibatches has, and gives."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from cntk import _native
from cntk.core import Value
from cntk.device import DeviceDescriptor
from cntk.variables import Record, Variable

INFINITELY_REPEAT = 2**64 - 1
"""As a number of samples or sweeps: there is no end."""
FULL_DATA_SWEEP = 2**64 - 2
"""As a number of samples: each of them once."""


class StreamInformation:
    """Describes one stream of a source. Streams of one name are equal, so a mapping suits several sources."""

    def __init__(
        self,
        name: str,
        stream_id: int,
        storage_format: str,
        dtype: DTypeLike,
        shape: Sequence[int],
        defines_mb_size: bool = False,
    ) -> None:
        if storage_format not in ("dense", "sparse"):
            raise ValueError(f"the storage format is 'dense' or 'sparse', not {storage_format!r}")
        self.name = self.m_name = name
        self.m_id = stream_id
        self.storage_format = storage_format
        self.dtype = np.dtype(dtype)
        self.sample_shape = tuple(shape)
        self.m_defines_mb_size = bool(defines_mb_size)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StreamInformation) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"StreamInformation({self.name!r}, {self.storage_format}, {self.sample_shape})"


class MinibatchData:
    """One stream's part of a minibatch. It can be fed wherever a Value can."""

    __slots__ = ("_batch", "_wrapped", "num_samples", "num_sequences", "sweep_end")

    def __init__(self, value: Value | _native.Batch, num_sequences: int, num_samples: int, sweep_end: bool) -> None:
        self._wrapped: Value | None = None
        if not isinstance(value, _native.Batch):
            self._wrapped = value if isinstance(value, Value) else Value(value)
            value = self._wrapped._batch
        self._batch = value
        self.num_sequences = num_sequences
        self.num_samples = num_samples
        self.sweep_end = sweep_end

    @property
    def data(self) -> Value:
        if self._wrapped is None:
            self._wrapped = Value._of(self._batch)
        return self._wrapped

    _value = data

    @property
    def number_of_sequences(self) -> int:
        return self.num_sequences

    @property
    def number_of_samples(self) -> int:
        return self.num_samples

    @property
    def end_of_sweep(self) -> bool:
        return self.sweep_end

    @property
    def shape(self) -> tuple[int, ...]:
        """The sequences, the frames of the longest, and a sample."""
        return self.data.shape

    @property
    def mask(self) -> Any:
        return self.data.mask

    @property
    def is_sparse(self) -> bool:
        return self.data.is_sparse

    def asarray(self) -> Any:
        return self.data.asarray()

    def as_sequences(self, variable: Variable | None = None) -> Any:
        return self.data.as_sequences(variable)

    def __len__(self) -> int:
        return self.num_sequences


class HasStreams:
    def stream_infos(self) -> Sequence[StreamInformation]:
        raise NotImplementedError(f"{type(self).__name__} must override stream_infos()")

    @functools.cached_property
    def streams(self) -> Record:
        """The streams, by name."""
        return Record(**{stream.name: stream for stream in self.stream_infos()})

    def stream_info(self, name: str) -> StreamInformation:
        for stream in self.stream_infos():
            if stream.name == name:
                return stream
        raise _native.Error(f"there is no stream {name!r}; there are {[each.name for each in self.stream_infos()]}")

    def __getitem__(self, name: str) -> StreamInformation:
        return self.stream_info(name)


class UserMinibatchSource(HasStreams):
    """Override stream_infos() and next_minibatch(), and for checkpoints the two methods that keep its state."""

    def next_minibatch(
        self, num_samples: int, number_of_workers: int, worker_rank: int, device: DeviceDescriptor | None = None
    ) -> Mapping[StreamInformation, MinibatchData]:
        """This worker's share of up to `num_samples`; empty at the end."""
        raise NotImplementedError(f"{type(self).__name__} must override next_minibatch()")

    def get_checkpoint_state(self) -> dict[str, Any]:
        return {}

    def restore_from_checkpoint(self, state: Mapping[str, Any]) -> None:
        if state:
            raise NotImplementedError(
                f"{type(self).__name__} has a state, so it must override restore_from_checkpoint()"
            )

    def is_infinite(self) -> bool:
        return False
