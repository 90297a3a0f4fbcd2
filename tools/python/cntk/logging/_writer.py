"""The counting that all progress writers share."""

import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

Span = tuple[Any, Any]
"""A running total at the last report, and now."""

NEVER = sys.maxsize


def mean(total: float | Span, samples: int | Span) -> float:
    """Over the whole, or over a span. It is 0 without samples."""
    amount, count = (each[1] - each[0] if isinstance(each, tuple) else each for each in (total, samples))
    return float(amount / count) if count > 0 else 0.0


class Tally:
    """Minibatches of one kind since the last summary."""

    def __init__(self, frequency: int, first: int) -> None:
        self.frequency, self.first = frequency, first
        self.all_updates = self.summaries = 0
        self.restart()

    def restart(self) -> None:
        self.samples = self.updates = 0
        self.reported: Sequence[float] = (0, 0, 0.0, 0.0)
        self.began = time.perf_counter()

    def add(self, samples: int) -> bool:
        """Returns whether a report is due."""
        self.samples += samples
        self.updates += 1
        self.all_updates += 1
        if self.frequency == 0:
            return (self.updates + 1).bit_count() == 1
        return self.updates % self.frequency == 0 or self.updates <= self.first

    def spans(self, loss: float = 0.0, metric: float = 0.0) -> list[Span]:
        """Of the samples, the updates, the loss and the metric."""
        before, self.reported = self.reported, (self.samples, self.updates, loss, metric)
        return list(zip(before, self.reported, strict=True))

    def summary(self) -> tuple[int, int, int, float]:
        """The samples, the updates, the summary's number and the milliseconds. It then begins anew."""
        self.summaries += 1
        result = self.samples, self.updates, self.summaries, 1000 * (time.perf_counter() - self.began)
        self.restart()
        return result


class ProgressWriter:
    """Hears from a trainer or an evaluator. Override the methods whose names begin with "on", and write().

    A report is due every so many minibatches, and after each of the first few. With a frequency of 0, the gaps double.
    The arguments of a report are pairs: a total since the last summary, as it was at the last report and as it is now.
    """

    def __init__(
        self,
        training_frequency: int = NEVER,
        training_first: int = 0,
        test_frequency: int = NEVER,
        test_first: int = 0,
        sync_frequency: int = NEVER,
        sync_first: int = 0,
    ) -> None:
        self._training = Tally(training_frequency, training_first)
        self._tests = Tally(test_frequency, test_first)
        self._syncs = Tally(sync_frequency, sync_first)
        self._unsynced = 0

    def __disown__(self) -> None:
        """CNTK's writers had to call this. Python keeps ours alive."""

    def total_training_updates(self) -> int:
        return self._training.all_updates

    def total_test_updates(self) -> int:
        return self._tests.all_updates

    def write(self, key: str, value: float) -> None:
        """A learner's rate or momentum has changed."""

    def on_training_update_end(self) -> None:
        """After every minibatch of training."""

    def on_write_training_update(self, samples: Span, updates: Span, loss: Span, metric: Span, /) -> None:
        pass

    def on_write_test_update(self, samples: Span, updates: Span, metric: Span, /) -> None:
        pass

    def on_write_distributed_sync_update(self, samples: Span, updates: Span, metric: Span, /) -> None:
        pass

    def on_write_training_summary(
        self, samples: int, updates: int, summaries: int, loss: float, metric: float, milliseconds: float, /
    ) -> None:
        pass

    def on_write_test_summary(
        self, samples: int, updates: int, summaries: int, metric: float, milliseconds: float, /
    ) -> None:
        pass

    def _count_training(self, samples: int, totals: Callable[[], list[float]], has_synchronized: bool) -> None:
        # Reading the totals waits for a GPU, so it is done only for a report.
        if self._training.add(samples):
            self.on_write_training_update(*self._training.spans(*totals()))
        self._unsynced += samples
        if has_synchronized:
            block, self._unsynced = self._unsynced, 0
            if self._syncs.add(block):
                synced, syncs, _, metric = self._syncs.spans()
                self.on_write_distributed_sync_update(synced, syncs, metric)
        self.on_training_update_end()

    def _count_test(self, samples: int, total: float) -> None:
        if self._tests.add(samples):
            tested, updates, _, metric = self._tests.spans(metric=total)
            self.on_write_test_update(tested, updates, metric)

    def _summarize_training(self, totals: list[float]) -> None:
        samples, updates, number, milliseconds = self._training.summary()
        loss, metric = (*totals, 0.0)[:2]
        self.on_write_training_summary(samples, updates, number, loss, metric, milliseconds)

    def _summarize_tests(self, total: float) -> None:
        samples, updates, number, milliseconds = self._tests.summary()
        self.on_write_test_summary(samples, updates, number, total, milliseconds)
