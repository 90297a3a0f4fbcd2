"""Trains with PyTorch: torch_training_peer.py WORKLOAD DATA SAMPLES MINIBATCH EPOCHS THREADS|gpu.

Prints each epoch's time as cntk-train does. Its minibatches are made beforehand, and are already on the device.
On a GPU it runs in mixed precision as one CUDA graph, with the ResNets compiled, and the LSTM on cuDNN.
"""

import sys
import time
from collections.abc import Callable
from itertools import cycle, groupby, islice
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pack_sequence
from workloads import EMBEDDING, HIDDEN, IMAGES, TAGS, WORDS


class Tagger(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(WORDS, EMBEDDING)
        self.lstm = nn.LSTM(EMBEDDING, HIDDEN)
        self.classify = nn.Linear(HIDDEN, TAGS)

    def forward(self, words: Any) -> Any:
        if isinstance(words, PackedSequence):
            return self.classify(self.lstm(words._replace(data=self.embed(words.data)))[0].data)
        return self.classify(self.lstm(self.embed(words))[0]).flatten(0, 1)


def layer(inputs: int, outputs: int, size: int, stride: int = 1) -> Any:
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs))


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, outputs: int, stride: int, *layers: Any) -> None:
        super().__init__()
        self.branch = nn.Sequential(*[part for each in layers for part in (each, nn.ReLU(inplace=True))][:-1])
        self.shortcut = nn.Identity() if inputs == outputs else layer(inputs, outputs, 1, stride)

    def forward(self, x: Any) -> Any:
        return torch.relu(self.branch(x) + self.shortcut(x))


def resnet(name: str, layout: Any = torch.channels_last) -> Any:
    if name == "resnet20":
        layers, inputs = [layer(3, 16, 3), nn.ReLU()], 16
        for maps in [16] * 3 + [32] * 3 + [64] * 3:
            stride = maps // inputs
            layers.append(Block(inputs, maps, stride, layer(inputs, maps, 3, stride), layer(maps, maps, 3)))
            inputs = maps
    else:
        layers, inputs = [layer(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], 64
        for maps in [64] * 3 + [128] * 4 + [256] * 6 + [512] * 3:
            stride = 2 if inputs == 2 * maps else 1
            branch = layer(inputs, maps, 1), layer(maps, maps, 3, stride), layer(maps, 4 * maps, 1)
            layers.append(Block(inputs, 4 * maps, stride, *branch))
            inputs = 4 * maps
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, IMAGES[name][1])
    return nn.Sequential(*layers, *head).to(memory_format=layout)


def sentence_batches(path: str, minibatch: int) -> list[tuple[Any, Any]]:
    """As many whole sentences as fit, packed; or side by side if they are equally long."""
    groups: list[list[Any]] = [[]]
    for _, lines in groupby(map(str.split, Path(path).read_text().splitlines()), key=lambda fields: fields[0]):
        sentence = torch.tensor([[int(f[f.index(name) + 1].split(":")[0]) for name in ("|S0", "|S2")] for f in lines])
        if sum(map(len, groups[-1])) + len(sentence) > minibatch:
            groups.append([])
        groups[-1].append(sentence)
    batches = []
    for group in filter(None, groups):
        packed = pack_sequence(sorted(group, key=len, reverse=True))
        words, tags = packed.data.T.contiguous()
        is_even = len(set(map(len, group))) == 1
        batches.append((words.view(-1, len(group)) if is_even else packed._replace(data=words), tags))
    return batches


def replayed(step: Callable[[Any, Any], None], x: Any, y: Any) -> Callable[[Any, Any], None]:
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            step(x, y)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step(x, y)
    return lambda *_: graph.replay()


def main() -> None:
    name, data, on_gpu = *sys.argv[1:3], sys.argv[6] == "gpu"
    samples, minibatch, epochs = map(int, sys.argv[3:6])
    device = "cuda" if on_gpu else "cpu"
    torch.backends.cudnn.benchmark = True
    if not on_gpu:
        torch.set_num_threads(int(sys.argv[6]))
    if name in IMAGES:
        side, classes = IMAGES[name]
        images = torch.randn(minibatch, 3, side, side).contiguous(memory_format=torch.channels_last)
        model, batches = resnet(name).to(device), [(images, torch.randint(classes, (minibatch,)))]
        learner = torch.optim.SGD(model.parameters(), 0.01, 0.9, weight_decay=1e-4, fused=True)
    else:
        model, batches = Tagger().to(device), sentence_batches(data, minibatch)
        learner = torch.optim.Adam(model.parameters(), fused=True, capturable=on_gpu)
    forward = torch.compile(model) if on_gpu and name in IMAGES else model
    scaler = torch.amp.GradScaler(enabled=on_gpu)

    def step(x: Any, y: Any) -> None:
        learner.zero_grad()
        with torch.autocast(device, torch.float16, enabled=on_gpu, cache_enabled=False):
            loss = nn.functional.cross_entropy(forward(x), y)
        scaler.scale(loss).backward()
        scaler.step(learner)
        scaler.update()

    train = replayed(step, *(part.cuda() for part in batches[0])) if on_gpu else step
    steps = round(samples * len(batches) / sum(len(y) for _, y in batches))
    for _ in range(epochs):
        start = time.perf_counter()
        for x, y in islice(cycle(batches), steps):
            train(x, y)
        if on_gpu:
            torch.cuda.synchronize()
        print(f"epochTime={time.perf_counter() - start}s", file=sys.stderr)


if __name__ == "__main__":
    main()
