"""A full disk, a closed pipe, an unreadable file or a lack of memory gives one error, and costs no earlier file."""

import ctypes
import os
import re
import resource
import shutil
import subprocess
import sys

import numpy as np
import pytest
from conftest import BUILD
from training_runs import Project, model, sgd

WIDE = model("DenseLayer {300, activation = Tanh} : LinearLayer {3}")
TRAIN = "cntk-train", "configFile=run.cntk", WIDE
EVAL = "cntk-eval", "models/m", "--input", "data.ctf"
CONVERT = "cntk-convert", "models/m"
EARLIER = "old.jsonl", "old.csv", "old.npz", "old.onnx", "old.dot", "out.z", "old.txt"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("trained"))
    project.log(WIDE, sgd("learningRatesPerSample=0.001"))
    for name in EARLIER:
        (project / name).write_text("earlier")
    return project.folder


@pytest.fixture
def folder(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "copy")


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def limit(kind, size):
    return lambda: resource.setrlimit(kind, (size, size))


def obey_permissions():
    """Root reads any file, unless a program is started without the two capabilities for that."""
    drop_from_bounding_set = 24
    for capability in (1, 2):
        ctypes.CDLL(None).prctl(drop_from_bounding_set, capability, 0, 0, 0)


def attempt(folder, command, in_child=None, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE):
    program, *arguments = command
    command = [BUILD / "bin" / program, *arguments]
    options = {"stdout": stdout, "stderr": stderr, "text": True, "timeout": 60}
    return subprocess.run(command, cwd=folder, preexec_fn=in_child, check=False, **options)


def error_of(finished):
    """The one message, which ends the output."""
    prefix = finished.args[0].name + ": "
    assert finished.returncode == 1 and finished.stderr.count(prefix) == 1, finished.stderr
    return finished.stderr.split(prefix)[1]


WRITES = {
    "old.jsonl": (*EVAL, "--output", "old.jsonl"),
    "old.csv": (*EVAL, "--output", "old.csv"),
    "'z'": (*EVAL, "--output", "old.npz"),
    "new.jsonl": (*EVAL, "--output", "new.jsonl"),
    "old.onnx": (*CONVERT, "-o", "old.onnx", "--to", "onnx"),
    "old.onnx.data": (*CONVERT, "-o", "old.onnx", "--external-data-over", "1"),
    "old.npz": (*CONVERT, "--weights", "old.npz"),
    "old.dot": (*CONVERT, "--dot", "old.dot"),
    "models/m.3.ckp": (*TRAIN, sgd("maxEpochs=5")),
    "out.z": (*TRAIN, "command=write"),
    "old.txt": (*TRAIN, "command=d", "d=[action=dumpNodes; outputFile=old.txt]"),
    "models/m.1": (
        *TRAIN,
        "command=s",
        "s=[action=SVD; outputModelPath=models/m.1; nodeNameRegex=.*W; keepRatio=0.9; alignedSize=1]",
    ),
}


@pytest.mark.parametrize("name", WRITES)
def test_a_full_disk_leaves_every_file_as_it_was(name, folder):
    before = contents(folder)
    message = error_of(attempt(folder, WRITES[name], limit(resource.RLIMIT_FSIZE, 200)))
    assert re.search(f"{name}.* can't .*File too large", message) and message.count("\n") == 1
    assert contents(folder) == before


def test_training_goes_on_once_there_is_room(folder):
    """The limit lets a checkpoint without momentum through, and stops its model."""
    keys = sgd("learningRatesPerSample=0.001; momentumPerMB=0; maxEpochs=2"), "modelPath=again/m"
    assert attempt(folder, (*TRAIN, *keys, "modelPath=whole/m")).returncode == 0
    assert attempt(folder, (*TRAIN, *keys, sgd("maxEpochs=1"))).returncode == 0
    assert error_of(attempt(folder, (*TRAIN, *keys), limit(resource.RLIMIT_FSIZE, 4000))).startswith("again/m.1: ")
    assert "Resuming at epoch 2" in attempt(folder, (*TRAIN, *keys)).stderr
    assert contents(folder / "again") == contents(folder / "whole")


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("run.log", ["stderr=run.log"]), ("board/events.out", [sgd("maxEpochs=4; tensorBoardLogDir=board")])],
)
def test_a_log_that_cannot_grow_stops_the_run(name, arguments, folder):
    before = contents(folder)
    message = error_of(attempt(folder, (*TRAIN, *arguments), limit(resource.RLIMIT_FSIZE, 100)))
    assert message.startswith(name) and "File too large" in message
    assert before.items() <= contents(folder).items()


@pytest.fixture(params=["No space left", "Broken pipe"])
def dead_end(request):
    """A descriptor that takes no bytes, and the reason that it gives."""
    if request.param == "Broken pipe":
        reading, descriptor = os.pipe()
        os.close(reading)
    else:
        descriptor = os.open("/dev/full", os.O_WRONLY)
    yield descriptor, request.param
    os.close(descriptor)


@pytest.mark.parametrize(
    "command",
    [
        EVAL,
        (*EVAL, "--bench", "--bench-seconds", "0"),
        ("cntk-eval", "--help"),
        (*CONVERT, "models/m.1", "--info"),
        (*CONVERT, "-o", "new"),
        ("cntk-convert", "--help"),
        (*TRAIN, "command=write", "write=[outputPath=-]"),
        (*TRAIN, "stderr=-"),
        (*TRAIN, "progressTracing=true", sgd("maxEpochs=4")),
        ("cntk-train", "--help"),
    ],
    ids=lambda command: f"{command[0]} {command[-1]}",
)
def test_standard_output_that_takes_nothing(command, dead_end, folder):
    descriptor, reason = dead_end
    message = error_of(attempt(folder, command, stdout=descriptor))
    assert f"standard output: can't be written: {reason}" in message


