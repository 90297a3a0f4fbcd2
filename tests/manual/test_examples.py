"""Follows each page of the manual from top to bottom, as a reader would after `make demo`."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import BUILD, ROOT, tool
from manual_pages import PAGES, blocks_of, name_of, prose_of

MOST_NOT_RUN = 6
INTERPRETERS = {"sh": ["bash", "-euo", "pipefail", "-c"], "python": [sys.executable, "-c"]}
# The build is done, and this is `make test`. So make takes those targets for up to date, and runs the rest.
MAKE = f'#!/bin/sh\nexec {shutil.which("make")} --old-file=all --old-file=programs --old-file=test "$@"\n'


def link_checkout(folder):
    """What an example writes lands in `folder`, and what it reads is the real thing."""
    (folder / "build").mkdir()
    for name in "CMakeLists.txt", "Makefile", "runtime", "samples":
        (folder / name).symlink_to(ROOT / name)
    for name in "bin", "cmake_install.cmake", "lib", "python":
        (folder / "build" / name).symlink_to(BUILD / name)


def output_of(language, text, folder, environment, fails=False):
    finished = subprocess.run(
        [*INTERPRETERS[language], text],
        cwd=folder,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
        check=False,
    )
    assert finished.returncode == int(fails), f"{text}\n{finished.stdout}"
    return finished.stdout


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A checkout in which to run `make demo` and `make install` once."""
    folder = tmp_path_factory.mktemp("home")
    link_checkout(folder)
    (folder / "make").write_text(MAKE)
    (folder / "make").chmod(0o755)
    return folder


@pytest.fixture(scope="module")
def environment(home):
    installed = home / ".local/lib"
    programs = [home, BUILD / "bin", Path(sys.executable).parent, Path(tool("COMMAND")).parent, os.environ["PATH"]]
    variables = {
        **os.environ,
        "HOME": str(home),
        "PATH": os.pathsep.join(map(str, programs)),
        "PYTHONPATH": str(BUILD / "python"),
        "PKG_CONFIG_PATH": str(installed / "pkgconfig"),
        "LD_LIBRARY_PATH": str(installed),
        # So that mpirun starts in a container with few cores.
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
        "OMPI_MCA_hwloc_base_binding_policy": "none",
        "OMPI_MCA_btl": "self,vader",
    }
    for name in "BUILD", "MAKEFLAGS", "PREFIX":
        variables.pop(name, None)
    output_of("sh", "make demo install", home, variables)
    return variables


def check_printed(block, printed):
    """Real numbers vary with the machine, so only their places are compared. `...` stands for any text."""
    blurred, shown = (re.sub(r"-?\d+(\.\d+)?e[-+]\d+|-?\d+\.\d+", "0.0", text) for text in (printed, block.text))
    pattern = ".*".join(re.escape(part.strip("\n")) for part in shown.split("..."))
    assert re.search(pattern, blurred, re.DOTALL), f"{block.place}: what was printed is\n{printed}"


def check_excerpt(block):
    def unindented(text):
        return "".join(f"\n{line.strip()}" for line in text.strip().splitlines()) + "\n"

    samples = [unindented(path.read_text(errors="replace")) for path in ROOT.glob("samples/**/*.*") if path.is_file()]
    paragraphs = [unindented(paragraph) for paragraph in block.text.split("\n\n")]
    assert any(all(paragraph in sample for paragraph in paragraphs) for sample in samples), (
        f"{block.place}: a block must be sh, python, a named file or an excerpt of a sample; see docs/contributing.md"
    )


def check_patch(block):
    finished = subprocess.run(["git", "apply", "--check"], cwd=ROOT, input=block.text, text=True, check=False)
    assert finished.returncode == 0, f"{block.place}: the patch no longer applies"


@pytest.mark.parametrize("page", [page for page in PAGES if "```" in page.read_text()], ids=name_of)
def test_page(page, home, environment, tmp_path):
    assert "```" not in prose_of(page), "a fence must begin its line"
    link_checkout(tmp_path)
    shutil.copytree(home / "build/demo", tmp_path / "build/demo")
    blocks = blocks_of(page)
    printed = ""
    for index, block in enumerate(blocks):
        assert block.marks.keys() <= {"fails", "not run", "then"}, block.place
        later = blocks[index + 1 :]
        if "not run" in block.marks or block.language == "diagram":
            continue
        if block.file_name:
            (tmp_path / block.file_name).write_text(block.text)
            uses = [block.marks.get("then", ""), *(other.text for other in later)]
            assert any(block.file_name in use for use in uses), f"{block.place}: nothing uses this file"
        elif block.language in INTERPRETERS:
            printed = output_of(block.language, block.text, tmp_path, environment, "fails" in block.marks)
            is_shown = later and "WARNING" in later[0].text
            assert "WARNING" not in printed or is_shown, f"{block.place}:\n{printed}"
        elif block.language == "text":
            check_printed(block, printed)
        elif block.language == "diff":
            check_patch(block)
        else:
            check_excerpt(block)
        if "then" in block.marks:
            output_of("sh", block.marks["then"], tmp_path, environment)


def test_few_blocks_are_not_run_and_each_says_why():
    reasons = [block.marks["not run"] for page in PAGES for block in blocks_of(page) if "not run" in block.marks]
    assert all(reasons) and len(reasons) <= MOST_NOT_RUN
