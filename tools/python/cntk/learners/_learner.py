"""What all learners can do, and the two ways to write one."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cntk import _feeding
from cntk._native import training as native
from cntk.core import NDArrayView
from cntk.device import use_default_device
from cntk.learners._schedules import IGNORE, Schedule, ScheduleLike, for_learner
from cntk.ops import constant
from cntk.ops.functions import Function
from cntk.variables import Parameter, Variable


def listed(parameters: Iterable[Parameter]) -> list[Parameter]:
    found = list(parameters) if not isinstance(parameters, Variable | Function) else None
    if found is None or not all(isinstance(each, Variable) for each in found):
        raise TypeError("a learner takes a list of parameters, such as model.parameters")
    return found


class Learner:
    """Changes some parameters, given their gradients. The functions of this module make one."""

    ignored_minibatch_size = IGNORE
    _MINIBATCH_SIZE = "MinibatchSize"

    def __init__(self, parameters: list[Parameter], handle: native.Learner, minibatch_size: int | None = None) -> None:
        self._parameters = parameters
        self._handle = handle
        self._minibatch_size = minibatch_size

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return tuple(self._parameters)

    def update(
        self, gradient_values: Mapping[Parameter, Any], training_sample_count: int, is_sweep_end: bool = False
    ) -> bool:
        """Takes each parameter's gradient, summed over the samples. At a rate of 0 it does nothing, and says False."""
        gradients = _feeding.bind(list(self._parameters), dict(gradient_values))
        return self._handle.update(
            gradients, int(training_sample_count), bool(is_sweep_end), use_default_device()._name
        )

    def learning_rate(self) -> float:
        """The schedule's value now, for the minibatch size that it is meant for."""
        return self._handle.rate

    def reset_learning_rate(self, learning_rate: Schedule) -> None:
        """The new schedule begins now."""
        if not isinstance(learning_rate, Schedule):
            raise ValueError(f"expected the result of learning_parameter_schedule(), found {learning_rate!r}")
        self._handle.reset_rate(for_learner(learning_rate, self._minibatch_size or None))

    @property
    def _learning_rate_schedule(self) -> Schedule:
        return Schedule(self._handle.rate_schedule())

    @property
    def minibatch_size(self) -> int:
        """For schedules that state none. Setting it to IGNORE makes the rule see the mean of the gradients."""
        return self._minibatch_size or IGNORE

    @minibatch_size.setter
    def minibatch_size(self, size: int) -> None:
        self._handle.set_mean_gradient(size == IGNORE)
        self._minibatch_size = size

    def is_compatible_mode(self) -> bool:
        """Whether the rule sees the mean of the samples' gradients, as in other toolkits, rather than their sum."""
        return self._minibatch_size == IGNORE

    def total_number_of_samples_seen(self) -> int:
        return self._handle.samples

    def total_number_of_minibatches_seen(self) -> int:
        return self._handle.minibatches

    def total_number_of_sweeps_seen(self) -> int:
        return self._handle.sweeps

    def reset_smoothed_gradients(self) -> None:
        """Forgets the momentum, and whatever else the rule has gathered."""
        self._handle.reset_state()

    def create_checkpoint(self) -> dict[str, Any]:
        """The counts, the rate's schedule and the rule's state, but not the parameters."""
        return self._handle.checkpoint()

    def restore_from_checkpoint(self, checkpoint: Mapping[str, Any]) -> None:
        self._handle.restore({key: value for key, value in checkpoint.items() if isinstance(value, np.ndarray)})


class _Gradient(np.ndarray[Any, Any]):
    """CNTK gave an NDArrayView even with as_numpy, so scripts call its methods."""

    def asarray(self) -> NDArray[Any]:
        return np.asarray(self)

    to_ndarray = asarray


class UserLearner(Learner):
    """Override update(). To keep state in a trainer's checkpoints, extend create_checkpoint() and its counterpart."""

    def __init__(self, parameters: Iterable[Parameter], lr_schedule: ScheduleLike, as_numpy: bool = True) -> None:
        own = listed(parameters)
        super().__init__(own, native.Learner([each._handle for each in own], for_learner(lr_schedule, None)))
        self.as_numpy = as_numpy

    def update(self, gradient_values: Mapping[Parameter, Any], training_sample_count: int, sweep_end: bool) -> bool:  # type: ignore[override]
        """Changes the parameters, and returns whether training should go on.

        Each gradient is summed over the samples. It is an array, or without `as_numpy` an NDArrayView.
        """
        raise NotImplementedError(f"{type(self).__name__} must override update()")

    def _learn(self, gradients: list[NDArray[Any]], samples: int, ends_sweep: bool) -> bool:
        given = [each.view(_Gradient) if self.as_numpy else NDArrayView.from_dense(each) for each in gradients]
        goes_on = self.update(dict(zip(self._parameters, given, strict=True)), samples, ends_sweep)
        self._handle.count(samples, ends_sweep)
        return goes_on is None or bool(goes_on)


def universal(update_func: Callable[[Any, Any], Function], parameters: Iterable[Parameter]) -> Learner:
    """A learner whose rule is a graph.

    `update_func` is called once, with the parameters and a stand-in for each one's summed gradient. It returns a
    function that makes the changes with assign().
    """
    own = listed(parameters)
    for parameter in own:
        if min(parameter.shape, default=0) < 0:
            raise ValueError(f"the shape of {parameter} is not known yet: apply the model to its inputs first")
    gradients = [constant(0, shape=each.shape, dtype=each.dtype, name="grad") for each in own]
    return universal_learner(own, gradients, update_func(own, gradients))


def universal_learner(parameters: Iterable[Parameter], gradients: Iterable[Variable], update: Function) -> Learner:
    """As `universal`, from a graph that is made already. `gradients` are the constants that stand for them in it."""
    own = listed(parameters)
    parts = (own, gradients, update.outputs)
    return Learner(own, native.Learner(*([each._handle for each in part] for part in parts)))
