"""Kaldi's archives of features and labels."""

import struct

import numpy as np
import pytest
from reading import assert_sequences, attempt, read, refusal

FRAMES = {"spk.1": np.float32([[0, 1], [2, 3], [255, 64]]), "two": np.float32([[192, 7]])}
STATES = {"two": [2], "spk.1": [1, 1, 0]}
READER = "readerType = Kaldi2Reader; x = { dim = 2; %s }; y = { labelDim = 3; mlfFile = labels }"


def integer(number):
    return struct.pack("<Bi", 4, number)


def compressed(kind, x, body):
    return b"\0B" + kind + struct.pack("<ffii", 0, 255, *x.shape) + body


QUARTILES = np.uint16([0, 64, 192, 255]) * 257
MATRICES = {
    "float": lambda x: b"\0BFM " + integer(len(x)) + integer(x.shape[1]) + x.tobytes(),
    "double": lambda x: b"\0BDM " + integer(len(x)) + integer(x.shape[1]) + x.astype(float).tobytes(),
    "CM": lambda x: compressed(b"CM ", x, QUARTILES.tobytes() * 2 + x.T.astype(np.uint8).tobytes()),
    "CM2": lambda x: compressed(b"CM2 ", x, (x.astype(np.uint16) * 257).tobytes()),
    "CM3": lambda x: compressed(b"CM3 ", x, x.astype(np.uint8).tobytes()),
    "text": lambda x: (" [" + "".join(f"\n  {a} {b} " for a, b in x) + "]\n").encode(),
}
LABELS = {
    "alignment": lambda states: b"\0B" + integer(len(states)) + b"".join(map(integer, states)),
    "posterior": lambda states: (
        b"\0B" + integer(len(states)) + b"".join(integer(1) + integer(s) + struct.pack("<Bf", 4, 1) for s in states)
    ),
    "text": lambda states: " ".join(map(str, states)).encode() + b" \r\n",
    "text posterior": lambda states: "".join(f"[ {s} 1 ] " for s in states).encode() + b"\n",
}


def archive(objects, write):
    return b"".join(key.encode() + b" " + write(value) for key, value in objects.items())


def prepare(folder, matrices="float", labels="alignment"):
    whole = archive(FRAMES, MATRICES[matrices])
    (folder / "feats.ark").write_bytes(whole)
    (folder / "feats.scp").write_text(
        "".join(f"{key} feats.ark:{whole.index(key.encode()) + len(key) + 1}\n" for key in FRAMES)
    )
    (folder / "labels").write_bytes(archive(STATES, LABELS[labels]))


def check(found, keys=tuple(FRAMES)):
    assert found["keys"] == list(keys)
    assert_sequences(found["x"], [FRAMES[key] for key in keys], 1e-4)
    assert_sequences(found["y"], [np.eye(3)[STATES[key]] for key in keys])


@pytest.mark.parametrize(("matrices", "labels"), list(zip(MATRICES, [*LABELS, *LABELS], strict=False)))
@pytest.mark.parametrize("table", ["feats.ark", "feats.scp"])
def test_each_encoding(tmp_path, matrices, labels, table):
    prepare(tmp_path, matrices, labels)
    check(read(tmp_path, READER % f"scpFile = {table}", x=2, y=3))


def test_counts_choose_the_utterances_and_commands_run_only_on_request(tmp_path):
    prepare(tmp_path)
    (tmp_path / "counts").write_text("two 1\nspk.1 3\n")
    reader = READER % "scpFile = counts; rx = rx; featureTransform = NO_FEATURE_TRANSFORM"
    for name in ("scp:feats.scp", "ark,s,cs:feats.ark", "ark:tee ran < feats.ark |"):
        (tmp_path / "rx").write_text(name + "\n")
        if name.endswith("|"):
            assert "give runCommands = true" in refusal(tmp_path, reader, x=2) and not (tmp_path / "ran").exists()
        check(read(tmp_path, reader + "; runCommands = true", x=2, y=3), ["two", "spk.1"])
    (tmp_path / "rx").write_text("ark:cat feats.ark; false |")
    assert "has failed" in refusal(tmp_path, reader + "; runCommands = true", x=2)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("feats.ark", archive(FRAMES, MATRICES["float"])[:-1], "the utterance 'two': the file is cut short"),
        ("feats.ark", b"two [ 1 2\n 3 ]", "row 2 has 1 values"),
        ("labels", b"two [ 1 1 ] [ 1 0.5 2 0.5 ]\n", "frame 1 does not have one state"),
        ("labels", b"two 3\n", "from 0 to 2"),
        ("labels", b"", "it lists no utterances"),
    ],
)
def test_mistakes(tmp_path, file, content, message):
    prepare(tmp_path)
    (tmp_path / file).write_bytes(content)
    found = refusal(tmp_path, READER % "scpFile = feats.ark", x=2, y=3)
    assert found.startswith(file) and message in found


def test_write_gives_an_archive(tmp_path):
    prepare(tmp_path)
    for kind in ("ark", "ark,t"):
        writer = f'show=[writer=[writerType=Kaldi2Reader; x=[dim=2; Kaldicmd="{kind}:{kind[-1]}.ark"]]]'
        assert attempt(tmp_path, READER % "scpFile = feats.scp", {"x": 2}, writer).returncode == 0
    assert (tmp_path / "k.ark").read_bytes() == (tmp_path / "feats.ark").read_bytes()
    check(read(tmp_path, READER % "scpFile = t.ark", x=2, y=3))
