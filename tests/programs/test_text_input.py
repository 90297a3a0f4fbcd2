"""CTF and CSV, as people and spreadsheets save them."""

import subprocess
import sys

import onnx_models
import pytest
from conftest import BUILD, FIXTURES, refusal, results, run, score

RUNNING_SUM = FIXTURES / "cases/running-sum/model.cntk"


@pytest.fixture
def pair(tmp_path):
    return onnx_models.identity(tmp_path / "pair.onnx", 2)


def saved(path, text):
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


@pytest.mark.parametrize(
    "text",
    [
        "7 |x 1 2\n7 |x 3 4\n9 |x 5 6",
        "\ufeff7 |x 1 2\r\n7 |x 3 4\r\n\r\n9 |x 5 6\r\n\r\n",
        "|# a title\n 7\t|x\t1\t2 \n|x  3  4|# note\n9  |other 1:1 |x 5 6\n",
        "7 |x 1 2\r7 |x 3 4\r\r\n9 |x 5 6\r",
        "7 |x +1 2.\n7 |x 3e0 .4E1\n9 |x 0:5 1:6\n",
        "7 |x 0:1 1:2\n7 |x 3 4\n9 |x 1:6 0:5\n",
    ],
)
def test_ctf_spellings(text, tmp_path):
    expected = [{"id": 7, "outputs": {"y": [[1, 2], [4, 6]]}}, {"id": 9, "outputs": {"y": [[5, 6]]}}]
    assert score(RUNNING_SUM, saved(tmp_path / "data.txt", text)) == expected
    assert score(RUNNING_SUM, "-", input=text) == expected


def test_without_a_first_id_each_line_is_a_sequence(tmp_path):
    assert [line["id"] for line in score(RUNNING_SUM, saved(tmp_path / "in", "|x 1 2\n5 |x 1 2\n5 |x 1 2\n"))] == [
        0,
        1,
        2,
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "in: the file is empty"),
        ("0 |x 1 2\n1\n", "in:2: expected an optional id and then '|'"),
        ("0 |x 1 2\n0 | x 3 4\n", "in:2: column 4: expected the name of a stream"),
        ("0 |x 1 2 |x 3 4\n", "in:1: column 13: stream 'x': it appears twice"),
        ("0 |x 1,5 2\n", "in:1: column 6: stream 'x': expected a number, found '1,5'"),
        ("0 |x 1 2\n0 |x 1\n", "in:2: column 7: stream 'x': expected 2 values, found 1"),
        ("0 |x 1 2\n0 |x\n", "expected 2 values, found none"),
        ("0 |x 1e99 2\n", "within the range"),
        ("0 |x 2:1\n", "in:1: column 6: stream 'x': the index 2 is out of range: the dimension is 2"),
        ("0 |x 1 2\n1 |feat 1 2 |lab 1\n", "in:2: this sequence has no stream 'x'; it has 'feat', 'lab'. To feed"),
        ("1,2,0\n", "give --format csv"),
        (b"0 |x 1 2\nM\xfcller |x 3 4\n", "in:2: this is not UTF-8 text: byte 2 of the line is 0xFC"),
        ("0 |x 1 2\n".encode("utf-16"), "in:1: this is not UTF-8 text"),
    ],
)
def test_ctf_mistakes(text, message, tmp_path):
    assert message in refusal(RUNNING_SUM, saved(tmp_path / "in", text))


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("1.5,2\n3,-4", []),
        ('\ufeff"a, b",c\r\n"1.5", 2\r\n,\r\n3,-4\r\n\r\n', []),
        ("a;b\n1,5;2\n3;-4\n", []),
        ("1,500\t2,0\n3\t-4\n", []),
        ("sep=|\na|b\n1.5|2\n3|-4\n", []),
        ("1.5\t2\t\n3\t-4\t\n", []),
        ("age,x_0,x_1\n9,1.5,2\n9,3,-4\n", []),
        ('1.5,2,"one\nor ""two"""\n3,-4,three\n', ["--id-column", "3"]),
        ("0,1\n1.5,2\n3,-4\n", ["--header", "yes"]),
        ("n,b,a\n9,2,1.5\n9,-4,3\n", ["--columns", "a,2"]),
        ("9,1.5,2\n9,3,-4\n", ["--columns", "2:3"]),
        ("1.5,2,1\n3,-4,1\n", ["--labels", "3"]),
    ],
)
def test_csv_spellings(text, flags, pair, tmp_path):
    assert [row.tolist() for row in results(pair, saved(tmp_path / "in.csv", text), *flags)] == [[1.5, 2], [3, -4]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n", "in.csv: the file is empty"),
        ("1,2,0\n", "in.csv:1: the model takes 2 values, but there are 3 columns for them; say which"),
        ("1,2\n3\n", "in.csv:2: expected 2 fields"),
        ("1,2\n,4\n", "in.csv:2: column 1: expected a number, found nothing"),
        ("1,x\n", "in.csv:1: column 2: expected a number, found 'x'; if this line is a header"),
        ("1,5;1.234\n", "in.csv:1: column 2: '1.234' is ambiguous"),
        ("1,500\t2\n", "in.csv:1: column 1: '1,500' is ambiguous: its mark may be decimal"),
        ('1,2\n"3,4\n', "in.csv:2: a quotation mark is never closed"),
        ("a,b,c\nx,N/A,1\n", "These are not numbers: 'x' in column 1, 'N/A' in column 2"),
    ],
)
def test_csv_mistakes(text, message, pair, tmp_path):
    assert message in refusal(pair, saved(tmp_path / "in.csv", text))


def test_csv_rows_keep_their_keys_and_labels_may_be_names(pair, tmp_path):
    source = saved(tmp_path / "in.csv", "key,a,b,kind\n007,1,0,cat\nz 9,0,1,cat\n")
    flags = "--id-column", "key", "--labels", "kind", "--class-names", saved(tmp_path / "names", "cat\r\ndog\r\n\r\n")
    assert [line["id"] for line in score(pair, source, *flags)] == ["007", "z 9"]
    assert run("cntk-eval", pair, "--input", source, *flags).stderr.splitlines() == [
        f"note: {source}: columns are taken in order: 'x' takes 'a', 'b'",
        "errors: 1 of 2 (50.000%)",
    ]


def test_memory_does_not_grow_with_the_input(tmp_path):
    model = onnx_models.identity(tmp_path / "wide.onnx", 500)
    # A child counts the memory of the process that it was forked from, so that must be a small one.
    measure = "import os, sys; print(os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[2].ru_maxrss)"
    command = [
        sys.executable,
        "-c",
        measure,
        BUILD / "bin/cntk-eval",
        model,
        "--input",
        "-",
        "--top",
        "1",
        "--output",
        "/dev/null",
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        for _ in range(300):
            process.stdin.write((b"|x" + b" 1" * 500 + b"\n") * 1000)
        assert int(process.communicate()[0]) < 100 * 1024
