"""Exports one model of each family for families.py, with seeded weights: family_models.py FOLDER [REGEX].

It needs PyTorch, torchvision, timm, transformers and onnxscript. A model that the folder has already is skipped.
Transformers keep their real widths but have two layers, since the others would only repeat them.
FOLDER/int8 gets some of the models as ONNX Runtime quantises them, with weights that no peer saturates.
"""

import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import torchvision
import transformers
from torch import Tensor, nn


@dataclass
class Model:
    network: nn.Module
    inputs: dict[str, Tensor]
    call: Callable[..., Any] = lambda network, *inputs: network(*inputs)
    # The older exporter is much quicker, but can't trace the transformers package.
    dynamo: bool = False


class Traced(nn.Module):  # type: ignore[misc]
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.network, self.call = model.network, model.call

    def forward(self, *inputs: Tensor) -> Any:
        return self.call(self.network, *inputs)


def image(side: int = 224) -> dict[str, Tensor]:
    return {"image": torch.randn(1, 3, side, side)}


def calibrated(network: nn.Module) -> nn.Module:
    """Without real statistics in batch normalisation, a random network's results fade to nothing."""
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = None
    network.train()(torch.randn(4, 3, 128, 128))
    return network


def from_torchvision(name: str) -> Model:
    return Model(calibrated(torchvision.models.get_model(name)), image())


def from_timm(name: str, side: int = 224, has_batch_norm: bool = True, **settings: Any) -> Model:
    network = timm.create_model(name, **settings)
    return Model(calibrated(network) if has_batch_norm else network, image(side))


def segmenter(name: str) -> Model:
    network = calibrated(torchvision.models.get_model(name, weights_backbone=None))
    return Model(network, image(320), lambda network, x: network(x)["out"])


def detector() -> Model:
    network = torchvision.models.get_model("ssdlite320_mobilenet_v3_large", weights_backbone=None, num_classes=4)
    calibrated(network.backbone)
    # Which boxes win among near ties differs between engines, so only the scores are compared.
    return Model(network, {"image": torch.rand(3, 240, 320)}, lambda network, x: network([x])[0]["scores"])


def video() -> Model:
    network = torchvision.models.video.r2plus1d_18()
    return Model(nn.Sequential(network.stem, network.layer1), {"clip": torch.randn(1, 3, 8, 56, 56)})


def style_transfer() -> Model:
    def layer(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
        convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, padding_mode="reflect")
        return nn.Sequential(convolution, nn.InstanceNorm2d(outputs, affine=True), nn.ReLU())

    down = layer(3, 32, 9), layer(32, 64, 3, 2), layer(64, 128, 3, 2), layer(128, 128, 3), layer(128, 128, 3)
    up = nn.Upsample(scale_factor=2), layer(128, 64, 3), nn.Upsample(scale_factor=2), layer(64, 32, 3)
    return Model(nn.Sequential(*down, *up, nn.Conv2d(32, 3, 9, padding=4)), image(160))


def super_resolution() -> Model:
    body = [part for inputs in (3, 64, 64, 64) for part in (nn.Conv2d(inputs, 64, 3, padding=1), nn.PReLU(64))]
    return Model(nn.Sequential(*body, nn.Conv2d(64, 48, 3, padding=1), nn.PixelShuffle(4)), image(128))


