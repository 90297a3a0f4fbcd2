"""Schedules, statistics, automatic adjustment, truncation, and what stops a run."""

import re

import numpy as np
import pytest
from training_runs import (
    DEVICE,
    OVERSHOOTING,
    READER,
    Project,
    ctf_lines,
    figures,
    model,
    points,
    reader,
    sgd,
    warnings,
)


@pytest.mark.parametrize("precision", ["float", "double"])
def test_learns(tmp_path, precision):
    project = Project(tmp_path)
    log = project.log("command=train:test", sgd("maxEpochs=30"), f"precision={precision}", *DEVICE)
    assert figures(log, "Final Results", "errs")[0] < 5
    assert not warnings(log)
    assert {weights.dtype.itemsize for weights in project.weights().values()} == {4 if precision == "float" else 8}


def test_epochs_follow_their_schedules(tmp_path):
    project = Project(tmp_path)
    (project / "run.cntk").write_text(
        (project / "run.cntk").read_text().replace("PerSample = 0.05", "PerMB = 0.3*2:0.1")
    )
    log = project.log(sgd("maxEpochs=4; epochSize=150; minibatchSize=30:10; momentumPerMB=0:0.5"))
    assert figures(log, "[Training]", "learningRatePerSample") == [0.01, 0.03, 0.01, 0.01]
    assert figures(log, "[Training]", "totalSamplesSeen") == [150, 300, 450, 600]
    # Even at traceLevel 0, what the settings amount to is shown whenever it changes.
    assert figures(log, "Starting Epoch", "sample") == [0.01, 0.03, 0.01]
    assert figures(log, "Starting Epoch", "momentum") == [0, 0.5, 0.5]
    assert figures(log, "Starting Epoch", "constant") == [0, 14.4, 14.4]


def test_a_rate_of_zero_ends_the_run_with_a_model(tmp_path):
    project = Project(tmp_path)
    assert "Training complete" in project.log(sgd("learningRatesPerSample=0.05:0"))
    assert (project / "models/m").read_bytes() == (project / "models/m.1").read_bytes()
    assert "No further training" in project.log()


def test_the_dropout_schedule_takes_effect_in_its_epoch(tmp_path):
    layers = model("DenseLayer {8, activation = Tanh} : Dropout : LinearLayer {3}")
    plain = figures(Project(tmp_path / "a").log(layers, *DEVICE), "[Training]", "ce")
    log = Project(tmp_path / "b").log(layers, sgd("dropoutRate=0*2:0.5"), *DEVICE)
    dropped = figures(log, "[Training]", "ce")
    assert dropped[:2] == pytest.approx(plain[:2]) and dropped[2] > plain[2] + 0.02
    assert "Setting dropout rate to 0.5." in log and not warnings(log)


def test_an_infinite_time_constant_freezes_batch_normalization(tmp_path):
    project = Project(tmp_path)
    project.log(model("BatchNormalizationLayer {} : LinearLayer {3}"), sgd("batchNormalizationTimeConstant=0*2:1#INF"))
    epochs = [project.weights(path) for path in ("models/m.1", "models/m.2", "models/m")]
    (mean,) = (name for name in epochs[0] if name.endswith("runMean"))
    assert not np.array_equal(epochs[0][mean], epochs[1][mean])
    assert np.array_equal(epochs[1][mean], epochs[2][mean])


def test_means_are_precomputed(tmp_path):
    x, y = points(200)
    x = np.round(x * [3, 0.1] + [1000, -2], 3)
    project = Project(tmp_path, ctf_lines(x, y))
    layers = model("FeatureMVNLayer {} : LinearLayer {3}")
    assert "Training 9 parameters" in project.log(layers, "--check")
    assert "Precomputing --> 2 PreCompute nodes found." in project.log(layers, *DEVICE)
    constants = [weights.ravel() for weights in project.weights().values() if weights.size == 2]
    np.testing.assert_allclose(sorted(constants, key=max), [1 / x.std(axis=0), x.mean(axis=0)], rtol=1e-4)


@pytest.mark.parametrize(
    ("keys", "key"),
    [
        ("dropoutRate=0.5", "dropoutRate"),
        ("batchNormalizationTimeConstant=100", "batchNormalizationTimeConstant"),
        ("gradUpdateType=adaGrad; momentumPerMB=0.9", "momentumPerMB"),
        ("gradUpdateType=fsAdaGrad; useNAG=true", "useNAG"),
        ("rms_gamma=0.9", "rms_gamma"),
        ("gradientClippingWithTruncation=false", "gradientClippingWithTruncation"),
        ("saveBestModelPerCriterion=true", "saveBestModelPerCriterion"),
        ("AutoAdjust=[learnRateDecreaseFactor=0.5]", "learnRateDecreaseFactor"),
        ("truncated=true", "truncated"),
        ("ParallelTrain=[parallelizationMethod=DataParallelSGD]", "ParallelTrain"),
        ("L2Weight=0.1", "L2RegWeight"),
    ],
)
def test_a_setting_without_effect_gets_a_warning(tmp_path, keys, key):
    project = Project(tmp_path)
    for log in (project.log(sgd(keys), "--check"), project.log(sgd(keys + "; maxEpochs=1"))):
        (warning,) = warnings(log)
        assert key in warning and "no effect" in warning


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("momentumPerMB=1", "momentumPerMB = '1': expected at least 0 and less than 1"),
        ("minibatchSize=10:0", "minibatchSize = '10:0'"),
        ("learningRatesPerMB=1", "learningRatesPerSample is given too, at run.cntk:13"),
        ("learningRatesPerSample=-1", "at least 0"),
        ("gradUpdateType=adamw", "expected one of none, adaGrad"),
        ("trainCriterionNodeName=cee", "the nearest names are 'ce'"),
    ],
)
def test_a_bad_setting_is_refused_before_anything_is_written(tmp_path, keys, message):
    project = Project(tmp_path)
    assert message in project.failure(sgd(keys))
    assert not (project / "models").exists()


