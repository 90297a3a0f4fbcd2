"""Times an epoch of reading and augmenting JPEG files, beside torchvision's loader on the same cores.

The images have ImageNet's usual size. Each gets a random crop, a scaling to 224 x 224, a flip and colour jitter. Ours
also feeds a network that does next to nothing. Needs torchvision.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import torch
from image_files import IMAGES, write_images
from torchvision import datasets
from torchvision.transforms import v2
from training import EPOCHS, later_epochs

MINIBATCH, SIDE, JITTER = 64, 224, 0.4
CONFIG = f"""
modelPath = "$folder$/model" ; makeMode = false ; deviceId = cpu
train = {{
    action = "train"
    BrainScriptNetworkBuilder = {{
        x = Input {{({SIDE}:{SIDE}:3)}} ; y = Input {{2}}
        z = LinearLayer {{2}} (Slice (0, 1, Slice (0, 1, x, axis = 1), axis = 2))
        criterionNodes = (CrossEntropyWithSoftmax (y, z))
    }}
    SGD = {{ maxEpochs = {EPOCHS} ; minibatchSize = {MINIBATCH} ; learningRatesPerSample = 1e-9 }}
    reader = {{ deserializers = ({{
        type = "ImageDeserializer" ; file = "$folder$/map.txt"
        input = {{
            x = {{ transforms = (
                {{ type = "Crop" ; cropType = "randomArea" ; areaRatio = 0.08:1 ; aspectRatio = 0.75:1.33
                   jitterType = "uniRatio" }} :
                {{ type = "Scale" ; width = {SIDE} ; height = {SIDE} ; channels = 3 }} :
                {{ type = "Color" ; brightnessRadius = $jitter$ ; contrastRadius = $jitter$
                   saturationRadius = $jitter$ }} :
                {{ type = "Transpose" }}) }}
            y = {{ labelDim = 2 }}
        }}
    }}) }}
}}
"""


def torchvision_seconds(folder: Path, workers: int, jitter: float) -> float:
    torch.set_num_threads(1)
    colours = [v2.ColorJitter(jitter, jitter, jitter)] if jitter else []
    steps = [v2.RandomResizedCrop(SIDE), v2.RandomHorizontalFlip(), *colours, v2.ToImage(), v2.ToDtype(torch.float32)]
    images = datasets.ImageFolder(folder, v2.Compose(steps))
    loader = torch.utils.data.DataLoader(images, MINIBATCH, shuffle=True, num_workers=workers, persistent_workers=True)
    times = []
    for _ in range(EPOCHS):
        start = time.perf_counter()
        for _ in loader:
            pass
        times.append(time.perf_counter() - start)
    return min(times[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_images(folder)
        (folder / "train.cntk").write_text(CONFIG)
        command = [options.build / "bin/cntk-train", f"configFile={folder}/train.cntk", f"folder={folder}"]
        print("| colour jitter | our images a second | torchvision's | times as fast |\n|--:|--:|--:|--:|")
        for jitter in (0, JITTER):
            ours = min(later_epochs([*command, f"numCPUThreads={options.threads}", f"jitter={jitter}"]))
            theirs = torchvision_seconds(folder / "images", options.threads, jitter)
            print(f"| {jitter} | {IMAGES / ours:.0f} | {IMAGES / theirs:.0f} | {theirs / ours:.2f} |")


if __name__ == "__main__":
    main()
