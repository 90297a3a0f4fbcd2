"""Each fuzz target, on the same changed copies of its seeds in every run. `make fuzz` searches further."""

import itertools

import pytest
from conftest import FIXTURES, ROOT, run
from seeds import TARGETS, onnx_seeds, seeds_in


@pytest.fixture(scope="module")
def seeds():
    return list(itertools.chain(onnx_seeds(every=5), seeds_in(FIXTURES), seeds_in(ROOT / "tests/fuzz/seeds")))


@pytest.mark.parametrize("target", TARGETS)
def test_changed_files_give_a_result_or_an_error(target, seeds, tmp_path):
    own = [data for name, data in seeds if name == target]
    for index, data in enumerate(own):
        (tmp_path / str(index)).write_bytes(data)
    copies = 2000 // len(own)
    finished = run("cntk-fuzz-seeded", target, copies, *range(len(own)), cwd=tmp_path)
    assert finished.returncode == 0, f"{tmp_path / 'last-input'}: {finished.stderr}"
    assert finished.stdout == f"{(copies + 1) * len(own)} inputs\n"
