"""Ordinary mistakes cost no file, and a run takes nothing of another's for its own."""

import shutil
import signal
import subprocess

import cntk as C
import numpy as np
import onnxruntime
import pytest
from conftest import BUILD, convert, run
from training_runs import READER, Project, ctf_lines, figures, model, points, sgd, warnings

LONGER = sgd("maxEpochs=4")
CV = f"cv=[action=cv; crossValidationInterval=1:1:6; reader={READER}]", "command=cv"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("trained"))
    project.log()
    (project / "rows.csv").write_text("0.5,1.5\n2.5,0.25\n")
    (project / "csv.cntk").write_text('test = { reader = { readerType = "CSVReader"; file = "rows.csv" } }')
    convert(project / "models/m", "-o", project / "split.onnx", "--external-data-over", "1")
    return project.folder


@pytest.fixture
def trained(original, tmp_path):
    shutil.copytree(original, tmp_path, dirs_exist_ok=True)
    return Project(tmp_path)


def contents(project):
    return {path: path.read_bytes() for path in project.folder.rglob("*") if path.is_file()}


def shell(project, line):
    return subprocess.run(
        f"{BUILD}/bin/{line}", shell=True, cwd=project.folder, capture_output=True, text=True, check=False
    )


TRAIN = "cntk-train configFile=run.cntk "


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("rows.csv", "cntk-eval models/m --input rows.csv --output ./rows.csv"),
        ("rows.csv", "cntk-eval models/m --input csv.cntk --reader test --output rows.csv"),
        ("rows.csv", "cntk-eval models/m --input - --format csv --output rows.csv < rows.csv"),
        ("models/m", "cntk-eval models/m --input data.ctf --output models/m"),
        ("rows.csv", "cntk-convert models/m --verify rows.csv -o rows.csv"),
        ("rows.csv", "cntk-convert models/m --precision int8 --calibrate rows.csv -o rows.csv"),
        ("models/m", "cntk-convert models/m --weights models/m"),
        ("models/m", "cntk-convert models/m --dot models/m"),
        ("data.ctf", TRAIN + "makeMode=false modelPath=data.ctf"),
        ("rows.csv", TRAIN + "makeMode=false modelPath=rows.csv"),
        ("data.ctf", TRAIN + "stderr=data.ctf"),
        ("run.cntk", TRAIN + "stderr=run.cntk"),
        ("models/m", TRAIN + "stderr=models/m"),
        ("data.ctf", TRAIN + "doneFile=data.ctf"),
        ("data.ctf", TRAIN + "command=test:d 'd=[action=dumpNodes; outputFile=data.ctf]'"),
        ("models/m", TRAIN + "command=s 's=[action=SVD; outputModelPath=models/m; nodeNameRegex=.*W]'"),
        ("models/m", TRAIN + "makeMode=false 'train=[action=adapt; origModelFileName=models/m]'"),
    ],
)
def test_a_file_that_is_read_is_not_replaced(name, line, trained):
    before = contents(trained)
    done = shell(trained, line)
    assert done.returncode == 1 and name in done.stderr.splitlines()[-1]
    assert contents(trained) == before


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("rows.csv", "cntk-eval models/m --input data.ctf --output rows.csv"),
        ("split.onnx", "cntk-convert models/m -o split.onnx"),
        ("rows.csv", "cntk-convert models/m --weights rows.csv"),
        ("models/m", TRAIN + "makeMode=false"),
        ("models/m.2", TRAIN + "makeMode=false"),
        ("models/m.ckp", TRAIN + "makeMode=false"),
        ("rows.csv", TRAIN + "stderr=rows.csv"),
    ],
)
def test_a_read_only_file_is_not_replaced(name, line, trained):
    (trained / name).chmod(0o444)
    before = contents(trained)
    done = shell(trained, line)
    assert done.returncode == 1 and f"{name}: can't be written: it is read-only" in done.stderr
    assert contents(trained) == before


def test_python_replaces_what_it_has_loaded_but_nothing_read_only(trained):
    loaded = C.load_model(str(trained / "models/m"))
    loaded.save(trained / "models/m")
    for name, write in (("models/m", loaded.save), ("a.dot", lambda path: C.logging.plot(loaded, path))):
        (trained / name).touch()
        (trained / name).chmod(0o444)
        with pytest.raises(ValueError, match="read-only"):
            write(trained / name)


