"""A run that is stopped in any way goes on to the same bytes."""

import os
import signal
import subprocess
import time

import numpy as np
import pytest
from conftest import BUILD
from training_runs import OVERSHOOTING, READER, Project, ctf_lines, figures, model, points, reader, sgd

LAYERS = "DenseLayer {8} : BatchNormalizationLayer {} : Dropout : RecurrentLSTMLayer {4} : LinearLayer {3}"
COMMON = [model(LAYERS), "traceLevel=1", reader("chunkSizeInBytes=2000; randomizationWindow=3")]
RUNS = {
    "sweeps": [sgd("gradUpdateType=fsAdaGrad; dropoutRate=0.2; gaussianNoiseInjectStd=0.001")],
    "truncated": [sgd("epochSize=470; minibatchSize=12"), reader("truncated=true; truncationLength=3")],
    "reviewed": [
        sgd(f"maxEpochs=4; {OVERSHOOTING}"),
        f"train=[cvReader={READER}]",
    ],
}


def sequences():
    return ctf_lines(*points(600), ids=np.sort(np.random.default_rng(5).integers(120, size=600)))


def stop_after(project, arguments, minibatches, how, delay=0):
    """Sends a signal once so many minibatches have been logged, and `delay` later. Returns the status and the log."""
    # A suite that runs in the background ignores SIGINT, and would pass that on.
    command = ["env", "--default-signal=INT", BUILD / "bin/cntk-train", "configFile=run.cntk", *arguments]
    with subprocess.Popen(command, cwd=project.folder, stderr=subprocess.PIPE, text=True) as process:
        log = ""
        while log.count("]-Minibatch[") < minibatches and (line := process.stderr.readline()):
            log += line
        time.sleep(delay)
        process.send_signal(how)
        log += process.stderr.read()
    return process.returncode, log


def files_of(project):
    return {name: (project / "models" / name).read_bytes() for name in project.models()}


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT], ids=["killed", "interrupted"])
@pytest.mark.parametrize("name", RUNS)
def test_a_stopped_run_ends_with_the_same_bytes(tmp_path, name, how):
    arguments = [*COMMON, *RUNS[name], sgd("numMBsToShowResult=1")]
    unbroken, broken = Project(tmp_path / "unbroken", sequences()), Project(tmp_path / "broken", sequences())
    expected = unbroken.log(*arguments)
    assert name != "reviewed" or "rolling back" in expected

    if how == signal.SIGKILL:
        arguments.append(sgd("checkpointSeconds=0.001"))
    logs = ""
    for minibatches in (3, 17, 41, 29):
        status, log = stop_after(broken, arguments, minibatches, how)
        assert status in (0, -how), log
        logs += log
    logs += broken.log(*arguments)
    assert "Resuming at epoch" in logs
    assert how == signal.SIGKILL or "Interrupted after" in logs
    assert figures(logs, "[Training]", "ce")[-1] == figures(expected, "[Training]", "ce")[-1]
    for file, content in files_of(unbroken).items():
        assert (broken / "models" / file).read_bytes() == content, file


def test_kills_at_random_moments_lose_nothing(tmp_path):
    """CNTK_TEST_KILLS makes it a long run. Most of its time goes into saving, so that is where most kills land."""
    kills, random = int(os.environ.get("CNTK_TEST_KILLS", "8")), np.random.default_rng(0)
    arguments = [*COMMON, *RUNS["sweeps"], sgd(f"maxEpochs={4 * kills}; epochSize=50; numMBsToShowResult=1")]
    unbroken, broken = Project(tmp_path / "unbroken", sequences()), Project(tmp_path / "broken", sequences())
    unbroken.log(*arguments)

    for _ in range(kills):
        minibatches, delay = random.integers(10), random.uniform(0, 0.004)
        status, log = stop_after(
            broken, [*arguments, sgd("checkpointSeconds=1e-9")], minibatches, signal.SIGKILL, delay
        )
        assert status in (0, -signal.SIGKILL) and "starts afresh" not in log, log
    broken.log(*arguments)
    assert files_of(broken) == files_of(unbroken)


