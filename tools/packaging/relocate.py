"""relocate.py INSTALLED ENVIRONMENT: makes an installed tree fit to leave the machine that built it.

Its binaries stop searching the build's environment, and it gains the licences of what it took from there.
"""

from __future__ import annotations

import json
import shutil
import subprocess
import sys
from pathlib import Path

# Packages whose code is compiled into ours, and so leaves no library of its own.
COMPILED_IN = {"cli11", "fast_float", "flatbuffers", "nanobind", "nlohmann_json"}
# A cross build links these statically too.
LINKED_IN = ("libgcc-devel_", "libstdcxx-devel_", "mingw-w64-ucrt-x86_64-crt", "mingw-w64-ucrt-x86_64-winpthreads")


def is_binary(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def is_cross(environment: Path) -> bool:
    """Then its libraries are static, and tools/cross/build_libraries.py has built them."""
    return (environment / "target/licences").is_dir()


def forget(environment: Path, binary: Path) -> None:
    patchelf = environment / "bin/patchelf"
    folders = subprocess.check_output([patchelf, "--print-rpath", binary], text=True).strip().split(":")
    kept = [name for name in folders if name and not Path(name).resolve().is_relative_to(environment)]
    if kept != folders:
        subprocess.check_call([patchelf, *(["--set-rpath", ":".join(kept)] if kept else ["--remove-rpath"]), binary])


def copy_licences(environment: Path, installed: Path) -> None:
    bundled = {"lib/" + path.name.replace("-cntk.so", ".so") for path in installed.glob("lib/cntk/*")}
    records = (json.loads(path.read_text()) for path in environment.glob("conda-meta/*.json"))
    packages = {record["name"]: record for record in records}
    [linker] = (package for name, package in packages.items() if name.startswith("ld_impl_"))
    notices = installed / "share/doc/cntk/third-party"
    if is_cross(environment):
        shutil.copytree(environment / "target/licences", notices, ignore=shutil.ignore_patterns("googletest"))
    for name, package in packages.items():
        is_linked_in = is_cross(environment) and name.startswith(LINKED_IN)
        if name not in COMPILED_IN and not is_linked_in and bundled.isdisjoint(package["files"]):
            continue
        folder = notices / name
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "PACKAGE").write_text("{name} {version}, as built by conda-forge: {license}\n".format(**package))
        for place in "info/licenses", "share/licenses":
            if (texts := Path(package["extracted_package_dir"], place)).is_dir():
                shutil.copytree(texts, folder, dirs_exist_ok=True)
        # GCC's libraries come with their exception to the GPL, but only the linker comes with the GPL itself.
        if package["license"].startswith("GPL-3.0"):
            shutil.copy(Path(linker["extracted_package_dir"], "info/licenses/COPYING3"), folder)


def main() -> None:
    installed, environment = (Path(argument).resolve() for argument in sys.argv[1:])
    if not is_cross(environment):
        for binary in filter(is_binary, installed.rglob("*")):
            forget(environment, binary)
    copy_licences(environment, installed)


if __name__ == "__main__":
    main()
