"""decoder_model.py's network in PyTorch and FP16: a fixed cache, a compiled layer, and each step a CUDA graph."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from decoder_model import HEAD, Sizes, Weights, rotary_angles
from torch.nn import functional


def normalized(x: Any) -> Any:
    return functional.rms_norm(x, x.shape[-1:], eps=1e-5)


def layer(x: Any, weights: list[Any], keys: Any, values: Any, positions: Any, cos: Any, sin: Any, mask: Any) -> Any:
    batch, count, _ = x.shape
    key_heads = keys.shape[1]
    heads = functional.linear(normalized(x), weights[0]).unflatten(2, (-1, HEAD)).transpose(1, 2)
    first, second = heads[:, :-key_heads].chunk(2, -1)
    turned = torch.cat([first * cos - second * sin, second * cos + first * sin], -1)
    keys[:, :, positions] = turned[:, -key_heads:]
    values[:, :, positions] = heads[:, -key_heads:]
    # The heads that share keys go as more queries, so that a fused kernel takes them with a mask.
    queries = turned[:, :-key_heads].reshape(batch, key_heads, -1, HEAD)
    mixed = functional.scaled_dot_product_attention(queries, keys, values, mask)
    x = x + functional.linear(mixed.reshape(batch, -1, count, HEAD).transpose(1, 2).flatten(2), weights[1])
    gate, up = functional.linear(normalized(x), weights[2]).chunk(2, -1)
    return x + functional.linear(functional.silu(gate) * up, weights[3])


class TorchDecoder:
    def __init__(self, sizes: Sizes, room: int) -> None:
        torch.set_grad_enabled(False)
        self.sizes, self.room = sizes, room
        words, width, hidden, layers, heads, key_heads = sizes
        weights = Weights()

        def dense(inputs: int, *outputs: int) -> Any:
            parts = [
                torch.from_numpy(weights.matrix(inputs, each, inputs**-0.5, np.float16)).cuda() for each in outputs
            ]
            return torch.cat(parts, 1).T.contiguous()

        self.table = torch.from_numpy(weights.matrix(words, width, 1, np.float16)).cuda()
        projections = heads * HEAD, key_heads * HEAD, key_heads * HEAD
        self.layers = [
            [dense(width, *projections), dense(width, width), dense(width, hidden, hidden), dense(hidden, width)]
            for _ in range(layers)
        ]
        self.head = dense(width, words)
        self.rotation = [torch.from_numpy(turn(rotary_angles())).half().cuda() for turn in (np.cos, np.sin)]
        self.compiled = [torch.compile(part, dynamic=False) for part in (self.first, layer, self.last)]
        self.steps: dict[int, Callable[[Any], Any]] = {}

    def first(self, tokens: Any, positions: Any) -> list[Any]:
        hides = (
            torch.arange(self.room, device="cuda") > positions.repeat(self.sizes.heads // self.sizes.key_heads)[:, None]
        )
        return [
            self.table[tokens],
            *(each[positions] for each in self.rotation),
            torch.where(hides, -torch.inf, 0).half(),
        ]

    def last(self, x: Any) -> Any:
        return functional.linear(normalized(x[:, -1:]), self.head).argmax(-1)

    def record(self, batch: int) -> Callable[[Any], Any]:
        shape = batch, self.sizes.key_heads, self.room, HEAD
        caches = [[torch.zeros(shape, dtype=torch.half, device="cuda") for _ in range(2)] for _ in self.layers]
        latest, position = (torch.zeros(each, dtype=torch.long, device="cuda") for each in ((batch, 1), (1,)))

        def forward(parts: list[Any], tokens: Any, positions: Any) -> None:
            x, *shared = parts[0](tokens, positions)
            for weights, cache in zip(self.layers, caches, strict=True):
                x = parts[1](x, weights, *cache, positions, *shared)
            latest.copy_(parts[2](x))
            torch.add(positions[-1:], 1, out=position)

        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(torch.cuda.Stream()):
            forward(self.compiled, latest, position)
        torch.cuda.synchronize()
        with torch.cuda.graph(graph):
            forward(self.compiled, latest, position)

        def step(tokens: Any) -> Any:
            """After the prompt, which runs eagerly, tokens are already on the card."""
            if tokens.shape[1] > 1:
                forward(
                    [self.first, layer, self.last],
                    torch.from_numpy(tokens).cuda(),
                    torch.arange(tokens.shape[1]).cuda(),
                )
            else:
                graph.replay()
            return latest.cpu().numpy()

        return step

    def begin(self) -> Callable[[Any], Any]:
        def step(tokens: Any) -> Any:
            if len(tokens) not in self.steps:
                self.steps[len(tokens)] = self.record(len(tokens))
            return self.steps[len(tokens)](tokens)

        return step
