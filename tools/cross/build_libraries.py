"""build_libraries.py TOOLCHAIN PREFIX builds the libraries of a cross build, static, from Debian's source packages.

It needs apt-get and dpkg-source, but no root. DEBIAN_MIRROR is the address of the archive; by default, apt's own.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple


class Package(NamedTuple):
    name: str
    options: str = ""  # CMake's
    targets: str = "all"
    suite: str = "trixie"


def off(names: str, prefix: str = "") -> str:
    return " ".join(f"{prefix}{name}=OFF" for name in names.split())


# Each comes after those that it uses.
PACKAGES = [
    Package("fmtlib", off("DOC TEST", "FMT_")),
    Package("highway", off("EXAMPLES TESTS", "HWY_ENABLE_"), "hwy", "forky"),  # The kernels need 1.3.
    Package("protobuf", off("BUILD_TESTS BUILD_PROTOC_BINARIES WITH_ZLIB", "protobuf_"), "libprotobuf-lite"),
    Package("abseil", "ABSL_ENABLE_INSTALL=ON", "crc32c strings"),
    Package("googletest", "BUILD_GMOCK=OFF"),
    Package("zlib"),
    Package(
        "libzip",
        off("TOOLS REGRESS OSSFUZZ EXAMPLES DOC", "BUILD_")
        + " "
        + off("BZIP2 LZMA ZSTD GNUTLS MBEDTLS OPENSSL WINDOWS_CRYPTO", "ENABLE_"),
    ),
    Package("libpng1.6", off("SHARED TESTS TOOLS", "PNG_")),
    Package("libjpeg-turbo", off("ENABLE_SHARED WITH_TURBOJPEG")),
    Package("tiff", off("tiff-tools tiff-tests tiff-contrib tiff-docs cxx jbig lerc libdeflate lzma webp zstd")),
    Package(
        "libwebp",
        off("ANIM_UTILS CWEBP DWEBP GIF2WEBP IMG2WEBP VWEBP WEBPINFO WEBPMUX LIBWEBPMUX EXTRAS", "WEBP_BUILD_"),
    ),
]
COMMON = "BUILD_SHARED_LIBS=OFF BUILD_TESTING=OFF CMAKE_BUILD_TYPE=Release CMAKE_CXX_STANDARD=20"
COMMON += " CMAKE_INSTALL_LIBDIR:PATH=lib CMAKE_POSITION_INDEPENDENT_CODE=ON CMAKE_POLICY_VERSION_MINIMUM=3.10"


def run(*command: str | Path, folder: Path | None = None) -> str:
    """Shows what it prints only if it fails."""
    finished = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if finished.returncode != 0:
        sys.exit(f"{finished.stdout}\n{command[0]} has failed")
    return finished.stdout


def own_apt(folder: Path) -> list[str]:
    """An apt-get with lists of its own, which leaves the system's alone."""
    if not (shutil.which("apt-get") and shutil.which("dpkg-source")):
        sys.exit("A cross build needs apt-get and dpkg-source (dpkg-dev on Debian)")
    mirrors = run("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").split()
    mirror = os.environ.get("DEBIAN_MIRROR") or next(iter(mirrors), None)
    if mirror is None:
        sys.exit("apt knows no Debian archive here: set DEBIAN_MIRROR to the address of one")
    (folder / "lists/partial").mkdir(parents=True, exist_ok=True)
    suites = sorted({package.suite for package in PACKAGES})
    (folder / "sources.list").write_text("".join(f"deb-src {mirror} {suite} main\n" for suite in suites))
    places = {"Etc::SourceList": "sources.list", "Etc::SourceParts": "none", "State::Lists": "lists", "Cache": "."}
    apt = ["apt-get", *(f"-oDir::{key}={folder / name}" for key, name in places.items())]
    run(*apt, "update", "--error-on=any")
    return apt


def build(package: Package, source: Path, toolchain: Path, prefix: Path) -> None:
    folder = source.parent / "build"
    if package.name == "zlib":  # Debian leaves out files that its own project needs on Windows.
        shutil.copy(toolchain.with_name("zlib.cmake"), source / "CMakeLists.txt")
    options = [f"-D{option}" for option in f"{COMMON} {package.options}".split()]
    run("cmake", "-S", source, "-B", folder, "-GNinja", "--toolchain", toolchain, "--install-prefix", prefix, *options)
    run("cmake", "--build", folder, "--target", *package.targets.split())
    # Installing wants every library, also those that we neither use nor build.
    for name in re.findall(r"^(\S+\.a): \w+_STATIC_LIBRARY", run("ninja", "-C", folder, "-t", "targets", "all"), re.M):
        if not (folder / name).exists():
            (folder / name).write_text("!<arch>\n")
    run("cmake", "--install", folder)


def main() -> None:
    toolchain, prefix = (Path(argument).resolve() for argument in sys.argv[1:])
    work = prefix / "work"
    apt = own_apt(work)
    for package in PACKAGES:
        licences = prefix / "licences" / package.name
        if licences.exists():
            continue
        print(f"Building {package.name} into {prefix}", file=sys.stderr, flush=True)
        folder = work / package.name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        run(*apt, "source", "--only-source", f"{package.name}/{package.suite}", folder=folder)
        [source] = (path for path in folder.iterdir() if path.is_dir())
        build(package, source, toolchain, prefix)
        licences.mkdir(parents=True)
        (licences / "PACKAGE").write_text(f"{source.name}, from Debian {package.suite}'s source\n")
        for text in source / "debian/copyright", *source.glob("LICENSE*"), *source.glob("COPYING*"):
            shutil.copy(text, licences)
    shutil.rmtree(work)


if __name__ == "__main__":
    main()
