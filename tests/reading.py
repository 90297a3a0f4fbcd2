"""Shows what a reader gives, by writing a network's inputs as they are."""

import numpy as np
from conftest import run

NEGLIGIBLE_RATE = "learningRatesPerSample = 1e-8"


def attempt(folder, reader, sizes, *arguments):
    """`sizes` has the size of each input. Each gets a sequence axis of its own."""
    inputs = "; ".join(
        f"{x}_axis = DynamicAxis (); {x} = Input ({size}, dynamicAxis = {x}_axis)" for x, size in sizes.items()
    )
    (folder / "read.cntk").write_text(
        f"""command = show; deviceId = cpu
        show = {{
            action = write; outputPath = shown
            BrainScriptNetworkBuilder = {{ {inputs}; outputNodes = ({":".join(sizes)}) }}
            format = {{ sequencePrologue = "%k\\t"; sampleSeparator = "," }}
            reader = {{ {reader} }}
        }}"""
    )
    return run("cntk-train", "configFile=read.cntk", *arguments, cwd=folder)


def read(folder, reader, *arguments, warns=False, **sizes):
    """For each input, its sequences as [frames, values]; and "keys" and "log"."""
    finished = attempt(folder, reader, sizes, *arguments)
    assert finished.returncode == 0 and ("WARNING" in finished.stderr) == warns, finished.stderr
    found = {"log": finished.stderr}
    for name in sizes:
        lines = [line.split("\t") for line in (folder / f"shown.{name}").read_text().splitlines()]
        found["keys"] = [key for key, _ in lines]
        found[name] = [np.array([frame.split() for frame in text.split(",")], float) for _, text in lines]
    return found


def refusal(folder, reader, **sizes):
    finished = attempt(folder, reader, sizes)
    assert finished.returncode == 1, finished.stderr
    return finished.stderr.split("cntk-train: ")[1]


def assert_sequences(found, expected, tolerance=1e-6):
    assert len(found) == len(expected)
    for got, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(np.atleast_2d(got), np.atleast_2d(wanted), rtol=0, atol=tolerance)


def train(folder, reader, x, y, *arguments, layers="LinearLayer {%d}", keys="minibatchSize = 4", rate=NEGLIGIBLE_RATE):
    """Trains, and gives the inputs of each minibatch as [frames, values], and the log."""
    (folder / "train.cntk").write_text(
        f"""deviceId = cpu; modelPath = m; makeMode = false
        train = {{
            BrainScriptNetworkBuilder = {{
                x = Input {{{x}}}; y = Input {{{y}}}; layers = {layers % y}; z = layers (x)
                ce = CrossEntropyWithSoftmax (y, z)
                featureNodes = (x); criterionNodes = (ce); outputNodes = (z)
            }}
            SGD = {{ maxEpochs = 1; {rate}; traceNodeNamesReal = x; {keys} }}
            reader = {{ {reader} }}
        }}"""
    )
    finished = run("cntk-train", "configFile=train.cntk", *arguments, cwd=folder)
    assert finished.returncode == 0, finished.stderr
    blocks = [block.splitlines()[1:] for block in finished.stderr.split("------- Trace")[1:]]
    rows = [[line.split() for line in block if line[:1].isdigit() or line[:1] == "-"] for block in blocks]
    return [np.array(block, float) for block in rows], finished.stderr
