"""Progress as TensorBoard's events."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from cntk._native import training as native
from cntk.logging._writer import NEVER, ProgressWriter, Span, mean
from cntk.ops.functions import Function


class TensorBoardProgressWriter(ProgressWriter):
    """Writes a new event file in `log_dir`, with the graph of any `model`. Only a `rank` of 0 or None writes."""

    def __init__(
        self,
        freq: int | None = None,
        log_dir: str | os.PathLike[str] = ".",
        rank: int | None = None,
        model: Function | None = None,
    ) -> None:
        super().__init__(NEVER if freq is None else freq)
        roots = [] if model is None else [output._handle for output in model.outputs]
        self._file = None if rank else native.TensorBoard(os.fspath(log_dir), roots)
        self.closed = False

    def write_value(self, name: str, value: float, step: int) -> None:
        self._check_open()
        if self._file is not None:
            self._file.add(str(name), float(value), int(step))

    def write_image(self, name: str, data: Mapping[Any, Any], step: int) -> None:
        """Each of the values is a batch of the shape [images, channels, height, width]."""
        self._check_open()
        for images in data.values():
            if self._file is not None:
                self._file.add_images(str(name), np.ascontiguousarray(images, np.float32), int(step))

    def flush(self) -> None:
        """Each event is in the file as soon as it has been written, so this only checks that it is open."""
        self._check_open()

    def close(self) -> None:
        self._file, self.closed = None, True

    def on_write_training_update(self, samples: Span, updates: Span, loss: Span, metric: Span, /) -> None:
        self.write_value("minibatch/avg_loss", mean(loss, samples), self.total_training_updates())
        self.write_value("minibatch/avg_metric", mean(metric, samples), self.total_training_updates())

    def on_write_training_summary(
        self, samples: int, updates: int, summaries: int, loss: float, metric: float, milliseconds: float, /
    ) -> None:
        self.write_value("summary/avg_loss", mean(loss, samples), summaries)
        self.write_value("summary/avg_metric", mean(metric, samples), summaries)

    def on_write_test_summary(
        self, samples: int, updates: int, summaries: int, metric: float, milliseconds: float, /
    ) -> None:
        trained = self.total_training_updates()
        tag = "minibatch/test_avg_metric" if trained else "summary/test_avg_metric"
        self.write_value(tag, mean(metric, samples), trained or summaries)

    def _check_open(self) -> None:
        if self.closed:
            raise RuntimeError("the TensorBoardProgressWriter has been closed")
