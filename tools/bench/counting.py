"""Counts the multiply-adds in a workload's products, as its definition has them, whatever a runtime saves."""

import math
from functools import cache
from typing import Any

from workloads import Workload

Shape = tuple[int, ...]


class CountingOps:
    """A value is the shape of one sample: [channels, height, width], or [frames, width]."""

    def __init__(self) -> None:
        self.total = 0

    def __getattr__(self, name: str) -> Any:
        """The other operations multiply no matrices, and keep the shape."""
        return lambda x, *_: x

    def conv(self, x: Shape, kernel: Any, stride: int, groups: int) -> Shape:
        side = -(-x[1] // stride)
        self.total += side * side * kernel.size
        return len(kernel), side, side

    def enlarge(self, x: Shape, kernel: Any) -> Shape:
        self.total += x[1] * x[2] * kernel.size
        return kernel.shape[1], 2 * x[1], 2 * x[2]

    def max_pool(self, x: Shape, size: int) -> Shape:
        return x[0], x[1] // 2, x[2] // 2

    def global_mean(self, x: Shape) -> Shape:
        return x[:1]

    def embed(self, words: Shape, table: Any) -> Shape:
        return *words, table.shape[1]

    def dense(self, x: Shape, *arrays: Any) -> Shape:
        """Only the frames of the result matter."""
        self.total += math.prod(x[:-1]) * sum(array.size for array in arrays if array.ndim == 2)
        return x

    gru = dense

    def lstm(self, x: Shape, directions: list[list[Any]]) -> Shape:
        return self.dense(x, *(array for arrays in directions for array in arrays))

    def projected_lstm(self, x: Shape, *arrays: Any) -> Shape:
        return self.dense(x, *arrays[:-1])

    def attention(self, queries: Shape, keys: Shape, values: Shape, heads: int, width: int) -> Shape:
        self.total += 2 * queries[0] * keys[0] * heads * width
        return queries


@cache
def multiply_adds(workload: Workload) -> int:
    """Of one sample."""
    ops = CountingOps()
    workload.build(ops, workload.sample)
    return ops.total
