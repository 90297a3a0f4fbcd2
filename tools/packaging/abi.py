"""abi.py BUILD prints the binary interface: each library's name and exports, and all that its C headers declare."""

from __future__ import annotations

import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def output_of(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def declarations(compiler: str) -> list[str]:
    """Signatures, constants, and the fields and sizes of structures. GCC writes them in Go's notation."""
    folders = sorted(ROOT.glob("*/include"))
    headers = [*ROOT.glob("*/include/cntk/*.h"), *ROOT.glob("*/include/cntk/compat/*C.h")]
    with tempfile.TemporaryDirectory() as scratch:
        source, dump = Path(scratch, "all.c"), Path(scratch, "all.go")
        source.write_text("".join(f'#include "{header}"\n' for header in sorted(headers)))
        flags = ["-std=c99", "-pedantic-errors", f"-fdump-go-spec={dump}", *(f"-I{folder}" for folder in folders)]
        output_of(compiler, *flags, "-S", "-o", Path(scratch, "all.s"), source)
        lines = dump.read_text().splitlines()
    ours = [line for line in lines if re.match(r"(func|type|const) _(sizeof_)?cntk_", line, re.IGNORECASE)]
    return sorted(re.sub(r"\b_(?=\w)| __asm__.*", "", line).rstrip() for line in ours)


def main() -> None:
    build = Path(sys.argv[1])
    tools = dict(re.findall(r"^CMAKE_(\w+):\w+=(.*)", (build / "CMakeCache.txt").read_text(), re.MULTILINE))
    for library in sorted(build.glob("lib/libcntk*.so.*")):
        soname = re.findall(r"soname: \[(.*)\]", output_of(tools["READELF"], "--dynamic", library))[0]
        symbols = output_of(tools["NM"], "--dynamic", "--defined-only", "--just-symbols", library).split()
        print(*(f"export {soname} {symbol}" for symbol in sorted(symbols)), sep="\n")
    print(*declarations(tools["C_COMPILER"]), sep="\n")


if __name__ == "__main__":
    main()
