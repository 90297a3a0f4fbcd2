"""Function.train() and Function.test(), for a function whose outputs are a loss and a metric."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from cntk._methods import method_of
from cntk.device import use_default_device
from cntk.eval import Evaluator
from cntk.io import StreamInformation
from cntk.io._arrays import count_of
from cntk.learners import Learner
from cntk.logging import ProgressWriter
from cntk.logging._writer import Span, mean
from cntk.ops.functions import Function
from cntk.train._feed import UNLIMITED, Feed, InputMap, SizeSchedule, Source, as_sizes
from cntk.train.trainer import Trainer
from cntk.train.training_session import CheckpointConfig, CrossValidationConfig, Frequency, TestConfig, training_session
from cntk.variables import Record

_Config = TypeVar("_Config")


class _History(ProgressWriter):
    def __init__(self, frequency: int) -> None:
        super().__init__(frequency)
        self.updates: list[Record] = []
        self.epochs: list[Record] = []
        self.tests: list[Record] = []

    def on_write_training_update(
        self, samples: Span, updates: Span, aggregate_loss: Span, aggregate_metric: Span
    ) -> None:
        loss, metric = mean(aggregate_loss, samples), mean(aggregate_metric, samples)
        self.updates.append(Record(loss=loss, metric=metric, samples=samples[1] - samples[0]))

    def on_write_training_summary(
        self, samples: int, updates: int, summaries: int, loss: float, metric: float, elapsed_milliseconds: float
    ) -> None:
        self.epochs.append(Record(loss=mean(loss, samples), metric=mean(metric, samples), samples=samples))

    def on_write_test_summary(
        self, samples: int, updates: int, summaries: int, metric: float, elapsed_milliseconds: float
    ) -> None:
        self.tests.append(Record(metric=mean(metric, samples), samples=samples))


def _input_map(
    criterion: Function, streams: Sequence[StreamInformation] | None, mapping: InputMap | None
) -> InputMap | None:
    if streams and mapping:
        raise ValueError("give streams or model_inputs_to_streams, not both")
    return criterion.argument_map(*streams) if streams else mapping


def _only(kind: type[_Config], callbacks: list[Any]) -> _Config | None:
    found = [each for each in callbacks if isinstance(each, kind)]
    if len(found) > 1:
        raise ValueError(f"there can be only one {kind.__name__} among the callbacks")
    return found[0] if found else None


@method_of(Function)
def train(
    criterion: Function,
    minibatch_source: Any,
    minibatch_size: int | SizeSchedule = 32,
    streams: Sequence[StreamInformation] | None = None,
    model_inputs_to_streams: InputMap | None = None,
    parameter_learners: Learner | Iterable[Learner] = (),
    callbacks: Iterable[ProgressWriter | CheckpointConfig | CrossValidationConfig | TestConfig] = (),
    progress_frequency: Frequency = None,
    max_epochs: int | None = None,
    epoch_size: int | None = None,
    max_samples: int | None = None,
) -> Record:
    """Runs a training session, for `max_samples` or for `max_epochs` (1) of `epoch_size` samples.

    The data is a source, with `streams` in the order of the arguments, or a tuple of arrays. The result has lists of
    `updates` and `epoch_summaries`, each with a loss, a metric and samples; and with a TestConfig, a `test_summary`.
    """
    if max_samples is not None and max_epochs is not None:
        raise ValueError("give max_epochs or max_samples, not both")
    if max_samples is None:
        if epoch_size is None and isinstance(minibatch_source, Source):
            raise ValueError("a minibatch source needs epoch_size or max_samples")
        if epoch_size is None:
            epoch_size = count_of(minibatch_source[0] if isinstance(minibatch_source, tuple) else minibatch_source)
        max_samples = int((1 if max_epochs is None else max_epochs) * epoch_size)
    if progress_frequency is None:
        progress_frequency = epoch_size

    given = list(callbacks)
    for each in given:
        if not isinstance(each, ProgressWriter | CheckpointConfig | CrossValidationConfig | TestConfig):
            raise ValueError(f"a callback is a progress writer or a session's config, not {type(each).__name__}")
    writers = [each for each in given if isinstance(each, ProgressWriter)]
    sizes = as_sizes(minibatch_size)
    per_epoch = int(progress_frequency) // sizes[0] if isinstance(progress_frequency, int | float) else sys.maxsize
    history = _History(writers[0]._training.frequency if writers else per_epoch)
    training_session(
        Trainer(None, criterion, parameter_learners, [*writers, history]),
        minibatch_source,
        sizes,
        _input_map(criterion, streams, model_inputs_to_streams),
        progress_frequency,
        max_samples,
        _only(CheckpointConfig, given),
        _only(CrossValidationConfig, given),
        test_config := _only(TestConfig, given),
    ).train()

    # Scripts read the last element, even when a checkpoint has left nothing to do.
    nothing = [Record(loss=0, metric=0, samples=0)]
    tested = {"test_summary": history.tests[-1]} if test_config and history.tests else {}
    return Record(
        updates=history.updates if history.epochs else nothing, epoch_summaries=history.epochs or nothing, **tested
    )


@method_of(Function)
def test(
    criterion: Function,
    minibatch_source: Any,
    minibatch_size: int | SizeSchedule = 32,
    streams: Sequence[StreamInformation] | None = None,
    model_inputs_to_streams: InputMap | None = None,
    callbacks: Iterable[ProgressWriter] | None = None,
) -> Record:
    """The `metric`, which is the mean of the second output or of the only one, and the `samples`."""
    feed = Feed.of(minibatch_source, _input_map(criterion, streams, model_inputs_to_streams), criterion, repeats=False)
    feed.check_ends("Test", UNLIMITED)
    evaluator = Evaluator(criterion.outputs[:2][-1], callbacks)
    metric, samples, _ = feed.measure(evaluator, as_sizes(minibatch_size), UNLIMITED, False, use_default_device())
    return Record(metric=metric, samples=samples)
