"""The networks of training_steps.py. Those for ragged batches are written for both sides; others go through ONNX."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_sequence
from torch_training_peer import Tagger, resnet
from workloads import EMBEDDING, HIDDEN, TAGS, TOKENS, WORDS

PIECES = 30522
TRANSLATED_WORDS, TRANSLATOR_WIDTH = 8000, 512


class EncoderLayer(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        super().__init__()
        self.heads = nn.ModuleList(nn.Linear(width, width) for _ in range(3))
        self.join, self.norms = nn.Linear(width, width), nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.feed = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x: Any) -> Any:
        width = self.join.in_features
        heads = [each(x).reshape(-1, TOKENS, 12, width // 12).transpose(1, 2) for each in self.heads]
        attended = functional.scaled_dot_product_attention(*heads).transpose(1, 2).reshape(-1, TOKENS, width)
        x = self.norms[0](x + self.join(attended))
        return self.norms[1](x + self.feed(x))


class Bert(nn.Module):  # type: ignore[misc]
    """As a classifier, without dropout or padding."""

    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.embed, self.places = nn.Embedding(PIECES, width), nn.Parameter(torch.randn(TOKENS, width))
        self.layers = nn.Sequential(nn.LayerNorm(width), *(EncoderLayer(width) for _ in range(layers)))
        self.classify = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 2))

    def forward(self, pieces: Any) -> Any:
        return self.classify(self.layers(self.embed(pieces) + self.places)[:, 0])


class Translator(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.ModuleList(nn.Embedding(TRANSLATED_WORDS, TRANSLATOR_WIDTH) for _ in range(2))
        self.encode, self.decode = (nn.LSTM(TRANSLATOR_WIDTH, TRANSLATOR_WIDTH) for _ in range(2))
        self.classify = nn.Linear(TRANSLATOR_WIDTH, TRANSLATED_WORDS)

    def forward(self, *sentences: Any) -> Any:
        source, history = (x._replace(data=embed(x.data)) for embed, x in zip(self.embed, sentences, strict=True))
        return self.classify(self.decode(history, self.encode(source)[1])[0].data)


def our_translator(cntk: Any) -> tuple[Any, list[Any]]:
    layers, axes = cntk.layers, [cntk.Axis("source"), *[cntk.Axis("target")] * 2]
    inputs = [cntk.sequence.input_variable(TRANSLATED_WORDS, is_sparse=True, sequence_axis=axis) for axis in axes]
    source, history = (layers.Embedding(TRANSLATOR_WIDTH)(x) for x in inputs[:2])
    thought = layers.Fold(layers.LSTM(TRANSLATOR_WIDTH), return_full_state=True)(source)
    decoded = layers.RecurrenceFrom(layers.LSTM(TRANSLATOR_WIDTH))(*thought.outputs, history)
    return layers.Dense(TRANSLATED_WORDS)(decoded), inputs


def our_tagger(cntk: Any) -> tuple[Any, list[Any]]:
    layers, inputs = cntk.layers, [cntk.sequence.input_variable(size, is_sparse=True) for size in (WORDS, TAGS)]
    return layers.Dense(TAGS)(layers.Recurrence(layers.LSTM(HIDDEN))(layers.Embedding(EMBEDDING)(inputs[0]))), inputs


def images(count: int) -> list[Any]:
    random = np.random.default_rng(1)
    return [(random.standard_normal((count, 3, 224, 224), np.float32), random.integers(1000, size=count))]


def texts(count: int) -> list[Any]:
    random = np.random.default_rng(1)
    return [(random.integers(PIECES, size=(count, TOKENS)), random.integers(2, size=count))]


def sentences(sizes: list[int], mean: int, count: int, vary: bool = True) -> list[Any]:
    """Minibatches of ever new lengths. The last two streams go word by word."""
    random = np.random.default_rng(1)
    batches = []
    for _ in range(40):
        lengths = list(2 + random.negative_binomial(mean - 2, 0.5, (len(sizes) - 1, count)))
        lengths = lengths if vary else [np.full(count, mean)] * len(lengths)
        streams = zip(sizes, [*lengths, lengths[-1]], strict=True)
        batches.append([[random.integers(size, size=each).tolist() for each in own] for size, own in streams])
    return batches


@dataclass
class Workload:
    make: Callable[[], Any]
    draw: Callable[[int], list[Any]]  #: minibatches of so many samples, each with its labels last
    uses_adam: bool = True
    build: Callable[[Any], tuple[Any, list[Any]]] | None = None  #: our scores and inputs, if it is ragged
    reads_files: bool = False

    def model(self) -> Any:
        torch.manual_seed(1)
        return self.make()

    def tensors(self, minibatch: Any) -> list[Any]:
        if self.build is None:
            return [torch.from_numpy(part) for part in minibatch]
        packed = [pack_sequence(list(map(torch.tensor, part)), enforce_sorted=False) for part in minibatch]
        return [*packed[:-1], packed[-1].data]

    def export(self, x: Any, path: Path) -> None:
        options = {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False, "dynamo": False}
        axes = {"input_names": ["x"], "output_names": ["z"], "dynamic_axes": {"x": {0: "batch"}, "z": {0: "batch"}}}
        torch.onnx.export(self.model(), (torch.from_numpy(x[:2]),), path, opset_version=20, **options, **axes)


MODELS = {
    "resnet50": Workload(partial(resnet, "resnet50", torch.contiguous_format), images, False),
    "jpeg": Workload(partial(resnet, "resnet50", torch.contiguous_format), images, False, reads_files=True),
    "mobilenet": Workload(lambda: importlib.import_module("torchvision").models.mobilenet_v2(dropout=0), images, False),
    "minilm": Workload(partial(Bert, 384, 6), texts),
    "bert": Workload(partial(Bert, 768, 12), texts),
    "tagger": Workload(Tagger, partial(sentences, [WORDS, TAGS], 12), build=our_tagger),
    "even": Workload(Tagger, partial(sentences, [WORDS, TAGS], 12, vary=False), build=our_tagger),
    "seq2seq": Workload(Translator, partial(sentences, [TRANSLATED_WORDS] * 3, 25), build=our_translator),
}
