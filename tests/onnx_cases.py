"""Writes ONNX's own test cases as files. Its package holds the tests of single operators only as code."""

import fcntl
import os
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test import loader


def write_node_cases(folder: Path) -> None:
    with warnings.catch_warnings(action="ignore"):
        cases = loader.load_model_tests(kind="node")
    for case in cases:
        data = folder / case.name / "test_data_set_0"
        data.mkdir(parents=True, exist_ok=True)
        onnx.save(case.model, data.parent / "model.onnx")
        for role, values in zip(("input", "output"), case.data_sets[0], strict=True):
            for i, value in enumerate(values):
                if isinstance(value, np.ndarray | np.generic):
                    onnx.save_tensor(onnx.numpy_helper.from_array(np.asarray(value)), data / f"{role}_{i}.pb")
                elif isinstance(value, onnx.TensorProto):
                    onnx.save_tensor(value, data / f"{role}_{i}.pb")


def cases_folder() -> Path:
    """Holds `node` and `simple`. The first process to ask fills it."""
    folder = Path(__file__).parents[1] / os.environ.get("CNTK_BUILD", "build") / f"onnx-{onnx.__version__}"
    folder.mkdir(exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "simple").exists():
            write_node_cases(folder / "node")
            (folder / "simple").symlink_to(Path(loader.DATA_DIR, "simple"))
    return folder
