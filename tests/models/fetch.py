"""Downloads or exports public models by name, each as FOLDER/NAME.onnx with inputs of a few sizes in NAME.SIZE.npz.

Needs torch, torchvision, transformers, timm and onnxscript. compare.py then runs the folder.
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
import torch
import torchvision
import transformers
from huggingface_hub import hf_hub_download

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def words(batch, length):
    return RANDOM.integers(1000, 20000, (batch, length))


def padding_mask(batch, length):
    """Each text is a little shorter than the one before it."""
    return (np.arange(length) < length - np.arange(batch)[:, None] * length // (2 * batch)).astype(np.int64)


def texts(batch, length):
    return {
        "input_ids": words(batch, length),
        "attention_mask": padding_mask(batch, length),
        "token_type_ids": np.zeros((batch, length), np.int64),
    }


def images(batch, height=224, width=224):
    return {"pixel_values": normal(batch, 3, height, width)}


def phonemes(batch, length):
    """The scales are those of the noise, the length and the noise of the durations."""
    return {
        "input": RANDOM.integers(3, 60, (batch, length)),
        "input_lengths": np.full(batch, length),
        "scales": np.array([0, 1, 0], np.float32),
    }


def continuations(batch, length, past):
    cache = {f"past_{i}": normal(batch, 12, past, 64) for i in range(24)}
    return {
        "input_ids": words(batch, length),
        "attention_mask": np.ones((batch, past + length), np.int64),
        "position_ids": np.tile(np.arange(past, past + length), (batch, 1)),
        **cache,
    }


def utterances(batch, length):
    return {"input_features": normal(batch, 80, 3000), "decoder_input_ids": words(batch, length)}


class Exported(torch.nn.Module):
    """A model as a function from tensors to tensors."""

    def __init__(self, model, function):
        super().__init__()
        self.model, self.function = model, function

    def forward(self, *inputs):
        return self.function(self.model, *inputs)


def continue_text(model, input_ids, attention_mask, position_ids, *past):
    cache = transformers.DynamicCache(list(zip(past[::2], past[1::2], strict=True)))
    result = model(input_ids, attention_mask=attention_mask, position_ids=position_ids, past_key_values=cache)
    return result.logits, *(part for layer in result.past_key_values.layers for part in (layer.keys, layer.values))


def mobilenet():
    """Without published weights, normalisation is fitted to noise, which keeps the values in range."""
    model = torchvision.models.mobilenet_v3_large()
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
    with torch.no_grad():
        model(torch.randn(4, 3, 224, 224))
    return Exported(model, lambda m, x: m(x))


def pretrained(kind, name, function):
    return lambda: Exported(getattr(transformers, kind).from_pretrained(name), function)


def logits(model, x):
    return model(x).logits


TEXT_SIZES = [(1, 16), (1, 128), (8, 67), (32, 128)]
DOWNLOADS = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", texts, TEXT_SIZES),
    "minilm-int8": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx", texts, TEXT_SIZES),
    "piper": (
        "rhasspy/piper-voices",
        "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
        phonemes,
        [(1, 23), (1, 120), (2, 50)],
    ),
}
# How to make the model, its inputs, their sizes, and the names of each input's free axes.
TEXT_AXES = {0: "batch", 1: "length"}
EXPORTS = {
    "resnet50": (
        pretrained("ResNetForImageClassification", "microsoft/resnet-50", logits),
        images,
        [(1,), (8,)],
        [{0: "batch"}],
    ),
    "mobilenet": (mobilenet, images, [(1,), (16,)], [{0: "batch"}]),
    "bert": (
        pretrained("BertModel", "google-bert/bert-base-uncased", lambda m, *x: tuple(m(*x).values())),
        texts,
        [(1, 16), (1, 128), (8, 67), (2, 512)],
        [TEXT_AXES] * 3,
    ),
    "gpt2": (
        pretrained("GPT2LMHeadModel", "openai-community/gpt2", continue_text),
        continuations,
        [(1, 1, 100), (4, 1, 300), (1, 64, 0), (2, 9, 20)],
        [TEXT_AXES, {0: "batch", 1: "total"}, TEXT_AXES] + [{0: "batch", 2: "past"}] * 24,
    ),
    "vit": (
        pretrained("ViTForImageClassification", "google/vit-base-patch16-224", logits),
        images,
        [(1,), (4,)],
        [{0: "batch"}],
    ),
    "whisper": (
        pretrained(
            "WhisperForConditionalGeneration",
            "openai/whisper-tiny",
            lambda m, x, ids: m(x, None, ids, torch.ones_like(ids), use_cache=False).logits,
        ),
        utterances,
        [(1, 4), (2, 33)],
        [{0: "batch"}, TEXT_AXES],
    ),
    "detr": (
        pretrained("DetrForObjectDetection", "facebook/detr-resnet-50", lambda m, x: tuple(m(x).values())[:2]),
        images,
        [(1, 480, 640), (2, 256, 320)],
        [{0: "batch", 2: "height", 3: "width"}],
    ),
}


def export(name, path, dynamo):
    make_model, make_inputs, sizes, axes = EXPORTS[name]
    # An exporter takes an axis of size 0 or 1 to be fixed.
    example = make_inputs(2, *sizes[-1][1:]) if name != "bert" else make_inputs(2, 9)
    with torch.no_grad():
        torch.onnx.export(
            make_model().eval(),
            tuple(map(torch.from_numpy, example.values())),
            path,
            input_names=list(example),
            dynamo=dynamo,
            **(
                {"dynamic_shapes": (tuple(axes),)}
                if dynamo
                else {"dynamic_axes": dict(zip(example, axes, strict=True)), "opset_version": 17}
            ),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="default: " + " ".join([*DOWNLOADS, *EXPORTS]))
    parser.add_argument("--dynamo", action="store_true", help="use PyTorch's newer exporter, and add that to the name")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    for name in arguments.names or [*DOWNLOADS, *EXPORTS]:
        stem = name + "-dynamo" * (arguments.dynamo and name in EXPORTS)
        path = arguments.folder / f"{stem}.onnx"
        if name in DOWNLOADS:
            repository, file, make_inputs, sizes = DOWNLOADS[name]
            shutil.copyfile(hf_hub_download(repository, file), path)
        else:
            _, make_inputs, sizes, _ = EXPORTS[name]
            export(name, path, arguments.dynamo)
        for size in sizes:
            np.savez(arguments.folder / f"{stem}.{'x'.join(map(str, size))}.npz", **make_inputs(*size))
        print(path, flush=True)


if __name__ == "__main__":
    main()