def vocoder() -> Model:
    """HiFi-GAN's kinds of layer: transposed and dilated convolutions in one dimension."""
    layers: list[nn.Module] = [nn.Conv1d(80, 256, 7, padding=3)]
    for width, rate in (128, 8), (64, 8), (32, 4):
        layers += [nn.LeakyReLU(0.1), nn.ConvTranspose1d(2 * width, width, 2 * rate, rate, rate // 2)]
        for size, gap in (3, 1), (7, 3), (11, 5):
            layers += [nn.LeakyReLU(0.1), nn.Conv1d(width, width, size, dilation=gap, padding=size // 2 * gap)]
    return Model(nn.Sequential(*layers, nn.Conv1d(32, 1, 7, padding=3), nn.Tanh()), {"mel": torch.randn(1, 80, 64)})


def from_transformers(kind: str, inputs: dict[str, Tensor], part: str = "", **settings: Any) -> Model:
    config = transformers.AutoConfig.for_model(kind, **settings)
    network = transformers.AutoModel.from_config(config).get_submodule(part)
    return Model(network, inputs, lambda network, *given: network(*given)[0], dynamo=True)


def text(kind: str, part: str = "", **settings: Any) -> Model:
    words = {"input_ids": torch.randint(5, 2000, (1, 128)), "attention_mask": torch.ones(1, 128, dtype=torch.int64)}
    return from_transformers(kind, words, part, vocab_size=2000, num_hidden_layers=2, **settings)


def speech(kind: str, shape: tuple[int, ...], part: str = "", **settings: Any) -> Model:
    return from_transformers(kind, {"speech": torch.randn(shape)}, part, **settings)


TORCHVISION = """resnet18 resnext50_32x4d densenet121 squeezenet1_1 shufflenet_v2_x1_0 mobilenet_v2 mobilenet_v3_small
    mnasnet1_0 efficientnet_b0 regnet_y_400mf regnet_x_800mf"""
BASE: dict[str, Any] = {"hidden_size": 768, "num_attention_heads": 12, "intermediate_size": 3072}
RELATIVE: dict[str, Any] = {"relative_attention": True, "position_buckets": 256, "pos_att_type": ["p2c", "c2p"]}
MODELS: dict[str, Callable[[], Model]] = {
    **{name: partial(from_torchvision, name) for name in TORCHVISION.split()},
    **{name: partial(from_timm, name) for name in ("ghostnet_100", "mixnet_s", "mobilevit_xxs", "repvgg_a0")},
    "inception_v3": partial(from_timm, "inception_v3", 299),
    "convnext": partial(from_timm, "convnext_atto", has_batch_norm=False, ls_init_value=0.5),
    "poolformer": partial(from_timm, "poolformer_s12", has_batch_norm=False),
    "vit": partial(from_timm, "vit_small_patch16_224", has_batch_norm=False, depth=2),
    "swin": partial(from_timm, "swin_tiny_patch4_window7_224", has_batch_norm=False, depths=(2, 2, 2, 1)),
    "lraspp": partial(segmenter, "lraspp_mobilenet_v3_large"),
    "deeplab": partial(segmenter, "deeplabv3_mobilenet_v3_large"),
    "ssdlite": detector,
    "r2plus1d": video,
    "style_transfer": style_transfer,
    "super_resolution": super_resolution,
    "vocoder": vocoder,
    "bert": partial(text, "bert"),
    "deberta": partial(text, "deberta-v2", share_att_key=True, **BASE, **RELATIVE),
    "t5": partial(text, "t5", "encoder", use_cache=False),
    "llama": partial(text, "llama", num_key_value_heads=4, use_cache=False, **BASE),
    "wav2vec2": partial(speech, "wav2vec2", (1, 16000), num_hidden_layers=2),
    "whisper": partial(speech, "whisper", (1, 80, 1000), "encoder", encoder_layers=2, max_source_positions=500),
    "conformer": partial(
        speech, "wav2vec2-conformer", (1, 100, 256), "encoder", num_hidden_layers=2, hidden_size=256,
        num_attention_heads=4, intermediate_size=1024, max_source_positions=1000,
    ),
}  # fmt: skip
QUANTIZED = "resnet18", "squeezenet1_1", "mobilenet_v2", "efficientnet_b0", "regnet_x_800mf", "bert", "t5"


def quantize(model: Path) -> None:
    folder, inputs = model.parent / "int8", model.with_suffix(".npz")
    folder.mkdir(exist_ok=True)
    script = Path(__file__).with_name("peer_quantizer.py")
    subprocess.run([sys.executable, "-P", script, model, folder / model.name, inputs, "--reduce-range"], check=True)
    shutil.copy(inputs, folder)


def main(folder: Path, only: str = "") -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, make in MODELS.items():
        inputs = folder / f"{name}.npz"
        if inputs.exists() or not re.search(only, name):
            continue
        torch.manual_seed(0)
        with torch.no_grad():
            model = make()
            torch.onnx.export(
                Traced(model).eval(),
                tuple(model.inputs.values()),
                inputs.with_suffix(".onnx"),
                input_names=list(model.inputs),
                dynamo=model.dynamo,
                external_data=False,
                verbose=False,
            )
        np.savez(inputs, **{name: value.numpy() for name, value in model.inputs.items()})
        if name in QUANTIZED:
            quantize(inputs.with_suffix(".onnx"))
        print(name, flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
