"""Training one model in several processes, which mpirun or Slurm starts. A process that neither started is alone."""

import socket
from collections.abc import Sequence
from dataclasses import dataclass

from cntk._native import training as native
from cntk.learners import Learner

__all__ = [
    "Communicator",
    "DistributedLearner",
    "WorkerDescriptor",
    "block_momentum_distributed_learner",
    "data_parallel_distributed_learner",
    "mpi_communicator",
]


@dataclass(frozen=True)
class WorkerDescriptor:
    global_rank: int
    host_id: str

    def is_main(self) -> bool:
        return self.global_rank == 0


class Communicator:
    """All the workers. Each of them must make one at the same point."""

    def __init__(self) -> None:
        self._workers = tuple(WorkerDescriptor(*each) for each in enumerate(native.gather(socket.gethostname())))

    def workers(self) -> tuple[WorkerDescriptor, ...]:
        return self._workers

    def current_worker(self) -> WorkerDescriptor:
        return self._workers[native.rank()]

    def is_main(self) -> bool:
        return native.rank() == 0

    def barrier(self) -> None:
        """Waits until every worker has called it."""
        native.meet()

    @staticmethod
    def rank() -> int:
        return native.rank()

    @staticmethod
    def num_workers() -> int:
        return native.worker_count()

    @staticmethod
    def finalize() -> None:
        """Call it last. If a worker ends without it, as after an exception, the launcher stops the others."""
        native.leave()


def mpi_communicator() -> Communicator:
    return Communicator()


@dataclass(frozen=True)
class _SharedGradients:
    after: int
    bits: int
    is_late: bool

    def distribution(self) -> native.Distribution:
        return native.Distribution.data_parallel(self.after, self.bits, self.is_late)


@dataclass(frozen=True)
class _SharedModels:
    after: int
    samples: int
    time_constant: float | None
    rate: float
    is_nesterov: bool
    resets_learner: bool

    def distribution(self) -> native.Distribution:
        return native.Distribution.block_momentum(
            self.after, self.samples, self.time_constant, self.rate, self.is_nesterov, self.resets_learner
        )


class DistributedLearner(Learner):
    """A learner, and how a trainer's workers share what it learns."""

    def __init__(self, learner: Learner, plan: _SharedGradients | _SharedModels) -> None:
        if not isinstance(learner, Learner) or isinstance(learner, DistributedLearner):
            raise TypeError(f"expected a learner such as the result of sgd(), found {type(learner).__name__}")
        super().__init__(learner._parameters, learner._handle, learner._minibatch_size)
        self._local = learner
        self._plan = plan
        self._communicator = Communicator()

    def communicator(self) -> Communicator:
        return self._communicator

    def parallelization_after(self) -> int:
        return self._plan.after

    def minibatch_size_scale_factor(self) -> int:
        """A training session reads so many times the minibatch size, for all workers together."""
        return native.worker_count() if isinstance(self._plan, _SharedModels) else 1

    @property
    def total_number_of_samples_seen(self) -> int:  # type: ignore[override]
        return self._handle.samples

    def set_as_metric_aggregator(self) -> None:
        """There is nothing to choose: a trainer adds up the criteria of all workers itself."""

    def update(self, *arguments: object, **keywords: object) -> bool:
        raise NotImplementedError("only a Trainer can update a distributed learner")


def plan_of(learners: Sequence[Learner]) -> _SharedGradients | _SharedModels | None:
    plans = {each._plan if isinstance(each, DistributedLearner) else None for each in learners}
    if len(plans) > 1:
        raise NotImplementedError("a trainer's learners must all be distributed in the same way, or none of them")
    return next(iter(plans), None)


def data_parallel_distributed_learner(
    learner: Learner,
    distributed_after: int = 0,
    num_quantization_bits: int = 32,
    use_async_buffered_parameter_update: bool = False,
) -> DistributedLearner:
    """The workers add up their gradients for every minibatch, once `distributed_after` samples have been seen.

    With fewer than 32 bits, what rounding loses is added to the next gradient. With a buffered update, each step
    applies the gradients of the one before, so that they travel meanwhile.
    """
    if not 1 <= num_quantization_bits <= 64:
        raise ValueError(f"num_quantization_bits must be from 1 to 64, not {num_quantization_bits}")
    plan = _SharedGradients(int(distributed_after), num_quantization_bits, bool(use_async_buffered_parameter_update))
    return DistributedLearner(learner, plan)


def block_momentum_distributed_learner(
    learner: Learner,
    block_size: int,
    block_momentum_as_time_constant: float | None = None,
    use_nestrov_momentum: bool = True,
    reset_sgd_momentum_after_aggregation: bool = True,
    block_learning_rate: float = 1.0,
    distributed_after: int = 0,
) -> DistributedLearner:
    """Each worker learns alone. After `block_size` samples of all, the sum of their changes is applied with momentum.

    Without a time constant, that momentum is 1 - 1 / workers.
    """
    if block_size < 1 or block_learning_rate <= 0 or (block_momentum_as_time_constant or 0) < 0:
        raise ValueError("block_size and block_learning_rate must be positive, and the time constant not negative")
    plan = _SharedModels(
        int(distributed_after),
        int(block_size),
        block_momentum_as_time_constant,
        block_learning_rate,
        bool(use_nestrov_momentum),
        bool(reset_sgd_momentum_after_aggregation),
    )
    return DistributedLearner(learner, plan)
