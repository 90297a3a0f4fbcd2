"""Times eager PyTorch in FP16 with channels last, replayed as a CUDA graph."""

from typing import Any

import torch
from torch.nn import functional
from workloads import Workload, median_milliseconds


class TorchOps:
    """The first pass puts each layer's weights on the card; later passes reuse them."""

    relu = staticmethod(functional.relu)
    add = staticmethod(torch.add)

    def __init__(self) -> None:
        self.kept: list[Any] = []
        self.position = 0

    def keep(self, make: Any) -> Any:
        if self.position == len(self.kept):
            self.kept.append(make())
        self.position += 1
        return self.kept[self.position - 1]

    def tensor(self, array: Any) -> Any:
        return self.keep(lambda: on_card(array))

    def conv(self, x: Any, kernel: Any, stride: int) -> Any:
        return functional.conv2d(x, self.tensor(kernel), stride=stride, padding=kernel.shape[2] // 2)

    def batch_norm(self, x: Any, scale: Any, bias: Any, mean: Any, variance: Any) -> Any:
        return functional.batch_norm(x, *map(self.tensor, (mean, variance, scale, bias)))

    def global_mean(self, x: Any) -> Any:
        return x.mean((2, 3))

    def dense(self, x: Any, matrix: Any, bias: Any) -> Any:
        return functional.linear(x, self.tensor(matrix.T.copy()), self.tensor(bias))

    def embed(self, words: Any, table: Any) -> Any:
        return functional.embedding(words, self.tensor(table))

    def lstm(self, x: Any, directions: list[list[Any]]) -> Any:
        def make() -> Any:
            layer = torch.nn.LSTM(
                x.shape[2], directions[0][1].shape[1], batch_first=True, bidirectional=len(directions) == 2
            )
            arrays = [array for inputs, states, bias in directions for array in (inputs, states, bias, 0 * bias)]
            for parameter, array in zip(layer.parameters(), arrays, strict=True):
                parameter.copy_(torch.from_numpy(array))
            return layer.cuda().half().eval()

        return self.keep(make)(x)[0]


def on_card(array: Any) -> Any:
    tensor = torch.from_numpy(array).cuda()
    tensor = tensor.half() if tensor.is_floating_point() else tensor
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor


def run(workload: Workload, inputs: Any, seconds: float) -> tuple[str, Any, float]:
    torch.backends.cudnn.benchmark = True
    ops, x, graph = TorchOps(), on_card(inputs), torch.cuda.CUDAGraph()

    def forward() -> Any:
        ops.position = 0
        return workload.build(ops, x)

    def replay() -> None:
        graph.replay()
        torch.cuda.synchronize()

    with torch.no_grad():
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(3):
                forward()
        torch.cuda.synchronize()
        with torch.cuda.graph(graph):
            result = forward()
    milliseconds = median_milliseconds(replay, seconds)
    return f"PyTorch {torch.__version__}", result.float().cpu().numpy(), milliseconds
