"""Progress as lines of text. They are laid out as CNTK's were, because scripts parse them."""

import math
import os
import time
from collections.abc import Callable
from typing import Any

from cntk._unused import warn_unused
from cntk.logging._tensorboard import TensorBoardProgressWriter
from cntk.logging._writer import NEVER, ProgressWriter, Span, Tally, mean
from cntk.ops.functions import Function

__all__ = [
    "ProgressPrinter",
    "TensorBoardProgressWriter",
    "TrainingSummaryProgressCallback",
    "log_number_of_parameters",
]

_HEARTBEAT_SECONDS = 10
_EPOCHS_IF_UNKNOWN = 300


class ProgressPrinter(ProgressWriter):
    """Prints every `freq` minibatches, after each of the `first`, and at each summary.

    With a frequency of 0 it prints a table at doubling gaps, and no summaries. `test_freq` and `distributed_freq` do
    the same for tests and for the workers' exchanges. `rank` is added to the name of the log file, which keeps
    what it had.
    """

    def __init__(
        self,
        freq: int | None = None,
        first: int = 0,
        tag: str = "",
        log_to_file: str | os.PathLike[str] | None = None,
        rank: int | None = None,
        gen_heartbeat: bool = False,
        num_epochs: int | None = None,
        test_freq: int | None = None,
        test_first: int = 0,
        metric_is_pct: bool = True,
        distributed_freq: int | None = None,
        distributed_first: int = 0,
    ) -> None:
        self.freq, self.test_freq, syncs = (
            NEVER if each is None else each for each in (freq, test_freq, distributed_freq)
        )
        super().__init__(self.freq, first, self.test_freq, test_first, syncs, distributed_first)
        self.tag = f"[{tag}] " if tag else ""
        self.num_epochs = num_epochs
        self.metric_is_pct = metric_is_pct
        self._next_heartbeat = 0.0 if gen_heartbeat else math.inf
        self._by_hand = Tally(self.freq, first)
        self.loss_since_start = self.metric_since_start = 0.0

        self.logfilename = None
        if log_to_file is not None:
            self.logfilename = os.fspath(log_to_file) + ("" if rank is None else f"rank{rank}")
            print(f"Redirecting log to file {self.logfilename}")
            self.log(self.logfilename)
            for command in ("train", "CNTKNoMoreCommands_Total"):
                self.log(f"CNTKCommandTrainInfo: {command} : {num_epochs or _EPOCHS_IF_UNKNOWN}")
            self.log("CNTKCommandTrainBegin: train")
        if freq == 0:
            self.log(f"{'average':>8}{'since':>11}{'average':>11}{'since':>11}{'examples':>14}")
            self.log(f"{'loss':>8}{'last':>11}{'metric':>11}{'last':>11}")
            self.log(" " + "-" * 54)

    def log(self, message: str) -> None:
        if self.logfilename is None:
            print(message)
            return
        with open(self.logfilename, "a", encoding="utf-8") as file:
            print(message, file=file)

    def end_progress_print(self, msg: str = "") -> None:
        self.log("CNTKCommandTrainEnd: train")
        if msg:
            self.log(msg)

    def write(self, key: str, value: float) -> None:
        self.log(f"{key}: {value}")

    def on_training_update_end(self) -> None:
        if time.monotonic() >= self._next_heartbeat:
            print("PROGRESS: 0.00%")
            self._next_heartbeat = time.monotonic() + _HEARTBEAT_SECONDS

    def on_write_training_update(self, samples: Span, updates: Span, loss: Span, metric: Span | None, /) -> None:
        self.log(self._line("", samples, updates, loss, metric) if self.freq else _row(samples, loss, metric))

    def on_write_test_update(self, samples: Span, updates: Span, metric: Span, /) -> None:
        is_row = self.test_freq == 0
        self.log(_row(samples, None, metric) if is_row else self._line("Evaluation ", samples, updates, None, metric))

    def on_write_distributed_sync_update(self, samples: Span, updates: Span, metric: Span, /) -> None:
        syncs, count = updates[1] - updates[0], samples[1] - samples[0]
        self.log(f"Distributed training: #Syncs elapsed = {syncs}, #Samples elapsed = {count}")

    def on_write_training_summary(
        self, samples: int, updates: int, summaries: int, loss: float, metric: float | None, milliseconds: float, /
    ) -> None:
        if self.freq == 0:
            return
        epoch = summaries if self.num_epochs is None else f"{summaries} of {self.num_epochs}"
        seconds = milliseconds / 1000
        speed = f"{seconds:.3f}s ({samples / seconds if seconds else 0:5.1f} samples/s)"
        self.log(f"Finished Epoch[{epoch}]: {self.tag}{self._criteria(samples, loss, metric)} {speed};")

    def on_write_test_summary(
        self, samples: int, updates: int, summaries: int, metric: float, milliseconds: float, /
    ) -> None:
        self.log(f"Finished Evaluation [{summaries}]: Minibatch[1-{updates}]: {self._criteria(samples, None, metric)};")

    def _criteria(self, samples: int | Span, loss: float | Span | None, metric: float | Span | None) -> str:
        count = samples[1] - samples[0] if isinstance(samples, tuple) else samples
        parts = [] if loss is None else [f"loss = {mean(loss, count):.6f}"]
        if metric is not None:
            parts.append(f"metric = {mean(metric, count):{'.2%' if self.metric_is_pct else '.6f'}}")
        return ", ".join(f"{part} * {count}" for part in parts)

    def _line(self, kind: str, samples: Span, updates: Span, loss: Span | None, metric: Span | None) -> str:
        return f" {kind}Minibatch[{updates[0] + 1:4d}-{updates[1]:4d}]: {self._criteria(samples, loss, metric)};"

    # The rest is for scripts that tell the printer of each minibatch themselves.

    def update(self, loss: float, minibatch_size: int, metric: float | None = None) -> None:
        """`loss` and `metric` are means over the minibatch."""
        if minibatch_size == 0:
            return
        self.loss_since_start += loss * minibatch_size
        self.metric_since_start += (metric or 0) * minibatch_size
        if self._by_hand.add(minibatch_size):
            samples, updates, losses, metrics = self._by_hand.spans(self.loss_since_start, self.metric_since_start)
            self.on_write_training_update(samples, updates, losses, None if metric is None else metrics)
        self.on_training_update_end()

    def update_with_trainer(self, trainer: Any, with_metric: bool = False) -> None:
        if trainer.previous_minibatch_sample_count > 0:
            metric = trainer.previous_minibatch_evaluation_average if with_metric else None
            self.update(trainer.previous_minibatch_loss_average, trainer.previous_minibatch_sample_count, metric)

    def epoch_summary(self, with_metric: bool = False) -> tuple[float, float, int] | None:
        """Prints, and returns, the mean loss and metric and the samples since the last summary."""
        if self.freq == 0:
            return None
        loss, metric = self.loss_since_start, self.metric_since_start
        samples, updates, number, milliseconds = self._by_hand.summary()
        self.loss_since_start = self.metric_since_start = 0.0
        self.on_write_training_summary(samples, updates, number, loss, metric if with_metric else None, milliseconds)
        return mean(loss, samples), mean(metric, samples), samples

    def reset_start(self) -> tuple[float, float, int]:
        """Returns the mean loss and metric and the samples since the last summary, and forgets them."""
        result = self.avg_loss_since_start(), self.avg_metric_since_start(), self._by_hand.samples
        self._by_hand.restart()
        self.loss_since_start = self.metric_since_start = 0.0
        return result

    def reset_last(self) -> tuple[float, float, int]:
        """As reset_start(), since the last report."""
        samples, _, loss, metric = self._by_hand.spans(self.loss_since_start, self.metric_since_start)
        return mean(loss, samples), mean(metric, samples), samples[1] - samples[0]

    def avg_loss_since_start(self) -> float:
        return mean(self.loss_since_start, self._by_hand.samples)

    def avg_metric_since_start(self) -> float:
        return mean(self.metric_since_start, self._by_hand.samples)

    def avg_loss_since_last(self) -> float:
        samples, _, loss, _ = self._by_hand.reported
        return mean((loss, self.loss_since_start), (samples, self._by_hand.samples))

    def avg_metric_since_last(self) -> float:
        samples, _, _, metric = self._by_hand.reported
        return mean((metric, self.metric_since_start), (samples, self._by_hand.samples))


