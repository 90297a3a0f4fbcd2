"""Plug-ins, built outside the tree with nothing but their header."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from conftest import FIXTURES, ROOT, assert_close, convert, refusal, results, run, score, tool, write_ctf
from training_runs import DEVICE, Project, model, reader, warnings

PROBE = ROOT / "tests/plugins/probe.c"
MOTIFS = ROOT / "samples/configs/data/motifs.test.fa"


def compiled(source, library, *flags):
    command = [tool("C_COMPILER"), "-std=c11", "-shared", "-fPIC", f"-I{ROOT}/runtime/include", *flags]
    subprocess.check_call([*command, source, "-o", library, "-lm"])
    return library


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("plugins")


@pytest.fixture(scope="module")
def snake(folder):
    return compiled(ROOT / "samples/plugins/snake.c", folder / "libsample-snake.so")


@pytest.fixture(scope="module")
def fasta(folder):
    return compiled(ROOT / "samples/plugins/fasta.c", folder / "libsample-fasta.so")


@pytest.fixture(scope="module")
def probe(folder):
    return compiled(PROBE, folder / "probe.so")


@pytest.fixture
def attempt(tmp_path, probe, snake):
    """Builds z from an input x, and saves it as `model`."""

    def attempt(script, *arguments):
        (tmp_path / "build.cntk").write_text(
            f'command = build ; plugins = "{probe}":"{snake}"\nbuild = {{ action = edit ; outputModelPath = model\n'
            f"BrainScriptNetworkBuilder = {{\nx = Input {{2}}\n{script}\noutputNodes = (z) }}\n}}\n"
        )
        return run("cntk-train", "configFile=build.cntk", *arguments, cwd=tmp_path)

    return attempt


@pytest.fixture
def build(tmp_path, attempt):
    def build(script):
        finished = attempt(script)
        assert finished.returncode == 0, finished.stderr
        return tmp_path / "model"

    return build


@pytest.fixture
def frames(draw):
    return [draw(length, 2) for length in (3, 1, 4)]


@pytest.fixture
def data(tmp_path, frames):
    return write_ctf(tmp_path / "x.ctf", x=frames)


@pytest.fixture(scope="module")
def motif(folder, snake, fasta):
    """The sample's model, and the flags to score with it."""
    settings = [f"pluginDir={folder}", f"outputDir={folder}", *DEVICE]
    finished = run("cntk-train", "configFile=samples/plugins/motif.cntk", *settings, cwd=ROOT)
    assert finished.returncode == 0, finished.stderr
    assert warnings(finished.stderr) == []
    return folder / "motif.model", ["--plugin", snake, "--plugin", fasta, "--deserializer", "Fasta"]


def test_the_samples_learn_and_score(motif):
    finished = run("cntk-eval", motif[0], "--input", MOTIFS, *motif[1], "--labels", "label")
    assert int(re.search(r"errors: (\d+) of 100", finished.stderr)[1]) <= 3
    assert finished.stdout.startswith('{"id": "piece0"')


def test_the_sample_reads_a_file_as_people_save_it(motif, tmp_path):
    text = MOTIFS.read_text().lower().replace("\n", "\r\n\r\n").replace(" ", "\t").strip()
    (tmp_path / "saved.fa").write_bytes(text.encode("utf-8-sig"))
    assert score(motif[0], tmp_path / "saved.fa", *motif[1]) == score(motif[0], MOTIFS, *motif[1])


def test_a_model_opens_no_plugin_by_itself(build, data, snake):
    path = build("z = Plugin ('Snake', x)")
    assert snake.name.encode() not in path.read_bytes()
    shutil.copy(snake, path.parent)
    assert "the operation 'Snake' is a plug-in's; name that plug-in" in refusal(path, data)
    assert score(path, data, "--node", "x")


def test_settings_survive_conversion(build, data, frames, snake, tmp_path):
    path = build("z = Plugin ('Snake', x, settings={ frequency = 0.3 }) + Plugin ('Snake', x)")
    convert(path, "-o", tmp_path / "copy", "--verify", "--plugin", snake)
    expected = [2 * x + np.sin(0.3 * x) ** 2 / 0.3 + np.sin(x) ** 2 for x in frames]
    assert_close(results("copy", data, "--plugin", shutil.copy(snake, tmp_path / "s.so").name, cwd=tmp_path), expected)
    for other in "plan", "onnx":
        finished = run("cntk-convert", path, "-o", tmp_path / other, "--to", other, "--plugin", snake)
        assert "plug-in's operation" in finished.stderr
        assert not (tmp_path / other).exists()


def test_sequences_and_several_results(build, data, frames, probe):
    path = build("z = Plugin ('Sums', x) ; total = Plugin ('Sums', x, result=1) ; evaluationNodes = (total)")
    assert_close(results(path, data, "--plugin", probe), [x.cumsum(0) for x in frames])
    assert_close(results(path, data, "--plugin", probe, "--node", "total"), [x.sum(0) for x in frames])
    profile = run("cntk-eval", path, "--input", data, "--plugin", probe, "--node", "z", "--node", "total", "--profile")
    assert profile.stderr.count("Custom") == 1


def test_a_recurrence_and_a_new_shape(build, data, frames, probe):
    path = build(
        "sum = x + Plugin ('Scale', ConstantTensor (1, 2) : PastValue (2, sum, defaultHiddenActivation=0))\n"
        "z = Plugin ('Twice', sum)"
    )
    assert_close(results(path, data, "--plugin", probe), [np.stack([x.cumsum(0)] * 2, 1) for x in frames])


