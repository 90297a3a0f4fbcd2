"""Which columns and rows of a table are read, and as what."""

import json
import select
import subprocess

import numpy as np
import onnx_models
import pytest
from conftest import BUILD, refusal, results, run, score

make_node = onnx_models.helper.make_node


@pytest.fixture
def table(tmp_path):
    """A model that gives its inputs, joined; and a file with the text."""

    def make(text, dtype=np.float32, name="in.csv", **sizes):
        inputs = {key: (dtype, ["n", size]) for key, size in (sizes or {"x": 2}).items()}
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return onnx_models.save(
            tmp_path / "model", [make_node("Concat", inputs, ["y"], axis=1)], inputs
        ), tmp_path / name

    return make


def rows(*arguments):
    return [row.tolist() for row in results(*arguments)]


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("X_1,note,x_0\n2,a,1500\n-4.5,b,3", []),
        ("x[2],x[1]\n2,1500\n-4.5,3", []),
        ("pixel10,pixel9\n2,1500\n-4.5,3", []),
        ("# x0,x1\n1500,2\n3,-4.5", []),
        ("x,y\r1500,2\r3,-4.5\r", []),
        ("Sales; 2024\n\na,b\n1500,2\n3,-4.5\n,\n", []),
        ("Sales,\n,\na,b\n1500,2\n3,-4.5", []),
        ("# From: here, there, and elsewhere\n# On: Monday\na,b\n1500,2\n3,-4.5", []),
        ("Sales\n1500,2\n3,-4.5", []),
        ('"1,500",2\n3,\u22124.5', []),
        ("1.500,00;2\n3;-4,5", []),
        ("1\u00a0500;2\n3;-4,5", []),
        ("1.500;2\n3;-4,5", ["--decimal", "comma"]),
        ("1500.000;2.000\n3.000;-4.500", []),
        (",0,1\n0,1500,2\n1,3,-4.5", ["--header", "yes", "--id-column", "@1"]),
        ("name,2019,2020\nu,1500,2\nv,3,-4.5", ["--id-column", "Name"]),
        ("a,b\n1500,2\n3,-4.5\nTotal,-2.5", ["--last-row", "totals"]),
    ],
)
def test_forms_of_one_table(text, flags, table):
    assert rows(*table(text), *flags) == [[1500, 2], [3, -4.5]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0,1\n5,6\n", ":1: this line may be a row, or headings that number the columns; give --header"),
        ("2019,2020\n5,6\n", "give --header yes or --header no"),
        ("NA,NA\n5,6\n", ":1: column 1: expected a number, found 'NA'"),
        ("key,member,height\n7,yes,170\n", "there are 3 columns for them"),
        (",a\n0,5\n", "column 1 would feed 'x', but it seems to hold an index"),
        ("a,Label\n5,1\n", "'Label' would feed 'x'"),
        ("x_0,age\n5,6\n", "'x' takes 2 values, but 1 columns are named after it"),
        ("x_0,x_0\n5,6\n", "have the same number"),
        ("a;b\n1.500;3\n", ":2: column 1: '1.500' is ambiguous: its mark may be decimal, or separate thousands"),
        ("a,b\n5%,3\n", "expected a number, found '5%'"),
        ("a,b\n1e39,3\n", "within the range"),
        ("a,b\n1,10\n2,20\n4,5\n7,35\n", ":5: the last row seems to hold totals; give --last-row"),
        ("n,x_0,x_1\nu,1,2\nTOTAL,1,2\n", ":3: the last row seems to hold totals"),
        ("x_0,x_1,n\n1,2,M\xfcller\n".encode("cp1252"), ":2: this is not UTF-8 text"),
    ],
)
def test_what_is_in_doubt_is_refused(text, message, table):
    assert message in refusal(*table(text))


def test_options_settle_a_doubt(table):
    assert rows(*table("0,1\n5,6\n"), "--header", "no") == [[0, 1], [5, 6]]
    assert rows(*table("id,a\n7,5\n"), "--columns", "1:2") == [[7, 5]]
    assert "write @1 or @3" in refusal(*table(",0,1\n0,5,6\n"), "--header", "yes", "--id-column", "1")
    assert len(rows(*table("1,1\n2,2\n4,4\n7,7\n"), "--last-row", "data")) == 4
    assert rows(*table("a\n1,5\n2,5\n", x=1), "--decimal", "comma") == [[1.5], [2.5]]


def test_headings_go_to_the_input_that_they_name_best(table):
    text = "x10,X,x1_1,x1_0,x,Sepal Length\n6,2,4,3,1,True\n"
    assert rows(*table(text, x=1, X=1, x1=2, sepal_length=1, x10=1)) == [[1, 2, 3, 4, 1, 6]]


def test_inputs_that_no_heading_names_say_what_they_take(table):
    model, source = table("c,b,v,a\n1,2,3,4\n", u=2, v=1, w=1)
    finished = run("cntk-eval", model, "--input", source)
    assert "[1, 2, 3, 4]" in finished.stdout and "'u' takes 'c', 'b'; 'w' takes 'a'" in finished.stderr


