"""Times ONNX models through Python, in one process, beside ONNX Runtime and OpenVINO."""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial

import numpy as np
from cpu_peer import LOADERS, Arrays, onnxruntime_loader
from workloads import median_milliseconds

ROUNDS = 3
# For the threads of the last runtime to stop spinning.
PAUSE_SECONDS = 0.02
Check = Callable[[np.ndarray, np.ndarray], None]


def parser_for(description: str | None, seconds: float) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--peer", choices=LOADERS, help="only this one")
    parser.add_argument("--seconds", type=float, default=seconds, help="for each side of each round")
    return parser


class Comparison:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        peers = dict(each() for name, each in LOADERS.items() if options.peer in (None, name))
        self.loaders = {"our": onnxruntime_loader("cntk.onnxruntime")[1], **peers}
        self.times: dict[str, dict[str, float]] = {}

    def add(self, name: str, path: str, inputs: Arrays, check: Check) -> None:
        """`check` gets each of our results and the first peer's. A later peer may lack an operator."""
        calls: dict[str, Callable[[], Arrays]] = {}
        results = []
        for runtime, load in self.loaders.items():
            try:
                call = partial(load(path, self.options.threads, inputs, "f32"), inputs)
                results.append(call())
                calls[runtime] = call
            except RuntimeError:
                if len(calls) < 2:
                    raise
        for output, expected in results[1].items():
            try:
                check(results[0][output], expected)
            except AssertionError as error:
                raise SystemExit(f"{name}: {output} differs: {error}") from None
        rounds = [[self.milliseconds(call) for call in calls.values()] for _ in range(ROUNDS)]
        self.times[name] = dict(zip(calls, np.min(rounds, axis=0), strict=True))

    def milliseconds(self, call: Callable[[], Arrays]) -> float:
        # The process's own CPU time is less disturbed by other programs, but would count each of several threads.
        if self.options.threads == 1:
            return median_milliseconds(call, self.options.seconds, time.process_time)
        time.sleep(PAUSE_SECONDS)
        return median_milliseconds(call, self.options.seconds)

    def ratios(self) -> dict[str, float]:
        """To the faster peer, worst first."""
        ratios = {name: min(list(times.values())[1:]) / times["our"] for name, times in self.times.items()}
        return dict(sorted(ratios.items(), key=lambda item: item[1]))

    def print_table(self, heading: str, target: float) -> None:
        print(f"| {heading} | times as fast as the faster peer |", *(f"{name} ms |" for name in self.loaders))
        print("|---|" + "--:|" * (len(self.loaders) + 1))
        ratios = self.ratios()
        for name, ratio in ratios.items():
            times = self.times[name]
            cells = (f"{times[each]:.3g} |" if each in times else "|" for each in self.loaders)
            print(f"| {name} | {ratio:.2f} |", *cells)
        losses = sum(ratio < target for ratio in ratios.values())
        mean = statistics.geometric_mean(ratios.values())
        print(f"\nGeometric mean {mean:.2f}. {losses} of {len(ratios)} are under {target}.")
