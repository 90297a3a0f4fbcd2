"""A source, joined to the inputs that it feeds."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from cntk._native import training as native
from cntk.device import DeviceDescriptor
from cntk.eval import Evaluator
from cntk.io import (
    FULL_DATA_SWEEP,
    INFINITELY_REPEAT,
    MinibatchData,
    MinibatchSource,
    MinibatchSourceFromData,
    StreamInformation,
    UserMinibatchSource,
)
from cntk.learners._schedules import Stages, staged
from cntk.ops.functions import Function
from cntk.variables import Variable

Source = MinibatchSource | UserMinibatchSource
InputMap = Mapping[Variable, StreamInformation]
UNLIMITED = 2**63 - 1


class SizeSchedule:
    """Indexing gives the size of a minibatch after so many samples."""

    def __init__(self, sizes: Stages, epoch_size: int) -> None:
        self._handle = staged(sizes, epoch_size, None)

    def __getitem__(self, samples: int) -> int:
        size = int(self._handle.at(samples))
        if size < 1:
            raise ValueError(f"a minibatch needs at least one sample, not {size}")
        return size


def as_sizes(sizes: int | SizeSchedule) -> SizeSchedule:
    if isinstance(sizes, list):
        raise ValueError("a list of minibatch sizes needs minibatch_size_schedule(), to say how long each lasts")
    return sizes if isinstance(sizes, SizeSchedule) else SizeSchedule(sizes, 1)


@dataclass
class Feed:
    source: Source
    streams: InputMap | None

    @staticmethod
    def of(data: Any, streams: InputMap | None, criterion: Function | None, repeats: bool) -> "Feed":
        """From a source, or from an array or list for each of the criterion's arguments."""
        if isinstance(data, Source):
            return Feed(data, streams)
        if criterion is None or streams is not None:
            raise ValueError("data in place of a minibatch source needs a criterion, and no mapping of streams")
        inputs = {f"stream_{index}": each for index, each in enumerate(criterion.arguments)}
        has_parts = isinstance(data, tuple) or (isinstance(data, list) and len(inputs) > 1)
        parts = data if has_parts else (data,)
        if len(parts) != len(inputs):
            raise ValueError(f"the criterion has {len(inputs)} arguments, but there is data for {len(parts)}")
        source = MinibatchSourceFromData(
            {name: (part, each) for (name, each), part in zip(inputs.items(), parts, strict=True)},
            INFINITELY_REPEAT if repeats else FULL_DATA_SWEEP,
        )
        return Feed(source, {each: source[name] for name, each in inputs.items()})

    def check_ends(self, purpose: str, most_samples: int) -> None:
        if most_samples >= UNLIMITED and self.source.is_infinite():
            raise ValueError(f"{purpose} minibatch source must have a limited number of samples or sweeps")

    def next(self, samples: int, is_shared: bool, device: DeviceDescriptor) -> dict[Variable, MinibatchData]:
        """This worker's share, which may be empty."""
        if not self.streams:
            raise ValueError("nothing says which stream feeds each input: give model_inputs_to_streams")
        if samples <= 0:
            return {}
        workers, rank = (native.worker_count(), native.rank()) if is_shared else (1, 0)
        if isinstance(self.source, MinibatchSource):
            return self.source.next_minibatch(samples, self.streams, None, workers, rank)
        # Only a source of the user's may have a use for the device.
        is_ours = type(self.source).next_minibatch is MinibatchSourceFromData.next_minibatch
        read = self.source.next_minibatch(samples, workers, rank, None if is_ours else device)
        return {each: read[stream] for each, stream in self.streams.items()} if read else {}

    def measure(
        self, evaluator: Evaluator, sizes: SizeSchedule, most_samples: int, is_shared: bool, device: DeviceDescriptor
    ) -> tuple[float, int, int]:
        """Tests on what is left of the data. Returns the metric's mean, the samples and the minibatches."""
        total, samples, minibatches = 0.0, 0, 0
        while True:
            minibatch = self.next(min(sizes[samples], most_samples - samples), is_shared, device)
            added, count = evaluator._test(minibatch, device, is_shared)
            if count == 0:
                break
            total, samples, minibatches = total + added, samples + count, minibatches + 1
        if samples == 0:
            raise ValueError("the minibatch source has nothing left to test on")
        evaluator.summarize_test_progress()
        return total / samples, samples, minibatches
