"""The few names that scripts took from CNTK's generated binding."""

import dataclasses
import math
import warnings
from collections.abc import Iterable
from typing import Any

from cntk import _missing, _native
from cntk._types import AUTO_SEED, FREE, INFERRED, TYPE_CODES, UNKNOWN_TYPE
from cntk._unused import warn_unused
from cntk.axis import Axis
from cntk.core import NDArrayView, Value
from cntk.device import DeviceDescriptor, cpu, use_default_device
from cntk.learners import Learner, adam
from cntk.learners._learner import universal_learner
from cntk.learners._schedules import ScheduleLike
from cntk.logging import ProgressWriter
from cntk.ops.functions import Function
from cntk.variables import Constant, Parameter, Variable

__all__ = [
    "Axis",
    "Constant",
    "DeviceDescriptor",
    "Function",
    "Learner",
    "NDArrayView",
    "Parameter",
    "ProgressWriter",
    "Value",
    "Variable",
    "universal_learner",
]

InferredDimension = INFERRED
FreeDimension = FREE
sentinel_value_for_auto_select_random_seed = AUTO_SEED
DataType_Unknown = UNKNOWN_TYPE
DataType_Float, DataType_Double, DataType_Float16 = TYPE_CODES.values()
DeviceKind_CPU, DeviceKind_GPU = 0, 1
PoolingType_Max, PoolingType_Average = 0, 1
SizeTWrapper = int
constant_initializer = float


def set_fixed_random_seed(seed: int) -> None:
    """From now on, whatever is random and has no seed of its own gets this one."""
    _native.reset_seeds(seed, True)


def reset_random_seed(seed: int = 0) -> None:
    """From now on, whatever is random and has no seed of its own gets the next one, counting from this."""
    _native.reset_seeds(seed, False)


def set_max_num_cputhreads(count: int) -> None:
    """0 is every core."""
    _native.set_thread_count(count)


def get_max_num_cputhreads() -> int:
    return _native.thread_count()


def force_deterministic_algorithms() -> None:
    """On a CPU they always are. On a GPU they can't be forced, and this warns."""
    if use_default_device() != cpu():
        warnings.warn("on a GPU, the choice of convolution kernels may change the last digits of results", stacklevel=2)


def should_force_deterministic_algorithms() -> bool:
    return use_default_device() == cpu()


def use_sparse_gradient_aggregation_in_data_parallel_sgd(enable: bool) -> None:
    """Workers always exchange whole gradients."""
    if enable:
        raise NotImplementedError("workers can't exchange just the rows of a gradient that are not zero")


def allow_renaming_functions() -> None:
    """From now on, a function that has a name can be given another."""
    Function._may_be_renamed = True


def always_allow_setting_default_device() -> None:
    """The default device can always be set."""


def set_computation_network_trace_level(level: int) -> None:
    if level:
        warn_unused("the trace level", "dump_function() lists the nodes and their shapes")


def set_gpumemory_allocation_trace_level(level: int) -> None:
    if level:
        warn_unused("the trace level", "a GPU's memory is planned when a graph is compiled")


def set_checked_mode(enable: bool) -> None:
    """It is always on: a trainer names the first node whose value is not finite."""


@dataclasses.dataclass
class AdditionalLearningOptions:
    """The arguments that all learners share."""

    l1_regularization_weight: float = 0.0
    l2_regularization_weight: float = 0.0
    gaussian_noise_injection_std_dev: ScheduleLike = 0.0
    gradient_clipping_threshold_per_sample: float = math.inf
    gradient_clipping_with_truncation: bool = True
    dict_options: dict[str, Any] = dataclasses.field(default_factory=dict)


def adam_learner(
    parameters: Iterable[Parameter],
    lr: ScheduleLike,
    momentum: ScheduleLike,
    unit_gain: bool,
    variance_momentum: ScheduleLike,
    epsilon: float,
    adamax: bool,
    options: AdditionalLearningOptions,
) -> Learner:
    shared = dict(vars(options), epsilon=epsilon, adamax=adamax)
    shared["minibatch_size"] = shared.pop("dict_options").get(Learner._MINIBATCH_SIZE)
    return adam(parameters, lr, momentum, unit_gain, variance_momentum, **shared)


__getattr__ = _missing.reporter(
    __name__,
    {
        "Dictionary": "use Python's own dictionaries",
        "is_native_user_function_registered": "CNTK's C++ extensions can't be loaded; use a UserFunction",
    },
)
