"""Times cntk-eval beside its peers, on the same weights and inputs, and prints a table of how many times as fast it is.

Each runs in a process of its own. A time is the median of the best of several rounds, in which the runtimes take turns.
Memory, and the time from loading to the first result, are shares of the first peer's; we then start from a plan.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import chart
import numpy as np
from counting import multiply_adds
from cpu_peer import LOADERS
from onnx_model import write_model
from workloads import WORKLOADS

HERE = Path(__file__).resolve().parent
# Without VNNI, the peers' sums would saturate.
WEIGHT_RANGE = "--full-range" if "vnni" in Path("/proc/cpuinfo").read_text() else "--reduce-range"
# What `cntk-eval --bench` prints, and "result".
Report = dict[str, Any]


def output_of(*command: object) -> str:
    finished = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if finished.returncode != 0:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{finished.stderr}")
    return finished.stdout


@cache
def torch_peer(mode: str) -> subprocess.Popen[str]:
    command = [sys.executable, str(HERE / "torch_peer.py"), mode]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def answer_of(peer: subprocess.Popen[str], *request: object) -> str:
    assert peer.stdin and peer.stdout
    print(*request, file=peer.stdin, flush=True)
    answer: str = peer.stdout.readline()
    return answer or sys.exit("PyTorch has failed")


class Trial:
    """One workload at one batch size."""

    def __init__(self, options: argparse.Namespace, name: str, batch: int, folder: Path) -> None:
        self.options, self.name, self.batch, self.folder = options, name, batch, folder
        self.inputs, self.outputs, self.model = folder / "inputs.npz", folder / "outputs.npz", folder / "model.onnx"
        self.x = WORKLOADS[name].inputs(batch)
        np.savez(self.inputs, x=self.x)
        if options.int8:
            self.model = folder / "int8.onnx"
            # Every layer is quantised, whatever that costs with these random weights.
            settings = ["--precision", "int8", "--calibrate", self.inputs, "--tolerance", 100, WEIGHT_RANGE]
            self.convert(folder / "model.onnx", "-o", self.model, *settings)

    def convert(self, *arguments: object) -> None:
        output_of(self.options.build / "bin/cntk-convert", *arguments)

    def with_result(self, figures: str) -> Report:
        with np.load(self.outputs) as arrays:
            return {**json.loads(figures), "result": next(iter(arrays.values()))}

    def report(self, *command: object) -> Report:
        return self.with_result(output_of(*command))

    def ours(self, model: Path, source: Path, seconds: float) -> Report:
        options = self.options
        settings = ["--device", "gpu", "--precision", "fp16"] if options.gpu else ["--threads", options.threads]
        settings += ["--precision", "bf16"] if options.bf16 else []
        files = [model, "--input", source, "--output", self.outputs]
        return self.report(options.build / "bin/cntk-eval", *files, *settings, "--bench", "--bench-seconds", seconds)

    def ours_on_cntk_file(self) -> Report:
        source = self.inputs
        if self.x.dtype == np.int64:
            source = self.folder / "inputs.ctf"
            source.write_text("".join(f"{i} |x {word}:1\n" for i, sentence in enumerate(self.x) for word in sentence))
        return self.ours(self.folder / "model.cntk", source, self.options.seconds)

    def model_for(self, peer: str) -> Path:
        """In int8, ONNX Runtime runs what its own quantiser makes."""
        if not self.options.int8 or peer != "onnxruntime":
            return self.model
        path = self.folder / f"their_int8_{self.batch}.onnx"
        if not path.exists():
            output_of(
                sys.executable,
                "-P",
                HERE / "peer_quantizer.py",
                self.folder / "model.onnx",
                path,
                self.inputs,
                WEIGHT_RANGE,
            )
        return path

    def peer(self, peer: str) -> Report:
        options = self.options
        limits = [options.threads, options.seconds]
        if options.cntk:
            return self.report(options.cntk, HERE / "cntk_peer.py", self.name, self.batch, *limits, self.outputs)
        if options.gpu:
            return self.with_result(answer_of(torch_peer(peer), self.name, self.batch, options.seconds, self.outputs))
        return self.report(
            sys.executable,
            HERE / "cpu_peer.py",
            peer,
            self.model_for(peer),
            self.inputs,
            self.outputs,
            *limits,
            "bf16" if options.bf16 else "f32",
        )

    def run(self) -> tuple[float, dict[str, str]]:
        """The ratio to the fastest peer, and a row of the table."""
        options = self.options
        runs: list[Callable[[], Report]] = [partial(self.peer, peer) for peer in options.peers]
        runs.append(
            self.ours_on_cntk_file if options.cntk else partial(self.ours, self.model, self.inputs, options.seconds)
        )
        rounds = [[run() for run in runs] for _ in range(options.rounds)]
        *peers, ours = (min(turns, key=lambda report: report["median_ms"]) for turns in zip(*rounds, strict=True))

        row = {"model": self.name, "batch": str(self.batch), f"ms on {ours['device']}": f"{ours['median_ms']:.3g}"}
        rate = 2 * multiply_adds(WORKLOADS[self.name]) * self.batch / ours["median_ms"] / 1e6
        row.update({"of peak": f"{rate / options.peak:.0%}"} if options.peak else {"GFLOP/s": f"{rate:.0f}"})
        for peer in peers:
            difference = np.abs(ours["result"] - peer["result"]).max() / np.abs(peer["result"]).max()
            # Two quantisers round differently.
            if not difference < (2e-1 if options.int8 else 1e-1 if options.bf16 else 2e-2 if options.gpu else 2e-4):
                sys.exit(f"{self.name}: {peer['device']} gives other results, off by {difference:.2g}")
            row[peer["device"]] = f"{peer['median_ms'] / ours['median_ms']:.2f}"
        if not (options.gpu or options.cntk or options.bf16):
            row.update(self.costs(ours, peers[0]))
        return min(peer["median_ms"] for peer in peers) / ours["median_ms"], row

    def costs(self, ours: Report, peer: Report) -> dict[str, str]:
        self.convert(self.model, "-o", self.folder / "model.plan", "--to", "plan")
        planned = self.ours(self.folder / "model.plan", self.inputs, 0)
        return {
            "memory": f"{ours['peak_mb'] / peer['peak_mb']:.2f}",
            "cold start": f"{(planned['load_ms'] + planned['first_ms']) / (peer['load_ms'] + peer['first_ms']):.2f}",
        }


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=" ".join(WORKLOADS))
    parser.add_argument("--build", type=Path, default=Path("build"))
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument("--int8", action="store_true", help="quantise each model with cntk-convert first")
    kind.add_argument("--bf16", action="store_true", help="on a CPU with AMX")
    kind.add_argument("--gpu", action="store_true", help="FP16 against PyTorch, replayed as a CUDA graph")
    kind.add_argument("--cntk", metavar="PYTHON", help="against an interpreter's CNTK 2.7, on CNTK's own file")
    parser.add_argument("--peers", nargs="+", choices=[*LOADERS, "eager", "compiled"], help="default: all that apply")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--seconds", type=float, default=0.5)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--peak", type=float, metavar="GFLOP/s", help="show our rate as a share of this")
    parser.add_argument("--chart", type=Path, metavar="SVG", help="draw the ratios to the fastest peer")
    options = parser.parse_args()
    options.peers = (
        ["cntk"] if options.cntk else options.peers or (["eager", "compiled"] if options.gpu else list(LOADERS))
    )
    options.workloads = options.workloads or [
        name
        for name, workload in WORKLOADS.items()
        if (workload.in_cntk or not options.cntk) and (workload.in_int8 or not options.int8)
    ]
    return options


def main() -> None:
    options = parse_options()
    ratios: dict[str, float] = {}
    for name in options.workloads:
        with tempfile.TemporaryDirectory() as folder:
            batches = WORKLOADS[name].gpu_batches if options.gpu else WORKLOADS[name].cpu_batches
            if batches and not options.cntk:
                write_model(WORKLOADS[name], Path(folder, "model.onnx"))
            for batch in batches:
                ratio, row = Trial(options, name, batch, Path(folder)).run()
                if not ratios:
                    print("|", " | ".join(row), "|\n|---|" + "--:|" * (len(row) - 1))
                print("|", " | ".join(row.values()), "|", flush=True)
                ratios[f"{name}, batch {batch}"] = ratio
    mean = statistics.geometric_mean(ratios.values())
    print(f"\nAgainst the fastest peer, the geometric mean is {mean:.2f}, and the least {min(ratios.values()):.2f}.")
    if options.chart:
        options.chart.write_text(chart.draw(f"Times as fast as the fastest of {' and '.join(options.peers)}", ratios))


if __name__ == "__main__":
    main()
