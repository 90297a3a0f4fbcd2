"""Times a training step from Python beside PyTorch's, on the same network, learner and minibatches.

Each side has a process of its own. They take turns; a time is the best of the rounds. Models
that come through ONNX begin with the same weights, and their first losses must agree.

--mode cpu       float32. PyTorch has channels last and fused learners.
--mode defaults  On a GPU, from NumPy's arrays, reading each loss. Neither side is given an option.
--mode mixed     On a GPU in float16. Minibatches of one size are on the card, and PyTorch's step is compiled and
                 replayed as a CUDA graph. Ragged ones are packed sequences for cuDNN, which are made beforehand.
                 `jpeg` is ResNet-50 fed from files, with a random crop and flip; `even` is the tagger on equal lengths.
"""

import argparse
import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, redirect_stdout
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import torch
from image_files import IMAGES, write_images
from torch_training_peer import replayed
from training_models import MODELS, Workload

# The models of each mode, with the sequences or images of a minibatch.
MODES = {
    "cpu": {"resnet50": 8, "mobilenet": 16, "minilm": 8, "tagger": 32},
    "defaults": {"resnet50": 64, "bert": 32, "tagger": 64},
    "mixed": {"resnet50": 128, "bert": 32, "tagger": 64, "even": 64, "seq2seq": 64, "jpeg": 128},
}
RATE, MOMENTUM = 1e-4, 0.9
#: Takes a step, and returns what gives its loss.
Step = Callable[[], Callable[[], float]]
at_end = ExitStack()


def our_images(cntk: Any, folder: Path, inputs: list[Any], count: int) -> Iterator[Any]:
    io, transforms = cntk.io, importlib.import_module("cntk.io.transforms")
    crop = transforms.crop("randomarea", area_ratio=(0.08, 1.0), aspect_ratio=(0.75, 1.33), jitter_type="uniratio")
    x = io.StreamDef("image", transforms=[crop, transforms.scale(224, 224, 3)])
    streams = io.StreamDefs(x=x, y=io.StreamDef("label", shape=inputs[1].shape[0]))
    source = io.MinibatchSource(io.ImageDeserializer(str(folder / "map.txt"), streams))
    while True:
        yield source.next_minibatch(count, {inputs[0]: source.streams.x, inputs[1]: source.streams.y})


def torch_images(folder: Path, static: list[Any], workers: int) -> Iterator[list[Any]]:
    """The workers give bytes, which become numbers on the card."""
    vision, v2 = importlib.import_module("torchvision"), importlib.import_module("torchvision.transforms.v2")
    steps = v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), v2.PILToTensor()])
    images = vision.datasets.ImageFolder(folder / "images", steps)
    order = torch.utils.data.RandomSampler(images, num_samples=IMAGES * 10_000)
    for parts in torch.utils.data.DataLoader(
        images, len(static[0]), sampler=order, num_workers=workers, pin_memory=True
    ):
        yield [to.copy_(part.to(to.device, non_blocking=True)) for to, part in zip(static, parts, strict=True)]


def our_step(work: Workload, options: argparse.Namespace, batches: list[Any], folder: Path) -> Step:
    sys.path.insert(0, str(options.build / "python"))
    cntk = importlib.import_module("cntk")
    cntk.cntk_py.set_max_num_cputhreads(options.threads)
    cntk.try_set_default_device(cntk.cpu() if options.mode == "cpu" else cntk.gpu(0))
    if work.build is not None:
        scores, inputs = work.build(cntk)
        data = [
            [cntk.Value.one_hot(part, x.shape[0]) for x, part in zip(inputs, each, strict=True)] for each in batches
        ]
    else:
        work.export(batches[0][0], folder / "model.onnx")
        scores = cntk.load_model(folder / "model.onnx")
        inputs = [*scores.arguments, cntk.input_variable(scores.shape)]
        data = [[x, np.eye(scores.shape[0], dtype=np.float32)[y]] for x, y in batches]
        if options.mode == "mixed":
            data = [[torch.from_numpy(part).cuda() for part in each] for each in data]
    rule = cntk.adam if work.uses_adam else cntk.momentum_sgd
    extras = {"variance_momentum": 0.999} if work.uses_adam else {"unit_gain": False}
    learner = rule(scores.parameters, RATE, MOMENTUM, minibatch_size=cntk.learners.IGNORE, **extras)
    loss = cntk.cross_entropy_with_softmax(scores, inputs[-1])
    precision = "fp16" if options.mode == "mixed" else None
    trainer = cntk.Trainer(scores, loss, learner, precision=precision, recompute=options.recompute)
    minibatches: Iterator[Any] = cycle([dict(zip(inputs, each, strict=True)) for each in data])
    if work.reads_files:
        minibatches = our_images(cntk, folder, inputs, len(batches[0][0]))

    def print_profile() -> None:
        cntk.debugging.set_node_timing(True)
        for _ in range(3):
            trainer.train_minibatch(next(minibatches))
        with redirect_stdout(sys.stderr):
            trainer.print_node_timing()

    if options.profile:
        at_end.callback(print_profile)

    def step() -> Callable[[], float]:
        trainer.train_minibatch(next(minibatches))
        return lambda: float(trainer.previous_minibatch_loss_average)

    return step


