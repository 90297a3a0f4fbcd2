"""Numbers that change as training goes on."""

import enum
import numbers
from collections.abc import Sequence
from typing import TypeAlias

from cntk._native import training as native
from cntk._unused import warn_unused

IGNORE = 0
"""As a minibatch size: the values hold for a minibatch of any size."""

Stages: TypeAlias = float | Sequence[float | tuple[int, float]]
"""A number, or a list with a value, or a pair of a count and a value, for successive epochs."""


class UnitType(enum.Enum):
    """What a rate is meant for."""

    sample = "sample"
    minibatch = "minibatch"


class Schedule:
    """Indexing gives the value after so many samples, or sweeps if an epoch is a sweep. The last holds for ever."""

    def __init__(self, handle: native.Schedule, states_size: bool = True) -> None:
        self._handle = handle
        self.is_minibatch_size_explicitly_specified = states_size

    def __getitem__(self, count: int) -> float:
        return self._handle.at(count)

    @property
    def minibatch_size(self) -> int:
        """The size of the minibatch that the values are meant for, or IGNORE."""
        return self._handle.minibatch_size

    @minibatch_size.setter
    def minibatch_size(self, size: int) -> None:
        self._handle.minibatch_size = size


ScheduleLike: TypeAlias = Schedule | Stages


def staged(values: object, epoch_size: float | None, minibatch_size: int | None) -> native.Schedule:
    """Without an epoch size, an epoch is a sweep."""
    stages = values if isinstance(values, list) else [values]
    pairs = [stage if isinstance(stage, tuple) and stages is values else (1, stage) for stage in stages]
    if not all(len(pair) == 2 and all(isinstance(part, numbers.Real) for part in pair) for pair in pairs):
        raise ValueError(f"a schedule is a number, or a list of numbers and (epochs, number) pairs, not {values!r}")
    return native.Schedule(
        [(int(epochs), float(value)) for epochs, value in pairs], int(epoch_size or 0), int(minibatch_size or IGNORE)
    )


def _schedule(values: ScheduleLike, minibatch_size: int | None, epoch_size: int | None) -> Schedule:
    if epoch_size is not None and not isinstance(values, list):
        warn_unused("epoch_size", "the schedule is not given as a list")
    if not isinstance(values, Schedule):
        return Schedule(staged(values, epoch_size, minibatch_size), minibatch_size is not None)
    if minibatch_size not in (None, values.minibatch_size):
        warn_unused("the minibatch size or unit", "the schedule has its own")
    return values


def learning_parameter_schedule(
    schedule: ScheduleLike, minibatch_size: int | None = None, epoch_size: int | None = None
) -> Schedule:
    """Values for minibatches of `minibatch_size` samples, which a learner scales to the size that it is given.

    Without a size they take the learner's, or else hold for any minibatch. Each element of a list lasts for
    `epoch_size` samples, or for a sweep.
    """
    return _schedule(schedule, minibatch_size, epoch_size)


def learning_parameter_schedule_per_sample(schedule: ScheduleLike, epoch_size: int | None = None) -> Schedule:
    """Values for a single sample."""
    return _schedule(schedule, 1, epoch_size)


def training_parameter_schedule(
    schedule: ScheduleLike, unit: UnitType | str = UnitType.minibatch, epoch_size: int | None = None
) -> Schedule:
    """The older spelling of learning_parameter_schedule."""
    return _schedule(schedule, 1 if UnitType(unit) is UnitType.sample else IGNORE, epoch_size)


def learning_rate_schedule(lr: ScheduleLike, unit: UnitType | str, epoch_size: int | None = None) -> Schedule:
    """The older spelling of learning_parameter_schedule."""
    return training_parameter_schedule(lr, unit, epoch_size)


def momentum_schedule(
    momentum: ScheduleLike, epoch_size: int | None = None, minibatch_size: int | None = None
) -> Schedule:
    """How much of the velocity is left after a minibatch of `minibatch_size` samples, or of any size."""
    return _schedule(momentum, minibatch_size, epoch_size)


def momentum_schedule_per_sample(momentum: ScheduleLike, epoch_size: int | None = None) -> Schedule:
    """How much of the velocity is left after a single sample."""
    return _schedule(momentum, 1, epoch_size)


def momentum_as_time_constant_schedule(momentum: ScheduleLike, epoch_size: int | None = None) -> Schedule:
    """After how many samples the weight of a gradient has fallen to 1/e. 0 is no momentum."""
    schedule = _schedule(momentum, 1, epoch_size)
    return schedule if schedule is momentum else Schedule(schedule._handle.as_momentum())


def for_learner(values: ScheduleLike, minibatch_size: int | None, epoch_size: int | None = None) -> native.Schedule:
    """A learner's own copy. One that states no minibatch size takes the learner's."""
    if not isinstance(values, Schedule):
        return staged(values, epoch_size, minibatch_size)
    own = values._handle.copy()
    if minibatch_size is not None and not values.is_minibatch_size_explicitly_specified:
        own.minibatch_size = minibatch_size
    return own
