"""Times an epoch of cntk-train beside CNTK 2.7's, on the same network, learner and file, and prints the ratio.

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
from workloads import EMBEDDING, HIDDEN, LENGTH, TAGS, WORDS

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

RESNET20 = f"""
BrainScriptNetworkBuilder = {{
    Layer (x, maps, size, stride) = BatchNormalizationLayer {{spatialRank = 2, normalizationTimeConstant = 4096}} (
        ConvolutionalLayer {{maps, (size:size), stride = (stride:stride), pad = size > 1, bias = false}} (x))
    Block (x, maps, stride) = ReLU (Layer (ReLU (Layer (x, maps, 3, stride)), maps, 3, 1)
                                    + (if stride == 1 then x else Layer (x, maps, 1, stride)))
    Stage (x, maps, stride) = Block (Block (Block (x, maps, stride), maps, 1), maps, 1)
    x = Input {{(32:32:3)}}
    y = Input {{10}}
    features = Stage (Stage (Stage (ReLU (Layer (x, 16, 3, 1)), 16, 1), 32, 2), 64, 2)
    z = LinearLayer {{10}} (AveragePoolingLayer {{(8:8)}} (features))
    criterionNodes = (CrossEntropyWithSoftmax (y, z))
    evaluationNodes = (ClassificationError (y, z))
}}
SGD = {{
    maxEpochs = {EPOCHS} ; epochSize = $samples$ ; minibatchSize = $minibatch$
    learningRatesPerMB = 0.1 ; momentumPerMB = 0.9 ; L2RegWeight = 0.0001
}}
reader = {{
    readerType = "CNTKTextFormatReader" ; file = $data$ ; keepDataInMemory = true
    input = {{ x = {{ dim = 3072 ; format = "dense" }} ; y = {{ dim = 10 ; format = "sparse" }} }}
}}
"""

# The config, and the samples in an epoch and in a minibatch. The tagger's are those of CNTK's tutorial.
WORKLOADS = {"tagger": (TAGGER, 36000, 70), "resnet20": (RESNET20, 768, 128)}


def write_data(name: str, samples: int, path: Path) -> None:
    random = np.random.RandomState(1)
    with path.open("w") as file:
        if name == "resnet20":
            for _ in range(samples):
                pixels = " ".join(map(str, random.randint(10, size=3072)))
                file.write(f"|x {pixels} |y {random.randint(10)}:1\n")
            return
        for sentence in range(samples // LENGTH):
            for word in random.randint(WORDS, size=2 + random.negative_binomial(10, 0.5)):
                file.write(f"{sentence} |S0 {word}:1 |S2 {word % TAGS}:1\n")


def later_epochs(command: list[object]) -> list[float]:
    finished = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if finished.returncode != 0:
        sys.exit(f"{command[0]} failed:\n{finished.stderr}")
    return [float(seconds) for seconds in re.findall(r"epochTime=([\d.e+-]+)s", finished.stderr)[1:]]


def compare(options: argparse.Namespace, name: str, folder: Path) -> None:
    config, samples, minibatch = WORKLOADS[name]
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
    commands = [
        [options.build / "bin/cntk-train", *(f"{key}={value}" for key, value in settings.items())],
        [
            options.cntk,
            Path(__file__).with_name("training_peer.py"),
            name,
            data,
            samples,
            minibatch,
            EPOCHS,
            options.threads,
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
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), metavar="|".join(WORKLOADS))
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--cntk", metavar="PYTHON", required=True, help="an interpreter that has CNTK 2.7")
    parser.add_argument("--atis", type=Path, help="atis.train.ctf, in place of random sentences of like lengths")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()

    print("| model | samples | minibatch | threads | our s | CNTK's s | times faster |\n|---|--:|--:|--:|--:|--:|--:|")
    for name in options.workloads:
        with tempfile.TemporaryDirectory() as folder:
            compare(options, name, Path(folder))


if __name__ == "__main__":
    main()
