"""Loading ONNX files from Python: the time to the first result and the peak of memory, ours beside ONNX Runtime's.

PYTHONPATH=build/python .deps/python/bin/python tools/bench/python_load.py MODEL.onnx...

Each model has its inputs beside it, as MODEL.npz. Every load has a process of its own, and one thread. The time is the
processor's, and neither figure counts the import.
"""

import importlib
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from cpu_peer import peak_megabytes

RUNTIMES, ROUNDS = ("onnxruntime", "cntk.onnxruntime"), 3


def measure(runtime: str, model: Path) -> None:
    module, feed = importlib.import_module(runtime), dict(np.load(model.with_suffix(".npz")))
    options = module.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    before, start = peak_megabytes(), time.process_time()
    module.InferenceSession(model, options).run(None, feed)
    print((time.process_time() - start) * 1e3, peak_megabytes() - before)


def main() -> None:
    if sys.argv[1] in RUNTIMES:
        return measure(sys.argv[1], Path(sys.argv[2]))
    print("| model | ONNX Runtime, ms | ours, ms | ONNX Runtime, MB | ours, MB |\n|---|--:|--:|--:|--:|")
    for model in sys.argv[1:]:
        commands = [[sys.executable, __file__, runtime, model] for runtime in RUNTIMES]
        rounds = [[subprocess.check_output(command).split() for command in commands] for _ in range(ROUNDS)]
        best = np.array(rounds, float).min(axis=0).T.ravel()
        print(f"| {Path(model).stem} |", " | ".join(f"{figure:.0f}" for figure in best), "|", flush=True)


if __name__ == "__main__":
    main()
