"""Times cntk-eval on a large dense CTF file, beside CNTK 2.7's reader, and prints our peak memory."""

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
    return copies * len(rows)


def write_model(path: Path) -> None:
    """One that costs next to nothing."""
    node = helper.make_node("ReduceMax", ["x"], ["y"], axes=[1])
    x, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", n]) for name, n in [("x", WIDTH), ("y", 1)]
    )
    graph = helper.make_graph([node], "maximum", [x], [y])
    path.write_bytes(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--cntk", metavar="PYTHON", help="an interpreter that has CNTK 2.7")
    parser.add_argument("--megabytes", type=int, default=2048)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        text, model = Path(folder, "dense.ctf"), Path(folder, "model.onnx")
        rows = write_text(text, options.megabytes)
        write_model(model)
        start = time.perf_counter()
        with subprocess.Popen(
            [options.build / "bin/cntk-eval", model, "--input", text], stdout=subprocess.PIPE
        ) as process:
            assert process.stdout is not None
            peak, lines = "", 0
            while block := os.read(process.stdout.fileno(), 1 << 16):
                lines += block.count(b"\n")
                # The usage that wait() reports would include this interpreter's, from before the exec.
                if not peak and lines >= rows * 9 // 10:
                    peak = Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]
        ours = time.perf_counter() - start
        assert lines == rows
        print(f"cntk-eval: {options.megabytes / ours:.0f} MB/s, at most {int(peak) / 1024:.0f} MB of memory")
        if options.cntk:
            script = Path(__file__).with_name("cntk_reader.py")
            theirs = float(subprocess.check_output([options.cntk, script, text, str(WIDTH), str(rows)]))
            print(f"CNTK 2.7's reader: {options.megabytes / theirs:.0f} MB/s; we are {theirs / ours:.1f} times as fast")


if __name__ == "__main__":
    main()
