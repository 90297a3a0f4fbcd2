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
import timeit
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from cpu_peer import peak_megabytes
from onnx import TensorProto, helper, numpy_helper

WORDS, WIDTH, HIDDEN, LAYERS, HEADS, KEY_HEADS, HEAD, LONGEST, BLOCK = 49152, 576, 1536, 30, 9, 3, 64, 2048, 32
CACHES = [f"{layer}.{kind}" for layer in range(LAYERS) for kind in ("key", "value")]
LOADED: dict[str, Any] = {}


class Decoder:
    def __init__(self, bits: int, accuracy_level: int) -> None:
        self.bits, self.accuracy_level = bits, accuracy_level
        self.random = np.random.default_rng(0)
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.weight_bytes = 0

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
        self.weight_bytes += codes.nbytes + 4 * scales.size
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


def load(module: str, path: Path, threads: int) -> None:
    """In a process of its own, whose memory is then that of one runtime."""
    runtime = importlib.import_module(module)
    settings = runtime.SessionOptions()
    settings.intra_op_num_threads = threads
    LOADED["before"] = peak_megabytes()
    LOADED["session"] = runtime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])


def measure(prompt: Any, count: int) -> tuple[float, float, list[int], float]:
    """What generate() gives, and the peak megabytes."""
    return *generate(LOADED["session"], prompt, count), peak_megabytes() - LOADED["before"]


def bandwidth(size: int, threads: int) -> float:
    """The most bytes a second at which the threads read so much memory over and over."""
    passes = 8
    parts = [np.ones(size // threads // 4, np.int32) for _ in range(threads)]
    with ThreadPoolExecutor(threads) as pool:
        times = timeit.repeat(lambda: list(pool.map(lambda x: [x.max() for _ in range(passes)], parts)), number=1)
    return size * passes / min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("bits", 4), ("threads", 2), ("batch", 1), ("prompt", 64), ("tokens", 32), ("rounds", 3)):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    prompt = np.random.default_rng(1).integers(0, WORDS, (options.batch, options.prompt))
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        workers = {}
        for level in 0, 4:
            decoder = Decoder(options.bits, level)
            onnx.save(decoder.model(), path := Path(folder, f"{level}.onnx"))
            for module in "onnxruntime", "cntk.onnxruntime":
                worker = ProcessPoolExecutor(1, get_context("spawn"), load, (module, path, options.threads))
                workers[f"{module}, accuracy level {level}"] = stack.enter_context(worker)
        rounds = [
            [worker.submit(measure, prompt, options.tokens).result() for worker in workers.values()]
            for _ in range(options.rounds)
        ]
    print("| runtime | prompt, ms | token, ms | weights, GB/s | peak MB | tokens equal to the first row's |")
    print("|---|" + "--:|" * 5)
    for name, results in zip(workers, zip(*rounds, strict=True), strict=True):
        first, each, tokens, megabytes = zip(*results, strict=True)
        equal = int(np.equal(tokens[0], rounds[0][0][2]).sum())
        rate = decoder.weight_bytes / min(each) / 1e6
        print(f"| {name} | {min(first):.1f} | {min(each):.2f} | {rate:.1f} | {max(megabytes):.0f} | {equal} |")
    rate = bandwidth(decoder.weight_bytes, options.threads) / 1e9
    print(f"\nThe threads can read the weights' {decoder.weight_bytes / 1e6:.0f} MB at {rate:.1f} GB/s.")


if __name__ == "__main__":
    main()
