"""Times cntk-eval on a large dense CTF file, beside CNTK 2.7's reader, and prints our peak memory.

Each time is the best of several rounds, in which the programs take turns.
"""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper

WIDTH = 256


def write_text(path: Path, megabytes: int) -> int:
    """Returns the number of rows."""
    rows = np.random.default_rng(1).normal(size=(1000, WIDTH))
    block = "".join("|x " + " ".join(f"{value:.6f}" for value in row) + "\n" for row in rows)
    copies = -(-megabytes * 2**20 // len(block))
    with path.open("w") as file:
        file.writelines([block] * copies)
    # Otherwise the system would be writing it out while the first program is timed.
    os.sync()
    return copies * len(rows)


def write_model(path: Path) -> None:
    """One that costs next to nothing."""
    node = helper.make_node("ReduceMax", ["x"], ["y"], axes=[1])
    x, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", n]) for name, n in [("x", WIDTH), ("y", 1)]
    )
    graph = helper.make_graph([node], "maximum", [x], [y])
    path.write_bytes(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString())


def seconds_and_megabytes(build: Path, model: Path, text: Path, rows: int) -> tuple[float, float]:
    start = time.perf_counter()
    with subprocess.Popen([build / "bin/cntk-eval", model, "--input", text], stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        peak, lines = "", 0
        while block := os.read(process.stdout.fileno(), 1 << 16):
            lines += block.count(b"\n")
            # The usage that wait() reports would include this interpreter's, from before the exec.
            if not peak and lines >= rows * 9 // 10:
                peak = Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]
    assert lines == rows
    return time.perf_counter() - start, int(peak) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--cntk", metavar="PYTHON", help="an interpreter that has CNTK 2.7")
    parser.add_argument("--megabytes", type=int, default=2048)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    ours, theirs = [], []
    with tempfile.TemporaryDirectory() as folder:
        text, model = Path(folder, "dense.ctf"), Path(folder, "model.onnx")
        rows = write_text(text, options.megabytes)
        write_model(model)
        for _ in range(options.rounds):
            ours.append(seconds_and_megabytes(options.build, model, text, rows))
            if options.cntk:
                script = Path(__file__).with_name("cntk_reader.py")
                theirs.append(float(subprocess.check_output([options.cntk, script, text, str(WIDTH), str(rows)])))
    seconds, peak = min(seconds for seconds, _ in ours), max(peak for _, peak in ours)
    print(f"cntk-eval: {options.megabytes / seconds:.0f} MB/s, at most {peak:.0f} MB of memory")
    if theirs:
        best = min(theirs)
        print(f"CNTK 2.7's reader: {options.megabytes / best:.0f} MB/s; we are {best / seconds:.1f} times as fast")


if __name__ == "__main__":
    main()
