"""Llama-like decoders with seeded weights, spelled as ONNX Runtime's model builder does."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

HEAD, LONGEST, BLOCK = 64, 2048, 32


class Sizes(NamedTuple):
    words: int
    width: int
    hidden: int
    layers: int
    heads: int
    key_heads: int

    def caches(self) -> list[str]:
        return [f"{layer}.{kind}" for layer in range(self.layers) for kind in ("key", "value")]

    def weights_read(self) -> int:
        """For each token."""
        attention = 2 * (self.heads + self.key_heads) * HEAD
        return self.width * (self.words + self.layers * (attention + 3 * self.hidden))


# SmolLM2-135M's and Llama 3.2 1B's.
SIZES = {"135M": Sizes(49152, 576, 1536, 30, 9, 3), "1B": Sizes(128256, 2048, 8192, 16, 32, 8)}


class Weights:
    """Pieces of one random sequence, since a billion numbers are slow to draw."""

    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.normal = self.random.standard_normal(10_000_019, np.float32)

    def matrix(self, rows: int, columns: int, deviation: float, dtype: Any) -> Any:
        values = np.roll(self.normal, self.random.integers(len(self.normal)))[: rows * columns]
        return np.resize((values * deviation).astype(dtype), (rows, columns))


def rotary_angles() -> Any:
    return np.outer(np.arange(LONGEST), 1e5 ** -np.linspace(0, 1, HEAD // 2, endpoint=False))


class Builder:
    """Weights of 4 or 8 bits are in blocks. The one result is the most likely next token."""

    def __init__(self, sizes: Sizes, bits: int, accuracy_level: int = 0) -> None:
        self.sizes, self.bits, self.accuracy_level = sizes, bits, accuracy_level
        self.dtype = np.dtype(np.float16 if bits == 16 else np.float32)
        self.weights = Weights()
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def constant(self, array: Any) -> str:
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return str(self.constants[-1].name)

    def node(self, operator: str, *operands: Any, outputs: Any = None, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self.constant(each) for each in operands]
        outputs = outputs or [f"{operator}{len(self.nodes)}"]
        self.nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return str(outputs[0])

    def dense(self, x: str, inputs: int, outputs: int) -> str:
        if self.bits > 8:
            return self.node("MatMul", x, self.weights.matrix(inputs, outputs, inputs**-0.5, self.dtype))
        random = self.weights.random
        codes = random.integers(0, 256, (outputs, inputs // BLOCK, BLOCK * self.bits // 8), np.uint8)
        scales = random.uniform(-4, 4, outputs * inputs // BLOCK) / 2**self.bits / np.sqrt(inputs)
        sizes = {"K": inputs, "N": outputs, "bits": self.bits, "block_size": BLOCK}
        level = {"accuracy_level": self.accuracy_level, "domain": "com.microsoft"}
        return self.node("MatMulNBits", x, codes, scales.astype(self.dtype), **sizes, **level)

    def normalized(self, x: str) -> str:
        return self.node("SimplifiedLayerNormalization", x, np.ones(self.sizes.width, self.dtype), epsilon=1e-5)

    def best_tokens(self) -> str:
        words, width, hidden, layers, heads, key_heads = self.sizes
        rotation = [self.constant(turn(rotary_angles()).astype(self.dtype)) for turn in (np.cos, np.sin)]
        last = self.node("Sub", self.node("ReduceSum", "attention_mask", np.array([1]), keepdims=0), np.array(1))
        total = self.node("Gather", self.node("Shape", "attention_mask"), np.array(1))
        lengths = [self.node("Cast", each, to=TensorProto.INT32) for each in (last, total)]
        x = self.node("Gather", self.weights.matrix(words, width, 1, self.dtype), "input_ids")
        for layer in range(layers):
            y = self.normalized(x)
            y = self.node(
                "GroupQueryAttention",
                *(self.dense(y, width, count * HEAD) for count in (heads, key_heads, key_heads)),
                *(f"past.{layer}.key", f"past.{layer}.value", *lengths, *rotation),
                outputs=[f"mixed{layer}", f"present.{layer}.key", f"present.{layer}.value"],
                num_heads=heads,
                kv_num_heads=key_heads,
                do_rotary=1,
                domain="com.microsoft",
            )
            x = self.node("Add", x, self.dense(y, width, width))
            y = self.normalized(x)
            gate, up = self.dense(y, width, hidden), self.dense(y, width, hidden)
            y = self.node("Mul", self.node("Mul", gate, self.node("Sigmoid", gate)), up)
            x = self.node("Add", x, self.dense(y, hidden, width))
        return self.node("ArgMax", self.dense(self.normalized(x), width, words), axis=-1, keepdims=0, outputs=["best"])

    def save(self, path: Path) -> Path:
        port, real = helper.make_tensor_value_info, helper.np_dtype_to_tensor_dtype(self.dtype)

        def caches(kind: str, length: str) -> list[Any]:
            return [
                port(f"{kind}.{name}", real, ["batch", self.sizes.key_heads, length, HEAD])
                for name in self.sizes.caches()
            ]

        inputs = [
            port(name, TensorProto.INT64, ["batch", size])
            for name, size in (("input_ids", "new"), ("attention_mask", "all"))
        ]
        outputs = [port(self.best_tokens(), TensorProto.INT64, ["batch", "new"]), *caches("present", "all")]
        opsets = [helper.make_opsetid("", 14), helper.make_opsetid("com.microsoft", 1)]
        graph = helper.make_graph(self.nodes, "decoder", inputs + caches("past", "past"), outputs)
        model = helper.make_model(graph, ir_version=10, opset_imports=opsets)
        for constant in self.constants:
            model.graph.initializer.add().CopyFrom(constant)
        onnx.save(model, path, save_as_external_data=True, location=f"{path.name}.data")
        return path
