"""Exports four models from PyTorch, and records PyTorch's losses as it trains them, for fine_tune.py.

    python tests/models/record_training.py FOLDER [NAME...]
    python tests/models/record_training.py FOLDER --back     # after fine_tune.py: its weights, in PyTorch

It needs torch, onnxscript and transformers, and downloads MiniLM.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import nn

STEPS = 20


class Text(nn.Module):
    """One tensor of a Hugging Face model."""

    def __init__(self, model, key):
        super().__init__()
        self.model, self.key = model, key

    def forward(self, ids, mask):
        return self.model(input_ids=ids, attention_mask=mask)[self.key]


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.out = nn.Embedding(50, 16), nn.Linear(48, 5)
        self.lstm = nn.LSTM(16, 24, 2, batch_first=True, bidirectional=True)

    def forward(self, ids):
        return self.out(self.lstm(self.embed(ids))[0])


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.top, self.middle, self.bottom = self.block(3, 8), self.block(8, 16), self.block(16, 16)
        self.rise, self.merge = self.block(32, 16), self.block(16, 8)
        self.up, self.out = nn.ConvTranspose2d(16, 8, 2, 2), nn.Conv2d(8, 2, 1)

    @staticmethod
    def block(before, after):
        return nn.Sequential(nn.Conv2d(before, after, 3, padding=1, bias=False), nn.BatchNorm2d(after), nn.SiLU())

    def forward(self, image):
        top = self.top(image)
        middle = self.middle(nn.functional.max_pool2d(top, 2))
        bottom = self.bottom(nn.functional.avg_pool2d(middle, 2))
        risen = self.rise(torch.cat([nn.functional.interpolate(bottom, scale_factor=2, mode="bilinear"), middle], 1))
        return self.out(self.merge(torch.cat([self.up(risen), top], 1)))


def sentences(step, words=1000):
    length = 6 + step % 3
    mask = torch.ones(3, length, dtype=torch.int64)
    mask[1, -2:] = 0
    return {"ids": torch.randint(words, (3, length)), "mask": mask}


def minilm():
    from transformers import AutoModel

    name = "sentence-transformers/all-MiniLM-L6-v2"
    return Text(AutoModel.from_pretrained(name, add_pooling_layer=False), "last_hidden_state").eval(), sentences


def llama():
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"vocab_size": 1000, "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}
    model = LlamaForCausalLM(LlamaConfig(**sizes, num_attention_heads=4, num_key_value_heads=2, use_cache=False))
    for weights in model.parameters():
        weights.data += torch.randn_like(weights) * 0.05  # The exporter would merge those that are equal.
    return Text(model, "logits").eval(), sentences


def lstm():
    return Tagger().eval(), lambda step: {"ids": sentences(step, 50)["ids"]}


def unet():
    return UNet().train(), lambda step: {"image": torch.randn(3, 3, 16, 16 + 4 * (step % 2))}


# With whether to use the default exporter rather than the older one, and the rate.
MODELS = {
    "minilm": (minilm, True, 0.02),
    "llama": (llama, True, 2.0),
    "lstm": (lstm, False, 2.0),
    "unet": (unet, False, 0.1),
}


def export(model, inputs, path, dynamo):
    axes = {name: {0: "batch", x.ndim - 1: "length"} for name, x in inputs.items()}
    if dynamo:
        options = {"dynamic_shapes": axes, "external_data": False}
    else:
        options = {"dynamic_axes": axes, "training": torch.onnx.TrainingMode.PRESERVE, "do_constant_folding": False}
    torch.onnx.export(
        model, tuple(inputs.values()), path, input_names=list(inputs), dynamo=dynamo, verbose=False, **options
    )


def record(folder, name):
    make, dynamo, rate = MODELS[name]
    torch.manual_seed(0)
    model, draw = make()
    export(model, draw(0), folder / f"{name}.onnx", dynamo)
    optimizer = torch.optim.SGD(model.parameters(), rate)
    arrays, losses = {"rate": rate}, []
    for step in range(STEPS):
        inputs = draw(step)
        result = model(**inputs)
        target = torch.sin(torch.arange(result.shape[-1]) * 1.0).expand(result.shape)
        loss = nn.functional.mse_loss(result, target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        arrays |= {f"{step}/{key}": x.numpy() for key, x in inputs.items()}
    np.savez(folder / f"{name}.npz", losses=losses, **arrays)
    torch.save(model.state_dict(), folder / f"{name}.pt")


def compare_weights(folder, name):
    trained = torch.load(folder / f"{name}.pt")
    saved = {
        each.name: onnx.numpy_helper.to_array(each)
        for each in onnx.load(folder / f"{name}.tuned.onnx").graph.initializer
    }
    kept = {each.name for each in onnx.load(folder / f"{name}.onnx").graph.initializer} & set(trained)
    worst = max(np.abs(saved[key] - trained[key].numpy()).max() for key in kept)
    print(f"{name}: the exporter kept {len(kept)} of {len(trained)} names; those weights differ by at most {worst:.1e}")


if __name__ == "__main__":
    names = [each for each in sys.argv[2:] if each != "--back"]
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    for each in names or MODELS:
        (compare_weights if "--back" in sys.argv else record)(Path(sys.argv[1]), each)
