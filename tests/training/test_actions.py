"""The command line, the actions besides train, and what a run shows of itself."""

import json
import os
import pty
import re
import struct
import subprocess

import numpy as np
import pytest
from conftest import BUILD, results, run
from training_runs import DEVICE, READER, Project, ctf_lines, figures, model, points, reader, sgd, warnings


@pytest.fixture
def trained(tmp_path):
    project = Project(tmp_path)
    project.log()
    return project


def test_usage():
    assert "Examples:" in run("cntk-train", "--help").stdout
    assert "cpu" in run("cntk-train", "--version").stdout
    for arguments in ([], ["--chek"], ["run.cntk"]):
        assert run("cntk-train", *arguments).returncode == 2
    assert run("cntk-train", "configFile=absent.cntk").returncode == 1


def test_check_opens_no_data_and_writes_nothing(tmp_path):
    project = Project(tmp_path)
    log = project.log("--check", "command=train:test:write", "file=absent.ctf", "stderr=log")
    assert "x : [2 x *]" in log and "Training 51 parameters in 4 parameter tensors" in log
    assert log.count("Skipped: models/m has yet to be written.") == 2
    assert sorted(os.listdir(tmp_path)) == ["data.ctf", "run.cntk"]


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("test=[action=convertdbn]", "this release does not have CNTK's convertdbn action"),
        ("test=[action=tset]", "there is no such action"),
        ("command=train:tset", "there is no section 'tset'; the nearest keys are 'test'"),
        ("test=[minibatchSize=many]", "minibatchSize = 'many'"),
        ("deviceId=gpu0", "expected auto, cpu"),
        ("deviceId=99", "deviceId = '99'"),
    ],
)
def test_a_mistake_is_found_before_training(tmp_path, argument, message):
    project = Project(tmp_path)
    assert message in project.failure("command=train:test", argument)
    assert not (project / "models").exists()


def test_the_device_is_logged(tmp_path):
    project = Project(tmp_path)
    finished = project.attempt("deviceId=auto", env={**os.environ, "CUDA_VISIBLE_DEVICES": ""})
    assert "deviceId = auto takes the CPU" in finished.stderr and "Using CPU with 1 thread." in finished.stderr


@pytest.mark.parametrize("precision", ["double", "float16"])
def test_a_precision_that_is_not_used_gets_a_warning(trained, precision):
    (warning,) = warnings(trained.log("command=test", f"precision={precision}"))
    assert f"precision = '{precision}': has no effect" in warning


def test_log_lines(tmp_path):
    keys = sgd("numMBsToShowResult=8; firstMBsToShowResult=1")
    finished = Project(tmp_path).attempt("command=train:test", "traceLevel=1", "progressTracing=true", keys)
    criteria = r"ce = \d\.\d{8} \* %d; errs = \d+\.\d{3}%% \* %d; "
    for line in (
        r"Starting Epoch 2: learning rate per sample = 0\.050000  effective momentum = 0\.900000  "
        r"momentum as time constant = 94\.9 samples",
        r" Epoch\[ 2 of 3\]-Minibatch\[   2-   8, 40\.00%\]: "
        + criteria % (70, 70)
        + r"time = \S+s; samplesPerSecond = \S+",
        r"Finished Epoch\[ 2 of 3\]: \[Training\] "
        + criteria % (200, 200)
        + r"totalSamplesSeen = 400; learningRatePerSample = 0\.05; epochTime=\S+s",
        r"Final Results: Minibatch\[1-1\]: errs = \S+% \* 200; ce = \S+ \* 200; perplexity = \S+",
        r"COMPLETED\.",
    ):
        assert re.search(f"^{line}$", finished.stderr, re.MULTILINE), line
    assert finished.stdout.splitlines()[-2] == "PROGRESS: 100.00%"
    assert "\r" not in finished.stderr


def test_the_log_goes_to_a_file_and_an_error_to_both(tmp_path):
    project = Project(tmp_path)
    assert project.log("stderr=logs/run", "doneFile=done") == "Redirecting stderr to file logs/run\n"
    assert (project / "logs/run").read_text().endswith("COMPLETED.\n") and (project / "done").exists()
    assert project.attempt("stderr=-").stdout.endswith("COMPLETED.\n")
    assert "absent" in project.failure("stderr=logs/run", "timestamping=true", "command=test", "file=absent")
    assert re.search(
        r"^\d\d/\d\d/\d{4} [\d:]+ # test command.*absent", (project / "logs/run_test.log").read_text(), re.S | re.M
    )


