"""Runs cntk-train on small configs and data of the tests' own."""

import os
import re

import numpy as np
from conftest import convert, run

# More arguments for the runs that need not repeat to the byte, such as "deviceId=0".
DEVICE = os.environ.get("CNTK_TRAIN_FLAGS", "deviceId=cpu").split()

READER = """{
    readerType = "CNTKTextFormatReader"; file = "$file$"
    input = { x = { dim = 2; format = "dense" }; y = { dim = 3; format = "sparse" } }
}"""

CONFIG = f"""command = train
modelPath = "models/m"; deviceId = cpu; numCPUThreads = 1; file = "data.ctf"
model = "DenseLayer {{8, activation = Tanh}} : LinearLayer {{3}}"
train = {{
    action = "train"
    BrainScriptNetworkBuilder = {{
        x = Input {{2}}; y = Input {{3}}
        layers = Sequential ($model$)
        z = layers (x)
        ce = CrossEntropyWithSoftmax (y, z); errs = ClassificationError (y, z)
        featureNodes = (x); labelNodes = (y); criterionNodes = (ce); evaluationNodes = (errs); outputNodes = (z)
    }}
    SGD = {{ maxEpochs = 3; minibatchSize = 10; learningRatesPerSample = 0.05 }}
    reader = {READER}
}}
test = {{ action = "test"; reader = {READER} }}
write = {{ action = "write"; outputPath = "out"; reader = {READER} }}
"""

# Each epoch that improves is followed by one at far too high a rate, which is then undone.
OVERSHOOTING = """learningRatesPerSample=0.02; AutoAdjust=[autoAdjustLR=adjustAfterEpoch
    increaseLearnRateIfImproveMoreThan=0; learnRateIncreaseFactor=1000; learnRateDecreaseFactor=0.001]"""


def sgd(keys):
    return f"train=[SGD=[{keys}]]"


def reader(keys, command="train"):
    return f"{command}=[reader=[{keys}]]"


def model(layers):
    return f'model="{layers}"'


def points(count, seed=0):
    """Three classes, by the direction of each point."""
    x = np.round(np.random.default_rng(seed).normal(size=(count, 2)), 3)
    return x, ((np.arctan2(x[:, 1], x[:, 0]) + np.pi) * 1.5 / np.pi).astype(int) % 3


def ctf_lines(x, y, ids=None):
    ids = [""] * len(x) if ids is None else [f"{key} " for key in ids]
    return [f"{key}|x {a} {b} |y {label}:1\n" for key, (a, b), label in zip(ids, x, y, strict=True)]


class Project:
    """A folder with a config and its data."""

    def __init__(self, folder, lines=None):
        self.folder = folder
        folder.mkdir(exist_ok=True)
        (folder / "run.cntk").write_text(CONFIG)
        (folder / "data.ctf").write_text("".join(lines or ctf_lines(*points(200))))

    def __truediv__(self, name):
        return self.folder / name

    def attempt(self, *arguments, **options):
        return run("cntk-train", "configFile=run.cntk", *arguments, cwd=self.folder, **options)

    def log(self, *arguments):
        finished = self.attempt(*arguments)
        assert finished.returncode == 0, finished.stderr
        return finished.stderr

    def failure(self, *arguments):
        """The message."""
        finished = self.attempt(*arguments)
        assert finished.returncode == 1, finished.stderr
        return finished.stderr.split("cntk-train: ")[1]

    def models(self):
        return sorted(os.listdir(self / "models"))

    def weights(self, path="models/m"):
        convert(self / path, "--weights", self / "weights.npz")
        return dict(np.load(self / "weights.npz"))


def figures(log, line, name):
    """The value of `name` on each line that has `line`."""
    return [float(number) for number in re.findall(rf"{re.escape(line)}.*?\b{name} = ([-+.\de]+)", log)]


def warnings(log):
    return re.findall(r"WARNING: (.*)", log)
