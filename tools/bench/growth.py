"""Shows how the CPU time of the programs grows when a model, a sequence or a file is made ten times as large."""

import argparse
import contextlib
import resource
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

TAGGER = Path(__file__).parents[2] / "samples/tagger/tagger.model"
WIDTH = 8
Command = list[str | Path]


def scored(nodes: list[onnx.NodeProto], weights: dict[str, np.ndarray], outputs: list[str]) -> Command:
    graph = helper.make_graph(
        nodes,
        "growth",
        [helper.make_tensor_value_info("x0", onnx.TensorProto.FLOAT, ["batch", WIDTH])],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), "model.onnx")
    np.save("x.npy", np.ones((2, WIDTH), np.float32))
    return ["cntk-eval", "model.onnx", "--input", "x.npy", "--threads", "1"]


def matrices(count: int) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    return {f"w{i}": random.normal(0, 0.3, (WIDTH, WIDTH)).astype(np.float32) for i in range(count)}


def deep_onnx(count: int) -> Command:
    nodes = []
    for i in range(count // 3):
        nodes.append(helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"p{i}"]))
        nodes.append(helper.make_node("Tanh", [f"p{i}"], [f"t{i}"]))
        nodes.append(helper.make_node("Add", [f"t{i}", f"x{i}"], [f"x{i + 1}"]))
    return scored(nodes, matrices(count // 3), [f"x{count // 3}"])


def wide_onnx(count: int) -> Command:
    nodes = [helper.make_node("MatMul", ["x0", f"w{i}"], [f"p{i}"]) for i in range(count)]
    nodes.append(helper.make_node("Concat", [f"p{i}" for i in range(count)], ["y"], axis=1))
    return scored(nodes, matrices(count), ["y"])


def scalar_chain(count: int) -> Command:
    nodes = [helper.make_node(["Sin", "Tanh"][i % 2], [f"x{i}"], [f"x{i + 1}"]) for i in range(count)]
    return scored(nodes, {}, [f"x{count}"])


def many_outputs(count: int) -> Command:
    nodes = [helper.make_node("Sin", [f"x{i}"], [f"x{i + 1}"]) for i in range(count)]
    return scored(nodes, {}, [f"x{i + 1}" for i in range(count)])


def brainscript(count: int) -> Command:
    Path("data.ctf").write_text("|x 1 2 |y 1 0\n" * 4)
    Path("deep.cntk").write_text(f"""deviceId = cpu; modelPath = deep.model; makeMode = false; numCPUThreads = 1
        train = {{
            BrainScriptNetworkBuilder = {{
                x = Input {{2}}; y = Input {{2}}
                h[i:0..{count // 5}] = if i == 0 then x else DenseLayer {{2, activation = Tanh}} (h[i - 1])
                criterionNodes = (SquareError (y, h[{count // 5}]))
            }}
            SGD = {{ maxEpochs = 1; learningRatesPerSample = 0.01 }}
            reader = {{ readerType = CNTKTextFormatReader; file = data.ctf
                input = {{ x = {{ dim = 2; format = dense }}; y = {{ dim = 2; format = dense }} }} }}
        }}""")
    return ["cntk-train", "configFile=deep.cntk"]


def tagged(frames: int, length: int) -> Command:
    Path("words.ctf").write_text("".join(f"{i // length} |words {i % 7}:1\n" for i in range(frames)))
    return ["cntk-eval", TAGGER, "--input", "words.ctf", "--top", "1", "--threads", "1"]


CASES: dict[str, tuple[Callable[[int], Command], int]] = {
    "nodes in a deep ONNX model": (deep_onnx, 3000),
    "nodes side by side": (wide_onnx, 3000),
    "nodes in a chain of scalar functions": (scalar_chain, 3000),
    "outputs": (many_outputs, 300),
    "nodes that BrainScript builds and trains": (brainscript, 1000),
    "frames in one sequence": (lambda count: tagged(count, count), 50_000),
    "lines in a file": (lambda count: tagged(count, 10), 50_000),
}


def cpu_seconds(build: Path, command: Command) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    finished = subprocess.run([build / "bin" / command[0], *command[1:]], capture_output=True, text=True)
    if finished.returncode != 0:
        raise SystemExit(finished.stderr)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--only", default="", help="part of a row's name")
    arguments = parser.parse_args()
    build = arguments.build.resolve()
    print("| what grows | from | seconds | at ten times | ratio |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name, (prepare, count) in CASES.items():
            if arguments.only in name:
                usual, large = (cpu_seconds(build, prepare(size)) for size in (count, 10 * count))
                print(f"| {name} | {count:,} | {usual:.2f} | {large:.2f} | {large / usual:.1f} |", flush=True)


if __name__ == "__main__":
    main()
