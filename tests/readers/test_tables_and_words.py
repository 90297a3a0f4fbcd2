"""The binary formats, tables, and text as words."""

import gzip
import re
import struct

import numpy as np
import pytest
from conftest import results, run
from reading import assert_sequences, attempt, read, refusal, train

SPARSE = np.float32([[0, 1.5, 0, 2], [0, 0, 0, 0], [3, 0, 0, 0], [0, 0, -1, 0]])
DENSE = np.float32([[1, 2], [3, 4], [5, 6], [7, 8]])


def ints(*numbers, kind="i"):
    return struct.pack(f"<{len(numbers)}{kind}", *numbers)


def entries(rows):
    """Their count, values and columns."""
    return ints(np.count_nonzero(rows)) + rows[rows != 0].tobytes() + ints(*rows.nonzero()[1])


def cbf_bytes():
    """Two chunks, with the sequences [0, 1] and [2], and [3]."""
    magic = ints(0x636E746B5F62696E, kind="Q")
    body, table = magic + ints(1), b""
    for chunk in ([[0, 1], [2]], [[3]]):
        table += ints(len(body), kind="q") + ints(len(chunk), sum(map(len, chunk)))
        body += ints(*map(len, chunk))
        body += b"".join(ints(len(rows)) + DENSE[rows].astype(float).tobytes() for rows in chunk)
        body += b"".join(ints(len(r)) + entries(SPARSE[r]) + ints(*np.count_nonzero(SPARSE[r], axis=1)) for r in chunk)
    streams = b"\0" + ints(1) + b"d\1" + ints(2) + b"\1" + ints(5) + b"words\0" + ints(4)
    return body + magic + ints(2, 2) + streams + table + ints(len(body), kind="q")


def libsvm_bytes():
    blocks = [
        ints(len(r))
        + entries(SPARSE[r])
        + ints(0, *np.cumsum(np.count_nonzero(SPARSE[r], axis=1)))
        + DENSE[r].tobytes()
        for r in ([0, 1, 2], [3])
    ]
    header = ints(4, 2, kind="q") + ints(1, 1, 5) + b"words" + ints(4, 1) + b"d" + ints(2)
    return header + ints(0, len(blocks[0]), kind="q") + b"".join(blocks)


def sparse_pc_bytes():
    return b"".join(entries(SPARSE[[i]]) + entries(DENSE[[i]]) + DENSE[i, :1].tobytes() + ints(77) for i in range(4))


BINARY = {
    "cbf": (cbf_bytes, "readerType = CNTKBinaryReader; input = { s = { alias = words } }", [2, 3]),
    "libsvm": (libsvm_bytes, "readerType = LibSVMBinaryReader; words = { rename = s }", [1, 2, 3]),
    "sparse-pc": (
        sparse_pc_bytes,
        "readerType = SparsePCReader; verificationCode = 77; microbatchSize = 2\n"
        "d = { dim = 2 }; s = { dim = 4 }; y = { labelType = regression }",
        [2],
    ),
}


@pytest.mark.parametrize("name", BINARY)
def test_binary_formats(tmp_path, name):
    make, reader, cuts = BINARY[name]
    reader += "; file = data"
    (tmp_path / "data").write_bytes(make())
    found = read(tmp_path, reader, d=2, s=4)
    assert_sequences(found["d"], np.split(DENSE, cuts))
    assert_sequences(found["s"], np.split(SPARSE, cuts))
    assert found["keys"] == [str(i) for i in range(len(cuts) + 1)]

    assert "values" in refusal(tmp_path, reader, d=3)
    for length in (0, 5, 40, len(make()) - 3):
        (tmp_path / "data").write_bytes(make()[:length])
        assert refusal(tmp_path, reader, d=2, s=4).startswith("data: ")


def test_a_stream_that_the_file_lacks(tmp_path):
    (tmp_path / "data").write_bytes(cbf_bytes())
    assert "no stream 'x'; the file has 'd', 'words'" in refusal(
        tmp_path, "readerType = CNTKBinaryReader; file = data", x=2
    )


