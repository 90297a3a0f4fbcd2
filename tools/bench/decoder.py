"""The time of a token of a Llama-like decoder, through Python, each token being read by the host.

PYTHONPATH=build/python .deps/python/bin/python tools/bench/decoder.py

On a CPU the peer is ONNX Runtime at each accuracy level, with presents fed back as pasts. With --gpu it is PyTorch,
compiled, with a fixed cache, and replayed as a CUDA graph.
"""

import argparse
import importlib
import statistics
import tempfile
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait
from contextlib import ExitStack
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
from cpu_peer import peak_megabytes
from decoder_model import HEAD, SIZES, Builder

LOADED: dict[str, Any] = {}
# Takes [sequences, tokens], and gives the next token of each, as [sequences, 1].
Step = Callable[[Any], Any]


def feeding_back(session: Any) -> Step:
    ports = session.get_inputs()[2:]
    names, dtype = [port.name for port in ports], np.float16 if "16" in ports[0].type else np.float32
    pasts: list[Any] = []

    def step(tokens: Any) -> Any:
        given = pasts or [np.zeros((len(tokens), port.shape[1], 0, HEAD), dtype) for port in ports]
        mask = np.ones((len(tokens), given[0].shape[2] + tokens.shape[1]), np.int64)
        best, *pasts[:] = session.run(None, dict(zip(names, given, strict=True), input_ids=tokens, attention_mask=mask))
        return best[:, -1:]

    return step


def streaming(decoder: Any) -> Step:
    states: list[Any] = []

    def step(tokens: Any) -> Any:
        states[:] = states or [decoder.new_state() for _ in tokens]
        return np.array(decoder.run({"input_ids": tokens}, states)["best"])[:, -1:]

    return step


def generate(step: Step, tokens: Any, count: int) -> tuple[float, float, float, list[int]]:
    """Milliseconds for the prompt, and for the median and the mean token; and the first sequence's greedy tokens."""
    found, times = [], []
    for _ in range(count):
        start = time.perf_counter()
        tokens = step(tokens)
        times.append((time.perf_counter() - start) * 1000)
        found.append(int(tokens[0, 0]))
    return times[0], statistics.median(times[1:]), statistics.mean(times[1:]), found


def load(way: str, module: str, path: Path, options: argparse.Namespace) -> None:
    """In a process of its own, whose memory is then that of one runtime."""
    runtime = importlib.import_module(module)
    LOADED["before"] = peak_megabytes()
    if way == "compiled":
        LOADED["begin"] = runtime.TorchDecoder(SIZES[options.size], options.prompt + options.tokens).begin
    elif way == "states":
        device, precision = ("gpu", "fp16") if options.gpu else ("cpu", "fp32")
        LOADED["begin"] = partial(streaming, runtime.Decoder(path, device, precision, options.threads))
    else:
        settings = runtime.SessionOptions()
        settings.intra_op_num_threads = options.threads
        provider = ("CUDAExecutionProvider", {"precision": "fp16"}) if options.gpu else "CPUExecutionProvider"
        LOADED["begin"] = partial(feeding_back, runtime.InferenceSession(path, settings, providers=[provider]))


def measure(prompt: Any, count: int) -> tuple[float, float, float, list[int], float]:
    """What generate() gives, and the peak megabytes."""
    return *generate(LOADED["begin"](), prompt, count), peak_megabytes() - LOADED["before"]


def bandwidth(size: int, threads: int) -> float:
    """The most bytes a second at which the threads read so much memory over and over."""
    passes = 8
    parts = [np.ones(size // threads // 4, np.int32) for _ in range(threads)]
    with ThreadPoolExecutor(threads) as pool:
        times = timeit.repeat(lambda: list(pool.map(lambda x: [x.max() for _ in range(passes)], parts)), number=1)
    return size * passes / min(times)


def start_workers(options: argparse.Namespace, stack: ExitStack) -> dict[str, ProcessPoolExecutor]:
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    ways = [] if options.gpu else [("fed back", "onnxruntime")]
    ways += [("compiled", "torch_decoder")] if options.gpu and options.bits == 16 else []
    ways += [("fed back", "cntk.onnxruntime"), ("states", "cntk.streaming")]
    workers = {}
    for level in (0,) if options.gpu or options.bits > 8 else (0, 4):
        path = Builder(SIZES[options.size], options.bits, level).save(Path(folder, f"{level}.onnx"))
        for way, module in ways:
            worker = ProcessPoolExecutor(1, get_context("spawn"), load, (way, module, path, options))
            workers[f"{module}, {way}, accuracy level {level}"] = stack.enter_context(worker)
    return workers


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--size", choices=SIZES, default="135M")
    parser.add_argument("--bits", type=int, choices=(4, 8, 16, 32), default=4)
    parser.add_argument("--batch", type=int, nargs="+", default=[1])
    for name, default in (("threads", 2), ("prompt", 64), ("tokens", 64), ("rounds", 3)):
        parser.add_argument(f"--{name}", type=int, default=default)
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    sizes = SIZES[options.size]
    # A block of 32 has a scale of 32 bits.
    weight_bytes = sizes.weights_read() * (options.bits + (options.bits <= 8)) // 8
    prompts = [np.random.default_rng(1).integers(0, sizes.words, (batch, options.prompt)) for batch in options.batch]
    with ExitStack() as stack:
        workers = start_workers(options, stack)
        wait([worker.submit(measure, prompt, 3) for worker in workers.values() for prompt in prompts])
        print("| runtime | sequences | prompt, ms | median token, ms | mean | weights, GB/s | peak MB | equal tokens |")
        print("|---|" + "--:|" * 7)
        for prompt in prompts:
            rounds = [
                [worker.submit(measure, prompt, options.tokens).result() for worker in workers.values()]
                for _ in range(options.rounds)
            ]
            for name, results in zip(workers, zip(*rounds, strict=True), strict=True):
                first, median, mean, tokens, megabytes = zip(*results, strict=True)
                times = (
                    f"{min(first):.1f} | {min(median):.3f} | {min(mean):.3f} | {weight_bytes / min(median) / 1e6:.1f}"
                )
                equal = np.equal(tokens[0], rounds[0][0][3]).sum()
                print(f"| {name} | {len(prompt)} | {times} | {max(megabytes):.0f} | {equal} |", flush=True)
    if not options.gpu:
        rate = bandwidth(weight_bytes, options.threads) / 1e9
        print(f"\nThe threads can read the weights' {weight_bytes / 1e6:.0f} MB at {rate:.1f} GB/s.")


if __name__ == "__main__":
    main()
