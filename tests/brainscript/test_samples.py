"""The sample configs learn."""

import re

import pytest
from conftest import ROOT, run


def train(folder, name):
    config = f"configFile=samples/configs/{name}.cntk"
    finished = run("cntk-train", config, f"outputDir={folder}", "deviceId=cpu", cwd=ROOT)
    assert finished.returncode == 0, finished.stderr
    assert "WARNING" not in finished.stderr
    return float(re.search(r"Final Results.*errs = ([\d.]+)%", finished.stderr)[1])


@pytest.mark.parametrize("name", ["classifier", "convolutional", "tagger"])
def test_a_sample_learns(tmp_path, name):
    assert train(tmp_path, name) <= 3


def test_the_translator_learns_and_decodes(tmp_path):
    assert train(tmp_path, "sequence_to_sequence") <= 3
    wanted, decoded = (
        (tmp_path / f"reversed.network.{node}Out").read_text().splitlines() for node in ("labels", "decode")
    )
    assert len(wanted) == 50
    assert sum(a == b for a, b in zip(wanted, decoded, strict=True)) >= 45
