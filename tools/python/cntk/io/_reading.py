"""Minibatches from deserialisers."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from cntk import _native
from cntk._native import training as native
from cntk.device import DeviceDescriptor, check_home_of_data
from cntk.io._arrays import packed
from cntk.io._deserializers import Deserializer
from cntk.io._streams import FULL_DATA_SWEEP, INFINITELY_REPEAT, HasStreams, MinibatchData, StreamInformation
from cntk.logging import TraceLevel, get_trace_level

DEFAULT_RANDOMIZATION_WINDOW_IN_CHUNKS = 128
_UNLIMITED = 2**63 - 1


class UserDeserializer(HasStreams):
    """Override stream_infos(), num_chunks() and get_chunk(). A MinibatchSource then shuffles, packs and shares out."""

    def num_chunks(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must override num_chunks()")

    def get_chunk(self, chunk_id: int) -> Mapping[str, Any]:
        """For each stream by name, an array or sparse matrix with a sample in each row, or a list of sequences."""
        raise NotImplementedError(f"{type(self).__name__} must override get_chunk()")


def _user_data(deserializer: UserDeserializer) -> native.UserData:
    name, streams = type(deserializer).__name__, list(deserializer.stream_infos())

    def read(chunk_id: int) -> list[_native.Batch]:
        chunk = deserializer.get_chunk(chunk_id)
        for stream in streams:
            if stream.name not in chunk:
                raise ValueError(f"{name}: chunk {chunk_id} lacks the stream {stream.name!r}")
        return [packed(chunk[stream.name], stream) for stream in streams]

    described = [
        native.StreamInfo(
            each.name,
            each.sample_shape,
            each.storage_format == "sparse",
            _native.DType.f64 if each.dtype == np.float64 else _native.DType.f32,
            each.m_defines_mb_size,
        )
        for each in streams
    ]
    return native.UserData(name, described, deserializer.num_chunks(), read)


def _order_keys(randomize: bool, chunks: int, samples: int, seed: int) -> dict[str, object]:
    is_usual = chunks == DEFAULT_RANDOMIZATION_WINDOW_IN_CHUNKS
    if samples and chunks and not is_usual:
        raise ValueError("give the randomization window in chunks or in samples, not both")
    keys: dict[str, object] = {"randomize": bool(randomize and (chunks or samples)), "randomizationSeed": seed}
    if keys["randomize"] and (samples or not is_usual):
        keys.update(
            randomizationWindow=min(samples or chunks, _UNLIMITED), sampleBasedRandomizationWindow=bool(samples)
        )
    return keys


def _files_in(value: object) -> Iterator[str]:
    if isinstance(value, Mapping | list):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _files_in(part)
    elif isinstance(value, str | os.PathLike) and os.path.isfile(value):
        yield os.fspath(value)


class MinibatchSource(HasStreams):
    """Joins deserialisers by the keys of their sequences, shuffles, and packs minibatches ahead of need.

    It ends after `max_samples` or `max_sweeps`. `frame_mode` makes a sequence of each frame, and `truncation_length`
    cuts sequences for truncated back-propagation. Up to `max_errors` bad sequences are left out, each with a warning
    unless `trace_level` is Error. docs/readers.md describes the order.
    """

    def __init__(
        self,
        deserializers: Mapping[str, Any] | UserDeserializer | Sequence[Mapping[str, Any] | UserDeserializer],
        max_samples: int = INFINITELY_REPEAT,
        max_sweeps: int = INFINITELY_REPEAT,
        randomization_window_in_chunks: int = DEFAULT_RANDOMIZATION_WINDOW_IN_CHUNKS,
        randomization_window_in_samples: int = 0,
        randomization_seed: int = 0,
        trace_level: TraceLevel | int = TraceLevel.Warning,
        multithreaded_deserializer: bool | None = None,
        frame_mode: bool = False,
        truncation_length: int = 0,
        randomize: bool = True,
        max_errors: int = 0,
    ) -> None:
        given = list(deserializers) if isinstance(deserializers, Sequence) else [deserializers]
        if not given or not all(isinstance(each, Mapping | UserDeserializer) for each in given):
            raise TypeError(
                "a MinibatchSource takes a deserializer, such as the result of CTFDeserializer(), or a list"
            )
        if any(isinstance(each, UserDeserializer) for each in given[1:]):
            raise NotImplementedError("a UserDeserializer can only be the first of a source's deserializers")
        if max_samples == FULL_DATA_SWEEP:
            max_samples, max_sweeps = INFINITELY_REPEAT, min(max_sweeps, 1)

        reader = _order_keys(
            randomize, randomization_window_in_chunks, randomization_window_in_samples, randomization_seed
        )
        reader["frameMode"] = bool(frame_mode)
        if max_errors:
            reader["maxErrors"] = max_errors
        if truncation_length:
            reader.update(truncated=True, truncationLength=truncation_length)
        if sections := [dict(each) for each in given if isinstance(each, Mapping)]:
            reader["deserializers"] = sections
        files = [each for each in given if isinstance(each, Deserializer)]
        self._handle = native.MinibatchSource(
            reader,
            min(int(max_samples), _UNLIMITED),
            min(int(max_sweeps), _UNLIMITED),
            {name: shape for each in files for name, shape in each.shapes.items()},
            _user_data(given[0]) if isinstance(given[0], UserDeserializer) else None,
            multithreaded_deserializer is None or bool(multithreaded_deserializer),
        )

        self._files = sorted(set(_files_in(reader)))
        self._warns = TraceLevel(trace_level) != TraceLevel.Error
        self._streams = [
            StreamInformation(
                stream.name,
                index,
                "sparse" if stream.is_sparse else "dense",
                np.float64 if stream.dtype is _native.DType.f64 else np.float32,
                stream.sample,
            )
            for index, stream in enumerate(self._handle.streams())
            if not any(stream.name in each.hidden for each in files)
        ]
        self._positions = {stream.name: stream.m_id for stream in self._streams}
        self._pass_on_warnings()

    def stream_infos(self) -> Sequence[StreamInformation]:
        return tuple(self._streams)

    def is_infinite(self) -> bool:
        return self._handle.is_endless()

    def next_minibatch(
        self,
        minibatch_size_in_samples: int,
        input_map: Mapping[Any, StreamInformation] | None = None,
        device: DeviceDescriptor | None = None,
        num_data_partitions: int | None = None,
        partition_index: int | None = None,
    ) -> dict[Any, MinibatchData]:
        """Whole sequences, at least one, by stream or by the keys of `input_map`; empty at the end.

        They are in host memory, and suit any device. Each partition gets its share of the same minibatch.
        """
        check_home_of_data(device)
        read = self._handle.next(int(minibatch_size_in_samples), partition_index or 0, num_data_partitions or 1)
        self._pass_on_warnings()
        if read is None:
            return {}
        batches, sequences, ends_sweep = read
        minibatch = {}
        for key, stream in input_map.items() if input_map else zip(self._streams, self._streams, strict=True):
            if stream.name not in self._positions:
                self.stream_info(stream.name)
            batch, samples = batches[self._positions[stream.name]]
            minibatch[key] = MinibatchData(batch, sequences, samples, ends_sweep)
        return minibatch

    def get_checkpoint_state(self) -> dict[str, Any]:
        """It is the same for all partitions, and suits any source with the same data and settings."""
        return {"position": self._handle.position()}

    def restore_from_checkpoint(self, checkpoint: Mapping[str, Any]) -> None:
        if "position" in checkpoint:
            self._handle.seek(checkpoint["position"])
        elif "minibatchSourcePosition" in checkpoint:  # CNTK's
            self._handle.seek_sample(checkpoint["minibatchSourcePosition"])
        else:
            raise ValueError("this is not the state of a MinibatchSource")

    current_position = property(get_checkpoint_state, restore_from_checkpoint)

    def _pass_on_warnings(self) -> None:
        for message in self._handle.take_warnings():
            if self._warns and get_trace_level() != TraceLevel.Error:
                warnings.warn(message, RuntimeWarning, stacklevel=3)
