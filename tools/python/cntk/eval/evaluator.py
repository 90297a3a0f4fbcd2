"""Adds up a metric over minibatches."""

from collections.abc import Iterable
from typing import Any

from cntk import _batches, _feeding, _native
from cntk._native import training as native
from cntk.debugging import _timing
from cntk.device import DeviceDescriptor, use_default_device
from cntk.io import MinibatchData
from cntk.logging import ProgressWriter
from cntk.ops import combine
from cntk.ops.functions import Function
from cntk.variables import Variable

Writers = ProgressWriter | Iterable[ProgressWriter] | None


def as_function(operand: Function | Variable) -> Function:
    if isinstance(operand, Variable):
        return combine([operand], name=operand.name)
    if not isinstance(operand, Function):
        raise TypeError(f"expected a Function or a Variable, found {type(operand).__name__}")
    return operand


class Evaluator:
    """Computes a metric with the parameters as they are at each call. Dropout drops nothing."""

    def __init__(self, eval_function: Function | Variable | None, progress_writers: Writers = None) -> None:
        self._metric = None if eval_function is None else as_function(eval_function)
        self._evaluator = None if self._metric is None else native.Evaluator(self._metric.output._handle)
        self._inputs = [] if self._metric is None else list(self._metric.arguments)
        writers = progress_writers if isinstance(progress_writers, Iterable) else [progress_writers]
        self._writers = [writer for writer in writers if writer is not None]
        if not all(isinstance(writer, ProgressWriter) for writer in self._writers):
            raise TypeError("progress_writers takes objects such as a ProgressPrinter")
        self._tested = 0.0  # since the last summary
        self._node_times = native.Profile(0)

    @property
    def evaluation_function(self) -> Function | None:
        return self._metric

    def test_minibatch(
        self, arguments: Any, device: DeviceDescriptor | None = None, distributed: bool = False
    ) -> float:
        """The metric's mean over the samples. With `distributed` that is over all workers, and each must call it."""
        total, samples = self._test(arguments, device, distributed)
        if samples == 0:
            raise ValueError("the minibatch is empty")
        return total / samples

    def summarize_test_progress(self) -> None:
        """Has the progress writers sum up the minibatches since the last summary."""
        total, self._tested = self._tested, 0.0
        for writer in self._writers:
            writer._summarize_tests(total)

    def print_node_timing(self) -> None:
        """Prints, and forgets, what has been timed while debugging.set_node_timing() was on."""
        print(self._node_times.table(), end="")
        self._node_times = native.Profile(0)

    def _test(self, arguments: Any, device: DeviceDescriptor | None, distributed: bool) -> tuple[float, int]:
        if self._evaluator is None:
            raise ValueError("there is no evaluation function to test with")
        total, samples = self._evaluator.test(
            self._paired(arguments)[0],
            (device or use_default_device())._name,
            bool(distributed),
            _timing.profiles(self._node_times),
        )
        self._tested += total
        for writer in self._writers if samples > 0 else ():
            writer._count_test(samples, self._tested)
        return total, samples

    def _paired(self, arguments: Any) -> tuple[list[tuple[_native.Variable, Any]], bool | None]:
        """Each input that is given, with its data; and if that is a source's, whether a sweep ends."""
        data, begins = arguments if isinstance(arguments, tuple) else (arguments, None)
        pairs, ends_sweep = [], None
        for variable, part in _feeding.by_variable(self._inputs, data).items():
            if isinstance(part, MinibatchData):
                ends_sweep = ends_sweep or part.sweep_end
            is_ready = isinstance(part, MinibatchData) and begins is None
            pairs.append((variable._handle, part._batch if is_ready else _batches.to_batch(variable, part, begins)))
        return pairs, ends_sweep