UCI = """readerType = UCIFastReader; file = data; x = { start = 1; dim = 2 }
    y = { start = 0; dim = 1; labelDim = 3; labelMappingFile = names }"""


def test_uci(tmp_path):
    (tmp_path / "names").write_text("cat\ndog\nemu\n")
    (tmp_path / "data").write_text("\ufeffemu 1 2.5\r\n\r\ncat\t-3  4e1 extra")
    found = read(tmp_path, UCI, x=2, y=3)
    assert_sequences(found["x"], [[1, 2.5], [-3, 40]])
    assert_sequences(found["y"], np.eye(3)[[2, 0]])

    for text in "emu,1,2\ncat,3,4\n", "\nemu; 1; 2;\ncat; 3; 4;\n;;", "emu\t1\t2\ncat\t3\t4", "emu 1 2 a,b,c\ncat 3 4":
        (tmp_path / "data").write_text(text)
        for keys in "", '; customDelimiter = ","', '; customDelimiter = ";"':
            if not (keys.endswith('","') and "a,b" in text):
                assert_sequences(read(tmp_path, UCI + keys, x=2)["x"], [[1, 2], [3, 4]])
    (tmp_path / "data").write_text("emu,1,2,a bird\n")
    message = refusal(tmp_path, UCI, x=2, y=3)
    assert message.startswith("data:1:") and "customDelimiter" in message
    (tmp_path / "data").write_text("emu;1,5;2\nfox;3;4\n")
    european = UCI + '; customDelimiter = ";"; customDecimalPoint = ","'
    assert_sequences(read(tmp_path, european, x=2)["x"], [[1.5, 2], [3, 4]])
    assert "data:2:" in refusal(tmp_path, european, x=2, y=3)


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        ("cat\t\t2\t9", "", "data:1: column 2 is empty"),
        ("cat,,2", "", "data:1: column 2 is empty"),
        ("Cats,\ncat,1,2", "", "data:1: expected at least 3 columns, found 1; a table with a title"),
        ("\t1\t2\t9", "", "data:1: column 1 is empty"),
        (",1,2,9", '; customDelimiter = ","', "data:1: column 1 is empty"),
        ("cat;1 000;2", '; customDelimiter = ";"', "data:1: column 2 has a space in it"),
        ("cat;1.000;2", '; customDelimiter = ";"; customDecimalPoint = ","', "data:1: '1.000' has a point"),
    ],
)
def test_uci_never_shifts_or_misreads_a_column(tmp_path, text, keys, message):
    (tmp_path / "data").write_text(text)
    assert message in refusal(tmp_path, UCI + keys, x=2)


def test_each_label_has_its_own_names_which_must_fit(tmp_path):
    for name, text in {
        "sizes": "small\nlarge\n",
        "kinds": "large\nsmall\nother\n",
        "t.csv": "b,a\nlarge,large\n",
    }.items():
        (tmp_path / name).write_text(text)
    reader = """readerType = CSVReader; file = t.csv
        input = { a = { labelDim = 2; labelMappingFile = %s }; b = { labelDim = 3; labelMappingFile = kinds } }"""
    found = read(tmp_path, reader % "sizes", a=2, b=3)
    assert_sequences(found["a"] + found["b"], [[0, 1], [1, 0, 0]])
    assert "kinds: it has 3 names, but there are 2 classes" in refusal(tmp_path, reader % "kinds", a=2, b=3)


