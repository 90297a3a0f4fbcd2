"""How scoring grows with the cores, as times the rate of one: by threads, and by sessions that share a model.

It calls libcntkeval's C interface, which ctypes does without Python's lock.
"""

import argparse
import ctypes
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
from onnx_model import write_model
from workloads import WORKLOADS, median_milliseconds


class SessionOptions(ctypes.Structure):
    _fields_ = (("struct_size", c_size_t), ("threads", c_int), ("profile", c_int))


class Tensor(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("values", c_void_p),
        ("shape", c_void_p),
        ("rank", c_size_t),
        ("type", c_int),
        ("sequence_starts", c_void_p),
        ("sequence_count", c_size_t),
        ("row_starts", c_void_p),
        ("columns", c_void_p),
        ("memory", c_int),
    )


class Model:
    def __init__(self, library: ctypes.CDLL, path: Path) -> None:
        self.library, self.handle = library, c_void_p()
        self.call("model_load", bytes(path), None, byref(self.handle))

    def call(self, name: str, *arguments: object) -> None:
        if getattr(self.library, "cntk_" + name)(*arguments) != 0:
            raise RuntimeError(self.library.cntk_last_error().decode())

    def rate(self, x: Any, threads: int, sessions: int, seconds: float) -> float:
        """The calls a millisecond of all sessions together."""
        shape = np.array(x.shape, np.int64)
        tensor = Tensor(ctypes.sizeof(Tensor), x.ctypes.data, shape.ctypes.data, x.ndim)
        handles = [c_void_p() for _ in range(sessions)]

        def score(session: c_void_p) -> None:
            self.call("session_set_input", session, c_size_t(0), byref(tensor))
            self.call("session_run", session)

        for handle in handles:
            options = SessionOptions(ctypes.sizeof(SessionOptions), threads)
            self.call("session_create", self.handle, byref(options), byref(handle))
        with ThreadPoolExecutor(sessions) as pool:
            times = list(pool.map(lambda handle: median_milliseconds(lambda: score(handle), seconds), handles))
        for handle in handles:
            self.library.cntk_session_free(handle)
        return sum(1 / time for time in times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["resnet50", "mobilenet", "tagger", "gru-stack", "minilm"])
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--seconds", type=float, default=0.5)
    options = parser.parse_args()
    library = ctypes.CDLL(str(options.build / "lib/libcntkeval.so"))
    library.cntk_last_error.restype = ctypes.c_char_p
    cores = len(os.sched_getaffinity(0))

    print(f"| model | batch | ms on one core | {cores} threads | {cores} sessions |\n|---|--:|--:|--:|--:|")
    for name in options.workloads:
        with tempfile.TemporaryDirectory() as folder:
            write_model(WORKLOADS[name], Path(folder, "model.onnx"))
            model = Model(library, Path(folder, "model.onnx"))
            for batch in WORKLOADS[name].cpu_batches:
                x = WORKLOADS[name].inputs(batch)
                one, *many = (model.rate(x, *team, options.seconds) for team in ((1, 1), (cores, 1), (1, cores)))
                print(f"| {name} | {batch} | {1 / one:.3g} | {many[0] / one:.1f} | {many[1] / one:.1f} |", flush=True)
            library.cntk_model_free(model.handle)


if __name__ == "__main__":
    main()
