"""What it takes to put libcntkeval into someone else's program."""

import re
import subprocess
import sys

import numpy as np
import pytest
from conftest import BUILD, ROOT, run
from onnx import helper
from onnx_models import save

LIBRARY = BUILD / "lib/libcntkeval.so"
TAGGER = ROOT / "samples/tagger/tagger.model"
TAGS = "word 0: tag 0\nword 2: tag 0\nword 6: tag 1\nword 3: tag 0\nword 5: tag 2\n"


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def tool(name):
    return re.search(rf"^CMAKE_{name}:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE)[1]


def test_it_is_small(tmp_path):
    output_of(tool("STRIP"), "-o", tmp_path / "stripped", LIBRARY)
    assert (tmp_path / "stripped").stat().st_size <= 6 << 20


def test_the_binary_interface_is_the_recorded_one_and_all_of_it_is_declared():
    found = output_of(sys.executable, ROOT / "tools/packaging/abi.py", BUILD).splitlines()
    recorded = (ROOT / "schema/abi.txt").read_text().splitlines()
    assert found == recorded, "released lines may only gain fields at their ends; to record additions, run: make abi"
    exported = {line.split()[2] for line in found if line.startswith("export ")}
    assert exported == {line.split()[1] for line in found if line.startswith("func ")}


def test_it_needs_no_heavy_library():
    needed = [line.split()[0] for line in output_of("ldd", LIBRARY).splitlines()]
    assert [name for name in needed if re.search("cud|cublas|nvrtc|mpi|onnx|png|jpeg|zip|opencv|omp", name)] == []


@pytest.mark.parametrize("scope", ["local", "global", "none"])
def test_it_runs_in_a_python_that_has_numpy_and_another_libstdcxx(scope, tmp_path):
    # oneDNN, which writes to C++ streams, runs both of these.
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["c"], group=2),
        helper.make_node("MaxPool", ["c"], ["y"], kernel_shape=[2, 2]),
    ]
    model = save(tmp_path / "model", nodes, {"x": [1, 4, 8, 8]}, constants={"w": np.ones((4, 2, 3, 3), np.float32)})
    assert output_of(sys.executable, ROOT / "tests/programs/host.py", LIBRARY, model, scope) == "18.0\n"


@pytest.mark.parametrize("sample", ["sample-score", "sample-stream"])
def test_sample(sample):
    assert run(sample, TAGGER).stdout == TAGS


def test_the_samples_build_against_an_installed_copy(tmp_path):
    cmake = tool("COMMAND")
    output_of(cmake, "--install", BUILD, "--prefix", tmp_path / "prefix")
    settings = [f"-DCMAKE_{name}={tool(name)}" for name in ("C_COMPILER", "CXX_COMPILER", "MAKE_PROGRAM")]
    output_of(
        cmake,
        "-S",
        ROOT / "samples",
        "-B",
        tmp_path,
        "-G",
        tool("GENERATOR"),
        f"-DCMAKE_PREFIX_PATH={tmp_path}/prefix",
        *settings,
    )
    output_of(cmake, "--build", tmp_path)
    assert output_of(tmp_path / "sample-stream", TAGGER) == TAGS


def test_the_table_of_operations_is_current():
    assert run("cntk-list-operations").stdout == (ROOT / "docs/operations.md").read_text(), "run: make docs"
