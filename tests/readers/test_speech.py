"""HTK features and labels."""

import struct
from itertools import pairwise

import numpy as np
import pytest
from reading import assert_sequences, attempt, read, refusal, train

LENGTHS = {"a/one": 5, "two": 1, "three": 9}
STATES = {"a/one": [0, 0, 1, 1, 1], "two": [1], "three": [1, 0, 0, 0, 0, 0, 1, 1, 1]}
FEATURES = "x = { dim = 6; scpFile = lists/all.scp }"
LABELS = "y = { mlfFile = all.mlf; labelMappingFile = states; labelDim = 2 }"
READER = f"readerType = HTKMLFReader; {FEATURES}; {LABELS}"


def htk_bytes(frames, order=">"):
    header = struct.pack(order + "iihh", len(frames), 100000, 4 * frames.shape[1], 9)
    return header + frames.astype(order + "f4").tobytes()


def with_context(frames, before, after):
    rows = np.clip(np.arange(len(frames))[:, None] + np.arange(-before, after + 1), 0, len(frames) - 1)
    return frames[rows].reshape(len(frames), -1)


def mlf_text(unit=100000):
    text = "#!MLF!#\n"
    for key, states in reversed(STATES.items()):
        edges = [0, *np.flatnonzero(np.diff(states)) + 1, len(states)]
        runs = pairwise(edges)
        text += (
            f'"*/{key}.lab"\n' + "".join(f"{a * unit} {b * unit} s{states[a]} {states[a]}\n" for a, b in runs) + ".\n"
        )
    return text


@pytest.fixture
def speech(tmp_path):
    """The frames of each utterance. Each holds its number in the archive, and the negative of that."""
    frames = np.arange(sum(LENGTHS.values()))[:, None] * [1, -1]
    (tmp_path / "lists").mkdir()
    (tmp_path / "lists/all.htk").write_bytes(htk_bytes(frames))
    ends = np.cumsum(list(LENGTHS.values()))
    lines = [f"{key}.mfc=...\\all.htk[{end - LENGTHS[key]},{end - 1}]" for key, end in zip(LENGTHS, ends, strict=True)]
    (tmp_path / "lists/all.scp").write_text("\r\n".join(lines) + "\r\n\r\n")
    (tmp_path / "all.mlf").write_text(mlf_text())
    (tmp_path / "states").write_text("s0\ns1")
    return np.split(frames, ends[:-1])


@pytest.mark.parametrize("ending", ["", "\n", "\r\n\r\n"])
def test_features_and_labels(tmp_path, speech, ending):
    (tmp_path / "states").write_text("s0\ns1" + ending)
    found = read(tmp_path, READER, x=6, y=2)
    assert found["keys"] == list(LENGTHS)
    assert_sequences(found["x"], [with_context(frames, 1, 1) for frames in speech])
    assert_sequences(found["y"], [np.eye(2)[states] for states in STATES.values()])


def test_deserializers_with_a_window_numbered_states_and_a_vector_for_each_utterance(tmp_path, speech):
    (tmp_path / "all.mlf").write_text(mlf_text(unit=1))
    (tmp_path / "vectors.scp").write_text("".join(f"{key}=lists/all.htk[{i},{i}]\n" for i, key in enumerate(LENGTHS)))
    parts = [
        "type = HTKFeatureDeserializer; input = { x = { dim = 2; contextWindow = 2:1; scpFile = lists/all.scp } }",
        "type = HTKFeatureDeserializer; input = { v = { dim = 2; expandToUtterance = true; scpFile = vectors.scp } }",
        "type = HTKMLFDeserializer; input = { y = { dim = 2; mlfFile = all.mlf; phoneBoundaries = true } }",
    ]
    found = read(tmp_path, "deserializers = ({" + "}:{".join(parts) + "})", x=8, v=2, y=2)
    assert_sequences(found["x"], [with_context(frames, 2, 1) for frames in speech])
    assert_sequences(found["v"], [[[i, -i]] * length for i, length in enumerate(LENGTHS.values())])
    assert found["y"][0].tolist() == [[2, 0], [1, 0], [0, 2], [0, 1], [0, 1]]


def test_whole_files_in_each_encoding(tmp_path, draw):
    frames = draw(7, 3)
    scale, offset = np.float32([5000, 4000, 3000]), np.float32([1, 2, 3])
    packed = np.round(frames * scale - offset).astype(">i2")
    header = struct.pack(">iihh", 7 + 4, 100000, 6, 6 | 0o2000 | 0o10000)
    (tmp_path / "c.mfc").write_bytes(header + np.r_[scale, offset].astype(">f4").tobytes() + packed.tobytes() + b"ck")
    (tmp_path / "b.mfc").write_bytes(htk_bytes(frames))
    (tmp_path / "l.mfc").write_bytes(htk_bytes(frames, "<"))
    (tmp_path / "all.scp").write_text("b.mfc\nlittle=l.mfc\nc.mfc")
    found = read(tmp_path, "readerType = HTKMLFReader; x = { dim = 3; scpFile = all.scp }", x=3)
    assert found["keys"] == ["b", "little", "c"]
    assert_sequences(found["x"], [frames] * 3, 2e-4)


