"""Models with recorded results: our own fixtures, and the public ones where they are at hand."""

import json
import re

import numpy as np
import pytest
from conftest import DEVICE_FLAGS, FIXTURES, SHARED, assert_close, needs_shared, refusal, run, score

OWN = sorted((FIXTURES / "cases").iterdir())
CASES = OWN + sorted(SHARED.glob("cases/*/*"))


def model_of(case):
    return min(case.glob("model.*"))


def check_text_case(case, *flags):
    expected = [json.loads(line)["outputs"] for line in (case / "expected.jsonl").read_text().splitlines()]
    nodes = [word for name in expected[0] for word in ("--node", name)]
    found = [line["outputs"] for line in score(model_of(case), case / "input.ctf", *nodes, *flags)]
    for name in expected[0]:
        tolerance = 2e-2 if "fp16" in [*DEVICE_FLAGS, *case.name.split("-")] else 2e-4
        assert_close(*([np.array(line[name], float) for line in lines] for lines in (found, expected)), tolerance)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case(case, tmp_path):
    if (case / "error.txt").exists():
        message = refusal(model_of(case), case / "input.ctf", "--output", tmp_path / "out.jsonl")
        assert all(
            re.search(pattern, message, re.IGNORECASE) for pattern in (case / "error.txt").read_text().splitlines()
        )
        assert not any(tmp_path.iterdir())
    elif (case / "input.npz").exists():
        score(model_of(case), case / "input.npz", "--output", tmp_path / "out.npz")
        for name, expected in np.load(case / "expected.npz").items():
            assert_close([np.load(tmp_path / "out.npz")[name]], [expected], 2e-4)
    else:
        check_text_case(case)


@pytest.mark.parametrize("flags", [("--batch", 1), ("--batch", 2, "--threads", 1)])
@pytest.mark.parametrize("case", OWN, ids=lambda case: case.name)
def test_results_depend_on_neither_batch_nor_threads(case, flags):
    check_text_case(case, *flags)


@pytest.mark.parametrize("case", OWN, ids=lambda case: case.name)
def test_results_do_not_depend_on_the_order_of_sequences(case, tmp_path):
    lines = (case / "input.ctf").read_text().splitlines(keepends=True)
    (tmp_path / "input.ctf").write_text("".join(sorted(lines, key=lambda line: -int(line.split()[0]))))
    forwards, backwards = (
        [np.array(line["outputs"]["y"]) for line in score(model_of(case), folder / "input.ctf", "--node", "y")]
        for folder in (case, tmp_path)
    )
    assert_close(backwards[::-1], forwards)


@needs_shared
@pytest.mark.parametrize(("name", "summary"), [("lstm", "224 of 10984 (2.039%)"), ("bilstm", "201 of 10984 (1.830%)")])
def test_the_atis_taggers_make_their_published_errors(name, summary, tmp_path):
    model, data = model_of(SHARED / f"cases/real/v1-14-atis-{name}"), SHARED / "data/atis/atis.test.ctf"
    finished = run(
        "cntk-eval",
        model,
        "--input",
        data,
        "--alias",
        "query=S0",
        "--labels",
        "S2",
        "--output",
        tmp_path / "tags.jsonl",
    )
    assert finished.stderr == f"errors: {summary}\n"