def test_training_does_not_go_on_unheard(dead_end, folder):
    before = contents(folder)
    assert attempt(folder, (*TRAIN, "makeMode=false"), stderr=dead_end[0]).returncode == 1
    assert contents(folder) == before


def test_standard_output_may_be_named_as_a_file(folder):
    command = *CONVERT, "--dot", "/dev/stdout"
    assert attempt(folder, command, stdout=subprocess.PIPE).stdout.startswith("digraph")
    with (folder / "old.txt").open("a") as file:
        attempt(folder, command, stdout=file)
    assert (folder / "old.txt").read_text().startswith("earlierdigraph")


def test_an_archive_replaces_neither_a_link_nor_a_pipe(folder):
    (folder / "link.npz").symlink_to("old.npz")
    os.mkfifo(folder / "pipe.npz")
    assert attempt(folder, (*CONVERT, "--weights", "link.npz")).returncode == 0
    assert (folder / "link.npz").is_symlink() and len(np.load(folder / "old.npz")) == 4
    assert "only to a regular file" in error_of(attempt(folder, (*CONVERT, "--weights", "pipe.npz")))


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("models/m", (*EVAL, "--output", "old.jsonl")),
        ("data.ctf", (*EVAL, "--output", "old.jsonl")),
        ("old.npz", ("cntk-eval", "models/m", "--input", "old.npz")),
        ("old.txt", (*EVAL, "--class-names", "old.txt")),
        ("models/m", (*CONVERT, "-o", "old.onnx")),
        ("data.ctf", (*CONVERT, "-o", "old.onnx", "--verify", "data.ctf")),
        ("models", ("cntk-convert", "models", "-o", "new/")),
        ("run.cntk", TRAIN),
        ("data.ctf", (*TRAIN, "makeMode=false")),
        ("models/m.ckp", (*TRAIN, sgd("maxEpochs=4"))),
        ("models", (*TRAIN, sgd("maxEpochs=4"))),
        ("models/m", (*TRAIN, "command=write")),
    ],
)
def test_an_unreadable_file_is_named(name, command, folder):
    before = contents(folder)
    (folder / name).chmod(0o300)
    if subprocess.run(["test", "-r", folder / name], preexec_fn=obey_permissions, check=False).returncode == 0:
        pytest.skip("this user reads any file")
    finished = attempt(folder, command, obey_permissions)
    (folder / name).chmod(0o700)
    assert f"{name}: can't be" in error_of(finished) and "Permission denied" in finished.stderr
    assert contents(folder) == before


def least_memory_to_start(program):
    """In MiB. Below it, the system's loader gives up before the program has a say."""
    sizes = range(16, 400, 4)
    return next(
        size for size in sizes if attempt(".", (program, "-h"), limit(resource.RLIMIT_AS, size << 20)).returncode == 0
    )


@pytest.mark.parametrize(
    "command",
    [
        (*EVAL, "--output", "old.jsonl"),
        (*CONVERT, "-o", "old.txt", "--to", "plan", "--verify"),
        (
            *TRAIN,
            "command=train:write",
            "modelPath=new/m",
            "numCPUThreads=2",
            sgd("maxEpochs=1; minibatchSize=2000; learningRatesPerSample=1e-6"),
        ),
    ],
    ids=lambda command: command[0],
)
def test_wherever_memory_runs_out_that_is_the_error(command, folder):
    """The limit rises until the program has enough."""
    (folder / "data.ctf").write_text((folder / "data.ctf").read_text() * 20)
    large = model("DenseLayer {600} : DenseLayer {600} : LinearLayer {3}")
    assert attempt(folder, (*TRAIN, large, "makeMode=false", sgd("maxEpochs=0"))).returncode == 0
    (folder / "new").mkdir()
    shutil.copy(folder / "models/m", folder / "new/m.0")
    before, first = contents(folder), least_memory_to_start(command[0])
    size, failures = first, 0
    while (finished := attempt(folder, command, limit(resource.RLIMIT_AS, size << 20))).returncode != 0:
        assert "memory" in error_of(finished), size
        assert before.items() <= contents(folder).items()
        size, failures = size + 1 + (size - first) // 8, failures + 1
    assert failures > 0


PYTHON_USER = """
import resource, cntk as C, numpy as np, pytest
model = C.layers.Dense(3000)(C.input_variable(2))
trainer = C.Trainer(model, C.reduce_sum(model), [C.sgd(model.parameters, 0.1)])
row = np.ones((1, 2), np.float32)
expected = model.eval(row)

resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))
for write in model.save, trainer.save_checkpoint:
    with pytest.raises(Exception, match="old.onnx: can't be written: File too large"):
        write("old.onnx")

mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped + (100 << 20),) * 2)
with pytest.raises(MemoryError):
    model.eval(np.ones((100000, 2), np.float32))
np.testing.assert_array_equal(model.eval(row), expected)
"""


def test_python_gets_exceptions_and_goes_on(folder):
    before = contents(folder)
    environment = {**os.environ, "PYTHONPATH": str(BUILD / "python"), "PYTHONDONTWRITEBYTECODE": "1"}
    subprocess.run([sys.executable, "-c", PYTHON_USER], cwd=folder, env=environment, check=True)
    assert contents(folder) == before
