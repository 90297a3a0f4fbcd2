"""What a config's author is told, and what the command line means."""

import re

import numpy as np
import pytest
from conftest import results, run

NETWORK = (
    "BrainScriptNetworkBuilder = { x = Input {2}; y = Input {2}; ce = SquareError (y, x); z = %s; outputNodes = (z) }"
)


def test_check_lists_every_fault(tmp_path):
    (tmp_path / "c").write_text(
        f"""command = a:b:c; modelPath = m
        a = {{ action = train; SGD = {{ maxEpochs = 1; learningRatesPerMB = 1 }}; {NETWORK % "Absent (x)"}
            reader = {{ deserializers = ({{ type = First }} : {{ type = Second }}) }}
            cvReader = {{ readerType = Third }} }}
        b = {{ action = exportdbn }}
        c = {{ action = write; reader = {{ readerType = Fourth }}; writer = {{ writerType = Fifth }}
            {NETWORK % "LinearLayer {3} (x)"} }}"""
    )
    finished = run("cntk-train", "configFile=c", "--check", cwd=tmp_path)
    log, faults = finished.stderr.split("cntk-train: ")
    assert finished.returncode == 1 and "9 parameters" in log and "WARNING" not in log
    assert [
        faults.count(f"'{name}'") for name in ("First", "Second", "Third", "exportdbn", "Fourth", "Fifth", "Absent")
    ] == [1] * 7


@pytest.mark.parametrize("path", ["try #2/m", "lr=0.1 #2/m", "a,b;c/m"])
def test_an_argument_is_one_value(tmp_path, path):
    (tmp_path / "c").write_text(f"train = {{ action = edit; {NETWORK % 'x'} }}")
    finished = run("cntk-train", "configFile=c", f"outputModelPath={path}", cwd=tmp_path)
    assert (tmp_path / path).exists() and "WARNING" not in finished.stderr, finished.stderr


@pytest.mark.parametrize("z", ["ce", "SumElements (x)", "ce .* ParameterTensor {ce.dim}"])
def test_a_criterion_has_the_shape_1(tmp_path, z):
    (tmp_path / "c").write_text(f"train = {{ action = edit; outputModelPath = m; {NETWORK % z} }}")
    assert re.search(r"result +\w+ : \[1\]\n", run("cntk-train", "configFile=c", "--check", cwd=tmp_path).stderr)


@pytest.mark.parametrize(("z", "expected"), [("ce * Constant (0.5)", 2.5), ("ce * ce", 25), ("Slice (0, 1, ce)", 5)])
def test_a_criterion_serves_as_a_vector_of_one(tmp_path, z, expected):
    (tmp_path / "c").write_text(f"train = {{ action = edit; outputModelPath = m; {NETWORK % z} }}")
    assert run("cntk-train", "configFile=c", cwd=tmp_path).returncode == 0
    assert np.ravel(results("m", "-", input="|x 1 2 |y 0 0\n", cwd=tmp_path)).tolist() == [expected]


@pytest.mark.parametrize(
    ("body", "detail"), [("Times (Parameter (3, n), a)", "dimensions"), ("Plus (a, b)", "in Outer, at macros.ndl:1")]
)
def test_an_error_in_a_macro_names_the_call(tmp_path, body, detail):
    (tmp_path / "macros.ndl").write_text(f"Inner (a, n) = {body}\nOuter (a, n) = Inner (a, n)\n")
    (tmp_path / "net.ndl").write_text("x = Input (2)\n\nz = Outer (x, 5)\nOutputNodes = (z)\n")
    command = (
        "train=[action=edit; outputModelPath=m; NDLNetworkBuilder=[ndlMacros=macros.ndl; networkDescription=net.ndl]]"
    )
    message = run("cntk-train", command, cwd=tmp_path).stderr
    assert "cntk-train: net.ndl:3: " in message and detail in message, message
