"""Times PyTorch in FP16 with channels last, replayed as a CUDA graph: torch_peer.py eager|compiled.

It is slow to start, so it answers each line "WORKLOAD BATCH SECONDS OUTPUTS.npz" of its input with a line of figures.
"""

import json
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from workloads import WORKLOADS, median_milliseconds


def on_card(array: Any) -> Any:
    tensor = torch.from_numpy(np.ascontiguousarray(array)).cuda()
    tensor = tensor.half() if tensor.is_floating_point() else tensor
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor


def recurrent(layer: Any, arrays: list[Any]) -> Callable[[Any], Any]:
    for parameter, array in zip(layer.parameters(), arrays, strict=True):
        parameter.copy_(torch.from_numpy(array))
    layer = layer.cuda().half().eval()
    return lambda x: layer(x)[0]


class TorchOps:
    """Records a network as steps, with its weights on the card. A value is the number of its step; 0 is the input."""

    def __init__(self) -> None:
        self.steps: list[tuple[Callable[..., Any], tuple[int, ...]]] = []
        self.stack: tuple[int, list[Any]] = (-1, [])

    def step(self, function: Callable[..., Any], *operands: int) -> int:
        self.steps.append((function, operands))
        return len(self.steps)

    def with_arrays(self, function: Callable[..., Any], x: int, *arrays: Any) -> int:
        tensors = [on_card(array) for array in arrays]
        return self.step(lambda value: function(value, *tensors), x)

    def run(self, x: Any) -> Any:
        values = [x]
        for function, operands in self.steps:
            values.append(function(*[values[operand] for operand in operands]))
        return values[-1]

    def conv(self, x: int, kernel: Any, stride: int, groups: int) -> tuple[int, Any, int, int]:
        """Waits for its normalisation."""
        return x, kernel, stride, groups

    def batch_norm(self, conv: tuple[int, Any, int, int], scale: Any, bias: Any, mean: Any, variance: Any) -> int:
        """Folded into the convolution, as for deployment."""
        x, kernel, stride, groups = conv
        factor, padding = scale / np.sqrt(variance + 1e-5), kernel.shape[2] // 2
        arrays = kernel * factor[:, None, None, None], bias - mean * factor
        return self.with_arrays(lambda x, w, b: functional.conv2d(x, w, b, stride, padding, 1, groups), x, *arrays)

    def enlarge(self, x: int, kernel: Any) -> int:
        return self.with_arrays(lambda x, w: functional.conv_transpose2d(x, w, stride=2), x, kernel)

    def max_pool(self, x: int, size: int) -> int:
        return self.step(lambda x: functional.max_pool2d(x, size, 2, size % 2), x)

    def join_channels(self, a: int, b: int) -> int:
        return self.step(lambda a, b: torch.cat([a, b], 1), a, b)

    def relu(self, x: int) -> int:
        return self.step(functional.relu, x)

    def relu6(self, x: int) -> int:
        return self.step(functional.relu6, x)

    def gelu(self, x: int) -> int:
        return self.step(functional.gelu, x)

    def add(self, a: int, b: int) -> int:
        return self.step(torch.add, a, b)

    def shift(self, x: int, amounts: Any) -> int:
        return self.with_arrays(torch.add, x, amounts)

    def global_mean(self, x: int) -> int:
        return self.step(lambda x: x.mean((2, 3)), x)

    def dense(self, x: int, matrix: Any, bias: Any) -> int:
        return self.with_arrays(functional.linear, x, matrix.T, bias)

    def embed(self, words: int, table: Any) -> int:
        return self.with_arrays(functional.embedding, words, table)

    def layer_norm(self, x: int, scale: Any, bias: Any) -> int:
        return self.with_arrays(lambda x, s, b: functional.layer_norm(x, s.shape, s, b), x, scale, bias)

    def attention(self, queries: int, keys: int, values: int, heads: int, width: int) -> int:
        def attend(*operands: Any) -> Any:
            split = [x.unflatten(2, (heads, width)).transpose(1, 2) for x in operands]
            return functional.scaled_dot_product_attention(*split).transpose(1, 2).flatten(2)

        return self.step(attend, queries, keys, values)

    def time_first(self, x: int) -> int:
        return self.step(lambda x: x.transpose(0, 1), x)

    batch_first = time_first

    def lstm(self, x: int, directions: list[list[Any]]) -> int:
        layer = torch.nn.LSTM(directions[0][0].shape[1], directions[0][1].shape[1], bidirectional=len(directions) == 2)
        return self.step(recurrent(layer, [array for arrays in directions for array in (*arrays, 0 * arrays[2])]), x)

    def stacked(self, x: int, make: Callable[..., Any], arrays: list[Any]) -> int:
        """Layers that follow each other become one module, so that cuDNN can overlap them."""
        last, layers = self.stack
        if last == x:
            (x,) = self.steps.pop()[1]
        layers = [*layers, arrays] if last == len(self.steps) + 1 else [arrays]
        module = make(layers[0][0].shape[1], num_layers=len(layers))
        self.stack = self.step(recurrent(module, [array for layer in layers for array in layer]), x), layers
        return self.stack[0]

    def gru(self, x: int, inputs: Any, states: Any, bias: Any) -> int:
        return self.stacked(x, partial(torch.nn.GRU, hidden_size=states.shape[1]), [inputs, states, bias, 0 * bias])

    def projected_lstm(self, x: int, inputs: Any, states: Any, bias: Any, projection: Any, peepholes: None) -> int:
        make = partial(torch.nn.LSTM, hidden_size=projection.shape[1], proj_size=projection.shape[0])
        return self.stacked(x, make, [inputs, states, bias, 0 * bias, projection])


def measure(mode: str, name: str, batch: str, seconds: str, outputs: str) -> None:
    ops, x, graph = TorchOps(), on_card(WORKLOADS[name].inputs(int(batch))), torch.cuda.CUDAGraph()
    WORKLOADS[name].build(ops, 0)
    forward = torch.compile(ops.run, dynamic=False) if mode == "compiled" else ops.run
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            forward(x)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        result = forward(x)

    def replay() -> None:
        graph.replay()
        torch.cuda.synchronize()

    milliseconds = median_milliseconds(replay, float(seconds))
    np.savez(outputs, result=result.float().cpu().numpy())
    print(json.dumps({"device": f"{mode} PyTorch {torch.__version__}", "median_ms": milliseconds}), flush=True)


def main() -> None:
    torch.backends.cudnn.benchmark = True
    torch.set_grad_enabled(False)
    for line in sys.stdin:
        measure(sys.argv[1], *line.strip().split(maxsplit=3))
        torch.compiler.reset()
        torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
