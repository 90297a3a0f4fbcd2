"""The built-in learners. docs/learners.md has their formulas.

They share these arguments:

- `lr`, `momentum`, `variance_momentum`: a schedule, or the number or list to make one from.
- `minibatch_size`, `epoch_size`: for schedules that state none. With IGNORE as the size, or with `use_mean_gradient`,
  the rule sees the mean of the samples' gradients rather than their sum.
- `unit_gain`: whether momentum weighs a new gradient by 1 - momentum, rather than by 1.
- `l1_regularization_weight`, `l2_regularization_weight`, `gradient_clipping_threshold_per_sample`: for each sample.
- `gradient_clipping_with_truncation`: whether each element is clipped, rather than the norm of a parameter's gradient.
- `gaussian_noise_injection_std_dev`: of what each update adds to each weight.
"""

import math
from collections.abc import Iterable
from typing import Any

from cntk._native import training as native
from cntk._unused import warn_unused
from cntk.learners._borrowed import _infer_learning_rate_schedule_and_ref_minibatch_size
from cntk.learners._learner import Learner, listed
from cntk.learners._schedules import (
    IGNORE,
    ScheduleLike,
    for_learner,
    learning_parameter_schedule_per_sample,
    momentum_as_time_constant_schedule,
)
from cntk.variables import Parameter

_Kind = native.RuleKind
_LONG_MEMORY = momentum_as_time_constant_schedule(720000)
_UNIT_RATE = learning_parameter_schedule_per_sample(1)
_unit_gain = True


def default_unit_gain_value() -> bool:
    """What a learner takes if it is given no `unit_gain`."""
    return _unit_gain


def set_default_unit_gain_value(value: bool) -> None:
    global _unit_gain
    _unit_gain = bool(value)


def _learner(kind: native.RuleKind, given: dict[str, Any]) -> Learner:
    """`given` has the arguments of one of the functions below, by name."""
    uses_mean, size, epoch_size = given["use_mean_gradient"], given["minibatch_size"], given["epoch_size"]
    if uses_mean and size:
        warn_unused("use_mean_gradient", "a minibatch_size is given too")
    schedules = [given.get(name, 0) for name in ("lr", "momentum", "variance_momentum")]
    if epoch_size is not None and not any(isinstance(each, list) for each in schedules):
        warn_unused("epoch_size", "no schedule is given as a list")
    lr, size = _infer_learning_rate_schedule_and_ref_minibatch_size(uses_mean, size, schedules[0], epoch_size)
    rate, momentum, variance_momentum = (for_learner(each, size, epoch_size) for each in (lr, *schedules[1:]))

    rule = native.Rule(kind)
    rule.mean_gradient = size == IGNORE
    rule.unit_gain = _unit_gain if given.get("unit_gain") is None else bool(given["unit_gain"])
    rule.l1, rule.l2 = given["l1_regularization_weight"], given["l2_regularization_weight"]
    rule.clipping_threshold = given["gradient_clipping_threshold_per_sample"]
    rule.clips_elements = bool(given["gradient_clipping_with_truncation"])
    rule.normalizes_multipliers = bool(given.get("need_ave_multiplier", True))
    rule.epsilon, rule.rho = given.get("epsilon", rule.epsilon), given.get("rho", rule.rho)
    rule.is_lazy = bool(given.get("lazy"))
    if kind is _Kind.rms_prop:
        rule.set_rms_prop(given["gamma"], given["inc"], given["dec"], given["min"], given["max"])

    parameters = listed(given["parameters"])
    noise = for_learner(given["gaussian_noise_injection_std_dev"], None)
    handle = native.Learner([each._handle for each in parameters], rule, rate, momentum, variance_momentum, noise)
    return Learner(parameters, handle, size)


def sgd(
    parameters: Iterable[Parameter],
    lr: ScheduleLike,
    l1_regularization_weight: float = 0.0,
    l2_regularization_weight: float = 0.0,
    gaussian_noise_injection_std_dev: ScheduleLike = 0.0,
    gradient_clipping_threshold_per_sample: float = math.inf,
    gradient_clipping_with_truncation: bool = True,
    use_mean_gradient: bool | None = None,
    minibatch_size: int | None = None,
    epoch_size: int | None = None,
) -> Learner:
    """Plain stochastic gradient descent."""
    return _learner(_Kind.sgd, locals())


def momentum_sgd(
    parameters: Iterable[Parameter],
    lr: ScheduleLike,
    momentum: ScheduleLike,
    unit_gain: bool | None = None,
    l1_regularization_weight: float = 0.0,
    l2_regularization_weight: float = 0.0,
    gaussian_noise_injection_std_dev: ScheduleLike = 0.0,
    gradient_clipping_threshold_per_sample: float = math.inf,
    gradient_clipping_with_truncation: bool = True,
    use_mean_gradient: bool | None = None,
    minibatch_size: int | None = None,
    epoch_size: int | None = None,
) -> Learner:
    """Descends along a running average of the gradients."""
    return _learner(_Kind.momentum, locals())


