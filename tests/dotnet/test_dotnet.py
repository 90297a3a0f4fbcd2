"""The NuGet package, as a project that refers to it gets it."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from conftest import BUILD, FIXTURES, ROOT
from decoder_models import decoder, step
from tagger_sample import DATA, check_output

DOTNET = ROOT / "tools/dotnet/dotnet"
SAMPLE = ROOT / "samples/dotnet/Sample.csproj"
FRAMEWORK = Path("/usr/lib/mono/4.6.2-api")


def output_of(*command, **options):
    finished = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


@pytest.fixture(scope="module")
def run_project(tmp_path_factory):
    feed = tmp_path_factory.mktemp("feed")
    output_of(sys.executable, ROOT / "tools/packaging/nuget.py", BUILD, feed)
    environment = {**os.environ, "NUGET_PACKAGES": str(tmp_path_factory.mktemp("unpacked"))}

    def run_project(project, *arguments, on_mono=False):
        built = tmp_path_factory.mktemp("built")
        places = ["--source", feed, "--artifacts-path", built, "-o", built]
        output_of(DOTNET, "publish", project, *places, env=environment)
        if on_mono:
            return output_of("mono", built / f"{project.stem}.exe", *arguments)
        return output_of(DOTNET, built / f"{project.stem}.dll", *arguments)

    return run_project


def test_the_library(run_project, tmp_path):
    folder = ROOT / "tests/dotnet"
    tests = [
        name for file in folder.glob("*Tests.cs") for name in re.findall(r"public static void (\w+)", file.read_text())
    ]
    (tmp_path / "decoder.onnx").write_bytes(model := decoder("Concat"))
    np.savetxt(tmp_path / "scores.txt", step(onnxruntime.InferenceSession(model), [range(12)])[0].ravel())
    lines = run_project(folder / "Tests.csproj", FIXTURES, tmp_path).splitlines()
    assert sorted(lines) == sorted(f"passed {name}" for name in tests)


def test_the_sample_has_pythons_losses(run_project, tmp_path):
    check_output(run_project(SAMPLE, DATA, tmp_path / "model"))


@pytest.mark.skipif(not FRAMEWORK.exists(), reason="it needs Debian's mono-devel")
def test_the_sample_on_dotnet_framework(run_project, tmp_path):
    settings = f"""<TargetFramework>net462</TargetFramework> <LangVersion>latest</LangVersion>
        <FrameworkPathOverride>{FRAMEWORK}</FrameworkPathOverride> <PlatformTarget>AnyCPU</PlatformTarget>
        <AutomaticallyUseReferenceAssemblyPackages>false</AutomaticallyUseReferenceAssemblyPackages>"""
    project = shutil.copytree(SAMPLE.parent, tmp_path / "sample") / SAMPLE.name
    project.write_text(re.sub("<TargetFramework>.*</TargetFramework>", settings, SAMPLE.read_text()))
    check_output(run_project(project, DATA, tmp_path / "model", on_mono=True))