def test_rows_from_a_pipe_are_answered_as_they_come(table):
    command = [BUILD / "bin/cntk-eval", table("")[0], "--input", "-", "--format", "csv", "--batch", "1"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as process:
        process.stdin.write("Sales\nx_1;x_0\n1,5;2\n3;4\n")
        assert select.select([process.stdout], [], [], 60)[0] and "[2, 1.5]" in process.stdout.readline()
        process.stdin.close()
        assert "[4, 3]" in process.stdout.readline()


def test_rows_after_an_empty_one_keep_their_numbers(table, tmp_path):
    model, source = table("a\tb\n1\t2\n\t\n\n3\t4\n", name="in.tsv")
    assert [line["id"] for line in score(model, source)] == [0, 2]
    finished = run("cntk-eval", model, "--input", source, "--output", tmp_path / "out.npz")
    assert "in.tsv:5: a row is empty before this line" in finished.stderr
    assert np.load(tmp_path / "out.npz")["ids"].tolist() == [b"0", b"2"]


@pytest.mark.parametrize(("dtype", "key"), [(np.int64, -(2**63) + 1), (np.int64, 2**53 + 1), (np.uint64, 2**64 - 1)])
def test_integers_arrive_exactly(dtype, key, table, tmp_path):
    np.savez(tmp_path / "in.npz", x=np.array([[key, 7]], dtype))
    model, _ = table(f"|x {key} 7\n", dtype, "in.ctf")
    table(f"{key},7.0\n", dtype)
    for source in (["in.ctf"], ["in.csv"], ["in.npz"], ["in.npz", "--batch", 1]):
        assert score(model, *source, cwd=tmp_path)[0]["outputs"]["y"] == [key, 7]


@pytest.mark.parametrize(
    ("dtype", "text"), [(np.int64, "1.5"), (np.uint8, "256"), (np.int32, "nan"), (np.uint64, "-1")]
)
def test_a_number_that_an_integer_input_would_change_is_refused(dtype, text, table, tmp_path):
    np.save(tmp_path / "in.npy", [[float(text), 7]])
    model, _ = table(f"|x {text} 7\n", dtype, "in.ctf")
    table(f"{text},7\n", dtype)
    for source in ("in.ctf", "in.csv", "in.npy"):
        assert "which can't hold" in refusal(model, tmp_path / source)
    assert "may have been rounded" in refusal(*table("1.23457E+18,7\n", np.int64))


@pytest.mark.parametrize(
    ("text", "size", "flags", "errors"),
    [
        ("nan,1,0\n1,nan,0\n1,0,0\n", 2, [], 2),
        ("nan,0\n0.3,0\n0.7,1\n", 1, [], 1),
        ("0.3,1\n-2,0\n0.1,0\n0.2,1\n", 1, [], 1),
        ("0.3,1\n-2,0\n0.1,0\n0.2,1\n", 1, ["--threshold", 0.15], 0),
    ],
)
def test_errors_with_nan_and_logits(text, size, flags, errors, table):
    model, source = table(text, x=size)
    assert f"errors: {errors} of" in run("cntk-eval", model, "--input", source, "--labels", size + 1, *flags).stderr


@pytest.mark.parametrize("flags", [["--top", 1], [], ["--labels", 3]])
@pytest.mark.parametrize("names", ["name\ncat\ndog\n", "cat\n"])
def test_names_must_be_as_many_as_classes(names, flags, table, tmp_path):
    (tmp_path / "names").write_text(names)
    assert "names, but there are 2 classes" in refusal(*table("5,6,0\n"), "--class-names", tmp_path / "names", *flags)


def test_a_number_is_no_class_where_names_are_numbers(table, tmp_path):
    (tmp_path / "names").write_text("1\n2\n")
    assert "the label '0' is not among" in refusal(
        *table("5,6,0\n"), "--class-names", tmp_path / "names", "--labels", 3
    )


def test_the_axis_of_the_classes(draw, tmp_path):
    model = onnx_models.identity(tmp_path / "model", 3, 2, 4)
    np.save(source := tmp_path / "x.npy", x := draw(1, 3, 2, 4))
    (tmp_path / "names").write_text("sky\nroad\ncar\n")
    shares = np.exp(x[0]) / np.exp(x[0]).sum(axis=0)
    assert "--class-axis" in refusal(model, source, "--top", 1)
    np.testing.assert_allclose(results(model, source, "--softmax", "--class-axis", -3)[0], shares, rtol=1e-6)
    finished = run("cntk-eval", model, "--input", source, "--top", 1, "--softmax", "--class-names", tmp_path / "names")
    best = np.array(json.loads(finished.stdout)["outputs"]["y"])[..., 0]
    assert (
        np.vectorize(lambda top: top["name"])(best).tolist()
        == np.array(["sky", "road", "car"])[x[0].argmax(0)].tolist()
    )
    np.testing.assert_allclose(np.vectorize(lambda top: top["score"])(best), shares.max(axis=0), rtol=1e-6)
