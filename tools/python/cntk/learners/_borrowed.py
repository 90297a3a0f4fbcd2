"""The helpers of CNTK's own with which people's learners read their arguments."""

from cntk.learners._schedules import IGNORE, Schedule, ScheduleLike, for_learner

__all__ = [
    "_infer_learning_parameter_schedule",
    "_infer_learning_rate_schedule_and_ref_minibatch_size",
    "_verify_momentum_type",
]


def _infer_learning_parameter_schedule(values: ScheduleLike, size: int | None, epoch_size: int | None) -> Schedule:
    return Schedule(for_learner(values, size, epoch_size))


def _infer_learning_rate_schedule_and_ref_minibatch_size(
    use_mean_gradient: bool | None, size: int | None, schedule: ScheduleLike, epoch_size: int | None
) -> tuple[Schedule, int | None]:
    if use_mean_gradient and not size:
        size = IGNORE
    rate = _infer_learning_parameter_schedule(schedule, size, epoch_size)
    # Older scripts paired the mean with a rate "per sample", which then held for the minibatch.
    if use_mean_gradient and rate.minibatch_size == 1:
        rate.minibatch_size = IGNORE
    return rate, size


def _verify_momentum_type(momentum: object) -> None:
    if not isinstance(momentum, Schedule):
        raise ValueError(f"expected the result of momentum_schedule(), found {momentum!r}")
