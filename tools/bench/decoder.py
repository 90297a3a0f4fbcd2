"""The time of a token of a Llama-like decoder, through Python, beside ONNX Runtime at each accuracy level.

PYTHONPATH=build/python .deps/python/bin/python tools/bench/decoder.py

The weights are seeded, and the sizes SmolLM2-135M's. The graph is spelled as ONNX Runtime's model builder does, and
the presents are fed back as pasts.
"""

import argparse
import importlib
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WORDS, WIDTH, HIDDEN, LAYERS, HEADS, KEY_HEADS, HEAD, LONGEST, BLOCK = 49152, 576, 1536, 30, 9, 3, 64, 2048, 32
CACHES = [f"{layer}.{kind}" for layer in range(LAYERS) for kind in ("key", "value")]


class Decoder:
    def __init__(self, bits: int, accuracy_level: int) -> None:
        self.bits, self.accuracy_level = bits, accuracy_level
        self.random = np.random.default_rng(0)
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
        codes = self.random.integers(0, 256, (outputs, inputs // BLOCK, BLOCK * self.bits // 8), np.uint8)
        scales = self.random.uniform(-4, 4, outputs * inputs // BLOCK) / 2**self.bits / np.sqrt(inputs)
        sizes = {"K": inputs, "N": outputs, "bits": self.bits, "block_size": BLOCK}
        level = {"accuracy_level": self.accuracy_level, "domain": "com.microsoft"}
        return self.node("MatMulNBits", x, codes, scales.astype(np.float32), **sizes, **level)

    def normalized(self, x: str) -> str:
        return self.node("SimplifiedLayerNormalization", x, np.ones(WIDTH, np.float32), epsilon=1e-5)

    def model(self) -> onnx.ModelProto:
        angles = np.outer(np.arange(LONGEST), 1e5 ** -np.linspace(0, 1, HEAD // 2, endpoint=False)).astype(np.float32)
        rotation = self.constant(np.cos(angles)), self.constant(np.sin(angles))
        count = self.node("ReduceSum", "mask", np.array([1]), keepdims=0)
        total = self.node("Gather", self.node("Shape", "mask"), np.array(1))
        lengths = [
            self.node("Cast", each, to=TensorProto.INT32) for each in (self.node("Sub", count, np.array(1)), total)
        ]
        x = self.node("Gather", self.random.standard_normal((WORDS, WIDTH), np.float32), "words")
        for layer in range(LAYERS):
            y = self.normalized(x)
            y = self.node(
                "GroupQueryAttention",
                *(self.dense(y, WIDTH, heads * HEAD) for heads in (HEADS, KEY_HEADS, KEY_HEADS)),
                *(f"past.{layer}.key", f"past.{layer}.value", *lengths, *rotation),
                outputs=[f"mixed{layer}", f"present.{layer}.key", f"present.{layer}.value"],
                num_heads=HEADS,
                kv_num_heads=KEY_HEADS,
                do_rotary=1,
                domain="com.microsoft",
            )
            x = self.node("Add", x, self.dense(y, WIDTH, WIDTH))
            y = self.normalized(x)
            gate, up = self.dense(y, WIDTH, HIDDEN), self.dense(y, WIDTH, HIDDEN)
            y = self.node("Mul", self.node("Mul", gate, self.node("Sigmoid", gate)), up)
            x = self.node("Add", x, self.dense(y, HIDDEN, WIDTH))
        logits = self.dense(self.normalized(x), WIDTH, WORDS)

        port, real = helper.make_tensor_value_info, TensorProto.FLOAT
        inputs = [port(name, TensorProto.INT64, ["batch", size]) for name, size in (("words", "new"), ("mask", "all"))]
        inputs += [port(f"past.{name}", real, ["batch", KEY_HEADS, "past", HEAD]) for name in CACHES]
        outputs = [port(logits, real, ["batch", "new", WORDS])]
        outputs += [port(f"present.{name}", real, ["batch", KEY_HEADS, "all", HEAD]) for name in CACHES]
        opsets = [helper.make_opsetid("", 14), helper.make_opsetid("com.microsoft", 1)]
        graph = helper.make_graph(self.nodes, "decoder", inputs, outputs, self.constants)
        return helper.make_model(graph, ir_version=10, opset_imports=opsets)


def generate(session: Any, prompt: Any, count: int) -> tuple[float, float, list[int]]:
    """Milliseconds for the prompt and for the median token, and the first sequence's greedy tokens."""
    words, tokens, times = prompt, [], []
    pasts = [np.zeros((len(prompt), KEY_HEADS, 0, HEAD), np.float32) for _ in CACHES]
    for _ in range(count):
        start = time.perf_counter()
        feeds = {f"past.{name}": past for name, past in zip(CACHES, pasts, strict=True)}
        mask = np.ones((len(prompt), pasts[0].shape[2] + words.shape[1]), np.int64)
        logits, *pasts = session.run(None, {"words": words, "mask": mask, **feeds})
        words = logits[:, -1:].argmax(-1)
        times.append((time.perf_counter() - start) * 1000)
        tokens.append(int(words[0, 0]))
    return times[0], statistics.median(times[1:]), tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("bits", 4), ("threads", 2), ("batch", 1), ("prompt", 64), ("tokens", 64)):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    prompt = np.random.default_rng(1).integers(0, WORDS, (options.batch, options.prompt))
    exact: list[int] = []
    print("| runtime | prompt, ms | token, ms | tokens equal to the first row's |\n|---|--:|--:|--:|")
    for module, level in (("onnxruntime", 0), ("onnxruntime", 4), ("cntk.onnxruntime", 0)):
        runtime = importlib.import_module(module)
        settings = runtime.SessionOptions()
        settings.intra_op_num_threads = options.threads
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "decoder.onnx")
            onnx.save(Decoder(options.bits, level).model(), path)
            session = runtime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
            first, each, tokens = zip(*(generate(session, prompt, options.tokens) for _ in range(2)), strict=True)
        exact = exact or tokens[0]
        equal = int(np.equal(tokens[0], exact).sum())
        print(f"| {module}, accuracy level {level} | {min(first):.1f} | {min(each):.2f} | {equal} of {len(exact)} |")


if __name__ == "__main__":
    main()