def nesterov(
    parameters: Iterable[Parameter],
    lr: ScheduleLike,
    momentum: ScheduleLike,
    unit_gain: bool | None = None,
    l1_regularization_weight: float = 0.0,
    l2_regularization_weight: float = 0.0,
    gaussian_noise_injection_std_dev: ScheduleLike = 0.0,
    gradient_clipping_threshold_per_sample: float = math.inf,
    gradient_clipping_with_truncation: bool = True,
    use_mean_gradient: bool | None = None,
    minibatch_size: int | None = None,
    epoch_size: int | None = None,
) -> Learner:
    """Momentum that looks one step ahead."""
    return _learner(_Kind.nesterov, locals())


def adadelta(
    parameters: Iterable[Parameter],
    lr: ScheduleLike = _UNIT_RATE,
    rho: float = 0.95,
    epsilon: float = 1e-8,
    l1_regularization_weight: float = 0.0,
    l2_regularization_weight: float = 0.0,
    gaussian_noise_injection_std_dev: ScheduleLike = 0.0,
    gradient_clipping_threshold_per_sample: float = math.inf,
    gradient_clipping_with_truncation: bool = True,
    use_mean_gradient: bool | None = None,
    minibatch_size: int | None = None,
    epoch_size: int | None = None,
) -> Learner:
    """Scales each step by the ratio of recent steps to recent gradients. Each update keeps `rho` of both averages."""
    return _learner(_Kind.ada_delta, locals())


def adagrad(
    parameters: Iterable[Parameter],
    lr: ScheduleLike,
    need_ave_multiplier: bool = True,
    l1_regularization_weight: float = 0.0,
    l2_regularization_weight: float = 0.0,
    gaussian_noise_injection_std_dev: ScheduleLike = 0.0,
    gradient_clipping_threshold_per_sample: float = math.inf,
    gradient_clipping_with_truncation: bool = True,
    use_mean_gradient: bool | None = None,
    minibatch_size: int | None = None,
    epoch_size: int | None = None,
) -> Learner:
    """Divides by the root of the sum of all squared gradients. `need_ave_multiplier` makes the factors average 1."""
    return _learner(_Kind.adagrad, locals())


def fsadagrad(
    parameters: Iterable[Parameter],
    lr: ScheduleLike,
    momentum: ScheduleLike,
    unit_gain: bool | None = None,
    variance_momentum: ScheduleLike = _LONG_MEMORY,
    l1_regularization_weight: float = 0.0,
    l2_regularization_weight: float = 0.0,
    gaussian_noise_injection_std_dev: ScheduleLike = 0.0,
    gradient_clipping_threshold_per_sample: float = math.inf,
    gradient_clipping_with_truncation: bool = True,
    use_mean_gradient: bool | None = None,
    minibatch_size: int | None = None,
    epoch_size: int | None = None,
) -> Learner:
    """AdaGrad with a fading memory, followed by momentum."""
    return _learner(_Kind.fs_adagrad, locals())


def adam(
    parameters: Iterable[Parameter],
    lr: ScheduleLike,
    momentum: ScheduleLike,
    unit_gain: bool | None = None,
    variance_momentum: ScheduleLike = _LONG_MEMORY,
    l1_regularization_weight: float = 0.0,
    l2_regularization_weight: float = 0.0,
    gaussian_noise_injection_std_dev: ScheduleLike = 0.0,
    gradient_clipping_threshold_per_sample: float = math.inf,
    gradient_clipping_with_truncation: bool = True,
    use_mean_gradient: bool | None = None,
    epsilon: float = 1e-8,
    adamax: bool = False,
    minibatch_size: int | None = None,
    epoch_size: int | None = None,
    *,
    lazy: bool = False,
) -> Learner:
    """Adam, or with `adamax` its variant that divides by the largest recent gradient.

    With `lazy`, an element of an embedding that has no gradient keeps its value and its moments. A step then costs the
    same for any vocabulary.
    """
    return _learner(_Kind.adamax if adamax else _Kind.adam, locals())


def rmsprop(
    parameters: Iterable[Parameter],
    lr: ScheduleLike,
    gamma: float,
    inc: float,
    dec: float,
    max: float,
    min: float,
    need_ave_multiplier: bool = True,
    l1_regularization_weight: float = 0.0,
    l2_regularization_weight: float = 0.0,
    gaussian_noise_injection_std_dev: ScheduleLike = 0.0,
    gradient_clipping_threshold_per_sample: float = math.inf,
    gradient_clipping_with_truncation: bool = True,
    use_mean_gradient: bool | None = None,
    minibatch_size: int | None = None,
    epoch_size: int | None = None,
) -> Learner:
    """Divides by the root of the mean squared gradient, of which each update keeps `gamma`.

    A weight's step grows by `inc` while its gradient keeps its sign, and else shrinks by `dec`, from `min` to `max`.
    """
    return _learner(_Kind.rms_prop, locals())