def torch_step(work: Workload, options: argparse.Namespace, batches: list[Any], folder: Path) -> Step:
    device, is_mixed = "cpu" if options.mode == "cpu" else "cuda", options.mode == "mixed"
    is_tuned, is_replayed = options.mode != "defaults", is_mixed and work.build is None
    torch.set_num_threads(options.threads)
    torch.backends.cudnn.benchmark = is_tuned
    model = work.model().to(device)
    data = [work.tensors(each) for each in batches]
    if is_tuned and work.build is None and batches[0][0].ndim == 4:
        model = model.to(memory_format=torch.channels_last)
        data = [[x.contiguous(memory_format=torch.channels_last), y] for x, y in data]
    if is_mixed:
        data = [[part.to(device) for part in each] for each in data]
    tuning = {"fused": True} if is_tuned else {}
    if work.uses_adam:
        learner = torch.optim.Adam(model.parameters(), RATE, capturable=is_replayed, **tuning)
    else:
        learner = torch.optim.SGD(model.parameters(), RATE, MOMENTUM, **tuning)
    forward = torch.compile(model) if is_replayed else model
    scaler = torch.amp.GradScaler(enabled=is_mixed)
    losses: list[Any] = []
    minibatches = torch_images(folder, data[0], options.threads) if work.reads_files else cycle(data)

    def train(*minibatch: Any) -> None:
        *inputs, labels = (part.to(device) for part in minibatch)
        learner.zero_grad()
        with torch.autocast(device, torch.float16, enabled=is_mixed, cache_enabled=False):
            loss = torch.nn.functional.cross_entropy(forward(*inputs), labels)
        scaler.scale(loss).backward()
        scaler.step(learner)
        scaler.update()
        losses[is_replayed and len(losses) > 0 :] = [loss.detach()]

    run: Callable[..., None] = replayed(train, *data[0]) if is_replayed else train

    def step() -> Callable[[], float]:
        run(*next(minibatches))
        # The first has been kept, from before the warming up of a graph.
        return partial(float, losses.pop(0) if len(losses) > 1 else losses[0])

    return step


def serve(options: argparse.Namespace) -> None:
    """Answers the first line of its input with the first loss, and each other with the milliseconds of a step."""
    work = MODELS[options.models[0]]
    batches = work.draw(MODES[options.mode][options.models[0]])
    folder = Path(at_end.enter_context(tempfile.TemporaryDirectory()))
    if work.reads_files:
        write_images(folder)
    step = (our_step if options.side == "ours" else torch_step)(work, options, batches, folder)
    sys.stdin.readline()
    first = step()()
    for _ in range(2 * len(batches)):
        step()()
    print(json.dumps(first), flush=True)
    for _ in sys.stdin:
        # Readers have filled their queues meanwhile.
        for _ in range(4 * options.threads if work.reads_files else 1):
            step()()
        steps, start = 0, time.perf_counter()
        while steps < 2 or time.perf_counter() - start < options.seconds:
            loss, steps = step(), steps + 1
            if options.mode == "defaults":
                loss()
        loss()
        print(json.dumps((time.perf_counter() - start) / steps * 1000), flush=True)


class Side:
    def __init__(self, name: str, side: str, flags: list[str]) -> None:
        command = [sys.executable, "-W", "ignore", __file__, name, *flags, "--side", side]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)

    def ask(self) -> float:
        assert self.process.stdout
        print(file=self.process.stdin)
        line = self.process.stdout.readline()
        if not line:
            sys.exit(f"{self.process.args!r} has failed")
        return float(json.loads(line))

    def end(self, on_gpu: bool) -> float:
        """Returns its MiB: what the card gets back, as neither side frees any earlier; or its peak on the host."""
        assert self.process.stdin
        before = card_memory() if on_gpu else 0
        self.process.stdin.close()
        peak = os.wait4(self.process.pid, 0)[2].ru_maxrss / 1024
        return before - card_memory() if on_gpu else peak


def card_memory() -> int:
    query = "nvidia-smi --id=0 --query-gpu=memory.used --format=csv,noheader,nounits"
    return int(subprocess.check_output(query.split()))


def compare(name: str, sides: list[Side], options: argparse.Namespace) -> None:
    first = [side.ask() for side in sides]
    if MODELS[name].build is None and not MODELS[name].reads_files and not np.isclose(first[0], first[1], rtol=1e-2):
        sys.exit(f"{name}: the first losses are {first}")
    ours, theirs = np.min([[side.ask() for side in sides] for _ in range(options.rounds)], axis=0)
    memory = [side.end(options.mode != "cpu") for side in sides]
    share = "" if options.mode == "cpu" else f"{memory[0] / memory[1]:.2f} of {memory[1]} MiB"
    batch = MODES[options.mode][name]
    print(f"| {name} | {batch} | {ours:.2f} | {theirs:.2f} | {theirs / ours:.2f} | {share} |", flush=True)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="|".join(MODELS))
    parser.add_argument("--mode", choices=MODES, default="cpu")
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--recompute", action="store_true", help="on our side")
    parser.add_argument("--profile", action="store_true", help="prints the time of each of our kernels")
    parser.add_argument("--seconds", type=float, default=1, help="of each turn")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--side", choices=["ours", "torch"], help=argparse.SUPPRESS)
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    if options.side:
        with at_end:
            return serve(options)
    flags = [word for word in sys.argv[1:] if word not in options.models]
    print("| model | minibatch | our ms | PyTorch's ms | times as fast | GPU memory |\n|---|--:|--:|--:|--:|--:|")
    for name in options.models or MODES[options.mode]:
        compare(name, [Side(name, side, flags) for side in ("ours", "torch")], options)


if __name__ == "__main__":
    main()