def test_what_a_kill_left_unfinished_is_removed(tmp_path):
    project, others = Project(tmp_path), ["m.b.7.partial", "m.partial", "m2.7.partial"]
    (project / "models").mkdir()
    for name in ("m.7.partial", "m.2.7.partial", "m.2.ckp.7.partial", "m.partial.ckp.7.partial", *others):
        (project / "models" / name).touch()
    project.log()
    assert [name for name in project.models() if name.endswith("partial")] == others


def test_a_timer_saves_within_an_epoch(tmp_path):
    project = Project(tmp_path)
    arguments = [sgd("epochSize=1000000000; checkpointSeconds=0.05; numMBsToShowResult=1")]
    with subprocess.Popen([BUILD / "bin/cntk-train", "configFile=run.cntk", *arguments], cwd=tmp_path) as process:
        while process.poll() is None and not (project / "models/m.partial.ckp").exists():
            time.sleep(0.01)
        process.kill()
    status, log = stop_after(project, [*arguments, "traceLevel=1"], 1, signal.SIGTERM)
    assert status == -signal.SIGTERM
    assert "Resuming at epoch 1, minibatch " in log and "minibatch 1." not in log


def test_make_mode(tmp_path):
    project = Project(tmp_path)
    project.log()
    assert project.models() == ["m", "m.0", "m.1", "m.2", "m.ckp"]
    assert "No further training is necessary." in project.log()
    assert len(figures(project.log("makeMode=false", sgd("keepCheckPointFiles=true")), "[Training]", "ce")) == 3
    assert len(project.models()) == 8


def test_more_epochs_go_on_from_the_final_model(tmp_path):
    once, twice = Project(tmp_path / "once"), Project(tmp_path / "twice")
    once.log(sgd("maxEpochs=5"))
    twice.log()
    assert "Resuming at epoch 4, minibatch 1." in twice.log(sgd("maxEpochs=5"))
    assert files_of(once) == files_of(twice)


def test_the_models_of_an_earlier_run_are_not_resumed(tmp_path):
    project = Project(tmp_path)
    project.log(sgd("maxEpochs=6"))
    diverges = sgd("maxEpochs=6; learningRatesPerSample=0.05*2:1e38; momentumPerMB=0")
    assert "epoch 3" in project.failure("makeMode=false", diverges)
    assert "Resuming at epoch 3," in project.log(sgd("maxEpochs=6"))


def test_a_corrected_network_replaces_an_untrained_model(tmp_path):
    project = Project(tmp_path)
    project.failure(sgd("learningRatesPerSample=1e38; momentumPerMB=0"))
    assert "Training 9 parameters" in project.log(model("LinearLayer {3} : Identity"))


def test_a_damaged_checkpoint_is_named(tmp_path):
    project = Project(tmp_path)
    project.log()
    whole = (project / "models/m.ckp").read_bytes()
    for damaged in (whole[:10], whole[:-20], whole[:-9] + b"\xff" + whole[-8:]):
        (project / "models/m.ckp").write_bytes(damaged)
        assert "models/m.ckp: the checkpoint is damaged" in project.failure(sgd("maxEpochs=4"))


def test_goes_on_from_a_model_without_a_checkpoint(tmp_path):
    """Without momentum there is no state to lose, so only the reader's place is at stake."""
    keys = sgd("momentumPerMB=0; epochSize=130; maxEpochs=5")
    project = Project(tmp_path)
    project.log(keys)
    expected = (project / "models/m").read_bytes()
    for name in ("m", "m.ckp", "m.4"):
        (project / "models" / name).unlink()
    log = project.log(keys)
    assert "Resuming at epoch 4" in log and "starts afresh" in log
    assert (project / "models/m").read_bytes() == expected
