"""The CTF reader, as a config sets it up."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest
from conftest import BUILD
from training_runs import Project, ctf_lines, figures, model, points, reader, sgd, warnings


def order_of(project, *arguments):
    """For each epoch, the first feature of each sample as it was trained on."""
    log = project.log(*arguments, sgd("traceNodeNamesReal=x; learningRatesPerSample=1e-8"), "makeMode=false")
    epochs = log.split("Finished Epoch")[:-1]
    return [[int(number) for number in re.findall(r"^(\d+)\.0+ 0\.0+$", epoch, re.MULTILINE)] for epoch in epochs]


def numbered(count, length=1):
    return [f"{i // length:04} |x {i:04} 0 |y 0:1\n" for i in range(count)]


def test_each_sweep_is_another_permutation(tmp_path):
    project = Project(tmp_path, numbered(100))
    epochs = order_of(project)
    assert all(sorted(epoch) == list(range(100)) != epoch for epoch in epochs) and epochs[0] != epochs[1]
    assert order_of(project) == epochs == order_of(project, reader("keepDataInMemory=true"))
    assert order_of(project, reader("randomizationSeed=7")) != epochs
    assert order_of(project, reader("randomize=false")) == [list(range(100))] * 3


def test_a_window_shuffles_only_its_own_chunks(tmp_path):
    lines = numbered(400)
    project = Project(tmp_path, lines)
    epoch = order_of(project, reader(f"chunkSizeInBytes={20 * len(lines[0])}; randomizationWindow=2"))[0]
    assert sorted(epoch) == list(range(400))
    # A chunk may begin a line late, because a cut has to be where an id changes.
    assert len({max(sample - 1, 0) // 20 for sample in epoch[:38]}) == 2
    assert sorted(epoch[:38]) != epoch[:38]


def test_frame_mode_shuffles_frames_rather_than_sequences(tmp_path):
    project = Project(tmp_path, numbered(100, length=5))
    assert (np.diff(np.reshape(order_of(project)[0], (20, 5))) == 1).all()
    frames = order_of(project, reader("frameMode=true"))[0]
    assert sorted(frames) == list(range(100)) and (np.diff(frames) == 1).sum() < 20


def test_files_as_people_save_them_train_alike(tmp_path):
    lines = ctf_lines(*points(200), ids=np.arange(200) // 3)
    clean = Project(tmp_path / "clean", lines)
    messy = Project(tmp_path / "messy", lines)
    text = "\ufeff|# a comment\n\n" + "\n".join(line.replace(" |", "\t|") for line in lines).rstrip()
    (messy / "data.ctf").write_bytes(text.replace("\n", "\r\n").encode())
    clean.log(reader("randomize=false"))
    messy.log(reader("randomize=false; chunkSizeInBytes=37"))
    assert (clean / "models/m").read_bytes() == (messy / "models/m").read_bytes()


def test_a_bad_line_is_named_or_left_out(tmp_path):
    lines = ctf_lines(*points(200))
    lines[150] = "|x 1 oops |y 0:1\n"
    lines[170] = "|x 1 2 |y 3:1\n"
    project = Project(tmp_path, lines)
    chunks = "chunkSizeInBytes=500; randomize=false; "
    assert project.failure(reader(chunks)).startswith("data.ctf:151:")
    assert "maxErrors = 1" in project.failure(reader(chunks + "maxErrors=1"))
    log = project.log(reader(chunks + "maxErrors=2"), "makeMode=false")
    assert [warning.split(":")[1] for warning in warnings(log)] == ["151", "171"]
    assert figures(log, "[Training]", "totalSamplesSeen") == [198, 396, 594]


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("file=absent.ctf", "absent.ctf: can't be opened"),
        ("file=.", "is a folder"),
        (reader("input=[x=[dim=3]]"), "the network's input 'x' has 2 values"),
        (reader("input=[x=[alias=features]]"), "data.ctf:1: this sequence has no stream 'features'; it has 'x'"),
        (reader("input={y={dim=3; format=sparse}}"), "nothing feeds the network's input 'x'"),
        (reader("readerType=DSSMReader"), "readerType = 'DSSMReader': this release can't read with that"),
    ],
)
def test_mistakes(tmp_path, argument, message):
    assert message in Project(tmp_path).failure(argument)


def test_streams_of_unequal_length_name_their_sequence(tmp_path):
    project = Project(tmp_path, ["7 |x 1 2 |y 0:1\n", "8 |x 1 2 |y 0:1\n", "8 |x 3 4\n"])
    assert "data.ctf: the sequence '8' has" in project.failure()


def test_deserializers_are_joined_by_key(tmp_path):
    x, y = points(200)
    whole, split = Project(tmp_path / "whole"), Project(tmp_path / "split")
    (split / "x.ctf").write_text("".join(f"{i} |features {a} {b}\n" for i, (a, b) in enumerate(x)))
    (split / "y.ctf").write_text("".join(f"{i} |y {y[i]}:1\n" for i in reversed(range(200))))
    parts = [("x", "dim=2; format=dense; alias=features"), ("y", "dim=3; format=sparse")]
    listed = ":".join(
        f"{{type=CNTKTextFormatDeserializer; file={name}.ctf; input={{{name}={{{keys}}}}}}}" for name, keys in parts
    )
    whole.log()
    split.log(f"train=[reader={{deserializers=({listed})}}]")
    assert (whole / "models/m").read_bytes() == (split / "models/m").read_bytes()


def test_the_first_deserializer_decides_the_sequences_even_if_unused(tmp_path):
    project = Project(tmp_path)
    (project / "keys.ctf").write_text("2 |k 0\n0 |k 0\n")
    (project / "x.ctf").write_text("".join(f"{i} |x {i}\n" for i in range(4)))
    listed = ":".join(
        f"{{type=CNTKTextFormatDeserializer; file={file}.ctf; input={{{name}={{dim=1; format=dense}}}}}}"
        for file, name in (("keys", "k"), ("x", "x"))
    )
    network = "BrainScriptNetworkBuilder={x=Input{1}; z=x+x; outputNodes=(z)}"
    project.log("command=w", f"w={{action=write; outputPath=out; {network}; reader={{deserializers=({listed})}}}}")
    assert [float(line) for line in (project / "out.z").read_text().split()] == [4, 0]


def test_a_file_that_goes_away_is_opened_again(tmp_path):
    project = Project(tmp_path, ctf_lines(*points(3000)))
    arguments = [reader("chunkSizeInBytes=4000; randomizationWindow=1"), sgd("maxEpochs=30")]
    command = [BUILD / "bin/cntk-train", "configFile=run.cntk", *arguments]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "Starting Epoch" in line)
        (project / "data.ctf").rename(project / "away")
        next(line for line in process.stderr if "opening it again" in line)
        (project / "away").rename(project / "data.ctf")
        log = process.stderr.read()
    assert process.returncode == 0 and figures(log, "[Training]", "totalSamplesSeen")[-1] == 90000


def peak_megabytes(project, *arguments):
    """Through a small process, because a child's peak starts from its parent's."""
    script = "import os, sys; print(os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[2].ru_maxrss)"
    command = [sys.executable, "-c", script, BUILD / "bin/cntk-train", "configFile=run.cntk", "makeMode=false"]
    finished = subprocess.run([*command, *arguments], cwd=project.folder, capture_output=True, text=True, check=True)
    assert "COMPLETED." in finished.stderr, finished.stderr
    return int(finished.stdout) / 1024


def test_memory_does_not_grow_with_the_file(tmp_path):
    project = Project(tmp_path)
    block = "".join(ctf_lines(*points(10000)))
    window = "chunkSizeInBytes=200000; randomizationWindow=4"
    arguments = [
        model("LinearLayer {3} : Identity"),
        sgd("maxEpochs=1; minibatchSize=1000; learningRatesPerSample=1e-4"),
    ]
    arguments += ["command=train:test", "test=[minibatchSize=1000]", reader(window), reader(window, "test")]
    peaks = []
    for blocks in (20, 120):
        (project / "data.ctf").write_text(block * blocks)
        peaks.append(peak_megabytes(project, *arguments))
    assert peaks[1] < peaks[0] + 15
    assert peak_megabytes(project, *arguments, reader("keepDataInMemory=true")) > peaks[0] + 60


def test_nothing_is_scanned_before_training_begins(tmp_path):
    """The file is a gigabyte long, nearly all of it a hole."""
    project = Project(tmp_path, ctf_lines(*points(20000)))
    os.truncate(project / "data.ctf", 1 << 30)
    log = project.log(reader("randomize=false; chunkSizeInBytes=100000; randomizationWindow=1"), sgd("epochSize=100"))
    assert figures(log, "[Training]", "totalSamplesSeen") == [100, 200, 300]
