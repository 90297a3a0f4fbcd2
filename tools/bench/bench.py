"""Times cntk-eval beside its peers, on the same weights and inputs, and prints the ratios.

Each time is the median of the best of several rounds, in which the runtimes take turns.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx_peer
from workloads import WORKLOADS

# A runtime's name, its results and its milliseconds.
Timing = tuple[str, Any, float]


def run_ours(options: argparse.Namespace, model: Path, inputs: Any) -> Timing:
    source, output = model.with_name("inputs.npy"), model.with_name("outputs.npz")
    np.save(source, inputs)
    if model.suffix == ".cntk" and inputs.dtype == np.int64:
        source = source.with_suffix(".ctf")
        source.write_text("".join(f"{i} |x {word}:1\n" for i, sentence in enumerate(inputs) for word in sentence))
    settings = ["--device", "gpu", "--precision", "fp16"] if options.gpu else ["--threads", str(options.threads)]
    command = [options.build / "bin/cntk-eval", model, "--input", source, "--output", output, "--bench", *settings]
    report = json.loads(subprocess.check_output([*command, "--bench-seconds", str(options.seconds)]))
    return report["device"], next(iter(np.load(output).values())), report["median_ms"]


def run_cntk(options: argparse.Namespace, name: str, batch: int, folder: Path) -> Timing:
    arguments = [Path(__file__).with_name("cntk_peer.py"), name, batch, options.threads, options.seconds, folder]
    finished = subprocess.run([options.cntk, *map(str, arguments)], capture_output=True, text=True, check=False)
    if finished.returncode != 0:
        sys.exit(f"CNTK failed:\n{finished.stderr}")
    saved = np.load(folder / "cntk.npz")
    return "CNTK 2.7", saved["result"], float(saved["milliseconds"])


def compare(options: argparse.Namespace, name: str, batch: int, folder: Path) -> None:
    workload = WORKLOADS[name]
    inputs, exported = workload.inputs(batch), folder / "model.onnx"
    onnx_peer.write_model(workload, exported)
    model = folder / "model.cntk" if options.cntk else exported

    runs: list[Callable[[], Timing]] = []
    if options.cntk:
        runs.append(lambda: run_cntk(options, name, batch, folder))
    if options.gpu:
        import torch_peer

        runs.append(lambda: torch_peer.run(workload, inputs, options.seconds))
    else:
        runs.append(lambda: onnx_peer.run(exported, inputs, options.threads, options.seconds))
    runs.append(lambda: run_ours(options, model, inputs))
    rounds = [[run() for run in runs] for _ in range(options.rounds)]
    *peers, (device, ours, our_time) = (min(turns, key=lambda timing: timing[2]) for turns in zip(*rounds, strict=True))

    for peer, result, milliseconds in peers:
        difference = np.abs(ours - result).max() / np.abs(result).max()
        if not difference < (2e-2 if options.gpu else 2e-4):
            sys.exit(f"{name}: {peer} gives other results, off by {difference:.2g}")
        cells = [name, batch, device, f"{our_time:.3f}", peer, f"{milliseconds:.3f}", f"{milliseconds / our_time:.2f}"]
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), metavar="|".join(WORKLOADS))
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--gpu", action="store_true", help="FP16 against PyTorch, in place of FP32 on the CPU")
    parser.add_argument(
        "--cntk", metavar="PYTHON", help="an interpreter that has CNTK 2.7; we then run CNTK's own file"
    )
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--seconds", type=float, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if options.gpu and options.cntk:
        parser.error("CNTK 2.7 does not run on current GPUs")

    print("| model | batch | device | our ms | peer | peer's ms | times faster |\n|---|--:|---|--:|---|--:|--:|")
    for name in options.workloads:
        for batch in WORKLOADS[name].gpu_batches if options.gpu else WORKLOADS[name].cpu_batches:
            with tempfile.TemporaryDirectory() as folder:
                compare(options, name, batch, Path(folder))


if __name__ == "__main__":
    main()
