import csv
import json
import os
import pty
import subprocess

import numpy as np
import onnx_models
import pytest
from conftest import BUILD, FIXTURES, refusal, run, score, write_ctf

RUNNING_SUM = FIXTURES / "cases/running-sum/model.cntk"


@pytest.fixture
def source(tmp_path):
    return write_ctf(tmp_path / "in.ctf", x=[[[1, 2], [3, 0]], *([[i, 1]] for i in range(6))])


def test_help_and_version():
    assert all(
        words in run("cntk-eval", "--help").stdout for words in ("Examples:", "--batch N ", "fp32|tf32|fp16|bf16")
    )
    assert all(word in run("cntk-eval", "--version").stdout for word in ("cntk-eval 0.", "oneDNN", "cpu:", "gpu:"))


@pytest.mark.parametrize(
    "flags",
    [
        ["--nonsense"],
        ["--batch", 0],
        ["--device", "tpu"],
        ["--precision", "fp8"],
        ["--alias", "x"],
        ["--shard", "4/3"],
        ["--output", "a.xlsx"],
    ],
)
def test_bad_usage_exits_with_2(flags, source):
    assert flags[0] in refusal(RUNNING_SUM, source, *flags, status=2)


def test_nothing_is_ignored_and_nothing_falls_back(source):
    assert "no input called 'z'; the nearest are 'x'" in refusal(RUNNING_SUM, source, "--alias", "z=x")
    assert "--crop applies only to image input" in refusal(RUNNING_SUM, source, "--crop", 0.5)
    assert any(cause in refusal(RUNNING_SUM, source, "--device", "gpu:99") for cause in ("CUDA", "driver", "no gpu:99"))
    assert "computed in float32" in run("cntk-eval", RUNNING_SUM, "--input", source, "--precision", "fp16").stderr


@pytest.mark.parametrize("extension", ["jsonl", "csv", "npz"])
def test_a_late_failure_leaves_the_earlier_file_and_nothing_else(extension, source, tmp_path):
    source.write_text(source.read_text() + "9 |x oops\n")
    output = tmp_path / f"out.{extension}"
    output.write_text("earlier")
    assert "in.ctf:9" in refusal(RUNNING_SUM, source, "--output", output, "--batch", 1)
    assert output.read_text() == "earlier"
    assert set(tmp_path.iterdir()) == {source, output}


def test_an_output_that_cannot_be_written(source, tmp_path):
    assert "No such file" in refusal(RUNNING_SUM, source, "--output", tmp_path / "missing/out.npz")
    assert "No space left" in refusal(RUNNING_SUM, source, "--output", "/dev/full")
    table = source.rename(tmp_path / "in.csv")
    assert "would overwrite" in refusal(RUNNING_SUM, table, "--format", "ctf", "--output", table)


def test_a_failed_run_names_the_line_of_its_sequence(tmp_path):
    nodes = [onnx_models.helper.make_node("Gather", ["table", "x"], ["y"])]
    model = onnx_models.save(
        tmp_path / "model", nodes, {"x": (np.int64, ["n"])}, constants={"table": np.ones((32, 2), np.float32)}
    )
    assert "in:2: node y: the index 40 is out of range" in refusal(
        model, write_ctf(tmp_path / "in", x=[[1], [40], [2]])
    )


@pytest.mark.parametrize("first", [0, 1])
def test_shards_cover_the_input_once(first, source):
    lines = [line for index in range(first, first + 3) for line in score(RUNNING_SUM, source, "--shard", f"{index}/3")]
    assert sorted(lines, key=lambda line: line["id"]) == score(RUNNING_SUM, source)


def test_top_classes_with_names(source, tmp_path):
    (tmp_path / "names").write_text('left\n"right" \\ é\n')
    best = score(RUNNING_SUM, source, "--top", 1, "--class-names", tmp_path / "names")[0]["outputs"]["y"]
    assert best == [[{"class": 1, "name": '"right" \\ é', "score": 2}], [{"class": 0, "name": "left", "score": 4}]]
    score(RUNNING_SUM, source, "--top", 5, "--output", tmp_path / "out.npz")
    assert np.load(tmp_path / "out.npz")["y_classes"][0].tolist() == [[1, 0], [0, 1]]


def test_csv_has_a_row_for_each_frame(source, tmp_path):
    score(RUNNING_SUM, source, "--output", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().startswith("id,frame,y_0,y_1\n0,0,1,2\n0,1,4,2\n1,0,0,1\n")


def test_names_in_csv_never_become_formulas(tmp_path):
    (tmp_path / "names").write_text('=1+1,"a"\n@b\n')
    (tmp_path / "in.ctf").write_text("+key |x -1 -2\n")
    model = onnx_models.identity(tmp_path / "model", 2, output="-y")
    score(model, tmp_path / "in.ctf", "--top", 2, "--class-names", tmp_path / "names", "--output", tmp_path / "out.csv")
    header, row = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert header[:3] == ["id", "'-y_class_1", "'-y_name_1"]
    assert row == ["'+key", "0", '\'=1+1,"a"', "-1", "1", "'@b", "-2"]


def test_numbers_that_are_not_finite(tmp_path):
    (tmp_path / "in").write_text("|x nan -inf\n")
    assert '"y": [[NaN, -Infinity]]' in run("cntk-eval", RUNNING_SUM, "--input", tmp_path / "in").stdout


def test_bench_and_profile(source):
    finished = run("cntk-eval", RUNNING_SUM, "--input", source, "--bench", "--bench-seconds", 0, "--profile")
    assert {"load_ms", "first_ms", "median_ms", "p99_ms", "peak_mb", "device"} <= set(json.loads(finished.stdout))
    times = [float(line.split()[0]) for line in finished.stderr.splitlines()[1:]]
    assert "Scan" in finished.stderr
    assert times == sorted(times, reverse=True)


def test_only_a_terminal_gets_a_progress_bar(source):
    reader, terminal = pty.openpty()
    subprocess.run(
        [BUILD / "bin/cntk-eval", RUNNING_SUM, "--input", source],
        stdout=subprocess.DEVNULL,
        stderr=terminal,
        check=True,
    )
    assert b"100%  7 scored" in os.read(reader, 1000)
    assert run("cntk-eval", RUNNING_SUM, "--input", source).stderr == ""
