"""Times an epoch of cntk-train beside a peer's, on the same network, learner and file, and prints the ratio.

The first epoch, which reads the file and prepares kernels, is left out. Each time is the best of the later epochs of
several rounds, in which the programs take turns.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from workloads import EMBEDDING, HIDDEN, IMAGES, LENGTH, STEPS, TAGS, WORDS

EPOCHS = 3

TAGGER = f"""
BrainScriptNetworkBuilder = {{
    x = Input {{{WORDS}}}
    y = Input {{{TAGS}}}
    z = Sequential (EmbeddingLayer {{{EMBEDDING}}} : RecurrentLSTMLayer {{{HIDDEN}}} : DenseLayer {{{TAGS}}}) (x)
    criterionNodes = (CrossEntropyWithSoftmax (y, z))
    evaluationNodes = (ClassificationError (y, z))
}}
SGD = {{
    maxEpochs = {EPOCHS} ; epochSize = $samples$ ; minibatchSize = $minibatch$
    gradUpdateType = "fsAdaGrad" ; learningRatesPerSample = 0.003 ; clippingThresholdPerSample = 15
}}
reader = {{
    readerType = "CNTKTextFormatReader" ; file = $data$ ; keepDataInMemory = true
    input = {{
        x = {{ alias = "S0" ; dim = {WORDS} ; format = "sparse" }}
        y = {{ alias = "S2" ; dim = {TAGS} ; format = "sparse" }}
    }}
}}
"""

RESNET20 = """
    Block (x, maps, stride) = ReLU (Layer (ReLU (Layer (x, maps, 3, stride)), maps, 3, 1)
                                    + (if stride == 1 then x else Layer (x, maps, 1, stride)))
    Stage (x, maps, stride) = Block (Block (Block (x, maps, stride), maps, 1), maps, 1)
    features = Stage (Stage (Stage (ReLU (Layer (x, 16, 3, 1)), 16, 1), 32, 2), 64, 2)
    pooled = AveragePoolingLayer {(8:8)} (features)
"""

RESNET50 = """
    Branch (x, maps, stride) = Layer (ReLU (Layer (ReLU (Layer (x, maps, 1, 1)), maps, 3, stride)), 4 * maps, 1, 1)
    Stage (x, maps, stride, blocks) = {
        before = if blocks == 1 then x else Stage (x, maps, stride, blocks - 1)
        sum = if blocks == 1 then Branch (x, maps, stride) + Layer (x, 4 * maps, 1, stride)
              else Branch (before, maps, 1) + before
        y = ReLU (sum)
    }.y
    stem = MaxPoolingLayer {(3:3), stride = (2:2), pad = true} (ReLU (Layer (x, 64, 7, 2)))
    features = Stage (Stage (Stage (Stage (stem, 64, 1, 3), 128, 2, 4), 256, 2, 6), 512, 2, 3)
    pooled = AveragePoolingLayer {(7:7)} (features)
"""


def classifier(network: str, side: int, classes: int) -> str:
    return f"""
