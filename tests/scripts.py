"""Builds networks from BrainScript, for the tests of its library."""

import numpy as np
from conftest import convert, run, score, write_ctf


def edit(folder, builder, name="built.model"):
    """Runs a BrainScriptNetworkBuilder, and saves the network."""
    config = folder / "build.cntk"
    config.write_text(
        f'command = build\nbuild = {{\naction = edit ; makeMode = false ; outputModelPath = "{folder / name}"\n'
        f"BrainScriptNetworkBuilder = {builder}\n}}\n"
    )
    return run("cntk-train", f"configFile={config}")


class Built:
    """A saved network. `script` is the members of a record, or an expression in parentheses."""

    def __init__(self, folder, script, name="built.model"):
        finished = edit(folder, script if script.startswith("(") else f"{{\n{script}\n}}", name)
        assert finished.returncode == 0, finished.stderr
        self.path = folder / name

    @classmethod
    def at(cls, path):
        """A model that exists already."""
        model = cls.__new__(cls)
        model.path = path
        return model

    def weights(self):
        """By name, with the axes in CNTK's order."""
        convert(self.path, "--weights", self.path.with_suffix(".npz"))
        with np.load(self.path.with_suffix(".npz")) as arrays:
            return {name: array.T.astype(float) for name, array in arrays.items()}

    def __call__(self, *nodes, **streams):
        """For each node, or for z alone, its value for each sequence. All sequences share one batch."""
        flags = [flag for node in nodes or ["z"] for flag in ("--node", node)]
        lines = score(self.path, write_ctf(self.path.with_suffix(".ctf"), **streams), *flags)
        values = {node: [np.array(line["outputs"][node], float) for line in lines] for node in nodes or ["z"]}
        return values if nodes else values["z"]


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def log_softmax(x, axis=-1):
    return x - np.log(np.exp(x).sum(axis, keepdims=True))


def lstm_step(weights, prefix, x, h, c, aux=None):
    """With whichever of peepholes, a projection and an auxiliary input the weights have."""

    def get(name, absent=None):
        return weights.get(f"{prefix}.{name}", absent)

    drive = get("B") + get("W") @ x + get("H") @ h + (0 if aux is None else get("A") @ aux)
    write, candidate, forget, read = np.split(drive, 4)
    c = sigmoid(forget + get("Cf", 0) * c) * c + sigmoid(write + get("Ci", 0) * c) * np.tanh(candidate)
    h = sigmoid(read + get("Co", 0) * c) * np.tanh(c)
    return (h if get("Wmr") is None else get("Wmr") @ h), c


def lstm(weights, prefix, frames, backwards=False, initial=0.1):
    rows, outputs = weights[f"{prefix}.H"].shape
    h, c, result = np.full(outputs, initial), np.full(rows // 4, initial), []
    for x in frames[::-1] if backwards else frames:
        h, c = lstm_step(weights, prefix, x, h, c)
        result.append(h)
    return np.array(result[::-1] if backwards else result)