@pytest.mark.parametrize("device", ["/dev/fd/3", "/proc/self/fd/3", "/dev/stderr 2>&3"])
def test_an_open_descriptor_is_added_to(device, trained):
    assert shell(trained, f"cntk-convert models/m 3>> rows.csv --dot {device}").returncode == 0
    assert (trained / "rows.csv").read_text().startswith("0.5,1.5\n2.5,0.25\ndigraph")


def test_a_renamed_model_keeps_its_external_data(tmp_path):
    for name, weight in (("first", 1), ("second", 2)):
        C.layers.Dense(2, init=weight)(C.input_variable(500)).save(tmp_path / "source")
        convert(tmp_path / "source", "-o", tmp_path / "m.onnx", "--external-data-over", "100")
        (tmp_path / "m.onnx").rename(tmp_path / name)
    for name, total in (("first", 500), ("second", 1000)):
        assert C.load_model(str(tmp_path / name)).eval(np.ones((1, 500), np.float32)).tolist() == [[total] * 2]


def test_the_ending_onnx_gets_standard_onnx(trained):
    convert(trained / "models/m", "-o", trained / "a.onnx")
    C.load_model(str(trained / "models/m")).find_by_name("z").save(trained / "b.ONNX")
    trained.log("command=s", "s=[action=SVD; outputModelPath=c.onnx; nodeNameRegex=.*W; keepRatio=0.9999]")
    rows = np.float32([[1, 2]])
    results = [
        onnxruntime.InferenceSession(trained / name).run(None, {"x": rows})[0]
        for name in ("a.onnx", "b.ONNX", "c.onnx")
    ]
    np.testing.assert_allclose(results[1:], [results[0]] * 2, rtol=1e-4)
    assert run("cntk-convert", trained / "models/m", "-o", trained / "d.onnx", "--to", "plan").returncode == 2
    assert "cntk-convert --to onnx" in trained.failure("modelPath=e.onnx")


def test_the_log_survives_a_resume(tmp_path):
    project = Project(tmp_path)
    project.log("stderr=log")
    project.log("stderr=log", LONGER)
    assert len(figures((project / "log").read_text(), "[Training]", "ce")) == 4
    project.log("stderr=log", "appendLogFile=false")
    assert "Epoch" not in (project / "log").read_text()


def test_a_failed_run_leaves_no_done_file(trained):
    trained.log("doneFile=done")
    trained.failure("doneFile=done", "command=test", "modelPath=missing")
    assert not (trained / "done").exists()


def test_a_second_run_is_refused_until_the_first_has_ended(tmp_path):
    project = Project(tmp_path)
    command = [BUILD / "bin/cntk-train", "configFile=run.cntk", sgd("epochSize=1000000000")]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as first:
        assert any("Starting Epoch" in line for line in first.stderr)
        second = project.attempt("makeMode=false")
        first.send_signal(signal.SIGKILL)
    assert second.returncode == 1 and "models/m: another run is training" in second.stderr
    project.log()
    assert "m.lock" not in project.models()


@pytest.mark.parametrize("size", [0, 200])
def test_a_broken_model_is_not_called_complete(size, trained):
    (trained / "models/m").write_bytes((trained / "models/m").read_bytes()[:size])
    assert trained.failure().startswith("models/m: ")


@pytest.mark.parametrize("epochs", [3, 4])
@pytest.mark.parametrize("layers", ["DenseLayer {9, activation = Tanh}", "DenseLayer {8, activation = ReLU}"])
def test_a_run_does_not_go_on_with_another_network(layers, epochs, trained):
    before = contents(trained)
    message = trained.failure(model(layers + " : LinearLayer {3}"), sgd(f"maxEpochs={epochs}"))
    assert "the config's network is not that of models/m" in message and "makeMode=false" in message
    assert contents(trained) == before
    assert warnings(trained.log(sgd("maxEpochs=5"))) == []


def test_other_shapes_are_refused_without_a_checkpoint(trained):
    (trained / "models/m.ckp").unlink()
    assert warnings(trained.log()) == []
    assert "network is not that of" in trained.failure(model("LinearLayer {3} : Identity"))


