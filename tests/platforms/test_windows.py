"""What only Windows asks for."""

import re
import shutil
import subprocess

import pytest
from conftest import BUILD, ROOT, command_for, run, tool
from training_runs import Project

pytestmark = pytest.mark.skipif(not (BUILD / "bin/cntk-eval.exe").exists(), reason="this build is not for Windows")
TAGGER = ROOT / "samples/tagger/tagger.model"


def headers_of(name):
    return subprocess.check_output([tool("OBJDUMP"), "-p", BUILD / "bin" / name], text=True)


@pytest.mark.parametrize(
    "name", ["cntk-eval.exe", "cntk-convert.exe", "cntk-train.exe", "cntkeval.dll", "cntktrain.dll"]
)
def test_it_needs_only_the_dlls_of_windows_itself(name):
    needed = set(re.findall(r"DLL Name: (\S+)", headers_of(name).replace(".DLL", ".dll")))
    assert {dll.lower() for dll in needed if not dll.startswith("api-ms-win-")} <= {
        "advapi32.dll",
        "bcrypt.dll",
        "kernel32.dll",
        "shell32.dll",
    }


@pytest.mark.parametrize("library", ["cntkeval", "cntktrain"])
def test_it_exports_what_it_does_on_linux(library):
    recorded = re.findall(rf"export lib{library}\S+ (\w+)", (ROOT / "schema/abi.txt").read_text())
    names = headers_of(f"{library}.dll").split("[Ordinal/Name Pointer] Table")[1].split("\n\n")[0]
    assert sorted(line.split()[-1] for line in names.splitlines() if line.startswith("\t[")) == recorded


def test_paths_may_have_drives_and_backslashes(tmp_path):
    project = Project(tmp_path)
    folder = "Z:" + str(tmp_path).replace("/", "\\")
    project.log(rf"modelPath={folder}\new\m", rf"file={folder}\data.ctf")
    assert run("cntk-eval", rf"{folder}\NEW\m", "--input", r".\data.ctf", cwd=tmp_path).stdout.count("\n") == 200
    assert run("cntk-eval", r"new\m", "--input", "data.ctf", "--output", "NUL", cwd=tmp_path).returncode == 0


def test_a_plug_in_whose_own_dll_is_missing_is_one_line(tmp_path):
    (tmp_path / "bin").mkdir()
    shutil.copy(BUILD / "bin/cntk-eval.exe", tmp_path / "bin")
    (tmp_path / "needy.c").write_text(
        "char* cntk_version(void); char* cntk_plugin_entry(void) { return cntk_version(); }"
    )
    compiler = tool("OBJDUMP").replace("objdump", "gcc")
    subprocess.check_call(
        [compiler, "-shared", "needy.c", BUILD / "runtime/cntkeval.lib", "-o", "needy.dll"], cwd=tmp_path
    )
    finished = run("cntk-eval", TAGGER, "--input", "-", "--plugin", "needy.dll", installed=tmp_path, cwd=tmp_path)
    assert finished.returncode == 1 and finished.stderr.endswith("is neither beside it nor on the PATH\n")


def test_bytes_cross_the_standard_streams_unchanged():
    text = (TAGGER.parent / "sentences.ctf").read_bytes()
    scores = subprocess.check_output([*command_for("cntk-eval"), TAGGER, "--input", "-"], input=b"0 |# \x1a\n" + text)
    assert scores.endswith(b"}\n") and b"\r" not in scores
