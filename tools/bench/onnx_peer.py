"""Writes a workload as ONNX, and times ONNX Runtime on it."""

from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper
from workloads import Workload, median_milliseconds


class OnnxOps:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def node(self, operation: str, *operands: Any, **attributes: Any) -> str:
        names = []
        for operand in operands:
            if not isinstance(operand, str):
                self.constants.append(numpy_helper.from_array(operand, f"constant{len(self.constants)}"))
            names.append(operand if isinstance(operand, str) else self.constants[-1].name)
        result = f"{operation}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operation, names, [result], **attributes))
        return result

    def conv(self, x: str, kernel: Any, stride: int) -> str:
        return self.node("Conv", x, kernel, strides=[stride] * 2, pads=[kernel.shape[2] // 2] * 4)

    def batch_norm(self, x: str, *statistics: Any) -> str:
        return self.node("BatchNormalization", x, *statistics)

    def relu(self, x: str) -> str:
        return self.node("Relu", x)

    def add(self, a: str, b: str) -> str:
        return self.node("Add", a, b)

    def global_mean(self, x: str) -> str:
        return self.node("Flatten", self.node("GlobalAveragePool", x))

    def dense(self, x: str, matrix: Any, bias: Any) -> str:
        return self.node("Add", self.node("MatMul", x, matrix), bias)

    def embed(self, words: str, table: Any) -> str:
        return self.node("Gather", table, self.node("Transpose", words))

    def lstm(self, x: str, directions: list[list[Any]]) -> str:
        def stacked(part: int) -> Any:
            gates = [np.split(direction[part], 4) for direction in directions]
            return np.stack([np.concatenate([i, o, f, c]) for i, f, c, o in gates])

        bias = np.concatenate([stacked(2), 0 * stacked(2)], 1)
        direction = "forward" if len(directions) == 1 else "bidirectional"
        y = self.node("LSTM", x, stacked(0), stacked(1), bias, hidden_size=stacked(1).shape[2], direction=direction)
        return self.node("Reshape", self.node("Transpose", y, perm=[2, 0, 1, 3]), np.array([0, 0, -1]))


def write_model(workload: Workload, path: Path) -> None:
    ops = OnnxOps()
    result = workload.build(ops, "x")
    sample = workload.inputs(1)
    x = helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(sample.dtype), ["batch", *sample.shape[1:]])
    graph = helper.make_graph(ops.nodes, path.stem, [x], [helper.make_empty_tensor_value_info(result)], ops.constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    path.write_bytes(model.SerializeToString())


def run(path: Path, inputs: Any, threads: int, seconds: float) -> tuple[str, Any, float]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    milliseconds = median_milliseconds(lambda: session.run(None, {"x": inputs}), seconds)
    return f"ONNX Runtime {onnxruntime.__version__}", session.run(None, {"x": inputs})[0], milliseconds