@pytest.mark.parametrize(
    ("ours", "built_in", "precision"),
    [
        ("Plugin ('Scale', w : h)", "w .* h", "float"),
        ("Plugin ('Scale', w : h)", "w .* h", "double"),
        ("Plugin ('Snake', w .* h)", "w .* h + Sin (w .* h) .* Sin (w .* h)", "float"),
    ],
)
def test_training_and_resuming_match_the_built_in_operations(tmp_path, probe, snake, ours, built_in, precision):
    weights = []
    for name, expression in ("ours", ours), ("built-in", built_in):
        project = Project(tmp_path / name)
        layer = f"(h => {{ w = ParameterTensor {{4, initValue=0.5}} ; y = {expression} }}.y)"
        settings = [model(f"LinearLayer {{4}} : {layer} : LinearLayer {{3}}"), f'plugins="{probe}":"{snake}"']
        for epochs in 1, 2:
            project.log(*settings, *DEVICE, f"precision={precision}", f"train=[SGD=[maxEpochs={epochs}]]")
        project.log(*settings, "command=test:write")
        weights.append(sorted(project.weights().values(), key=lambda array: array.sum()))
    assert_close(*weights, tolerance=1e-4)


def test_it_stands_in_for_a_python_function(probe, tmp_path, draw):
    np.save(tmp_path / "x.npy", x := draw(3, 2))
    assert_close(results(FIXTURES / "user-function.cntk", tmp_path / "x.npy", "--plugin", probe), x + 2)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("Plugin ('Snaek', x)", "has the operation 'Snaek'; the nearest are 'Snake'"),
        ("Plugin ('Snake', x, settings={ frequncy = 2 })", "Snake has no setting 'frequncy'; it has frequency"),
        ("Plugin ('Snake', x, settings={ frequency = 'high' })", "Snake: frequency must be a number above 0"),
        ("Plugin ('Snake', x : x)", "Snake takes 1 operands, not 2"),
        ("Plugin ('Snake', x, result=1)", "there is no result 2, of 1"),
        ("Plugin ('Sums', Constant (1))", "Sums: it needs a sequence"),
        ("x + Plugin ('Sums', PastValue (2, z))", "can't be part of a recurrence"),
    ],
)
def test_a_wrong_use_names_its_line(attempt, script, message):
    finished = attempt(f"z = {script}")
    assert finished.returncode == 1
    assert "build.cntk:5" in finished.stderr
    assert message in finished.stderr


def test_what_an_operation_lacks_or_reports_is_an_error(attempt, build, data, probe, tmp_path):
    assert "Snake does not take float64" in attempt("z = Plugin ('Snake', x)", "precision=double").stderr
    assert "Failing: the disk is on fire" in refusal(build("z = Plugin ('Failing', x)"), data, "--plugin", probe)
    layers = model("LinearLayer {3} : (h => Plugin ('Opaque', h))")
    assert "has no gradient" in Project(tmp_path / "project").failure(layers, f"plugins={probe}")


def test_a_wrong_library_is_refused(build, data, probe, tmp_path):
    path = build("z = Plugin ('Opaque', x)")
    later = compiled(PROBE, tmp_path / "later.so", "-DVERSION=2")
    nameless = compiled(PROBE, tmp_path / "nameless.so", "-Dcntk_plugin_entry=other")
    for library, message in [
        (later, "it is for version 2 of the interface"),
        (nameless, "undefined symbol: cntk_plugin_entry"),
        (shutil.copy(probe, tmp_path / "copy.so"), "'Scale' is already defined"),
        ("libm.so.6", "No such file"),
        (data, "x.ctf"),
    ]:
        assert message in refusal(path, data, "--plugin", probe, "--plugin", library)
    assert score(path, data, "--plugin", probe, "--plugin", probe)


def test_a_deserializer_keeps_its_order_and_keys(build, probe):
    lines = score(build("z = Pass (x)"), "unused", "--plugin", probe, "--deserializer", "Counting")
    assert lines == [{"id": n, "outputs": {"z": [[n, t] for t in range(1 + n % 3)]}} for n in range(20)]


def test_a_deserializer_joins_others_in_training(probe, tmp_path):
    project = Project(tmp_path, [f"{n} |y {n % 3}:1\n" * (1 + n % 3) for n in reversed(range(20))])
    text = "{ type = CNTKTextFormatDeserializer ; file = data.ctf ; input = { y = { dim = 3 ; format = sparse } } }"
    log = project.log(
        f"plugins={probe}", reader(f"deserializers=({{ type = Counting ; input = {{ x = {{ dim = 2 }} }} }} : {text})")
    )
    assert re.search(r"Finished Epoch\[ 3 of 3\].* \* 39;", log)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--set fault=open", "Counting: it will not open"),
        ("--set fault=empty", "Counting: there is no data"),
        ("--set fault=read", "Counting: the tape has torn"),
        ("--alias x=y", "the stream 'y' has 3 values in a sample, but 2 are needed"),
        ("--alias x=w", "it has no stream 'w', only 'x', 'y'"),
        ("--set fault=column --labels y", "the sequence '9': the stream 'y': the index 3 is out of range"),
    ],
)
def test_a_deserializers_faults_are_errors(build, probe, flags, message):
    path = build("z = LinearLayer {3} (x)")
    assert message in refusal(path, "unused", "--plugin", probe, "--deserializer", "Counting", *flags.split())


def test_a_misspelt_setting_is_noticed(build, probe):
    flags = ["--plugin", probe, "--deserializer", "Counting", "--set", "fualt=1"]
    assert "fualt" in run("cntk-eval", build("z = Pass (x)"), "--input", "unused", *flags).stderr
