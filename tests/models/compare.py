"""Compares cntk-eval with ONNX Runtime on the models of a folder that fetch.py filled: results, time and peak memory.

Each runs in a process of its own. ONNX Runtime's memory is counted without that of Python and NumPy; ours is the whole
of cntk-eval's. Exits with 1 if any results differ.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
# As a share of an output's largest magnitude. In a quantised model, a last bit can move a value by a whole step.
TOLERANCES = {"fp32": 1e-3, "fp16": 5e-2, "bf16": 2e-1, "int8": 1e-1}


def figures_of(*command):
    finished = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if finished.returncode != 0:
        raise RuntimeError(finished.stderr.strip()[-400:] or f"exit status {finished.returncode}")
    return json.loads(finished.stdout)


def largest_difference(found, expected):
    with np.load(found) as ours, np.load(expected) as theirs:
        pairs = [(ours[name].astype(float), theirs[name].astype(float)) for name in theirs]
    if any(a.shape != b.shape for a, b in pairs):
        return np.inf
    return np.max([np.abs(a - b).max() / max(np.abs(b).max(), 1e-30) for a, b in pairs if b.size])


def compare(model, inputs, arguments, scratch):
    """Prints a line for each precision, and returns whether all agree."""
    found, expected = scratch / "found.npz", scratch / "expected.npz"
    peer = figures_of(
        sys.executable,
        ROOT / "tools/bench/cpu_peer.py",
        "onnxruntime",
        model,
        inputs,
        expected,
        arguments.threads,
        arguments.seconds,
        "f32",
    )
    agrees = True
    for precision in arguments.precision:
        command = [arguments.program, model, "--input", inputs, "--threads", arguments.threads]
        command += ["--device", arguments.device, "--precision", precision]
        ours = figures_of(*command, "--bench", "--bench-seconds", arguments.seconds, "--output", found)
        difference = largest_difference(found, expected)
        is_close = difference <= TOLERANCES["int8" if "int8" in model.name else precision]
        pairs = "".join(f"{ours[key]:10.1f} /{peer[key]:7.1f}" for key in ("first_ms", "load_ms", "peak_mb"))
        print(
            f"{inputs.stem:26}{precision:5}{difference:9.1e}{ours['median_ms']:10.2f} /{peer['median_ms']:8.2f}"
            f"{peer['median_ms'] / ours['median_ms']:7.2f}{pairs}{'' if is_close else '  DIFFERS'}",
            flush=True,
        )
        agrees &= is_close
    return agrees


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("patterns", nargs="*", default=["*"], help="of NAME.SIZE, such as 'bert.*'")
    parser.add_argument("--program", default=ROOT / "build/bin/cntk-eval")
    parser.add_argument("--device", default="cpu", help="ours; ONNX Runtime always uses the CPU")
    parser.add_argument("--precision", nargs="+", default=["fp32"], choices=["fp32", "fp16", "bf16"])
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--seconds", type=float, default=2, help="of timing, for each")
    arguments = parser.parse_args()
    print(f"{'ours / ONNX Runtime':30}difference{'median ms':>20}  speed{'first ms':>19}{'load ms':>19}{'peak MB':>19}")
    agrees = True
    with tempfile.TemporaryDirectory() as scratch:
        for inputs in [path for name in arguments.patterns for path in sorted(arguments.folder.glob(f"{name}.npz"))]:
            try:
                agrees &= compare(inputs.with_suffix("").with_suffix(".onnx"), inputs, arguments, Path(scratch))
            except RuntimeError as error:
                print(f"{inputs.stem:26}FAILED: {error}", flush=True)
                agrees = False
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