BrainScriptNetworkBuilder = {{
    Layer (x, maps, size, stride) = BatchNormalizationLayer {{spatialRank = 2, normalizationTimeConstant = 4096}} (
        ConvolutionalLayer {{maps, (size:size), stride = (stride:stride), pad = size > 1, bias = false}} (x))
    x = Input {{({side}:{side}:3)}}
    y = Input {{{classes}}}{network}
    z = LinearLayer {{{classes}}} (pooled)
    criterionNodes = (CrossEntropyWithSoftmax (y, z))
    evaluationNodes = (ClassificationError (y, z))
}}
SGD = {{
    maxEpochs = {EPOCHS} ; epochSize = $samples$ ; minibatchSize = $minibatch$
    learningRatesPerMB = 0.1 ; momentumPerMB = 0.9 ; L2RegWeight = 0.0001
}}
reader = {{
    readerType = "CNTKTextFormatReader" ; file = $data$ ; keepDataInMemory = true
    input = {{ x = {{ dim = {3 * side * side} ; format = "dense" }} ; y = {{ dim = {classes} ; format = "sparse" }} }}
}}
"""


# The config, and the samples in an epoch and in a minibatch. The tagger's are those of CNTK's tutorial.
WORKLOADS = {"tagger": (TAGGER, 36000, 70), "resnet20": (classifier(RESNET20, 32, 10), 768, 128)}
# The LSTM is the tagger on sentences of one length, so that the peer can replay a graph.
GPU_WORKLOADS = {
    "lstm": (TAGGER, 2000 * 64 * STEPS, 64 * STEPS),
    "resnet20": (classifier(RESNET20, 32, 10), 500 * 128, 128),
    "resnet50": (classifier(RESNET50, 224, 1000), 100 * 128, 128),
}


def write_data(name: str, samples: int, path: Path) -> None:
    """A long epoch goes through the file many times."""
    random = np.random.RandomState(1)
    with path.open("w") as file:
        if name in IMAGES:
            side, classes = IMAGES[name]
            for _ in range(min(samples, 40_000_000 // (3 * side * side) // 128 * 128)):
                pixels = np.full((3 * side * side, 2), ord(" "), np.uint8)
                pixels[:, 0] = random.randint(ord("0"), ord("9") + 1, len(pixels))
                file.write(f"|x {pixels.tobytes().decode()}|y {random.randint(classes)}:1\n")
            return
        for sentence in range(min(samples // LENGTH, 6400)):
            for word in random.randint(WORDS, size=STEPS if name == "lstm" else 2 + random.negative_binomial(10, 0.5)):
                file.write(f"{sentence} |S0 {word}:1 |S2 {word % TAGS}:1\n")


def later_epochs(command: list[object]) -> list[float]:
    finished = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if finished.returncode != 0:
        sys.exit(f"{command[0]} failed:\n{finished.stderr}")
    return [float(seconds) for seconds in re.findall(r"epochTime=([\d.e+-]+)s", finished.stderr)[1:]]


def compare(options: argparse.Namespace, name: str, folder: Path) -> None:
    config, samples, minibatch = (GPU_WORKLOADS if options.gpu else WORKLOADS)[name]
    data = options.atis if name == "tagger" else None
    if data is None:
        write_data(name, samples, data := folder / "data.ctf")
    (folder / "train.cntk").write_text(f'command = train\ntrain = {{\naction = "train"{config}}}\n')
    settings = {
        "configFile": folder / "train.cntk",
        "modelPath": folder / "model",
        "makeMode": "false",
        "deviceId": -1,
        "numCPUThreads": options.threads,
        "data": data,
        "samples": samples,
        "minibatch": minibatch,
    }
    if options.gpu:
        settings.update(deviceId=0, precision="float16")
    here, sizes = Path(__file__).parent, [samples, minibatch, EPOCHS]
    commands = [
        [options.build / "bin/cntk-train", *(f"{key}={value}" for key, value in settings.items())],
        [options.cntk, here / "cntk_training_peer.py", name, data, *sizes, options.threads]
        if options.cntk
        else [
            sys.executable,
            here / "torch_training_peer.py",
            name,
            data,
            *sizes,
            "gpu" if options.gpu else options.threads,
        ],
    ]
    rounds = [[min(later_epochs(command)) for command in commands] for _ in range(options.rounds)]
    ours, theirs = (min(times) for times in zip(*rounds, strict=True))
    print(
        f"| {name} | {samples} | {minibatch} | {options.threads} | {ours:.3f} | {theirs:.3f} | {theirs / ours:.2f} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="|".join({**WORKLOADS, **GPU_WORKLOADS}))
    parser.add_argument("--build", type=Path, default=Path("build"))
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument("--cntk", metavar="PYTHON", help="against an interpreter's CNTK 2.7, in place of PyTorch")
    kind.add_argument("--gpu", action="store_true", help="in mixed precision, against a step replayed as a CUDA graph")
    parser.add_argument("--atis", type=Path, help="atis.train.ctf, in place of random sentences of like lengths")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()

    print(
        "| model | samples | minibatch | threads | our s | the peer's s | times faster |\n|---|--:|--:|--:|--:|--:|--:|"
    )
    for name in options.workloads or (GPU_WORKLOADS if options.gpu else WORKLOADS):
        with tempfile.TemporaryDirectory() as folder:
            compare(options, name, Path(folder))


if __name__ == "__main__":
    main()
