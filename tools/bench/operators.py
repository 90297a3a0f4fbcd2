"""Times each ONNX operator alone, through Python, beside ONNX Runtime and OpenVINO. The worst comes first.

PYTHONPATH=build/python .deps/python/bin/python tools/bench/operators.py [REGEX]
"""

import argparse
import re
import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from cpu_peer import LOADERS, Arrays, Loader, onnxruntime_loader
from operator_cases import Case, all_cases
from workloads import median_milliseconds

ROUNDS = 3


def times_of(case: Case, loaders: dict[str, Loader], threads: int, seconds: float) -> dict[str, float]:
    """Milliseconds by name, for those that have the operator. The first loader is ours, and the second the judge."""
    model, inputs = case.made()
    calls: dict[str, Callable[[], Arrays]] = {}
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "model.onnx"))
        onnx.save(model, path)
        for name, load in loaders.items():
            try:
                calls[name] = partial(load(path, threads, inputs, "f32"), inputs)
            except RuntimeError:
                if len(calls) < 2:
                    raise
    ours, judge = (call() for call in list(calls.values())[:2])
    for name, expected in judge.items():
        np.testing.assert_allclose(ours[name], expected, rtol=1e-3, atol=2e-3, err_msg=case.name)
    rounds = [[median_milliseconds(call, seconds) for call in calls.values()] for _ in range(ROUNDS)]
    return dict(zip(calls, np.min(rounds, axis=0), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a regular expression for the cases' names")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=0.03, help="for each side of each round")
    options = parser.parse_args()

    peers = dict(loader() for loader in LOADERS.values())
    loaders = {"our": onnxruntime_loader("cntk.onnxruntime")[1], **peers}
    rows = []
    for case in all_cases():
        if re.search(options.only, case.name):
            times = times_of(case, loaders, options.threads, options.seconds)
            rows.append((min(times[name] for name in peers if name in times) / times["our"], case.name, times))

    print("| operator | times as fast as the faster peer |", *(f"{name} ms |" for name in loaders))
    print("|---|" + "--:|" * (len(loaders) + 1))
    for ratio, name, times in sorted(rows, key=lambda row: row[0]):
        print(f"| {name} | {ratio:.2f} |", *(f"{times[each]:.3g} |" if each in times else "|" for each in loaders))
    ratios = [row[0] for row in rows]
    losses = sum(ratio < 0.8 for ratio in ratios)
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}. {losses} of {len(ratios)} are under 0.8.")


if __name__ == "__main__":
    main()
