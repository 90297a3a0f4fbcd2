"""Times an epoch from Python beside one of cntk-train, on the same network, learner and file, and prints the ratio.

The first epoch, which reads the file and prepares kernels, is left out. Each time is the best of the later epochs of
several rounds, in which the two take turns. The Python side is a loop of next_minibatch() and train_minibatch().
"""

import argparse
import importlib
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import training
from workloads import EMBEDDING, HIDDEN, TAGS, WORDS

PERCEPTRON = f"""
BrainScriptNetworkBuilder = {{
    x = Input {{784}}
    y = Input {{10}}
    Hidden (x) = DenseLayer {{400, activation = ReLU}} (x)
    z = DenseLayer {{10}} (Hidden (Hidden (x)))
    criterionNodes = (CrossEntropyWithSoftmax (y, z))
    evaluationNodes = (ClassificationError (y, z))
}}
SGD = {{
    maxEpochs = {training.EPOCHS} ; epochSize = $samples$ ; minibatchSize = $minibatch$
    learningRatesPerMB = 0.01 ; momentumPerMB = 0
}}
reader = {{
    readerType = "CNTKTextFormatReader" ; file = $data$
    input = {{ x = {{ dim = 784 ; format = "dense" }} ; y = {{ dim = 10 ; format = "sparse" }} }}
}}
"""
WORKLOADS = {"perceptron": (PERCEPTRON, 12800, 64), **training.WORKLOADS}


def write_data(name: str, samples: int, path: Path) -> None:
    if name != "perceptron":
        return training.write_data(name, samples, path)
    pixels = np.random.RandomState(1).randint(2, size=(samples, 784)).tolist()
    path.write_text("".join(f"|x {' '.join(map(str, row))} |y {sum(row) % 10}:1\n" for row in pixels))


def python_epochs(cntk: Any, name: str, data: Path) -> list[float]:
    _, samples, minibatch = WORKLOADS[name]
    layers, io = cntk.layers, cntk.io
    momentum = cntk.momentum_schedule(0.9, minibatch_size=minibatch)
    if name == "tagger":
        x, y = (cntk.sequence.input_variable(size, is_sparse=True) for size in (WORDS, TAGS))
        z = layers.Sequential(
            [layers.Embedding(EMBEDDING), layers.Recurrence(layers.LSTM(HIDDEN)), layers.Dense(TAGS)]
        )(x)
        rate = cntk.learning_parameter_schedule_per_sample(0.003)
        learner = cntk.fsadagrad(z.parameters, rate, momentum, gradient_clipping_threshold_per_sample=15)
    elif name == "resnet20":
        x, y = cntk.input_variable((3, 32, 32)), cntk.input_variable(10, is_sparse=True)
        z = importlib.import_module("cntk_training_peer").resnet20(x)
        learner = cntk.momentum_sgd(z.parameters, 0.1, momentum, l2_regularization_weight=0.0001)
    else:
        x, y = cntk.input_variable(784), cntk.input_variable(10, is_sparse=True)
        z = layers.Sequential([layers.Dense(400, cntk.relu), layers.Dense(400, cntk.relu), layers.Dense(10)])(x)
        learner = cntk.sgd(z.parameters, 0.01)

    fields = dict(zip((x, y), ("S0", "S2") if name == "tagger" else "xy", strict=True))
    streams = {field: io.StreamDef(field, each.shape, each.is_sparse) for each, field in fields.items()}
    source = io.MinibatchSource(io.CTFDeserializer(data, streams))
    input_map = {each: source[field] for each, field in fields.items()}
    trainer = cntk.Trainer(z, (cntk.cross_entropy_with_softmax(z, y), cntk.classification_error(z, y)), learner)
    times = []
    for epoch in range(1, training.EPOCHS + 1):
        start = time.perf_counter()
        while trainer.total_number_of_samples_seen < epoch * samples:
            trainer.train_minibatch(source.next_minibatch(minibatch, input_map))
        trainer.summarize_training_progress()
        times.append(time.perf_counter() - start)
    return times[1:]


def compare(cntk: Any, options: argparse.Namespace, name: str, folder: Path) -> None:
    config, samples, minibatch = WORKLOADS[name]
    write_data(name, samples, data := folder / "data.ctf")
    (folder / "train.cntk").write_text(f'command = train\ntrain = {{\naction = "train"{config}}}\n')
    settings = {
        "configFile": folder / "train.cntk",
        "modelPath": folder / "model",
        "makeMode": "false",
        "deviceId": -1 if options.gpu is None else options.gpu,
        "numCPUThreads": options.threads,
        "data": data,
        "samples": samples,
        "minibatch": minibatch,
    }
    command = [options.build / "bin/cntk-train", *(f"{key}={value}" for key, value in settings.items())]
    rounds = [
        (min(python_epochs(cntk, name, data)), min(training.later_epochs(command))) for _ in range(options.rounds)
    ]
    python, program = (min(times) for times in zip(*rounds, strict=True))
    print(f"| {name} | {minibatch} | {python:.3f} | {program:.3f} | {python / program:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), metavar="|".join(WORKLOADS))
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--gpu", type=int, metavar="N", help="in place of the CPU")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    sys.path.insert(0, str(options.build / "python"))
    cntk = importlib.import_module("cntk")
    cntk.cntk_py.set_max_num_cputhreads(options.threads)
    cntk.try_set_default_device(cntk.cpu() if options.gpu is None else cntk.gpu(options.gpu))
    print("| model | minibatch | Python's s | cntk-train's s | times as long |\n|---|--:|--:|--:|--:|")
    for name in options.workloads:
        with tempfile.TemporaryDirectory() as folder:
            compare(cntk, options, name, Path(folder))


if __name__ == "__main__":
    main()
