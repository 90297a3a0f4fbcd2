"""Minibatches from arrays that are in memory."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cntk import _native
from cntk._sparse import issparse
from cntk.core import Value
from cntk.device import DeviceDescriptor, check_home_of_data
from cntk.io._streams import FULL_DATA_SWEEP, INFINITELY_REPEAT, MinibatchData, StreamInformation, UserMinibatchSource


def count_of(data: Any) -> int:
    """The sequences in a list, or the rows of an array or sparse matrix."""
    return len(data) if isinstance(data, list | tuple) else int(data.shape[0])


def packed(data: Any, stream: StreamInformation, has_frames: bool = False) -> _native.Batch:
    """From a list of sequences, or from an array or sparse matrix whose first axis counts the sequences."""
    width = math.prod(stream.sample_shape)
    is_list = isinstance(data, list | tuple)
    parts = list(data) if is_list else [data]
    is_sparse = stream.storage_format == "sparse"
    if any(issparse(part) != is_sparse for part in parts):
        raise TypeError(f"the stream {stream.name!r} takes {'SciPy matrices' if is_sparse else 'NumPy arrays'}")
    parts = [part.tocsr() if is_sparse else np.asarray(part, stream.dtype) for part in parts]
    for part in parts:
        if width not in (math.prod(part.shape[lead:]) for lead in ((0, 1) if is_list else (1 + has_frames,))):
            raise ValueError(
                f"the stream {stream.name!r} has samples of the shape {stream.sample_shape}, but is given {part.shape}"
            )

    lengths = [math.prod(part.shape) // width for part in parts]
    starts = np.cumsum([0, *lengths])
    if not is_list:
        starts = np.arange(parts[0].shape[0] + 1) * (parts[0].shape[1] if has_frames else 1)
    shape = (sum(lengths), *stream.sample_shape)
    if not is_sparse:
        return _native.Batch(
            np.concatenate([part.ravel() for part in parts]) if is_list else parts[0].ravel(), shape, starts
        )
    values = np.concatenate([part.data for part in parts]).astype(stream.dtype, copy=False)
    row_starts = np.cumsum(np.concatenate([[0], *(np.diff(part.indptr) for part in parts)]))
    return _native.Batch(values, shape, starts, row_starts, np.concatenate([part.indices for part in parts]))


class _Column:
    def __init__(self, name: str, index: int, given: Any) -> None:
        data, kind = given if isinstance(given, tuple) else (given, None)
        self.has_frames = isinstance(data, list) if kind is None else len(getattr(kind, "dynamic_axes", ())) > 1
        if isinstance(data, Value):
            data = data.as_sequences() if self.has_frames else data.asarray()
        self.data = data.tocsr() if issparse(data) else data
        if not (isinstance(data, list | np.ndarray) or issparse(data)):
            raise TypeError(f"{name!r} must be an array, a sparse matrix or a list of those, not {type(data).__name__}")
        if count_of(data) == 0:
            raise ValueError(f"{name!r} is empty")
        first = self.data[0]
        if issparse(data) or not self.has_frames:
            self.has_frames, lengths = False, [1] * count_of(data)
        else:
            lengths = [np.shape(sequence)[0] for sequence in data]
        self.starts = np.cumsum([0, *lengths])
        shape = np.shape(first)[1:] if self.has_frames or issparse(first) else np.shape(first)
        dtype = np.float64 if getattr(first, "dtype", None) == np.float64 else np.float32
        self.stream = StreamInformation(name, index, "sparse" if issparse(first) else "dense", dtype, shape)


class MinibatchSourceFromData(UserMinibatchSource):
    """Goes through arrays in their order, again and again until `max_samples`. A minibatch ends with its sweep.

    `data_streams` has, by name, an array or a sparse matrix with a sample in each row, or a list of sequences. A pair
    of that and a type, such as Sequence[Tensor[3]], says whether there are sequences.
    """

    def __init__(self, data_streams: Mapping[str, Any], max_samples: int = INFINITELY_REPEAT) -> None:
        if not data_streams:
            raise ValueError("a source needs at least one stream")
        self._columns = [_Column(name, index, given) for index, (name, given) in enumerate(data_streams.items())]
        counts = {column.stream.name: count_of(column.data) for column in self._columns}
        if len(set(counts.values())) > 1:
            raise ValueError(f"the streams must be equally long, but they have {counts}")
        self._count = count_of(self._columns[0].data)
        self._most_samples = max_samples
        self._cursor = self._samples = 0

    def stream_infos(self) -> Sequence[StreamInformation]:
        return [column.stream for column in self._columns]

    def is_infinite(self) -> bool:
        return self._most_samples == INFINITELY_REPEAT

    def next_minibatch(
        self, num_samples: int, number_of_workers: int = 1, worker_rank: int = 0, device: DeviceDescriptor | None = None
    ) -> dict[StreamInformation, MinibatchData]:
        """Whole sequences, at least one. They are in host memory, and suit any device."""
        check_home_of_data(device)
        begin, room = self._cursor, min(num_samples, self._most_samples - self._samples)
        if room <= 0 or (self._most_samples == FULL_DATA_SWEEP and self._samples > 0 and begin == 0):
            return {}
        fitting = min(int(each.starts.searchsorted(each.starts[begin] + room, "right")) - 1 for each in self._columns)
        end = max(fitting, begin + 1)
        self._samples += max(int(each.starts[end] - each.starts[begin]) for each in self._columns)
        self._cursor = end % self._count
        ends_sweep = self._cursor == 0 or self._samples >= self._most_samples

        minibatch = {}
        for column in self._columns if begin + worker_rank < end else ():
            share = column.data[begin + worker_rank : end : number_of_workers]
            batch = packed(share, column.stream, column.has_frames)
            minibatch[column.stream] = MinibatchData(batch, count_of(share), batch.shape[0], ends_sweep)
        return minibatch

    def get_checkpoint_state(self) -> dict[str, Any]:
        return {"cursor": self._cursor, "total_num_samples": self._samples}

    def restore_from_checkpoint(self, state: Mapping[str, Any]) -> None:
        if not 0 <= state["cursor"] < self._count:
            raise ValueError(f"the checkpoint is at sequence {state['cursor']}, but there are only {self._count}")
        self._cursor, self._samples = state["cursor"], state["total_num_samples"]