@pytest.mark.parametrize(
    "network",
    [
        "wide = Input {2}; narrow = Input {1}; t = Input {1}; %s",
        "t = Input {1, tag = 'label'}; wide = Input {2}; narrow = Input {1}; %s",
        "t = Input {1}; wide = Input {2}; narrow = Input {1}; %s; outputNodes = (z)",
    ],
)
def test_unnamed_columns_go_to_features_as_declared_and_then_to_labels(tmp_path, network):
    (tmp_path / "t.csv").write_text("a,b,c,price\n1,2,3,40\n")
    rest = """z = ParameterTensor {1, initValue = 1} .* narrow + ReduceSum (wide) .* Constant (10)
        e = SquareError (t, z, tag = 'criterion')"""
    (tmp_path / "c").write_text(
        f"""modelPath = m; train = {{ action = train; SGD = {{ maxEpochs = 1; learningRatesPerSample = 1e-8 }}
        BrainScriptNetworkBuilder = {{ {network % rest} }}; reader = {{ readerType = CSVReader; file = t.csv }} }}"""
    )
    log = run("cntk-train", "configFile=c", cwd=tmp_path).stderr
    assert "'wide' takes 'a', 'b'; 'narrow' takes 'c'; 't' takes 'price'" in log and "e = 49.0000" in log, log
    assert results("m", "-", "--format", "csv", "--node", "z", input="1,2,3", cwd=tmp_path)[0].item() == pytest.approx(
        33
    )


def test_csv_npz_and_idx_agree(tmp_path):
    images, labels = np.arange(12, dtype=np.uint8).reshape(3, 2, 2), np.uint8([2, 0, 1])
    rows = [",".join(map(str, [label, *image.ravel()])) for image, label in zip(images, labels, strict=True)]
    (tmp_path / "all.csv").write_text("y,a,b,c,d\n" + "\n".join(rows))
    np.savez(tmp_path / "all.npz", x=images, classes=labels)
    (tmp_path / "images.gz").write_bytes(gzip.compress(struct.pack(">4i", 0x803, 3, 2, 2) + images.tobytes()))
    (tmp_path / "labels").write_bytes(struct.pack(">2i", 0x801, 3) + labels.tobytes())
    idx = "readerType = IDXReader; input = { x = { file = images.gz }; y = { file = labels; labelDim = 3 } }"
    for reader in (
        "readerType = CSVReader; file = all.csv; input = { y = { labelDim = 3 } }",
        "readerType = NumPyReader; file = all.npz; input = { y = { labelDim = 3; alias = classes } }",
        idx,
    ):
        found = read(tmp_path, reader, x="2:2", y=3)
        assert_sequences(found["x"], images.reshape(3, 4))
        assert_sequences(found["y"], np.eye(3)[labels])
    (tmp_path / "labels").write_bytes(struct.pack(">2i", 0x801, 4) + labels.tobytes())
    assert "labels: the file is cut short" in refusal(tmp_path, idx, x=4, y=3)


def test_language_model(tmp_path):
    (tmp_path / "vocabulary").write_text("0\t9\t</s>\t0\n1 5 the 1\n2 3 <unk> 1\n3 1 cat 2\n")
    (tmp_path / "text").write_text("</s> the cat </s>\n</s> </s>\n</s> dog </s>\n")
    reader = """readerType = LMSequenceReader; file = text; wordclass = vocabulary; x = { dim = 0; mode = %s }
        wordsIn = { labelType = Category; labelDim = 4 }; y = { labelType = NextWord; labelDim = 4 }"""
    found = read(tmp_path, reader % "class", x=4, y=4)
    assert_sequences(found["x"], [np.eye(4)[[0, 1, 3]], np.eye(4)[[0, 2]]])
    assert_sequences(found["y"], [[[1, 1, 1, 3], [3, 2, 3, 4], [0, 0, 0, 1]], [[2, 1, 1, 3], [0, 0, 0, 1]]])
    assert_sequences(read(tmp_path, reader % "softmax", y=4)["y"], [np.eye(4)[[1, 3, 0]], np.eye(4)[[2, 0]]])
    assert "text:3: vocabulary has neither the word 'dog' nor '?'" in refusal(
        tmp_path, reader % "class" + "; unk = ?", x=4
    )


