"""What a machine must have for the programs to start, and what they say when a GPU's library is of no use."""

import os
import re
import shutil
import subprocess

import pytest
from conftest import BUILD, FIXTURES, run
from training_runs import Project

TAGGER = FIXTURES / "cases/tagger"


def test_work_on_a_cpu_loads_nothing_of_cuda_mpi_or_opencv(tmp_path):
    traced = {**os.environ, "LD_DEBUG": "files"}
    for finished in (
        Project(tmp_path).attempt("command=train:test", env=traced),
        run("cntk-convert", "models/m", "-o", "plan", "--to", "plan", cwd=tmp_path, env=traced),
        run("cntk-eval", "plan", "--input", "data.ctf", cwd=tmp_path, env=traced),
    ):
        loaded = " ".join(re.findall(r"file=(?:\S*/)?(\S+) ", finished.stderr))
        assert finished.returncode == 0 and "libc.so" in loaded
        assert not re.search("cud|cublas|nvrtc|nccl|mpi|opencv", loaded)


@pytest.mark.skipif(not (BUILD / "lib/libcntkeval_cuda.so").exists(), reason="this build has no GPU support")
def test_a_broken_cudnn_is_named_and_only_auto_goes_on_without_it(tmp_path):
    """In a copy of the programs, beside whose libraries lies an empty file of cuDNN's name."""
    for folder in ("bin", "lib"):
        (tmp_path / folder).mkdir()
    for library in (BUILD / "lib").iterdir():
        (tmp_path / "lib" / library.name).symlink_to(library)
    (tmp_path / "lib/libcudnn.so.9").touch()
    Project(tmp_path)

    def attempt(program, *arguments):
        command = [shutil.copy(BUILD / "bin" / program, tmp_path / "bin"), *arguments]
        finished = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert all(words in finished.stderr for words in ("libcudnn.so.9", "CUDA 13 and cuDNN 9")), finished.stderr
        return finished

    scoring = attempt("cntk-eval", TAGGER / "model.cntk", "--input", TAGGER / "input.ctf", "--device", "gpu")
    assert (scoring.returncode, scoring.stdout) == (1, "")
    assert attempt("cntk-train", "configFile=run.cntk", "deviceId=0").returncode == 1
    assert "Using CPU" in attempt("cntk-train", "configFile=run.cntk", "deviceId=auto").stderr
