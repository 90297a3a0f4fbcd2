"""The sample that scores with Ray Data."""

import importlib.util
import os
import subprocess
import sys
import tempfile

import numpy as np
import pytest
from conftest import BUILD, ROOT
from onnx import helper
from onnx_models import save


@pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="ray[data] is not installed")
def test_two_workers_score_every_row_once(tmp_path, draw):
    import pyarrow
    from pyarrow import parquet

    weights, x = draw(5, 3), draw(400, 5)
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"])]
    model = save(tmp_path / "model.onnx", nodes, {"x": ["batch", 5]}, constants={"w": weights})
    (tmp_path / "rows").mkdir()
    for part, ids in enumerate(np.split(np.arange(400), 4)):
        parquet.write_table(pyarrow.table({"id": ids, "x": list(x[ids])}), tmp_path / f"rows/{part}.parquet")

    # Without this file Ray asks the clouds' metadata services where it is, even with its reporting off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    on_loopback = {"HOME": str(tmp_path), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    # The path of a socket must be short.
    with tempfile.TemporaryDirectory() as short:
        command = [sys.executable, ROOT / "samples/python/score_with_ray.py", model, "rows", "scores", "--batch", "32"]
        environment = os.environ | on_loopback | {"PYTHONPATH": str(BUILD / "python"), "RAY_TMPDIR": short}
        finished = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600)
    assert finished.returncode == 0, finished.stderr
    scores = parquet.read_table(tmp_path / "scores").sort_by("id")
    assert scores["id"].to_pylist() == list(range(400))
    np.testing.assert_allclose(scores["y"].to_pylist(), x @ weights, atol=1e-5)
