"""The usual loop around a trainer, with checkpoints, summaries, cross-validation and a last test."""

import os
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from cntk._native import training as native
from cntk._unused import warn_unused
from cntk.debugging import _timing
from cntk.device import DeviceDescriptor, use_default_device
from cntk.learners._schedules import Stages
from cntk.ops.functions import Function
from cntk.train._feed import UNLIMITED, Feed, InputMap, SizeSchedule, Source, as_sizes
from cntk.train._run_files import RunFiles
from cntk.train.distributed import DistributedLearner
from cntk.train.trainer import DataUnit, Trainer

__all__ = [
    "CheckpointConfig",
    "CrossValidationConfig",
    "DataUnit",
    "TestConfig",
    "TrainingSession",
    "minibatch_size_schedule",
    "training_session",
]

Frequency = int | tuple[int, DataUnit] | None
"""Every so many samples, or so many of a unit. None is once, at the end, and 0 is never."""

_SOURCE_STATE = "TrainingMinibatchSource"
_DATA = "TrainingData"


def minibatch_size_schedule(schedule: Stages, epoch_size: int = 1) -> SizeSchedule:
    """A size, or a list in which each size lasts for `epoch_size` samples."""
    if epoch_size < 1 or (epoch_size != 1 and not isinstance(schedule, list)):
        raise ValueError("epoch_size must be positive, and is only for a list of sizes")
    return SizeSchedule(schedule, epoch_size)


def _period(frequency: Frequency) -> tuple[int, DataUnit]:
    count, unit = frequency if isinstance(frequency, tuple) else (frequency, DataUnit.sample)
    if count is not None and count < 0:
        raise ValueError(f"a frequency can't be {count}")
    return UNLIMITED if count is None else int(count), DataUnit(unit)


def _renamed(value: Any, name: str, older: Any, older_name: str) -> Any:
    if older is not None:
        warnings.warn(f"{older_name} is now called {name}", DeprecationWarning, stacklevel=3)
    return value if older is None else older


def _feed_to_measure(data: Any, streams: InputMap | None, criterion: Function | None) -> Feed | None:
    if criterion is not None and (data is None or isinstance(data, Source)):
        warn_unused("criterion", "it only gives the order of arrays, and the trainer's metric is measured")
    return None if data is None else Feed.of(data, streams, criterion, repeats=False)


class CheckpointConfig:
    """With `restore`, a session goes on from the checkpoint if there is one. `preserve_all` numbers the files."""

    def __init__(
        self,
        filename: str | os.PathLike[str] | None,
        frequency: Frequency = None,
        restore: bool = True,
        preserve_all: bool = False,
    ) -> None:
        if not filename and (frequency or preserve_all):
            raise ValueError("checkpoints need a filename")
        self._path = os.fspath(filename or "")
        self._period = _period(frequency if filename else 0)
        self._restores = restore and bool(filename)
        self._keeps_all = preserve_all


class CrossValidationConfig:
    """Measures the metric on other data, and then calls `callback(index, mean, samples, minibatches)`.

    Training stops if that returns False. Arrays may stand for the source if `criterion` gives their order.
    """

    def __init__(
        self,
        minibatch_source: Any = None,
        frequency: Frequency = None,
        minibatch_size: int | SizeSchedule | None = 32,
        callback: Callable[[int, float, int, int], bool | None] | None = None,
        max_samples: int | None = None,
        model_inputs_to_streams: InputMap | None = None,
        criterion: Function | None = None,
        source: Any = None,
        mb_size: int | SizeSchedule | None = None,
    ) -> None:
        data = _renamed(minibatch_source, "minibatch_source", source, "source")
        is_off = data is None and callback is None
        if is_off and frequency:
            raise ValueError("cross-validation needs a minibatch_source or a callback")
        self.callback = callback
        self._feed = _feed_to_measure(data, model_inputs_to_streams, criterion)
        self._period = _period(0 if is_off else frequency)
        self._sizes = as_sizes(_renamed(minibatch_size, "minibatch_size", mb_size, "mb_size") or 1)
        self._most_samples = UNLIMITED if max_samples is None else max_samples


