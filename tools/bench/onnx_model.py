"""Writes a workload as ONNX, spelled as exporters do."""

from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from workloads import Workload


def real(number: float) -> Any:
    return np.array(number, np.float32)


class OnnxOps:
    def __init__(self, reads_words: bool) -> None:
        self.reads_words = reads_words
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.count = 0

    def node(self, operation: str, *operands: Any, **attributes: Any) -> str:
        names = []
        for operand in operands:
            if not isinstance(operand, str):
                self.constants.append(numpy_helper.from_array(operand, f"constant{len(self.constants)}"))
            names.append(operand if isinstance(operand, str) else self.constants[-1].name)
        self.count += 1
        result = f"{operation}{self.count}"
        self.nodes.append(helper.make_node(operation, names, [result], **attributes))
        return result

    def conv(self, x: str, kernel: Any, stride: int, groups: int) -> str:
        return self.node("Conv", x, kernel, strides=[stride] * 2, pads=[kernel.shape[2] // 2] * 4, group=groups)

    def enlarge(self, x: str, kernel: Any) -> str:
        return self.node("ConvTranspose", x, kernel, strides=[2, 2])

    def max_pool(self, x: str, size: int) -> str:
        return self.node("MaxPool", x, kernel_shape=[size] * 2, strides=[2, 2], pads=[size % 2] * 4)

    def join_channels(self, a: str, b: str) -> str:
        return self.node("Concat", a, b, axis=1)

    def batch_norm(self, x: str, *statistics: Any) -> str:
        return self.node("BatchNormalization", x, *statistics)

    def relu(self, x: str) -> str:
        return self.node("Relu", x)

    def relu6(self, x: str) -> str:
        return self.node("Clip", x, real(0), real(6))

    def gelu(self, x: str) -> str:
        gate = self.node("Add", self.node("Erf", self.node("Div", x, real(np.sqrt(2)))), real(1))
        return self.node("Mul", self.node("Mul", x, gate), real(0.5))

    def add(self, a: str, b: Any) -> str:
        return self.node("Add", a, b)

    shift = add

    def layer_norm(self, x: str, scale: Any, bias: Any) -> str:
        return self.node("LayerNormalization", x, scale, bias)

    def attention(self, queries: str, keys: str, values: str, heads: int, width: int) -> str:
        def split(x: str, order: list[int]) -> str:
            return self.node("Transpose", self.node("Reshape", x, np.array([0, 0, heads, width])), perm=order)

        scores = self.node("MatMul", split(queries, [0, 2, 1, 3]), split(keys, [0, 2, 3, 1]))
        weights = self.node("Softmax", self.node("Div", scores, real(np.sqrt(width))), axis=-1)
        mixed = self.node("Transpose", self.node("MatMul", weights, split(values, [0, 2, 1, 3])), perm=[0, 2, 1, 3])
        return self.node("Reshape", mixed, np.array([0, 0, heads * width]))

    def global_mean(self, x: str) -> str:
        return self.node("Flatten", self.node("GlobalAveragePool", x))

    def dense(self, x: str, matrix: Any, bias: Any) -> str:
        return self.node("Add", self.node("MatMul", x, matrix), bias)

    def embed(self, words: str, table: Any) -> str:
        return self.node("Gather", table, words)

    def time_first(self, x: str) -> str:
        return self.node("Transpose", x, perm=[1, 0] if self.reads_words else [1, 0, 2])

    def batch_first(self, x: str) -> str:
        return self.node("Transpose", x, perm=[1, 0, 2])

    def lstm(self, x: str, directions: list[list[Any]]) -> str:
        def stacked(part: int) -> Any:
            gates = [np.split(direction[part], 4) for direction in directions]
            return np.stack([np.concatenate([i, o, f, c]) for i, f, c, o in gates])

        bias = np.concatenate([stacked(2), 0 * stacked(2)], 1)
        direction = "forward" if len(directions) == 1 else "bidirectional"
        y = self.node("LSTM", x, stacked(0), stacked(1), bias, hidden_size=stacked(1).shape[2], direction=direction)
        return self.node("Reshape", self.node("Transpose", y, perm=[0, 2, 1, 3]), np.array([0, 0, -1]))

    def gru(self, x: str, *arrays: Any) -> str:
        inputs, states, bias = (np.concatenate([z, r, c])[None] for r, z, c in (np.split(array, 3) for array in arrays))
        bias = np.concatenate([bias, 0 * bias], 1)
        y = self.node("GRU", x, inputs, states, bias, hidden_size=states.shape[2], linear_before_reset=1)
        return self.node("Squeeze", y, np.array([1]))

    def projected_lstm(self, x: str, inputs: Any, states: Any, bias: Any, projection: Any, peepholes: Any) -> str:
        """ONNX's LSTM has no projection, so this is a Scan, with the input's share of the gates computed before it."""
        sums = self.dense(x, inputs.T, bias)
        batch = self.node("Slice", self.node("Shape", x), np.array([1]), np.array([2]))
        zeros = [
            self.node("Expand", np.zeros((1, 1), np.float32), self.node("Concat", batch, np.array([width]), axis=0))
            for width in projection.shape
        ]
        outer, self.nodes = self.nodes, []
        output, cell, given, *parts = (f"{sums}/{name}" for name in ("output", "cell", "given", *"ifco"))
        total = self.add(given, self.node("MatMul", output, states.T))
        self.nodes.append(helper.make_node("Split", [total], parts, axis=1))

        def gate(part: int, peephole: int, memory: str) -> str:
            seen = (
                parts[part]
                if peepholes is None
                else self.add(parts[part], self.node("Mul", memory, peepholes[peephole]))
            )
            return self.node("Sigmoid", seen)

        new_cell = self.add(
            self.node("Mul", gate(1, 1, cell), cell), self.node("Mul", gate(0, 0, cell), self.node("Tanh", parts[2]))
        )
        new_output = self.node(
            "MatMul", self.node("Mul", gate(3, 2, new_cell), self.node("Tanh", new_cell)), projection.T
        )
        ends = [new_output, new_cell, self.node("Identity", new_output)]
        arguments, results = (
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names]
            for names in ([output, cell, given], ends)
        )
        body, self.nodes = helper.make_graph(self.nodes, sums, arguments, results), outer
        y = self.node("Scan", *zeros, sums, body=body, num_scan_inputs=1)
        self.nodes[-1].output[:] = [f"{y}/output", f"{y}/cell", y]
        return y


def write_model(workload: Workload, path: Path) -> None:
    ops = OnnxOps(workload.kind == "words")
    result = workload.build(ops, "x")
    sample = workload.inputs(1)
    x = helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(sample.dtype), ["batch", *sample.shape[1:]])
    graph = helper.make_graph(ops.nodes, path.stem, [x], [helper.make_empty_tensor_value_info(result)], ops.constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    path.write_bytes(model.SerializeToString())
