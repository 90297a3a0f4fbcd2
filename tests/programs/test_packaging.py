"""What it takes to put libcntkeval into someone else's program."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from conftest import BUILD, ROOT, run, tool
from onnx import helper
from onnx_models import save

LIBRARY = BUILD / "lib/libcntkeval.so"
TAGGER = ROOT / "samples/tagger/tagger.model"
TAGS = "word 0: tag 0\nword 2: tag 0\nword 6: tag 1\nword 3: tag 0\nword 5: tag 2\n"


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_it_is_small_with_all_that_it_loads(tmp_path):
    """At most 12 MiB, in at most five libraries beyond the system's."""
    found = re.findall(r"=> (/\S+)", output_of("ldd", LIBRARY))
    ours = [path for path in map(Path, found) if path.resolve().is_relative_to(BUILD.resolve())]
    system = {Path(path).name.split(".so")[0] for path in found} - {path.name.split(".so")[0] for path in ours}
    assert len(ours) <= 5 and system <= {"libc", "libdl", "libm", "libpthread", "librt"}
    output_of(tool("STRIP"), "-o", tmp_path / "stripped", LIBRARY)
    assert sum(path.stat().st_size for path in [tmp_path / "stripped", *ours]) <= 12 << 20


def test_onednn_is_opened_only_for_a_node_that_wants_it_and_may_be_left_out(tmp_path):
    nodes = [helper.make_node("Conv", ["x", "w"], ["y"], group=2)]
    model = save(tmp_path / "model", nodes, {"x": [1, 4, 3, 3]}, constants={"w": np.ones((4, 2, 3, 3), np.float32)})
    np.save(tmp_path / "x.npy", np.ones((1, 4, 3, 3), np.float32))
    shutil.copytree(BUILD / "lib", tmp_path / "lib", symlinks=True, copy_function=os.symlink)
    (tmp_path / "bin").mkdir()
    program = shutil.copy(BUILD / "bin/cntk-eval", tmp_path / "bin")
    for library in LIBRARY.resolve(), BUILD / "lib/libcntkeval_onednn.so":
        (tmp_path / "lib" / library.name).unlink()
        shutil.copy(library, tmp_path / "lib")

    def score(*arguments):
        return subprocess.run([program, *arguments], capture_output=True, text=True, env={"LD_DEBUG": "files"})

    convolve = model, "--input", tmp_path / "x.npy"
    assert "libdnnl" not in score(TAGGER, "--input", ROOT / "samples/tagger/sentences.ctf").stderr
    with_it = score(*convolve)
    assert "libdnnl" in with_it.stderr and with_it.stdout.count("18") == 4

    (tmp_path / "lib/libcntkeval_onednn.so").write_text("damaged")
    damaged = score(*convolve)
    assert damaged.returncode == 1 and "libcntkeval_onednn.so can't be loaded" in damaged.stderr
    (tmp_path / "lib/libcntkeval_onednn.so").unlink()
    assert score(*convolve).stdout == with_it.stdout
    assert "oneDNN is not installed" in score("--version").stdout


def test_the_python_module_keeps_to_the_stable_abi():
    include = sysconfig.get_path("include")
    header = output_of(tool("C_COMPILER"), "-E", "-dD", "-DPy_LIMITED_API=0x030B0000", f"{include}/Python.h")
    sources = "".join(path.read_text() for path in (ROOT / "tools/python/src").iterdir())
    assert set(re.findall(r"\b_?Py[A-Z_]\w+", sources)) - set(re.findall(r"\w+", header)) == set()


def test_the_binary_interface_is_the_recorded_one_and_all_of_it_is_declared():
    found = output_of(sys.executable, ROOT / "tools/packaging/abi.py", BUILD).splitlines()
    recorded = (ROOT / "schema/abi.txt").read_text().splitlines()
    assert found == recorded, "released lines may only gain fields at their ends; to record additions, run: make abi"
    exported = {line.split()[2] for line in found if line.startswith("export ")}
    assert exported == {line.split()[1] for line in found if line.startswith("func ")} - {"cntk_plugin_entry"}


@pytest.mark.parametrize("scope", ["local", "global", "none"])
def test_it_runs_in_a_python_that_has_numpy_and_another_libstdcxx(scope, tmp_path):
    # oneDNN, which writes to C++ streams, runs both of these.
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["c"], group=2),
        helper.make_node("MaxPool", ["c"], ["y"], kernel_shape=[2, 2]),
    ]
    model = save(tmp_path / "model", nodes, {"x": [1, 4, 8, 8]}, constants={"w": np.ones((4, 2, 3, 3), np.float32)})
    assert output_of(sys.executable, ROOT / "tests/programs/host.py", LIBRARY, model, scope) == "18.0\n"