def test_a_loss_that_is_not_finite_names_its_node_and_keeps_the_last_checkpoint(tmp_path):
    lines = ctf_lines(*points(200))
    lines[134] = "|x 200 1 |y 0:1\n"
    project = Project(tmp_path, lines)
    config = (project / "run.cntk").read_text().replace("z = layers (x)", "grown = Exp (x); z = layers (grown)")
    (project / "run.cntk").write_text(config)
    arguments = [model("LinearLayer {3} : Identity"), sgd("epochSize=50"), reader("randomize=false"), *DEVICE]
    message = project.failure(*arguments)
    assert message.startswith("epoch 3, minibatch 4:") and "grown" in message and "models/m.2" in message
    assert project.models() == ["m.0", "m.1", "m.2", "m.2.ckp"]
    assert all(np.isfinite(weights).all() for weights in project.weights("models/m.2").values())


def test_validation_matches_a_test_and_keeps_the_best_models(tmp_path):
    project = Project(tmp_path)
    (project / "held.ctf").write_text("".join(ctf_lines(*points(70, seed=1))))
    validation = f"train=[cvReader={READER.replace('$file$', 'held.ctf')}]"
    keys = sgd("saveBestModelPerCriterion=true; learningRatesPerSample=0.05*2:20")
    losses = figures(project.log(validation, keys, *DEVICE), "]: [Validate]", "ce")
    assert losses[1] < min(losses[0], losses[2])
    assert (project / "models/m_ce").read_bytes() == (project / "models/m.2").read_bytes()
    log = project.log("command=test", "file=held.ctf", "modelPath=models/m_ce", *DEVICE)
    assert figures(log, "Final Results", "ce") == pytest.approx([losses[1]], rel=1e-5)


def test_a_worse_epoch_is_undone_at_a_lower_rate(tmp_path):
    project = Project(tmp_path / "a")
    log = project.log(sgd(f"maxEpochs=4; {OVERSHOOTING}"))
    assert re.findall(r"Finished Epoch\[ (\d)", log) == list("123344")
    assert figures(log, "[Training]", "learningRatePerSample") == [0.02, 0.02, 20, 0.02, 20, 0.02]

    # What was undone has left no trace.
    replay = Project(tmp_path / "b")
    replay.log(sgd("maxEpochs=4; learningRatesPerSample=0.02"))
    for name, weights in replay.weights().items():
        np.testing.assert_allclose(weights, project.weights()[name], rtol=1e-4)


def test_continue_reduce_stops_at_the_second_stall(tmp_path):
    project = Project(tmp_path)
    adjust = "autoAdjustLR=adjustAfterEpoch; continueReduce=true; reduceLearnRateIfImproveLessThan=0.9"
    log = project.log(sgd(f"maxEpochs=20; AutoAdjust=[{adjust}]"))
    assert figures(log, "[Training]", "learningRatePerSample") == pytest.approx([0.05, 0.05, 0.05 * 0.618])
    assert "Finished training and saved final model" in log and "m" in project.models()


def test_a_search_finds_a_rate_and_leaves_no_trace(tmp_path):
    project = Project(tmp_path / "a")
    log = project.log(sgd("learningRatesPerSample=1e-6; AutoAdjust=[autoAdjustLR=searchBeforeEpoch]"))
    rates, losses = (figures(log, "[Training]", name) for name in ("learningRatePerSample", "ce"))
    assert rates[0] == 1e-6 and min(rates[1:]) > 1e-3 and losses[2] < losses[0] / 2
    replay = Project(tmp_path / "b").log(sgd(f"learningRatesPerSample={':'.join(map(str, rates))}"))
    assert figures(replay, "[Training]", "ce") == pytest.approx(losses, rel=1e-5)


def test_a_search_grows_the_minibatch_while_that_does_no_harm(tmp_path):
    project = Project(tmp_path, ctf_lines(*points(4000)))
    adjust = "autoAdjustMinibatch=true; minibatchSizeTuningMax=300; minibatchSearchCriterionErrorMargin="
    keys = "minibatchSize=64; learningRatesPerSample=0.001; maxEpochs=2; AutoAdjust=[" + adjust
    assert "Minibatch size adapted to 256." in project.log(sgd(keys + "1000]"))
    assert "adapted" not in project.log(sgd(keys + "0]"), "makeMode=false")


def test_truncation_carries_the_state_between_minibatches(tmp_path):
    lines = ctf_lines(*points(300), ids=np.arange(300) // 23)
    layers = model("RecurrentLSTMLayer {6} : LinearLayer {3}")

    def train(name, rate, *more):
        project = Project(tmp_path / name, lines)
        log = project.log(layers, sgd(f"maxEpochs=1; minibatchSize=300; learningRatesPerSample={rate}"), *more, *DEVICE)
        assert figures(log, "[Training]", "totalSamplesSeen") == [300]
        return figures(log, "[Training]", "ce")[0]

    cut = [reader("truncated=true; truncationLength=5"), sgd("minibatchSize=15")]
    assert train("cut", 1e-9, *cut) == pytest.approx(train("whole", 1e-9), rel=1e-5)
    assert train("learning", 0.1, *cut) < train("whole2", 1e-9) - 0.05