def _row(samples: Span, *totals: Span | None) -> str:
    cells = [
        " " * 22 if total is None else f"{mean(total[1], samples[1]):8.3g}   {mean(total, samples):8.3g}   "
        for total in totals
    ]
    return f" {''.join(cells)} {samples[1]:10d}"


class TrainingSummaryProgressCallback(ProgressWriter):
    """Calls `callback(index, loss, metric, samples)` with the sums at each summary, which is what ends an epoch."""

    def __init__(self, epoch_size: int, callback: Callable[[int, float, float, int], object]) -> None:
        super().__init__()
        self._epoch_size = epoch_size
        self._callback = callback

    def on_write_training_summary(
        self, samples: int, updates: int, summaries: int, loss: float, metric: float, milliseconds: float, /
    ) -> None:
        if samples >= 2 * self._epoch_size:
            warn_unused("epoch_size", "an epoch ends at each summary; give the session a progress_frequency")
        self._callback(summaries - 1, loss, metric, samples)


def log_number_of_parameters(model: Function, trace_level: int = 0) -> None:
    """With a `trace_level`, it prints each shape too."""
    shapes = [parameter.shape for parameter in model.parameters]
    is_known = all(size >= 0 for shape in shapes for size in shape)
    count = sum(map(math.prod, shapes)) if is_known else "so far unspecified number of"
    print(f"Training {count} parameters in {len(shapes)} parameter tensors.")
    if trace_level > 0:
        print("", *shapes, sep="\n\t")
