"""The time of one call from Python of a model so small that the call is all: ours beside ONNX Runtime's.

PYTHONPATH=build/python .deps/python/bin/python tools/bench/python_call.py
"""

import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import cntk
import cntk.onnxruntime
import numpy as np
import onnxruntime

ROUNDS, CALLS = 1000, 50


def main() -> None:
    cntk.try_set_default_device(cntk.cpu())
    cntk.cntk_py.set_max_num_cputhreads(1)
    x = cntk.input_variable(8, name="x")
    model = cntk.layers.Dense(4)(cntk.layers.Dense(16, cntk.relu)(x))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        model.save(path, cntk.ModelFormat.ONNX)
        peer = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        session = cntk.onnxruntime.InferenceSession(path, cntk.onnxruntime.SessionOptions(intra_op_num_threads=1))

    data = np.random.default_rng(0).normal(size=(1, 8)).astype(np.float32)
    np.testing.assert_allclose(model.eval(data), peer.run(None, {"x": data})[0], atol=1e-5)
    calls: dict[str, Callable[[], object]] = {
        'ONNX Runtime: run(None, {"x": array})': lambda: peer.run(None, {"x": data}),
        "cntk.onnxruntime: the same": lambda: session.run(None, {"x": data}),
        "eval(array)": lambda: model.eval(data),
        "eval({x: array})": lambda: model.eval({x: data}),
        'eval({"x": array})': lambda: model.eval({"x": data}),
    }
    # They take turns, and the best round counts: the others have met disturbances.
    rounds = [[timeit.timeit(call, number=CALLS) / CALLS for call in calls.values()] for _ in range(ROUNDS)]
    best = np.min(rounds, axis=0)
    for name, seconds in zip(calls, best, strict=True):
        print(f"{name:40} {seconds * 1e6:6.2f} us  {seconds / best[0]:.2f} of ONNX Runtime's")


if __name__ == "__main__":
    main()
