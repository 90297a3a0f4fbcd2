"""Several ranks, started by mpirun on this machine."""

import os
import re
import subprocess

import numpy as np
import pytest
from conftest import BUILD
from training_runs import READER, Project, ctf_lines, figures, model, points, reader, sgd

pytestmark = pytest.mark.skipif(not (BUILD / "bin/mpirun").exists(), reason="this build has no MPI")

ENVIRONMENT = {**os.environ, "OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
MPIRUN = [BUILD / "bin/mpirun", "--oversubscribe", "--bind-to", "none", "--mca", "btl", "self,vader"]
# Such as "deviceId=0".
DEVICE = os.environ.get("CNTK_TRAIN_FLAGS", "").split()
WIDE = model("DenseLayer {24, activation = Tanh} : DenseLayer {24, activation = Tanh} : LinearLayer {3}")


def method(name, keys="", outer=""):
    return sgd(f"ParallelTrain=[parallelizationMethod={name}; {outer}; {name}=[{keys}]]")


EXACT = method("DataParallelSGD")


def launch(project, *programs):
    return subprocess.run(
        [*MPIRUN, *programs],
        cwd=project.folder,
        env=ENVIRONMENT,
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )


def program(ranks, *arguments):
    return [
        "-n",
        str(ranks),
        BUILD / "bin/cntk-train",
        "configFile=run.cntk",
        "parallelTrain=true",
        *DEVICE,
        *arguments,
    ]


def log_of(project, ranks, *arguments):
    finished = launch(project, *program(ranks, *arguments))
    assert finished.returncode == 0, finished.stderr
    return finished.stderr


def assert_same_weights(project, other, tolerance=1e-5):
    weights = other.weights()
    for name, array in project.weights().items():
        np.testing.assert_allclose(array, weights[name], atol=tolerance, err_msg=name)


@pytest.fixture
def pair(tmp_path):
    """Minibatches of 10 leave a last one with a single sample, so other ranks have nothing."""
    return [Project(tmp_path / name, ctf_lines(*points(201))) for name in ("alone", "together")]


@pytest.mark.parametrize("ranks", [1, 3])
def test_exact_gradients_give_what_one_process_gives(pair, ranks):
    validation = f"train=[cvReader={READER}]"
    arguments = [
        "command=train:test:write",
        validation,
        sgd("gradUpdateType=fsAdaGrad; clippingThresholdPerSample=0.1"),
    ]
    expected, found = pair[0].log(*arguments), log_of(pair[1], ranks, EXACT, *arguments)
    for line in ("[Training]", "[Validate]", "Final Results"):
        assert figures(found, line, "ce") == pytest.approx(figures(expected, line, "ce"), abs=1e-5)
    assert found.count("COMPLETED") == 1 and "* 201;" in found and "WARNING" not in found
    assert_same_weights(*pair)
    assert len((pair[1] / "out.z").read_text().splitlines()) == 201


def test_sequences_and_the_rows_of_a_large_table(pair):
    random = np.random.default_rng(0)
    lines = [
        f"{i} |x {word}:1 |y {word % 3}:1\n" for i in range(40) for word in random.integers(50, size=1 + i % 9) * 99
    ]
    for project in pair:
        (project / "data.ctf").write_text("".join(lines))
        config = (project / "run.cntk").read_text().replace("Input {2}", "Input {5000}")
        (project / "run.cntk").write_text(config.replace('dim = 2; format = "dense"', 'dim = 5000; format = "sparse"'))
    layers = model("EmbeddingLayer {4} : RecurrentLSTMLayer {5} : LinearLayer {3}")
    pair[0].log(layers)
    log = log_of(pair[1], 3, EXACT, layers, "profilerEnabled=true")
    assert "PutRows" in log
    assert_same_weights(*pair)


@pytest.mark.parametrize(
    "how",
    [
        method("DataParallelSGD", "gradientBits=1"),
        method("DataParallelSGD", "gradientBits=2:12:1; useZeroThresholdFor1BitQuantization=false"),
        method("DataParallelSGD", "gradientBits=1; useBufferedAsyncGradientAggregation=true"),
        method("DataParallelSGD", outer="useFp16AllReduce=true"),
        method("ModelAveragingSGD", "blockSizePerWorker=10", "parallelizationStartEpoch=2"),
        method("BlockMomentumSGD", "blockSizePerWorker=20; resetSGDMomentum=false"),
        method("DataParallelASGD", "syncPeriodPerWorker=5"),
    ],
)
def test_each_lossy_method_learns_about_as_well(pair, how):
    arguments = [WIDE, "command=train:test", sgd("maxEpochs=8; learningRatesPerSample=0.02; momentumPerMB=0.5")]
    (expected,) = figures(pair[0].log(*arguments), "Final Results", "ce")
    log = log_of(pair[1], 2, how, *arguments)
    (found,) = figures(log, "Final Results", "ce")
    assert found != expected and found < 1.5 * expected < 0.5
    assert len(re.findall(r"\[Training\] ce = [\d.]+ \* 201;", log)) == 8 and "WARNING" not in log


@pytest.mark.parametrize(
    "how", [method("DataParallelSGD", "gradientBits=1"), method("BlockMomentumSGD", "blockSizePerWorker=1")]
)
def test_a_rank_that_runs_out_of_data_first_holds_nobody_up(tmp_path, how):
    log = log_of(Project(tmp_path, ctf_lines(*points(5))), 2, WIDE, how, sgd("minibatchSize=2"))
    assert figures(log, "[Training]", "totalSamplesSeen") == [5, 10, 15]


def test_averaging_after_each_minibatch_is_descent_at_half_the_rate(tmp_path):
    alone, together = Project(tmp_path / "alone"), Project(tmp_path / "together")
    alone.log(sgd("momentumPerMB=0; learningRatesPerSample=0.025"))
    log_of(together, 2, sgd("momentumPerMB=0"), method("ModelAveragingSGD", "blockSize=1"))
    assert_same_weights(alone, together)


def test_block_momentum_over_single_minibatches_is_momentum(tmp_path):
    alone, together = Project(tmp_path / "alone"), Project(tmp_path / "together")
    alone.log(sgd("momentumPerMB=0.5"))
    log_of(together, 2, sgd("momentumPerMB=0"), method("BlockMomentumSGD", "blockSize=1; useNesterovMomentum=false"))
    assert_same_weights(alone, together)


def test_a_run_goes_on_with_another_number_of_ranks(pair):
    pair[0].log()
    log_of(pair[1], 2, EXACT, sgd("maxEpochs=1; checkpointSeconds=1e-9"))
    assert "Resuming at epoch 2" in log_of(pair[1], 3, EXACT)
    assert_same_weights(*pair)


@pytest.mark.parametrize("ranks", [1, 3])
def test_truncated_sequences_keep_their_state_through_a_resume(tmp_path, ranks):
    lines = ctf_lines(*points(600), ids=np.arange(600) // 50)
    unbroken, broken = Project(tmp_path / "unbroken", lines), Project(tmp_path / "broken", lines)
    arguments = [
        model("RecurrentLSTMLayer {4} : LinearLayer {3}"),
        reader("truncated=true; truncationLength=3"),
        sgd("maxEpochs=1; minibatchSize=15; checkpointSeconds=1e-9"),
        EXACT,
    ]
    log_of(unbroken, 2, *arguments)
    # Validation fails, which leaves the last checkpoint within the epoch.
    (broken / "bad.ctf").write_text("".join([*lines, "99 |x one two |y 0:1\n"]))
    validation = f"train=[cvReader={READER.replace('$file$', 'bad.ctf')}]"
    assert launch(broken, *program(2, *arguments, validation)).returncode != 0
    assert "Resuming at epoch 1, minibatch 49" in log_of(broken, ranks, *arguments)
    assert_same_weights(unbroken, broken)


@pytest.mark.parametrize(
    "how", [method("DataParallelSGD", "gradientBits=1"), method("BlockMomentumSGD", "blockSize=40")]
)
def test_a_method_keeps_its_state_for_another_number_of_ranks(pair, how):
    first = log_of(pair[0], 3, WIDE, how, sgd("maxEpochs=2; checkpointSeconds=1e-9"))
    assert re.search(rb"/unsent|block momentum", (pair[0] / "models/m.ckp").read_bytes())
    (last,) = figures(log_of(pair[0], 2, WIDE, how), "[Training]", "ce")
    assert last < figures(first, "[Training]", "ce")[-1]


def test_a_rank_that_fails_stops_all_with_its_message(pair):
    finished = launch(pair[0], *program(1, EXACT), ":", *program(1, EXACT, "file=missing.ctf"))
    assert finished.returncode != 0
    assert re.search(r"cntk-train: rank 1: .*missing\.ctf", finished.stderr)


def test_a_non_finite_loss_is_named_once_with_its_rank(tmp_path):
    project = Project(tmp_path, ctf_lines([(1, 1), (1e30, 1)], [0, 1]))
    finished = launch(project, *program(2, EXACT, model("Exp : LinearLayer {3}"), reader("randomize=false")))
    assert finished.returncode != 0
    assert finished.stderr.count("cntk-train: ") == 1 and "(Exp), on rank 1" in finished.stderr


def test_ranks_need_the_switch_and_one_process_needs_no_launcher(pair):
    finished = launch(pair[0], *program(2, "parallelTrain=false"))
    assert finished.returncode != 0 and "needs parallelTrain = true" in finished.stderr
    assert "Training in one process" in pair[0].log("parallelTrain=true", EXACT)


def test_ranks_that_parse_their_own_lines_of_a_table_give_what_one_process_gives(pair):
    lines = [f"{label} {a} {b}\n" for (a, b), label in zip(*points(201), strict=True)]
    table = """readerType=UCIFastReader; chunkSizeInBytes=500; randomizationWindow=2
        x=[start=1; dim=2]; y=[start=0; dim=1; labelDim=3]"""
    for project in pair:
        (project / "data.ctf").write_text("".join([*lines[:50], " \n", *lines[50:]]))
    pair[0].log(reader(table))
    log_of(pair[1], 2, EXACT, reader(table))
    assert_same_weights(*pair)
    (pair[1] / "data.ctf").write_text("".join([*lines[:99], "1 2 oops\n", *lines[99:]]))
    assert "data.ctf:100: " in launch(pair[1], *program(2, EXACT, reader(table), "makeMode=false")).stderr