@pytest.mark.parametrize(
    ("old", "new", "warning"),
    [("two.lab", "other.lab", "has no sequence with the key 'two'"), ("900000", "800000", "has 8 frames for 'three'")],
)
def test_an_utterance_without_fitting_labels_is_named_and_left_out(tmp_path, speech, old, new, warning):
    (tmp_path / "all.mlf").write_text(mlf_text().replace(old, new))
    found = read(tmp_path, READER, warns=True, x=6, y=2)
    assert warning in found["log"] and len(found["keys"]) == 2


def test_scripts_that_spell_their_keys_differently_show_both_spellings(tmp_path, speech):
    (tmp_path / "lists/other.scp").write_text("".join(f"data/{key}=all.htk[0,0]\n" for key in LENGTHS))
    finished = attempt(tmp_path, f"{READER}; z = {{ dim = 2; scpFile = lists/other.scp }}", {"x": 6, "z": 2})
    assert finished.returncode == 1 and "there are no usable sequences" in finished.stderr
    assert "other.scp has no sequence with the key 'two', which lists/all.scp has" in finished.stderr
    assert "its own first key is 'data/a/one'" in finished.stderr


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("lists/all.scp", b"[6,14]", b"[6,15]", "lists/all.scp:3: lists/all.htk: there is no frame 15"),
        ("lists/all.scp", b"[5,5]", b"[5]", "lists/all.scp:2: expected a range of frames"),
        ("lists/all.scp", b"all.htk[0", b"none.htk[0", "lists/all.scp:1: lists/none.htk"),
        ("lists/all.htk", b"\0\0\0\x0f", b"\0\0\1\x0f", "cut short"),
        ("all.mlf", b"600000 s0", b"600000 s7", "all.mlf:4: the state 's7' is not in states"),
        ("all.mlf", b"\n100000 6", b"\n200000 6", "the labels of 'three' have a gap or an overlap at frame 1"),
        ("states", b"s1", b"s0", "states:2: the state 's0' is listed twice"),
    ],
)
def test_mistakes(tmp_path, speech, file, old, new, message):
    (tmp_path / file).write_bytes((tmp_path / file).read_bytes().replace(old, new))
    assert message in refusal(tmp_path, READER, x=6, y=2)


@pytest.mark.parametrize("order", "<>")
def test_the_byte_order_of_a_file_without_a_period(tmp_path, draw, order):
    frames = draw(3, 2)
    whole = htk_bytes(frames, order)
    (tmp_path / "a.htk").write_bytes(whole[:4] + bytes(4) + whole[8:])
    (tmp_path / "a.scp").write_text("a.htk\n")
    assert_sequences(read(tmp_path, "readerType = HTKMLFReader; x = { dim = 2; scpFile = a.scp }", x=2)["x"], [frames])


def test_frames_utterances_and_truncation(tmp_path, speech):
    def frames_of(keys, **options):
        return [list(minibatch[:, 2]) for minibatch in train(tmp_path, f"{READER}; {keys}", 6, 2, **options)[0]]

    shuffled = frames_of("randomize = auto; readMethod = blockRandomize")
    assert list(map(len, shuffled)) == [4, 4, 4, 3] and sorted(np.concatenate(shuffled)) == list(range(15)) != list(
        np.concatenate(shuffled)
    )
    ordered = "randomize = none; frameMode = false; nbruttsineachrecurrentiter = 2"
    assert frames_of(ordered) == [list(range(6)), list(range(6, 15))]
    recurrent = "Sequential (RecurrentLSTMLayer {3} : LinearLayer {%d})"
    pieces = [[0, 1, 2, 3, 5, 6, 7, 8], [4, 9, 10, 11, 12], [13, 14]]
    assert frames_of(ordered + "; truncated = true", layers=recurrent) == pieces
    assert frames_of(ordered + "; truncated = true") == pieces, "a network without state has nothing to carry"


def test_a_rate_for_each_minibatch_is_shared_by_all_truncated_utterances(tmp_path, speech):
    reader = f"{READER}; frameMode = false; truncated = true; nbruttsineachrecurrentiter = 2"
    _, log = train(tmp_path, reader, 6, 2, rate="learningRatesPerMB = 0.5")
    assert "learning rate per sample = 0.062500  effective momentum = 0.900000" in log


def test_write_gives_htk_files(tmp_path, speech):
    (tmp_path / "out.scp").write_text("out/1.htk\nout\\2.htk\nout/3.htk\n")
    writer = "show=[writer=[writerType=HTKMLFWriter; x=[dim=6; scpFile=out.scp]]]"
    finished = attempt(tmp_path, READER, {"x": 6}, writer)
    assert finished.returncode == 0, finished.stderr
    for i, frames in enumerate(speech):
        assert (tmp_path / f"out/{i + 1}.htk").read_bytes() == htk_bytes(with_context(frames, 1, 1))


def test_lattices_are_refused_by_name(tmp_path):
    message = refusal(tmp_path, "deserializers = ({ type = LatticeDeserializer })", x=1)
    assert "LatticeDeserializer': this release can't read" in message