class TestConfig:
    """Measures the metric after training. Arrays may stand for the source if `criterion` gives their order."""

    __test__ = False  # for pytest

    def __init__(
        self,
        minibatch_source: Any = None,
        minibatch_size: int | SizeSchedule = 32,
        model_inputs_to_streams: InputMap | None = None,
        criterion: Function | None = None,
        source: Any = None,
        mb_size: int | SizeSchedule | None = None,
    ) -> None:
        data = _renamed(minibatch_source, "minibatch_source", source, "source")
        self._feed = _feed_to_measure(data, model_inputs_to_streams, criterion)
        self._sizes = as_sizes(_renamed(minibatch_size, "minibatch_size", mb_size, "mb_size"))


@dataclass
class _Chore:
    """Work that is due whenever a count passes a multiple of the period. It is given its number, from 0."""

    period: int
    unit: DataUnit
    work: Callable[[int], bool | None]
    done_at: int = 0


class TrainingSession:
    """training_session() makes one. A subclass may override the methods whose names begin with "on" or "get"."""

    def __init__(
        self,
        trainer: Trainer,
        mb_source: Any,
        mb_size: int | SizeSchedule,
        model_inputs_to_streams: InputMap | None,
        max_samples: int | None,
        progress_frequency: Frequency,
        checkpoint_config: CheckpointConfig | None,
        cv_config: CrossValidationConfig | None,
        test_config: TestConfig | None,
    ) -> None:
        if trainer is None or mb_source is None or (max_samples is not None and max_samples < 1):
            raise ValueError("a session needs a trainer, a minibatch source and at least one sample")
        self._trainer = trainer
        self._feed = Feed.of(mb_source, model_inputs_to_streams, trainer.loss_function, repeats=True)
        self._sizes = as_sizes(mb_size)
        self._most_samples = UNLIMITED if max_samples is None else int(max_samples)
        self._summary_period = _period(progress_frequency)
        self._checkpoints = checkpoint_config or CheckpointConfig(None)
        self._validation = cv_config or CrossValidationConfig()
        self._test = test_config or TestConfig()
        learner = trainer.parameter_learners[0]
        self._shared = learner if isinstance(learner, DistributedLearner) else None
        self._files = RunFiles(self._checkpoints._path, self._checkpoints._keeps_all)

    def train(self, device: DeviceDescriptor | None = None) -> None:
        """Trains until the data or `max_samples` runs out, every rate is 0, or a callback says to stop."""
        device = device or use_default_device()
        self._check_sources()
        if not self._checkpoints._path:
            return self._train(device)
        is_leader = self._shared is None or self._shared.communicator().is_main()
        with self._files.taken(is_leader):
            if (latest := self._files.begin(self._checkpoints._restores)) is not None:
                print(f"Going on from the checkpoint {latest}", file=sys.stderr)
                self.restore_from_checkpoint(latest)
            return self._train(device)

    def _train(self, device: DeviceDescriptor) -> None:
        seen = self._trainer.total_number_of_units_seen
        chores = [
            _Chore(period, unit, work, seen(unit))
            for (period, unit), work in (
                (self._checkpoints._period, self._save_checkpoint),
                (self._summary_period, lambda _: self._trainer.summarize_training_progress()),
                (self._validation._period, lambda index: self._validate(index, device)),
            )
            if period > 0
        ]
        goes_on = True
        while goes_on:
            goes_on = self._train_minibatch(device)
            for chore in chores:
                if seen(chore.unit) // chore.period != chore.done_at // chore.period:
                    goes_on &= self._do(chore)
        for chore in chores:
            if seen(chore.unit) != chore.done_at:
                self._do(chore)

        if self._checkpoints._keeps_all:
            self._write_checkpoint(self._checkpoints._path)
        if self._test._feed is not None:
            self._measure(self._test._feed, self._test._sizes, UNLIMITED, device)

    def restore_from_checkpoint(self, filename: str | os.PathLike[str]) -> None:
        state = self._trainer.restore_from_checkpoint(filename)
        if _SOURCE_STATE not in state:
            raise ValueError(f"{filename} is not a session's checkpoint: it has no position in the data")
        self._feed.source.restore_from_checkpoint(state[_SOURCE_STATE])
        for path, fingerprint in self._fingerprints.items():
            if fingerprint not in state.get(_DATA, [fingerprint]):
                warnings.warn(f"{path} is not the data that {filename} was trained with", RuntimeWarning, stacklevel=2)

    def get_minibatch_size(self) -> int:
        return self._sizes[self._trainer.total_number_of_samples_seen]

    def on_minibatch_start(self) -> None:
        pass

    def on_minibatch_end(self) -> bool | None:
        """False stops the training."""
        return True

    def on_checkpoint_start(self, index: int) -> None:
        pass

    def on_checkpoint_end(self, index: int) -> None:
        pass

    def on_cross_validation_start(self, index: int) -> None:
        pass

    def on_cross_validation_end(
        self, index: int, average_error: float, num_samples: int, num_minibatches: int
    ) -> bool | None:
        """False stops the training."""
        callback = self._validation.callback
        return callback is None or callback(index, average_error, num_samples, num_minibatches)

    @cached_property
    def _fingerprints(self) -> dict[str, int]:
        return {path: native.fingerprint_of_file(path) for path in getattr(self._feed.source, "_files", ())}

    def _check_sources(self) -> None:
        self._feed.check_ends("Train", self._most_samples)
        if self._validation._feed is not None:
            self._validation._feed.check_ends("Cross validation", self._validation._most_samples)
        if self._test._feed is not None:
            self._test._feed.check_ends("Test", UNLIMITED)
        if (self._validation._feed or self._test._feed) and self._trainer.evaluation_function is None:
            raise ValueError("cross-validation and testing need a trainer with an evaluation function")

    def _train_minibatch(self, device: DeviceDescriptor) -> bool:
        seen, size = self._trainer.total_number_of_samples_seen, self.get_minibatch_size()
        shared = self._shared if self._shared and seen >= self._shared.parallelization_after() else None
        if shared:
            size *= shared.minibatch_size_scale_factor()
        minibatch = self._feed.next(min(size, self._most_samples - seen), shared is not None, device)
        self.on_minibatch_start()
        has_learned = self._trainer.train_minibatch(minibatch, device=device)
        return _allows(self.on_minibatch_end()) and has_learned

    def _do(self, chore: _Chore) -> bool:
        index, chore.done_at = chore.done_at // chore.period, self._trainer.total_number_of_units_seen(chore.unit)
        return _allows(chore.work(index))

    def _write_checkpoint(self, path: str) -> None:
        state = {_SOURCE_STATE: self._feed.source.get_checkpoint_state(), _DATA: list(self._fingerprints.values())}
        self._trainer.save_checkpoint(path, state | self._files.stamp(self._trainer.total_number_of_samples_seen))

    def _save_checkpoint(self, index: int) -> None:
        self.on_checkpoint_start(index)
        self._write_checkpoint(self._checkpoints._path + (str(index) if self._checkpoints._keeps_all else ""))
        self.on_checkpoint_end(index)
        # Scripts start the profiler, and leave it to the session to enable it once all is warm.
        _timing.state.is_profiling = _timing.state.profile is not None

    def _measure(
        self, feed: Feed, sizes: SizeSchedule, most_samples: int, device: DeviceDescriptor
    ) -> tuple[float, int, int]:
        feed = Feed(feed.source, feed.streams or self._feed.streams)
        return feed.measure(self._trainer, sizes, most_samples, self._shared is not None, device)

    def _validate(self, index: int, device: DeviceDescriptor) -> bool | None:
        # The callback may read from the source that training uses.
        position = self._feed.source.get_checkpoint_state()
        self.on_cross_validation_start(index)
        config, result = self._validation, (0.0, 0, 0)
        if config._feed is not None:
            start = config._feed.source.get_checkpoint_state()
            result = self._measure(config._feed, config._sizes, config._most_samples, device)
            config._feed.source.restore_from_checkpoint(start)
        verdict = self.on_cross_validation_end(index, *result)
        self._feed.source.restore_from_checkpoint(position)
        return verdict


def _allows(verdict: bool | None) -> bool:
    """A callback that returns nothing has no objection."""
    return verdict is None or bool(verdict)


def training_session(
    trainer: Trainer,
    mb_source: Any,
    mb_size: int | SizeSchedule,
    model_inputs_to_streams: InputMap | None,
    progress_frequency: Frequency = None,
    max_samples: int | None = None,
    checkpoint_config: CheckpointConfig | None = None,
    cv_config: CrossValidationConfig | None = None,
    test_config: TestConfig | None = None,
) -> TrainingSession:
    """Call train() on the result. `progress_frequency` is the length of an epoch, for the progress writers."""
    return TrainingSession(
        trainer,
        mb_source,
        mb_size,
        model_inputs_to_streams,
        max_samples,
        progress_frequency,
        checkpoint_config,
        cv_config,
        test_config,
    )
