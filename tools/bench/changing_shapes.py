"""Calls whose shapes are new, beside the same calls when each is repeated, through Python and in FP16 on a GPU.

PYTHONPATH=build/python python3 tools/bench/changing_shapes.py [bert resnet50 tagger]

The tagger's ragged batches are compared with equal lengths of the same total. Each run starts with no compiled kernels.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import cntk
import cntk.onnxruntime
import numpy as np
from onnx import helper
from onnx_model import OnnxOps
from workloads import EMBEDDING, HIDDEN, LENGTH, TAGS, WORDS, WORKLOADS

RANDOM = np.random.default_rng(0)
Call = Callable[[], Any]


class AnyLength(OnnxOps):
    def shift(self, a: str, b: Any) -> str:
        """The first of the position embeddings."""
        length = self.node("Slice", self.node("Shape", a), np.array([1]), np.array([2]))
        return self.add(a, self.node("Slice", np.tile(b, (4, 1)), np.array([0]), length))


def onnx_calls(name: str, axes: list[Any], inputs: list[Any], gpu: bool) -> list[tuple[Call, Call]]:
    ops = AnyLength(WORKLOADS[name].kind == "words")
    result = WORKLOADS[name].build(ops, "x")
    if name == "bert":
        result = ops.node("ReduceMean", result, axes=[1], keepdims=0)
    x = helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(inputs[0].dtype), axes)
    graph = helper.make_graph(ops.nodes, name, [x], [helper.make_empty_tensor_value_info(result)], ops.constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    provider: Any = ("CUDAExecutionProvider", {"precision": "fp16"}) if gpu else "CPUExecutionProvider"
    session = cntk.onnxruntime.InferenceSession(model.SerializeToString(), providers=[provider])
    calls: list[Any] = [lambda x=x: session.run(None, {"x": x}) for x in inputs]
    return [(call, call) for call in calls]


def bert(count: int, gpu: bool) -> list[tuple[Call, Call]]:
    texts = [RANDOM.integers(0, WORDS, (RANDOM.integers(1, 5), RANDOM.integers(8, 257))) for _ in range(count)]
    return onnx_calls("bert", ["batch", "length"], texts, gpu)


def resnet50(count: int, gpu: bool) -> list[tuple[Call, Call]]:
    photos = [RANDOM.random((1, 3, *RANDOM.integers(200, 641, 2)), np.float32) for _ in range(count)]
    return onnx_calls("resnet50", ["batch", 3, "height", "width"], photos, gpu)


def tagger(count: int, gpu: bool, batch: int = 64) -> list[tuple[Call, Call]]:
    device, layers = cntk.device.gpu(0) if gpu else cntk.device.cpu(), cntk.layers
    words = cntk.sequence.input_variable(WORDS, is_sparse=True)
    model = layers.Sequential(
        [layers.Embedding(EMBEDDING), layers.Recurrence(layers.LSTM(HIDDEN)), layers.Dense(TAGS)]
    )(words)

    def call(lengths: Any) -> Call:
        value = cntk.Value.one_hot([RANDOM.integers(0, WORDS, each).tolist() for each in lengths], WORDS)
        return lambda: model.eval({words: value}, device=device, as_numpy=False)

    ragged = [1 + RANDOM.poisson(LENGTH - 1, batch) for _ in range(count)]
    return [(call(each), call((each.sum() + np.arange(batch)) // batch)) for each in ragged]


def milliseconds(call: Call) -> float:
    start = time.perf_counter()
    call()
    return (time.perf_counter() - start) * 1000


def main() -> None:
    traffic: dict[str, Callable[[int, bool], list[tuple[Call, Call]]]] = {
        "bert": bert,
        "resnet50": resnet50,
        "tagger": tagger,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=traffic)
    parser.add_argument("--calls", type=int, default=200)
    parser.add_argument("--cpu", action="store_true")
    options = parser.parse_args()
    print("| traffic | first call, s | new, mean ms | repeated | ratio | median ratio | worst | over 5 |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for name in options.names:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["CNTK_CACHE"] = folder
            calls = traffic[name](options.calls + 1, not options.cpu)
            first, *new = (milliseconds(call) for call, _ in calls)
            repeated = [statistics.median([milliseconds(call) for _ in range(14)][-5:]) for _, call in calls[1:]]
        ratios = np.divide(new, repeated)
        means = f"{np.mean(new):.3f} | {np.mean(repeated):.3f} | {sum(new) / sum(repeated):.2f}"
        spread = f"{np.median(ratios):.2f} | {ratios.max():.1f} | {(ratios > 5).sum()}"
        print(f"| {name} | {first / 1000:.2f} | {means} | {spread} |", flush=True)


if __name__ == "__main__":
    main()
