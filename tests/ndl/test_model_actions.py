"""The actions SVD, writeWordAndClass, adapt and devtest."""

import numpy as np
import pytest
from conftest import assert_close, run, write_ctf
from scripts import Built, log_softmax


def act(folder, keys):
    finished = run("cntk-train", "command=c", f"c=[{keys}]", cwd=folder)
    assert finished.returncode == 0, finished.stderr
    return finished.stderr


@pytest.mark.parametrize(("rows", "columns"), [(20, 12), (12, 20)])
def test_svd_keeps_the_largest_singular_values(tmp_path, draw, rows, columns):
    script = f"""x = Input {{{columns}}} ; W = Parameter {{{rows}, {columns}}} ; b = Parameter {{{rows}, 1}}
        z = W * x + b ; negated = -W"""
    base = Built(tmp_path, script)
    act(
        tmp_path,
        "action=SVD;modelPath=built.model;outputModelPath=thin.model;nodeNameRegex=W|b;keepRatio=0.6;alignedSize=4",
    )
    thin, weights = Built.at(tmp_path / "thin.model"), base.weights()
    u, values, v = np.linalg.svd(weights["W"], full_matrices=False)
    rank = 4 * (np.argmax(values.cumsum() > 0.6 * values.sum()) // 4 + 1)
    assert rank < 12
    assert (thin.weights()["W_U"].shape, thin.weights()["W_V"].shape) == ((rows, rank), (rank, columns))
    x, approximation = draw(5, columns), u[:, :rank] * values[:rank] @ v[:rank]
    found = thin("z", "negated", x=[x])
    assert_close(found["z"], [x @ approximation.T + weights["b"][:, 0]])
    assert_close(found["negated"], [-approximation.T])


def test_words_and_classes(tmp_path):
    (tmp_path / "text").write_bytes(b"a b a c\r\n\r\n</s> a b <unk> d </s>\r\na b c e")
    keys = "action=writeWordAndClass;inputFile=text;beginSequence=</s>;endSequence=</s>;vocabSize=5;cutoff=0;nbrClass=2"
    keys += ";outputVocabFile=vocab;outputWord2Cls=classes;outputCls2Index=starts"
    act(tmp_path, keys)
    rows = [line.split()[1:] for line in (tmp_path / "vocab").read_text().splitlines()]
    assert rows == [["4", "a", "0"], ["3", "</s>", "0"], ["3", "<unk>", "1"], ["3", "b", "1"], ["2", "c", "1"]]
    assert ((tmp_path / "classes").read_text().split(), (tmp_path / "starts").read_text().split()) == (
        list("00111"),
        ["0", "2"],
    )
    assert "up to date" in act(tmp_path, keys)


@pytest.mark.parametrize("pull", [0, 0.75])
def test_adapt_mixes_the_labels_with_the_original_models_output(tmp_path, draw, pull):
    base = Built(
        tmp_path,
        """x = Input {3} ; y = Input {2, tag='label'} ; W = Parameter {2, 3, initValueScale=20} ; z = W * x
        p = Softmax (z) ; ce = CrossEntropyWithSoftmax (y, z, tag='criterion')""",
    )
    x, y = draw(8, 3), np.eye(2)[draw(8, 2).argmax(1)]
    write_ctf(tmp_path / "data.ctf", x=[x], y=[y])
    act(
        tmp_path,
        f"""action=adapt;origModelFileName=built.model;refNodeName=p;modelPath=adapted.model
        SGD=[maxEpochs=3;learningRatesPerSample=0.1;momentumPerMB=0;adaptationRegType=KL;adaptationRegWeight={pull}]
        reader=[readerType=CNTKTextFormatReader;file=data.ctf;input=[x=[dim=3;format=dense];y=[dim=2;format=dense]]]""",
    )
    weights = base.weights()["W"]
    target = pull * np.exp(log_softmax(x @ weights.T)) + (1 - pull) * y
    for _ in range(3):
        weights = weights - 0.1 * (np.exp(log_softmax(x @ weights.T)) - target).T @ x
    adapted = Built.at(tmp_path / "adapted.model").weights()
    assert list(adapted) == ["W"]
    assert_close([adapted["W"]], [weights])


def test_devtest_says_that_it_does_nothing(tmp_path):
    assert "action = 'devtest': has no effect" in act(tmp_path, "action=devtest")