def test_a_terminal_gets_a_progress_bar(tmp_path):
    Project(tmp_path)
    ours, theirs = pty.openpty()
    command = [BUILD / "bin/cntk-train", "configFile=run.cntk", sgd("epochSize=1000000000")]
    with subprocess.Popen(command, cwd=tmp_path, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        while b" left" not in shown:
            shown += os.read(ours, 4096)
        process.kill()
    os.close(ours)
    assert re.search(rb"\r\x1b\[KEpoch 1 of 3 \[ +\] +0%", shown)


def masked_crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def test_tensorboard_events(tmp_path):
    project = Project(tmp_path)
    log = project.log(sgd("tensorBoardLogDir=board; tensorBoardNumMBsToLogResult=15"), f"train=[cvReader={READER}]")
    (path,) = (project / "board").glob("events.out.tfevents.*")
    data, records = path.read_bytes(), []
    while data:
        end = 12 + struct.unpack("<Q", data[:8])[0]
        assert data[8:12] == masked_crc32c(data[:8]) and data[end : end + 4] == masked_crc32c(data[12:end])
        records.append(data[12:end])
        data = data[end + 4 :]

    def values(tag):
        return [struct.unpack("<f", record[-4:])[0] for record in records if tag + b"\x15" in record]

    assert b"brain.Event:2" in records[0] and b"CrossEntropyWithSoftmax" in records[1]
    assert values(b"summary/ce") == pytest.approx(figures(log, "[Training]", "ce"))
    assert values(b"summary/test_ce") == pytest.approx(figures(log, "[Validate]", "ce"))
    assert len(values(b"minibatch/errs")) == 4


def test_node_times(tmp_path):
    project = Project(tmp_path)
    log = project.log("profilerEnabled=true", "numMBsToProfile=5", *DEVICE)
    shares = [float(share) for share in re.findall(r"^ +[\d.]+ +([\d.]+)%  (?!total)", log, re.MULTILINE)]
    assert "over 5 minibatches" in log and shares == sorted(shares, reverse=True)
    assert sum(shares) == pytest.approx(100, abs=3)
    events = json.loads((project / "profiler/train.trace.json").read_text())["traceEvents"]
    assert len(events) % 5 == 0 and "ce" in {event["name"] for event in events}
    assert all(event["ph"] == "X" and event["dur"] >= 0 for event in events)


def test_a_trace_node_shows_its_minibatches(tmp_path):
    project = Project(tmp_path, ctf_lines(*points(60)))
    traced = "z = layers (Trace (x, say = 'seen', logFirst = 2, logFrequency = 4))"
    (project / "run.cntk").write_text((project / "run.cntk").read_text().replace("z = layers (x)", traced))
    log = project.log(sgd("maxEpochs=1"), reader("randomize=false"), *DEVICE)
    shown = re.findall(r"------- Trace\[\] seen --> x = Input \(\)\n(\S+) ", log)
    assert [float(value) for value in shown] == pytest.approx(points(60)[0][[0, 10, 40], 0])


def test_a_trace_node_shows_its_gradient(tmp_path):
    project = Project(tmp_path, ["|x 1 2 |y 1:1\n"])
    traced = "z = Trace (layers (x), logGradientToo = true)"
    (project / "run.cntk").write_text((project / "run.cntk").read_text().replace("z = layers (x)", traced))
    log = project.log("command=train:test", sgd("maxEpochs=1"), *DEVICE)
    z, gradient, _ = (np.array(line.split(), float) for line in re.findall(r"------- Trace.*\n(.*)", log))
    np.testing.assert_allclose(gradient, np.exp(z) / np.exp(z).sum() - [0, 1, 0], atol=1e-5)


def test_test_agrees_with_the_scores(trained):
    scores = np.reshape(results(trained / "models/m", trained / "data.ctf"), (200, 3))
    labels = points(200)[1]
    losses = np.log(np.exp(scores).sum(axis=1)) - scores[np.arange(200), labels]
    log = trained.log("command=test", "test=[minibatchSize=7]", *DEVICE)
    assert figures(log, "Final Results: Minibatch[1-29]", "ce") == pytest.approx([losses.mean()], rel=1e-5)
    assert figures(log, "Final Results", "errs") == pytest.approx([100 * (scores.argmax(axis=1) != labels).mean()])
    log = trained.log("command=test", "test=[action=eval; epochSize=50; evalNodeNames=ce]", *DEVICE)
    assert figures(log, "Final Results", "ce") == pytest.approx([losses[:50].mean()], rel=1e-5) and "errs" not in log


def test_write_keeps_the_order_and_offers_keys(trained):
    x, _ = points(200)
    (trained / "new.ctf").write_text("".join(f"row{900 - i} |x {a} {b}\n" for i, (a, b) in enumerate(x)))
    keyed = 'write=[minibatchSize=7; writeSequenceKey=true; format=[sequencePrologue="%k "]]'
    trained.log(
        "command=write", "file=new.ctf", keyed, reader("randomize=true; chunkSizeInBytes=300", "write"), *DEVICE
    )
    rows = [line.split() for line in (trained / "out.z").read_text().splitlines()]
    assert [row[0] for row in rows] == [f"row{900 - i}" for i in range(200)]
    expected = np.reshape(results(trained / "models/m", trained / "data.ctf"), (200, 3))
    np.testing.assert_allclose([[float(word) for word in row[1:]] for row in rows], expected, atol=2e-6)


def test_untrained_weights_never_stand_in_for_the_model(trained):
    stray = "BrainScriptNetworkBuilder={x = Input {2}; z = LinearLayer {3} (x); outputNodes = (z)}"
    trained.log("command=write")
    expected = (trained / "out.z").read_text()
    assert "models/m is used" in trained.log("command=write", stray)
    assert (trained / "out.z").read_text() == expected
    assert "leaves weights untrained" in trained.failure("command=write", f"write=[{stray}]")
    (warning,) = warnings(trained.log("command=write", f"write=[{stray}]", "modelPath=none"))
    assert "leaves weights untrained" in warning


@pytest.mark.parametrize(
    ("keys", "text"),
    [
        ("", "0.000000 1.000000 0.000000\n0.000000 0.000000 1.000000\n1.000000 0.000000 0.000000\n"),
        ('precisionFormat=".0"; transpose=false', "0 0\n1 0\n0 1\n1\n0\n0\n"),
        ("type=category; labelMappingFile=names; transpose=false", "b c\na\n"),
        (
            'type=category; prologue="<%s\\n"; epilogue=">"; sequencePrologue="%d:"; sampleSeparator=","',
            "<y\n0:1,2\n1:0\n>",
        ),
    ],
)
def test_formats(trained, keys, text):
    (trained / "names").write_text("a\nb\nc\n")
    (trained / "new.ctf").write_text("5 |y 1:1\n5 |y 2:1\n6 |y 0:1\n")
    finished = trained.attempt(
        "command=write", "file=new.ctf", f"write=[outputPath=-; outputNodeNames=y; format=[{keys}]]"
    )
    assert finished.stdout == text, finished.stderr


def test_a_failed_write_leaves_the_old_output(trained):
    trained.log("command=write")
    before = (trained / "out.z").read_text()
    (trained / "data.ctf").write_text((trained / "data.ctf").read_text() + "|x 1\n")
    assert "data.ctf:201" in trained.failure("command=write", reader("chunkSizeInBytes=100", "write"))
    assert (trained / "out.z").read_text() == before


def test_cv_names_the_best_epoch(trained):
    log = trained.log("command=test", "test=[action=cv; crossValidationInterval=0:1:4; evalNodeNames=ce]", *DEVICE)
    assert re.findall(r"Model (\S+) -->", log) == ["models/m.0", "models/m.1", "models/m.2", "models/m"]
    best = figures(log, "Final Results", "ce")[-1]
    assert float(re.search(r"Based on Err\[0\]: Best model = models/m with min err (\S+)", log)[1]) == pytest.approx(
        best
    )


def test_dump_and_plot(trained):
    trained.log("command=look", "look=[action=dumpNode:plot]")
    assert "CrossEntropyWithSoftmax" in (trained / "models/m.__AllNodes__.txt").read_text()
    assert (trained / "models/m.dot").read_text().startswith("digraph")
    assert "would overwrite this file" in trained.failure("command=look", "look=[action=dumpNode; outputFile=models/m]")


def test_edit_saves_a_model_to_train_from(tmp_path):
    project = Project(tmp_path)
    layers = model("FeatureMVNLayer {} : LinearLayer {3}")
    project.log(layers, "modelPath=built")
    edit = "train=[action=edit:train; outputModelPath=models/m.0]"
    assert "Loading network from 'models/m.0'" in project.log(layers, edit)
    np.testing.assert_equal(project.weights(), project.weights("built"))
    assert "exists, skipping" in project.log(layers, edit)
    assert "cut.mel: can't be opened" in project.failure("train=[action=edit; editPath=cut.mel]")


def test_bnstat_measures_each_layer_after_those_before_it(tmp_path):
    x, y = points(200)
    x = np.round(x * [3, 0.5] + [10, -2], 3)
    project = Project(tmp_path, ctf_lines(x, y))
    layers = model("BatchNormalizationLayer {} : BatchNormalizationLayer {} : LinearLayer {3}")
    project.log(layers, "command=train:test", "test=[action=bnstat; minibatchSize=50; itersPerNode=4]", *DEVICE)
    weights = project.weights("models/m.PBN")

    def of_layers(part):
        return [values.ravel() for name, values in sorted(weights.items()) if name.endswith(part)]

    np.testing.assert_allclose(of_layers("runMean")[0], x.mean(axis=0), rtol=1e-5)
    np.testing.assert_allclose(of_layers("runVariance")[0], x.var(axis=0, ddof=1), rtol=1e-5)
    np.testing.assert_allclose(of_layers("runMean")[1], of_layers("bias")[0], atol=1e-5)
    np.testing.assert_allclose(of_layers("runVariance")[1], of_layers("scale")[0] ** 2, rtol=1e-3)
