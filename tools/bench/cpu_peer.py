"""Times a peer in a process of its own: cpu_peer.py PEER MODEL.onnx INPUTS.npz OUTPUTS.npz THREADS SECONDS f32|bf16.

Prints what `cntk-eval --bench` does. Neither the time to import the peer nor the memory of Python and NumPy is counted.
ONNX Runtime has no bfloat16 on this kind of processor, and stays in float32.
"""

import importlib
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from workloads import median_milliseconds

Arrays = dict[str, Any]
# From a model's path, the threads, typical inputs and the precision, to a function that runs it.
Loader = Callable[[str, int, Arrays, str], Callable[[Arrays], Arrays]]


def onnxruntime_loader(module: str = "onnxruntime") -> tuple[str, Loader]:
    onnxruntime = importlib.import_module(module)

    def load(path: str, threads: int, _inputs: Arrays, _precision: str) -> Callable[[Arrays], Arrays]:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        names = [port.name for port in session.get_outputs()]
        return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))

    return f"ONNX Runtime {onnxruntime.__version__}", load


def openvino_loader() -> tuple[str, Loader]:
    import openvino

    def load(path: str, threads: int, typical: Arrays, precision: str) -> Callable[[Arrays], Arrays]:
        core = openvino.Core()
        model = core.read_model(path)
        # It is fastest when it knows the sizes.
        model.reshape({name: list(array.shape) for name, array in typical.items()})
        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": threads,
            "INFERENCE_PRECISION_HINT": precision,
        }
        request = core.compile_model(model, "CPU", settings).create_infer_request()
        return lambda inputs: {
            port.any_name: array for port, array in request.infer(inputs, share_inputs=True, share_outputs=True).items()
        }

    return f"OpenVINO {openvino.__version__.split('-')[0]}", load


LOADERS = {"onnxruntime": onnxruntime_loader, "openvino": openvino_loader}


def peak_megabytes() -> float:
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def main() -> None:
    peer, model, source, target, threads, seconds, precision = sys.argv[1:]
    before = peak_megabytes()
    inputs = dict(np.load(source))
    name, load = LOADERS[peer]()
    start = time.perf_counter()
    run = load(model, int(threads), inputs, precision)
    loaded = time.perf_counter()
    run(inputs)
    figures = {"load_ms": (loaded - start) * 1000, "first_ms": (time.perf_counter() - loaded) * 1000}
    figures["median_ms"] = median_milliseconds(lambda: run(inputs), float(seconds))
    print(json.dumps({**figures, "peak_mb": peak_megabytes() - before, "device": name}))
    np.savez(target, **run(inputs))


if __name__ == "__main__":
    main()
