"""Minimises a loss, a minibatch at a time."""

import enum
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from cntk import _feeding
from cntk._native import training as native
from cntk.debugging import _timing
from cntk.device import DeviceDescriptor, use_default_device
from cntk.eval.evaluator import Evaluator, Writers, as_function
from cntk.learners import Learner, UserLearner
from cntk.ops.functions import Function
from cntk.train import _notes
from cntk.train.distributed import DistributedLearner, plan_of
from cntk.variables import Variable, as_variable

Operand = Function | Variable


class DataUnit(enum.IntEnum):
    """What progress is counted in."""

    sweep = 0
    sample = 1
    minibatch = 2


def _loss_and_metric(criterion: Operand | Sequence[Operand | None]) -> tuple[Function, Function | None]:
    parts = criterion.outputs if isinstance(criterion, Function) else criterion
    loss, *metrics = [parts] if isinstance(parts, Variable) else parts
    if loss is None or len(metrics) > 1:
        raise ValueError("the criterion is a loss, or a loss and a metric")
    return as_function(loss), None if not metrics or metrics[0] is None else as_function(metrics[0])


class Trainer(Evaluator):
    """Runs the forward pass, the gradient and the learners' rules as one compiled step.

    `criterion` is a loss, or a pair of a loss and a metric, or a function with those outputs. `model` is only saved in
    checkpoints, and may be None. A parameter that no learner has stays as it is.

    `precision` is that of products, in place of `set_precision`'s: "fp32", or on a GPU "fp16" or "bf16". `recompute`
    saves memory: the backward pass computes most of the forward pass's values again, with the same results.
    """

    _get_loss_metric = staticmethod(_loss_and_metric)

    def __init__(
        self,
        model: Operand | None,
        criterion: Operand | Sequence[Operand | None],
        parameter_learners: Learner | Iterable[Learner],
        progress_writers: Writers = None,
        *,
        precision: str | None = None,
        recompute: bool = False,
    ) -> None:
        self._loss, metric = _loss_and_metric(criterion)
        super().__init__(metric, progress_writers)
        self._model = None if model is None else as_function(model)
        self._learners = list(parameter_learners) if isinstance(parameter_learners, Iterable) else [parameter_learners]
        if not all(isinstance(learner, Learner) for learner in self._learners):
            raise TypeError("parameter_learners takes objects such as the result of sgd()")
        self._plan = plan_of(self._learners)
        local = [each._local if isinstance(each, DistributedLearner) else each for each in self._learners]
        self._user_learners = [each for each in local if isinstance(each, UserLearner)]

        criteria = [each for each in (self._loss, metric) if each is not None]
        functions = criteria + ([] if self._model is None else [self._model])
        self._inputs = list(dict.fromkeys(argument for each in functions for argument in each.arguments))
        self._trainer = native.Trainer(
            [] if self._model is None else [output._handle for output in self._model.outputs],
            [each.output._handle for each in criteria],
            [learner._handle for learner in self._learners],
            None if self._plan is None else self._plan.distribution(),
        )
        self._trainer.configure(precision or "", bool(recompute))
        self._samples = 0

    @property
    def model(self) -> Function | None:
        return self._model

    @property
    def loss_function(self) -> Function:
        return self._loss

    @property
    def parameter_learners(self) -> tuple[Learner, ...]:
        return tuple(self._learners)

    def train_minibatch(
        self,
        arguments: Any,
        outputs: Operand | Iterable[Operand] | None = None,
        device: DeviceDescriptor | None = None,
        is_sweep_end: bool | None = None,
    ) -> Any:
        """Takes one step, and returns False if the minibatch was empty or every rate is 0.

        `arguments` is what eval() takes, or a source's minibatch. With `outputs`, it returns a pair of that and their
        values before the update. If the loss is not finite, it raises an error that names the node and changes nothing.
        """
        pairs, ends_sweep = self._paired(arguments)
        if ends_sweep is not None and is_sweep_end is not None:
            raise ValueError("is_sweep_end can't be given with a source's minibatch, which says so itself")
        listed = [outputs] if isinstance(outputs, Operand) else outputs or ()
        wanted = {each: as_variable(each) for each in listed}
        has_learned, self._samples, ends_sweep, has_synchronized, results = self._trainer.train(
            pairs,
            bool(ends_sweep or is_sweep_end),
            [variable._handle for variable in wanted.values()],
            (device or use_default_device())._name,
            _timing.profiles(self._node_times),
        )
        if self._samples > 0:
            for learner in self._user_learners:
                has_learned |= learner._learn(self._trainer.gradients(learner._handle), self._samples, ends_sweep)
            if self._writers:
                self._report(has_synchronized)
        if not wanted:
            return has_learned
        # A worker without a share of the minibatch has no results.
        values = zip(wanted.items(), results, strict=False)
        return has_learned, {key: _feeding.to_numpy(result, variable) for (key, variable), result in values}

    def _report(self, has_synchronized: bool) -> None:
        for writer in self._writers:
            for learner in self._learners:
                for description, value in learner._handle.news:
                    writer.write(description, value)
            writer._count_training(self._samples, self._trainer.totals, has_synchronized)

    @property
    def previous_minibatch_loss_average(self) -> float:
        """For each sample. On a GPU, reading it waits for the step's forward pass."""
        return self._trainer.latest()[0] / self._samples

    @property
    def previous_minibatch_evaluation_average(self) -> float:
        if self._metric is None:
            raise ValueError("the trainer has no evaluation function")
        return self._trainer.latest()[1] / self._samples

    @property
    def previous_minibatch_sample_count(self) -> int:
        return self._samples

    @property
    def total_number_of_samples_seen(self) -> int:
        return self._learners[0]._handle.samples

    def total_number_of_units_seen(self, unit: DataUnit) -> int:
        counts = self._learners[0]._handle
        if unit == DataUnit.sample:
            return counts.samples
        return counts.sweeps if DataUnit(unit) == DataUnit.sweep else counts.minibatches

    def summarize_training_progress(self) -> None:
        """Has the progress writers sum up the minibatches since the last summary, as an epoch."""
        totals = self._trainer.totals()
        self._trainer.reset_totals()
        for writer in self._writers:
            writer._summarize_training(totals)

    def save_checkpoint(
        self, filename: str | os.PathLike[str], external_state: Mapping[str, Any] | None = None
    ) -> None:
        """Writes a model, whose outputs are the model's and the criteria, and `filename`.ckp to go on from.

        `external_state` may hold numbers, strings, arrays, lists and dictionaries. All workers must make the call.
        """
        learners = [learner.create_checkpoint() for learner in self._user_learners]
        self._trainer.save_checkpoint(
            os.fspath(filename), _notes.encode({"external": external_state or {}, "learners": learners})
        )

    def restore_from_checkpoint(self, filename: str | os.PathLike[str]) -> dict[str, Any]:
        """Restores the parameters and the learners, and returns the external state."""
        note = _notes.decode(self._trainer.restore_checkpoint(os.fspath(filename)))
        for learner, state in zip(self._user_learners, note.get("learners", []), strict=False):
            learner.restore_from_checkpoint(state)
        return dict(note.get("external", {}))