@pytest.mark.parametrize("sample", ["sample-score", "sample-stream"])
def test_sample(sample):
    assert run(sample, TAGGER).stdout == TAGS


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("else where")
    output_of("make", "-C", ROOT, "--old-file=all", "package", f"BUILD={BUILD}")
    output_of(
        "tar", "-C", folder, "--strip-components=1", "-xf", max(BUILD.glob("cntk-*.tar.gz"), key=os.path.getmtime)
    )
    return folder


def test_the_archive_trains_converts_and_scores_with_nothing_else(unpacked, tmp_path):
    shutil.copytree(ROOT / "samples/configs", tmp_path / "samples/configs")
    for program, arguments in [
        ("cntk-train", "configFile=samples/configs/classifier.cntk outputDir=. deviceId=cpu"),
        ("cntk-convert", "classifier.model -o classifier.onnx --to onnx --verify"),
        ("cntk-eval", "classifier.onnx --input samples/configs/data/spirals.test.ctf --labels arm"),
    ]:
        command = [unpacked / "bin" / program, *arguments.split()]
        finished = subprocess.run(command, cwd=tmp_path, env={}, capture_output=True, text=True, check=True)
    assert int(re.search(r"errors: (\d+) of 300", finished.stderr)[1]) <= 9


def test_the_archive_does_not_look_back_to_the_checkout(unpacked):
    binaries = [*unpacked.glob("bin/*"), *unpacked.glob("lib/**/*.so*")]
    texts = [path.read_text() for kind in ("cmake", "pc") for path in unpacked.rglob(f"*.{kind}")]
    for text in output_of(tool("READELF"), "--dynamic", *binaries), *texts:
        assert [line for line in text.splitlines() if str(ROOT) in line or "/.deps/" in line] == []


def test_the_archive_carries_only_libraries_that_it_needs(unpacked):
    needed = output_of(tool("READELF"), "--dynamic", *unpacked.glob("bin/*"), *unpacked.glob("lib/**/*.so*"))
    carried = [path.name for path in unpacked.glob("lib/cntk/*")]
    assert carried and [name for name in carried if f"Shared library: [{name}]" not in needed] == []


def test_the_archive_has_the_text_of_each_licence(unpacked):
    texts = {
        folder.name: "".join(
            path.read_text() for path in folder.rglob("*") if path.is_file() and path.name != "PACKAGE"
        )
        for folder in (unpacked / "share/doc/cntk/third-party").iterdir()
    }
    assert "onednn" in texts and [name for name, text in texts.items() if not text] == []
    for name in "libgcc", "libstdcxx":
        assert "GNU GENERAL PUBLIC LICENSE" in texts[name] and "GCC RUNTIME LIBRARY EXCEPTION" in texts[name]


def test_the_samples_build_against_the_archive(unpacked, tmp_path):
    settings = [f"-DCMAKE_{name}={tool(name)}" for name in ("C_COMPILER", "CXX_COMPILER", "MAKE_PROGRAM")]
    settings += ["-G", tool("GENERATOR"), f"-DCMAKE_PREFIX_PATH={unpacked}"]
    output_of(tool("COMMAND"), "-S", ROOT / "samples", "-B", tmp_path, *settings)
    output_of(tool("COMMAND"), "--build", tmp_path)
    assert output_of(tmp_path / "sample-stream", TAGGER) == TAGS
    trained = output_of(tmp_path / "sample-train", ROOT / "samples/configs/data", tmp_path / "model")
    assert int(re.search(r"test errors: (\d+)%", trained)[1]) <= 10  # guessing gives 67


def sources_with(pattern):
    sources = [path for top in ("converter", "runtime", "tools", "trainer") for path in (ROOT / top).rglob("*.[ch]*")]
    found = [path for path in sources if path.is_file() and re.search(pattern, path.read_text(errors="replace"))]
    return {str(path.relative_to(ROOT)) for path in found if path.parent.name not in ("posix", "windows", "arm64")}


def test_system_calls_are_in_one_place():
    assert sources_with(r"#include <(sys/\w+|dlfcn|fcntl|io|pthread|sched|unistd|windows)\.h>") == set()


def test_files_are_reached_by_functions_that_take_any_path_on_windows():
    only_for_text = {"runtime/base/file_system.cpp", "runtime/base/text.cpp"}
    assert sources_with(r"#include <(filesystem|fstream)>|std::fopen") == only_for_text, "use base/file_system.h"


def test_the_table_of_operations_is_current():
    assert run("cntk-list-operations").stdout == (ROOT / "docs/operations.md").read_text(), "run: make docs"
