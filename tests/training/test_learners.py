"""Each learner against the steps that CNTK 2.7 took from the same weights and data."""

import json
import shutil

import numpy as np
import pytest
from conftest import FIXTURES
from training_runs import DEVICE, Project, figures

LEARNERS = FIXTURES / "learners"
RECORDS = [json.loads(line) for line in (LEARNERS / "trajectories.jsonl").read_text().splitlines()]


def train(folder, form, keys, steps=20):
    """An epoch is one step."""
    project = Project(folder)
    (project / "models").mkdir(exist_ok=True)
    shutil.copy(LEARNERS / f"{form}.cntk", project / "models/m.0")
    (project / "run.cntk").write_text(
        f"""modelPath = "models/m"; numCPUThreads = 1
        train = {{
            SGD = {{ trainCriterionNodeName = ce; maxEpochs = {steps}; epochSize = 8; minibatchSize = 8; {keys} }}
            reader = {{
                readerType = CNTKTextFormatReader; file = "{LEARNERS / form}.ctf"; randomize = false
                input = {{ x = {{ dim = 12; format = {form} }}; y = {{ dim = 3; format = dense }} }}
            }}
        }}"""
    )
    return project, project.log(*DEVICE)


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: f"{record['name']}-{record['form']}")
def test_follows_cntk(tmp_path, record):
    project, log = train(tmp_path, record["form"], record["keys"])
    assert "WARNING" not in log
    np.testing.assert_allclose(figures(log, "[Training]", "ce"), record["losses"], rtol=0, atol=1e-4)
    weights = project.weights()
    for name, expected in record["weights"].items():
        np.testing.assert_allclose(weights[name].ravel(), expected, rtol=0, atol=1e-4, err_msg=name)


def test_adam_can_correct_every_step_as_the_first(tmp_path):
    keys = "gradUpdateType=adam; learningRatesPerSample=1e-4; adam_countSteps="
    moves = []
    for counts in ("true", "false"):
        project, _ = train(tmp_path / counts, "dense", keys + counts, steps=2)
        moves.append(project.weights()["second"] - project.weights("models/m.1")["second"])
    first, second = ((1 - 0.999**step) ** 0.5 / (1 - 0.9**step) for step in (1, 2))
    np.testing.assert_allclose(moves[1], moves[0] * first / second, atol=3e-7)


def test_noise_has_the_given_deviation(tmp_path):
    keys = "learningRatesPerSample=1e-8; momentumPerMB=0; gaussianNoiseInjectStd=0.01"
    project, _ = train(tmp_path, "dense", keys)
    steps = [project.weights(f"models/m.{epoch}")["first"] for epoch in range(20)]
    noise = np.diff(steps, axis=0)
    assert abs(noise.mean()) < 0.0015
    assert noise.std() == pytest.approx(0.01, rel=0.1)
    assert abs(np.corrcoef(noise[:-1].ravel(), noise[1:].ravel())[0, 1]) < 0.15


def test_the_frozen_checkpoint(tmp_path):
    """It was written after 12 steps of Adam, and CNTK's trajectory says where the other 8 must lead."""
    record = next(record for record in RECORDS if record["name"] == "adam")
    (tmp_path / "models").mkdir()
    shutil.copy(FIXTURES / "frozen/adam.native1", tmp_path / "models/m.12")
    shutil.copy(FIXTURES / "frozen/adam.checkpoint1", tmp_path / "models/m.12.ckp")
    _, log = train(tmp_path, "dense", record["keys"])
    np.testing.assert_allclose(figures(log, "[Training]", "ce"), record["losses"][12:], rtol=0, atol=1e-4)
    assert figures(log, "[Training]", "totalSamplesSeen")[-1] == 160
