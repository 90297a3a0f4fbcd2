"""CNTKLibrary.h as a whole. library_test.cpp has its parts."""

import subprocess
import sys

from conftest import BUILD, ROOT
from tagger_sample import DATA, check_output


def test_the_sample_has_pythons_losses(tmp_path):
    check_output(subprocess.check_output([BUILD / "bin/sample-cntk-library", DATA, tmp_path / "model"], text=True))


def test_the_generated_header_is_current():
    generated = subprocess.check_output([sys.executable, ROOT / "tools/bindings/generate.py", "cpp"], text=True)
    assert generated == (ROOT / "trainer/include/cntk/compat/detail/free_functions.h").read_text(), "run make bindings"