def test_other_data_is_told_of_but_not_a_new_name(trained):
    shutil.copy(trained / "data.ctf", trained / "moved.ctf")
    assert warnings(trained.log("file=moved.ctf")) == []
    (trained / "data.ctf").write_text("".join(reversed(ctf_lines(*points(200)))))
    [warning] = warnings(trained.log(LONGER))
    assert warning.startswith("data.ctf is not the data that models/m was trained with")


def test_a_run_leaves_another_runs_model_alone(tmp_path):
    project = Project(tmp_path)
    project.log("modelPath=models/m.1")
    before = contents(project)
    assert "models/m.1: this is the final model of another run" in project.failure()
    assert contents(project) == before


def test_only_the_latest_runs_models_are_judged(tmp_path):
    project = Project(tmp_path)
    judged = lambda: [line.split()[1] for line in project.log(*CV).splitlines() if line.endswith("--> ")]  # noqa: E731
    project.log(sgd("maxEpochs=6"))
    project.log("makeMode=false")
    assert judged() == ["models/m.1", "models/m.2", "models/m"]
    project.failure("makeMode=false", sgd("learningRatesPerSample=0.05:1e38; momentumPerMB=0"))
    assert judged() == ["models/m.1"]
    assert "not the result of the latest training" in warnings(project.log("command=test"))[0]


def fit(path, target, samples=200, data=None, during=None, **options):
    """Returns what it has learned."""
    x, y = C.input_variable(1), C.input_variable(1)
    z = C.layers.Dense(1, init=0)(x)
    trainer = C.Trainer(z, (C.squared_error(z, y), None), [C.sgd(z.parameters, 0.1)])
    data = data or path.with_name(f"{target}.ctf")
    data.write_text(f"|x 1 |y {target}\n" * 10)
    streams = C.io.StreamDefs(x=C.io.StreamDef("x", 1), y=C.io.StreamDef("y", 1))
    source = C.io.MinibatchSource(C.io.CTFDeserializer(data, streams))
    feeds, checkpoints = {x: source["x"], y: source["y"]}, C.CheckpointConfig(path, 100, **options)
    session = C.training_session(trainer, source, 4, feeds, max_samples=samples, checkpoint_config=checkpoints)
    session.on_checkpoint_end = during or session.on_checkpoint_end
    session.train()
    return round(z.eval([[1]]).item(), 2)


def test_a_session_takes_no_other_runs_checkpoint(tmp_path):
    assert [fit(tmp_path / "fold10", 10), fit(tmp_path / "fold1", 1)] == [10, 1]
    with pytest.raises(ValueError, match="fold10 is a checkpoint of the run 'fold10'"):
        fit(tmp_path / "fold1", 1, preserve_all=True)
    fit(tmp_path / "part1", 1, preserve_all=True)
    with pytest.raises(ValueError, match="part10 is a checkpoint of the run 'part1'"):
        fit(tmp_path / "part10", 10)


def test_a_session_that_started_afresh_goes_on_from_its_own_checkpoint(tmp_path):
    def stop(index):
        raise KeyboardInterrupt

    fit(tmp_path / "m", 10, samples=400, preserve_all=True)
    with pytest.raises(KeyboardInterrupt):
        fit(tmp_path / "m", 1, during=stop, preserve_all=True, restore=False)
    assert fit(tmp_path / "m", 1, preserve_all=True) == 1


def test_two_sessions_cannot_share_a_checkpoint(tmp_path):
    with pytest.raises(ValueError, match="another run is training"):
        fit(tmp_path / "m", 1, during=lambda _: fit(tmp_path / "m", 2))
    assert fit(tmp_path / "m", 1) == 1


def test_a_session_tells_of_other_data(tmp_path):
    fit(tmp_path / "m", 1, data=tmp_path / "d.ctf")
    with pytest.warns(RuntimeWarning, match="d.ctf is not the data"):
        fit(tmp_path / "m", 2, samples=400, data=tmp_path / "d.ctf")


def test_a_progress_printer_keeps_its_log(tmp_path):
    for words in ("first", "second"):
        C.logging.ProgressPrinter(log_to_file=tmp_path / "log").log(words)
    assert {"first", "second"} < set((tmp_path / "log").read_text().split())
