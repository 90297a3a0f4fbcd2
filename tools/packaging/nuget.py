"""nuget.py BUILD... FOLDER writes the NuGet package: the .NET library, and the native ones of each build."""

from __future__ import annotations

import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
RUNTIMES = {"x86_64": "linux-x64", "aarch64": "linux-arm64", "arm64": "linux-arm64", "windows": "win-x64"}


def output_of(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def gather(installed: Path, native: Path, patchelf: str) -> None:
    """.NET copies native files into one folder, so that is where each looks for the others."""
    pending = [*installed.glob("lib/libcntk*.so")]
    while pending:
        library = pending.pop()
        copy = native / library.name
        if copy.exists() or not library.exists() or re.search("_(mpi|nccl)", library.name):
            continue
        shutil.copy(library, copy)
        others = [name for name in output_of(patchelf, "--print-rpath", copy).strip().split(":") if name[:1] == "/"]
        output_of(patchelf, "--set-rpath", ":".join(["$ORIGIN", *others]), copy)
        pending += [installed / "lib/cntk" / name for name in output_of(patchelf, "--print-needed", copy).split()]


def settings_of(build: Path) -> dict[str, str]:
    return dict(re.findall(r"^(\w+):\w+=(.*)", (build / "CMakeCache.txt").read_text(), re.MULTILINE))


def add_runtime(build: Path, installed: Path, files: Path) -> None:
    cache = settings_of(build)
    cross = Path(cache.get("CMAKE_TOOLCHAIN_FILE", "")).stem
    for options in ["--strip"] if cross else [], ["--component", "relocate"]:
        output_of(cache["CMAKE_COMMAND"], "--install", build, "--prefix", installed, *options)
    runtime = RUNTIMES[cross or platform.machine()]
    native = files / "runtimes" / runtime / "native"
    native.mkdir(parents=True)
    if cross:  # Its libraries need no others.
        for library in *installed.glob("bin/*.dll"), *installed.glob("lib/libcntk*.so"):
            shutil.copy(library, native)
    else:
        gather(installed, native, cache["PATCHELF"])
    shutil.copytree(installed / "share/doc/cntk/third-party", files / "third-party" / runtime)


def main() -> None:
    *builds, folder = (Path(argument).resolve() for argument in sys.argv[1:])
    cache = settings_of(builds[0])
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        files = Path(scratch, "files")
        for number, build in enumerate(builds):
            add_runtime(build, Path(scratch, f"installed-{number}"), files)
        generated = Path(scratch, "CNTKLib.cs")
        generated.write_text(output_of(sys.executable, ROOT / "tools/bindings/generate.py", "csharp"))
        properties = [f"-p:Version={cache['CMAKE_PROJECT_VERSION']}", f"-p:NativeFiles={files}"]
        properties.append(f"-p:GeneratedSource={generated}")
        places = ["--artifacts-path", scratch, "--source", str(folder), "--output", str(folder)]
        subprocess.check_call([ROOT / "tools/dotnet/dotnet", "pack", ROOT / "tools/dotnet/Cntk", *properties, *places])


if __name__ == "__main__":
    main()
