"""precompile_for_clang.py BUILD COMMAND... compiles a build's precompiled headers again, for clang-tidy.

COMMAND starts Clang. Given `-include HEADER`, it looks for HEADER.pch before GCC's file.
"""

import json
import shlex
import subprocess
import sys
from pathlib import Path

for entry in json.loads(Path(sys.argv[1], "compile_commands.json").read_text()):
    if entry["file"].endswith("cmake_pch.hxx.cxx"):
        words = shlex.split(entry["command"])
        header = entry["file"].removesuffix(".cxx")
        flags = [*words[1 : words.index("-include")], "-fpch-instantiate-templates"]
        subprocess.check_call([*sys.argv[2:], *flags, "-c", header, "-o", f"{header}.pch"])
