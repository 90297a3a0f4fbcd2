"""The NuGet package, as a project that refers to it gets it."""

import os
import re
import subprocess
import sys

import pytest
from conftest import BUILD, FIXTURES, ROOT

DOTNET = ROOT / "tools/dotnet/dotnet"


def output_of(*command, **options):
    finished = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


@pytest.fixture(scope="module")
def run_project(tmp_path_factory):
    feed = tmp_path_factory.mktemp("feed")
    output_of(sys.executable, ROOT / "tools/packaging/nuget.py", BUILD, feed)
    environment = {**os.environ, "NUGET_PACKAGES": str(tmp_path_factory.mktemp("unpacked"))}

    def run_project(project, *arguments):
        built = tmp_path_factory.mktemp("built")
        output_of(DOTNET, "publish", project, "--source", feed, "--artifacts-path", built, "-o", built, env=environment)
        return output_of(DOTNET, built / f"{project.stem}.dll", *arguments)

    return run_project


def test_the_library(run_project, tmp_path):
    folder = ROOT / "tests/dotnet"
    tests = [
        name for file in folder.glob("*Tests.cs") for name in re.findall(r"public static void (\w+)", file.read_text())
    ]
    lines = run_project(folder / "Tests.csproj", FIXTURES, tmp_path).splitlines()
    assert sorted(lines) == sorted(f"passed {name}" for name in tests)


def test_the_sample(run_project, tmp_path):
    printed = run_project(ROOT / "samples/dotnet/Sample.csproj", ROOT / "samples/configs/data", tmp_path / "model")
    assert printed.endswith("other other origin other destination\n")