@pytest.mark.parametrize(("goes_round", "samples"), [("false", "3"), ("true", "30")])
def test_an_epoch_of_words_ends_with_its_file(tmp_path, goes_round, samples):
    (tmp_path / "words").write_text("to\nrome\n")
    (tmp_path / "text").write_text("to to\nrome rome\n\nrome to\n")
    reader = f"""readerType = LUSequenceReader; file = text; dataMultiPass = {goes_round}; x = {{ dim = 0 }}
        y = {{ labelType = Category; token = words }}; wordsIn = {{ labelType = Category; token = words }}"""
    _, log = train(tmp_path, reader, 2, 2, keys="epochSize = 30; maxEpochs = 2")
    assert re.findall(r"\[Training\] ce = [\d.]+ \* (\d+)", log) == [samples] * 2


@pytest.mark.parametrize("chunk", [1000, 7])
def test_language_understanding(tmp_path, chunk):
    (tmp_path / "words").write_text("to\nrome\n<unk>\nEOS\n")
    (tmp_path / "map").write_text("to to\nrome <unk>\nEOS EOS\n")
    (tmp_path / "tags").write_text("O\ncity\n")
    (tmp_path / "text").write_text("to O\nrome city\nEOS O\n\noslo city\n\n\nto O")
    reader = f"""readerType = LUSequenceReader; file = text; wordContext = 0:1; wordmap = map
        chunkSizeInBytes = {chunk}
        x = {{ dim = 0 }}; y = {{ labelType = Category; token = tags }}
        wordsIn = {{ labelType = Category; token = words; endSequence = EOS; useWordMap = true }}"""
    found = read(tmp_path, reader, x=8, y=2)
    assert_sequences(found["x"], [np.eye(4)[pairs].reshape(-1, 8) for pairs in ([0, 2, 2, 3, 3, 3], [2, 2], [0, 0])])
    assert_sequences(found["y"], [np.eye(2)[tags] for tags in ([0, 1, 0], [1], [0])])
    assert found["keys"] == ["0", "4", "7"]

    attempt(tmp_path, reader, {"y": 2}, "show=[writer=[writerType=LUSequenceWriter; y=[file=out/tags; token=tags]]]")
    assert (tmp_path / "out/tags").read_text().split() == ["O", "city", "O", "city", "O"]


def test_a_model_finds_the_columns_that_it_was_trained_with(tmp_path):
    (tmp_path / "train.csv").write_text("area,rooms,price\n3,1,31\n5,2,52\n")
    (tmp_path / "turned.csv").write_text("Price,note,Rooms,Area\n31,a,1,3\n52,b,2,5\n")
    (tmp_path / "c").write_text(
        """modelPath = m; command = train:test
        train = { action = train; SGD = { maxEpochs = 1; learningRatesPerSample = 1e-9 }
            BrainScriptNetworkBuilder = { x = Input {2}; t = Input {1}
                z = Times (ParameterTensor {1:2, initFromLiteral = "10 1"}, x, tag = 'output')
                e = SquareError (t, z, tag = 'criterion') }
            reader = { readerType = CSVReader; file = train.csv }
            cvReader = { readerType = CSVReader; file = turned.csv } }
        test = { action = test; reader = { readerType = CSVReader; file = turned.csv } }"""
    )
    log = run("cntk-train", "configFile=c", cwd=tmp_path).stderr
    assert re.findall(r"Final Results.* e = (\S+)", log) == ["0.00000000"] * 2, log
    run("cntk-convert", "m", "-o", "m.onnx", "--verify", "turned.csv", cwd=tmp_path)
    run("cntk-convert", "m", "-o", "m.plan", cwd=tmp_path)

    def scores(model, text, *flags):
        return np.ravel(results(model, "-", "--format", "csv", *flags, input=text, cwd=tmp_path)).tolist()

    for model in "m", "m.onnx", "m.plan":
        assert scores(model, "rooms,area\n1,3") == [31]
    assert scores("m", "3,1") == scores("m", "x_1,x_0\n1,3") == scores("m", "a,b\n3,1", "--columns", "a,b") == [31]
    (tmp_path / "turned.csv").write_text("area,floor,price\n3,1,31\n")
    assert "was trained with a column 'rooms'" in run("cntk-train", "configFile=c", cwd=tmp_path).stderr
