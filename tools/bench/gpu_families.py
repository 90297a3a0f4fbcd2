"""Models of several families on a GPU in FP16, beside eager and compiled PyTorch, each replayed as a CUDA graph.

PYTHONPATH=build/python python3 tools/bench/gpu_families.py FOLDER [--only REGEX] [--eager]

It needs PyTorch, torchvision, transformers and onnxscript. Weights are seeded, and data stays on the card. Each row has
a process of its own: all prepare side by side, and are then timed in turn. The exports are kept in FOLDER.
"""

import argparse
import multiprocessing
import re
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cntk.onnxruntime
import numpy as np
import torch
from workloads import median_milliseconds


class FirstResult(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Any) -> Any:
        return self.network(x)[0]


def from_torchvision(name: str, batch: int) -> tuple[Any, Any]:
    import torchvision

    network = torchvision.models.get_model(name)
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = None
    # Without real statistics in batch normalisation, a random network's results fade to nothing.
    network.train()(torch.randn(4, 3, 224, 224))
    return network, torch.randn(batch, 3, 224, 224)


def from_transformers(kind: str, part: str, shape: tuple[int, ...], batch: int, **settings: Any) -> tuple[Any, Any]:
    import transformers

    network = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **settings))
    x = torch.randint(5, 2000, (batch, *shape)) if len(shape) == 1 else torch.randn(batch, *shape)
    return FirstResult(network.get_submodule(part)), x


LLAMA = {"hidden_size": 2048, "intermediate_size": 8192, "num_attention_heads": 32, "num_key_value_heads": 8}
MODELS: dict[str, tuple[Callable[[int], tuple[Any, Any]], tuple[int, int]]] = {
    **{
        name: (partial(from_torchvision, name), (1, 64))
        for name in ("regnet_y_800mf", "efficientnet_b0", "convnext_tiny", "swin_t")
    },
    "vit": (partial(from_transformers, "vit", "", (3, 224, 224), num_hidden_layers=6), (1, 32)),
    "t5": (partial(from_transformers, "t5", "encoder", (512,), vocab_size=2000, use_cache=False), (1, 16)),
    "whisper": (partial(from_transformers, "whisper", "encoder", (80, 3000)), (1, 8)),
    "llama": (
        partial(
            from_transformers, "llama", "", (1024,), vocab_size=2000, num_hidden_layers=4, use_cache=False, **LLAMA
        ),
        (1, 4),
    ),
}

# Recordings and bindings hold only addresses.
ON_THE_CARD: list[Any] = []


def recorded(forward: Any, x: Any) -> Callable[[], None]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            forward(x)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        forward(x)

    def replay() -> None:
        graph.replay()
        torch.cuda.synchronize()

    return replay


def prepare(name: str, batch: int, options: argparse.Namespace) -> tuple[list[Callable[[], None]], str]:
    """Our call and the peers', and what is known before timing."""
    torch.manual_seed(0)
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    network, x = MODELS[name][0](batch)
    path = options.folder / f"{name}-{batch}.onnx"
    torch.onnx.export(network.eval(), (x,), path, input_names=["x"], output_names=["y"], verbose=False)
    x = x.cuda()
    expected = network.cuda()(x).contiguous()
    found = torch.zeros_like(expected)
    torch.cuda.synchronize()

    session = cntk.onnxruntime.InferenceSession(path, providers=[("CUDAExecutionProvider", {"precision": "fp16"})])
    binding = session.io_binding()
    binding.bind_input("x", "cuda", 0, np.float32 if x.is_floating_point() else np.int64, x.shape, x.data_ptr())
    binding.bind_output("y", "cuda", 0, np.float32, found.shape, found.data_ptr())
    start = time.perf_counter()
    session.run_with_iobinding(binding)
    facts = f"{time.perf_counter() - start:.1f} | {(found - expected).abs().max() / expected.abs().max():.0e}"

    network = network.half().to(memory_format=torch.channels_last)
    half = x.half() if x.is_floating_point() else x
    half = half.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else half
    peers = [network] if options.eager else [network, torch.compile(network, dynamic=False)]
    ON_THE_CARD.extend([x, found, half, peers])
    return [partial(session.run_with_iobinding, binding), *(recorded(peer, half) for peer in peers)], facts


def measure(name: str, batch: int, options: argparse.Namespace, barrier: Any, turn: Any, ratios: Any) -> None:
    try:
        calls, facts = prepare(name, batch, options)
    finally:
        barrier.wait()
    with turn:
        ours, *peers = (median_milliseconds(call, 0.15) for call in calls)
        print(
            f"| {name} | {batch} | {ours:.3f} | {' | '.join(f'{each / ours:.2f}' for each in peers)} | {facts} |",
            flush=True,
        )
        ratios.put(min(peers) / ours)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="")
    parser.add_argument("--eager", action="store_true", help="leave out torch.compile, which takes minutes")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    rows = [
        (name, batch) for name, (_, batches) in MODELS.items() if re.search(options.only, name) for batch in batches
    ]
    context = multiprocessing.get_context("spawn")
    barrier, turn, ratios = context.Barrier(len(rows)), context.Lock(), context.SimpleQueue()
    print(
        f"| model | batch | our ms | eager | {'' if options.eager else 'compiled | '}first call, s | error |",
        flush=True,
    )
    workers = [context.Process(target=measure, args=(*row, options, barrier, turn, ratios)) for row in rows]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    found = [ratios.get() for worker in workers if worker.exitcode == 0]
    print(f"The geometric mean of {len(found)} of {len(rows)} rows is {statistics.geometric_mean(found):.2f}.")


if __name__ == "__main__":
    main()
