"""The scripts of tests/oracle, which CNTK 2.7 has run, give the same figures and text with our package."""

import json
import re

import numpy as np
import pytest
import record_learners
import record_python_training as scripts
from conftest import FIXTURES


def lines_of(name):
    return [json.loads(line) for line in (FIXTURES / "learners" / name).read_text().splitlines()]


RECORDS = dict(lines_of("python.jsonl"))


@pytest.mark.parametrize("record", lines_of("trajectories.jsonl"), ids=lambda each: f"{each['name']}-{each['form']}")
def test_every_learner(record):
    is_sparse = record["form"] == "sparse"
    is_fed_sparse = is_sparse and not record["name"].startswith(record_learners.DENSE_ONLY)
    _, make_learner = record_learners.cases()[record["name"]]
    found = record_learners.trajectory(record_learners.samples(is_sparse), is_fed_sparse, make_learner)
    np.testing.assert_allclose(found["losses"], record["losses"], rtol=0, atol=1e-4)
    for name, expected in record["weights"].items():
        np.testing.assert_allclose(found["weights"][name], expected, rtol=0, atol=1e-4, err_msg=name)


@pytest.mark.parametrize("name", scripts.SCRIPTS)
def test_schedules_and_loops(name):
    np.testing.assert_allclose(scripts.SCRIPTS[name](), RECORDS[name], rtol=0, atol=1e-4)


@pytest.mark.parametrize("name", scripts.PRINTERS)
def test_progress_is_printed_alike(name):
    def to_three_places(lines):
        return [re.sub(r"(\.\d{3})\d{3}\b", r"\1...", line) for line in lines]

    assert to_three_places(scripts.printed(**scripts.PRINTERS[name])) == to_three_places(RECORDS[name])
