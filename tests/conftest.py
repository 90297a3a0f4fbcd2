"""What the tests of the programs share."""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / os.environ.get("CNTK_BUILD", "build")
FIXTURES = ROOT / "tests/fixtures"
# Public models, which are not ours to ship.
SHARED = Path(os.environ.get("CNTK_SHARED", ROOT.parent / "shared"))
# More arguments for every call that checks numbers, such as "--device gpu".
DEVICE_FLAGS = os.environ.get("CNTK_TEST_FLAGS", "").split()

sys.path.insert(0, str(BUILD / "python"))

# Two of Open MPI's launchers that share a folder may remove it under each other, so each worker has its own.
MPI_FOLDER = tempfile.TemporaryDirectory()
os.environ.update(OMPI_MCA_orte_tmpdir_base=MPI_FOLDER.name)

needs_shared = pytest.mark.skipif(not (SHARED / "cases").is_dir(), reason="the public cases are not here")


def tool(name, build=BUILD):
    """One that the build uses, by the name of its CMake variable. Empty if it has none."""
    found = re.search(rf"^CMAKE_{name}:\w+=(.*)", (build / "CMakeCache.txt").read_text(), re.MULTILINE)
    return found[1] if found else ""


def command_for(program, build=BUILD, installed=None):
    """What starts a program of a build, which may be for another platform, or its copy in `installed`."""
    path = (installed or build) / "bin" / program
    emulator = tool("CROSSCOMPILING_EMULATOR", build)
    return [emulator, f"{path}.exe" if emulator.endswith("windows") else path] if emulator else [path]


def run(program, *arguments, build=BUILD, installed=None, **options):
    command = [*command_for(program, build, installed), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, errors="replace", check=False, **options)


def score(model, source, *flags, **options):
    """The lines of the output."""
    finished = run("cntk-eval", model, "--input", source, *flags, *DEVICE_FLAGS, **options)
    assert finished.returncode == 0, finished.stderr
    return [json.loads(line) for line in finished.stdout.splitlines()]


def results(model, source, *flags, **options):
    """The first output, for each sequence."""
    return [np.array(next(iter(line["outputs"].values()))) for line in score(model, source, *flags, **options)]


def convert(*arguments):
    finished = run("cntk-convert", *arguments)
    assert finished.returncode == 0, finished.stderr
    return finished


def refusal(model, source, *flags, status=1):
    """The one line of a failure."""
    finished = run("cntk-eval", model, "--input", source, *flags)
    assert finished.returncode == status, finished.stderr
    assert status == 2 or finished.stderr.count("\n") == 1, finished.stderr
    return finished.stderr


def assert_close(found, expected, tolerance=2e-5):
    """Sequence by sequence, axes of size 1 aside, against the largest expected magnitude."""
    assert len(found) == len(expected)
    scale = max(np.abs(np.asarray(part)[np.isfinite(part)]).max(initial=0) for part in expected)
    for got, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(
            np.squeeze(got).astype(float), np.squeeze(wanted).astype(float), rtol=0, atol=tolerance * scale, strict=True
        )


def write_ctf(path, **streams):
    """Each stream is a list of sequences of frames."""
    lines = []
    for index, sequences in enumerate(zip(*streams.values(), strict=True)):
        for frame in range(max(map(len, sequences))):
            fields = [
                (name, frames[frame]) for name, frames in zip(streams, sequences, strict=True) if frame < len(frames)
            ]
            lines.append(
                f"{index} " + " ".join(f"|{name} " + " ".join(map(str, np.ravel(values))) for name, values in fields)
            )
    path.write_text("\n".join(lines) + "\n")
    return path


@pytest.fixture
def draw():
    """Seeded float32 arrays."""
    random = np.random.default_rng(1)
    return lambda *shape: random.normal(size=shape).astype(np.float32)
