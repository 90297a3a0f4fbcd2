"""A plan's compiled part is used only if it is as its user made it."""

import json
import os
import shutil
import subprocess

import numpy as np
import onnx
import pytest
from conftest import BUILD, FIXTURES, convert, run

WIDTH = 200
ROW = ",".join(["1"] * WIDTH) + "\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CNTK_CACHE", str(tmp_path / "own"))
    (tmp_path / "row.csv").write_text(ROW)


def plan_of(weight):
    """Each of its outputs is the weight times the sum of its inputs."""
    text = (
        f'<ir_version: 9, opset_import: ["": 17]> g (float[N,{WIDTH}] x) => (float[N,{WIDTH}] y) {{y = MatMul(x, w)}}'
    )
    model = onnx.parser.parse_model(text)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.full((WIDTH, WIDTH), weight, np.float32), "w"))
    onnx.save(model, "source")
    convert("source", "-o", "m.plan")
    with open("m.plan", "rb") as file:
        return file.read()


def outcome(plan, *flags, **variables):
    """The distinct scores, and whether the model was compiled; or the error."""
    with open("m.plan", "wb") as file:
        file.write(plan)
    environment = {**os.environ, "CNTK_PRINT_PASSES": "1", **variables}
    done = run("cntk-eval", "m.plan", "--input", "row.csv", *flags, env=environment)
    if done.returncode != 0:
        return done.stderr
    return set(json.loads(done.stdout)["outputs"]["y"]), "MatMul(" in done.stderr


def test_only_its_makers_key_or_trust_spares_the_passes():
    plan = plan_of(1)
    assert os.stat("own/plan.key").st_mode & 0o077 == 0
    assert outcome(plan) == ({WIDTH}, False)
    assert outcome(plan, CNTK_CACHE="other") == ({WIDTH}, True)
    assert outcome(plan, "--trust-plan", CNTK_CACHE="other") == ({WIDTH}, False)
    told = run("cntk-eval", "m.plan", "--input", "row.csv", env={**os.environ, "CNTK_CACHE": "other"}).stderr
    assert "m.plan: the plan is compiled again" in told
    shutil.copytree("own", "other")
    assert outcome(plan, CNTK_CACHE="other") == ({WIDTH}, False)


def test_a_plan_can_be_made_without_a_place_for_the_key(monkeypatch):
    monkeypatch.setenv("CNTK_CACHE", "")
    assert outcome(plan_of(1)) == ({WIDTH}, True)


def test_other_packed_weights_are_not_used():
    plan, other = plan_of(1), plan_of(2)
    start = plan.index(np.ones(8, np.float32).tobytes())
    forged = plan[:start] + other[start : start + 64] + plan[start + 64 :]
    assert outcome(forged, "--trust-plan")[0] != {WIDTH}
    assert outcome(forged) == ({WIDTH}, True)


def test_damage_anywhere_never_gives_other_scores():
    plan, refused = plan_of(1), 0
    for place in [*range(0, 256, 12), *range(256, len(plan), len(plan) // 20)]:
        damaged = plan[:place] + bytes([plan[place] ^ 0x40]) + plan[place + 1 :]
        for cache in ("own", "other"):
            found = outcome(damaged, CNTK_CACHE=cache)
            assert found.startswith("cntk-eval: m.plan: ") if isinstance(found, str) else found[0] == {WIDTH}, place
            refused += "does not match its checksum" in found
    assert refused > 5


@pytest.mark.parametrize("change", ["overwritten", "emptied"])
def test_a_running_scorer_keeps_its_plan(change):
    other = plan_of(2)
    plan_of(1)
    command = [BUILD / "bin/cntk-eval", "m.plan", "--input", "-", "--format", "csv", "--batch", "1"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as scorer:
        scorer.stdin.write(ROW.encode() * 3)
        lines = [scorer.stdout.readline()]
        with open("m.plan", "wb") as file:
            file.write(other if change == "overwritten" else b"")
        lines += scorer.communicate(ROW.encode() * 3)[0].splitlines()
    assert [set(json.loads(line)["outputs"]["y"]) for line in lines] == [{WIDTH}] * 6


def test_the_checksum_of_a_released_plan_still_finds_damage():
    plan = bytearray((FIXTURES / "frozen/image-network.sealed.plan1").read_bytes())
    plan[-400] ^= 1
    assert "does not match its checksum" in outcome(plan)
