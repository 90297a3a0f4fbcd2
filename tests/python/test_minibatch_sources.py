"""cntk.io. The readers' own tests cover the formats; these cover how Python asks for them."""

import base64
import os
import struct

import cntk as C
import numpy as np
import pytest
import scipy.sparse
from cntk.io import MinibatchSource, StreamDef, StreamDefs, StreamInformation, transforms
from PIL import Image
from readers.test_tables_and_words import DENSE, SPARSE, cbf_bytes


def text_source(folder, text, **options):
    (path := folder / "a [$b$]; c.ctf").write_bytes(text.encode())
    return MinibatchSource(C.io.CTFDeserializer(path, StreamDefs(x=StreamDef("x", 1))), **options)


def numbers(minibatch):
    return [sequence.ravel().tolist() for data in minibatch.values() for sequence in data.as_sequences()]


def sweep(source, size=4, **options):
    return [
        each for minibatch in iter(lambda: source.next_minibatch(size, **options), {}) for each in numbers(minibatch)
    ]


COUNTING = "".join(f"|x {number}\n" for number in range(20))


def test_written_text_is_read_back(tmp_path):
    streams = {"dense": np.arange(12.0).reshape(2, 2, 3), "sparse": [{4: 0.5, 1: 2}]}
    (tmp_path / "data").write_bytes(
        ("\ufeff" + C.io.sequence_to_cntk_text_format(7, streams)).replace("\n", "\r\n").encode()
    )
    wanted = StreamDefs(a=StreamDef("dense", (2, 3)), b=StreamDef("sparse", 5, is_sparse=True))
    source = MinibatchSource(C.io.CTFDeserializer(tmp_path / "data", wanted), max_samples=C.io.FULL_DATA_SWEEP)
    read = source.next_minibatch(100, {"a": source.streams.a, "b": source["b"]})
    np.testing.assert_array_equal(read["a"].asarray(), [streams["dense"]])
    assert read["b"].as_sequences()[0].toarray().tolist() == [[0, 2, 0, 0, 0.5]]
    assert (read["a"].num_samples, read["b"].num_samples, len(read["a"]), read["a"].end_of_sweep) == (2, 1, 1, True)
    assert source.next_minibatch(100) == {}


def test_order_partitions_and_position(tmp_path):
    whole = sweep(text_source(tmp_path, COUNTING, max_sweeps=1))
    assert sorted(whole) == sweep(text_source(tmp_path, COUNTING, max_sweeps=1, randomize=False)) != whole
    assert sweep(text_source(tmp_path, COUNTING, max_sweeps=1, randomization_seed=1)) != whole
    assert sweep(text_source(tmp_path, COUNTING, max_sweeps=1), num_data_partitions=2, partition_index=1) == whole[1::2]
    first, second = (text_source(tmp_path, COUNTING, max_sweeps=1) for _ in range(2))
    first.next_minibatch(7)
    second.current_position = first.current_position
    assert sweep(second) == whole[7:]


def test_bad_lines(tmp_path):
    with pytest.raises(ValueError, match=r"c\.ctf:2"):
        sweep(text_source(tmp_path, "|x 1\n|x two\n|x 3\n", max_sweeps=1))
    with pytest.warns(RuntimeWarning, match=r"c\.ctf:2"):
        assert sorted(sweep(text_source(tmp_path, "|x 1\n|x two\n|x 3\n", max_sweeps=1, max_errors=1))) == [[1], [3]]


def test_truncation_carries_state(tmp_path):
    text = "".join(f"{sequence} |x 1\n" for sequence, length in enumerate([5, 1, 3]) for _ in range(length))
    source = text_source(tmp_path, text, max_sweeps=1, randomize=False, truncation_length=2)
    x = C.sequence.input_variable(1)
    count = C.layers.Recurrence(C.plus)(x)
    loss = count * C.parameter(1)
    trainer, seen = C.Trainer(None, loss, C.sgd(loss.parameters, 0.1)), []
    while minibatch := source.next_minibatch(4, {x: source["x"]}):
        seen.append([each.ravel().tolist() for each in trainer.train_minibatch(minibatch, [count])[1][count]])
    assert seen == [[[1, 2], [1], [1]], [[3, 4], [2, 3]], [[5]]]


def test_a_binary_file_describes_its_streams(tmp_path):
    (tmp_path / "data").write_bytes(cbf_bytes())
    renamed = StreamDefs(text=StreamDef("words"))
    source = MinibatchSource(C.io.CBFDeserializer(tmp_path / "data", renamed), randomize=False, max_sweeps=1)
    read = {stream.name: data.as_sequences() for stream, data in source.next_minibatch(100).items()}
    np.testing.assert_allclose(np.concatenate(read["d"]), DENSE)
    np.testing.assert_allclose(scipy.sparse.vstack(read["text"]).toarray(), SPARSE)


def test_images(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(4, 6, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    (tmp_path / "paths").write_text("a.png\t7\n")
    (tmp_path / "inline").write_text(f"2\t{base64.b64encode((tmp_path / 'a.png').read_bytes()).decode()}\n")
    scaled = StreamDefs(whole=StreamDef("image", transforms=[transforms.scale(6, 4, 3), transforms.color()]))
    cut = StreamDefs(
        part=StreamDef("image", transforms=[transforms.crop(crop_size=(4, 2))]), label=StreamDef("label", 3)
    )
    source = MinibatchSource(
        [C.io.ImageDeserializer(tmp_path / "paths", scaled), C.io.Base64ImageDeserializer(tmp_path / "inline", cut)]
    )
    read = {stream.name: data.asarray()[0, 0] for stream, data in source.next_minibatch(1).items()}
    planes = pixels.transpose(2, 0, 1)[::-1]
    np.testing.assert_equal(read, {"whole": planes, "part": planes[:, 1:3, 1:5], "label": [0, 0, 1]})


def test_speech(tmp_path):
    (tmp_path / "u.fea").write_bytes(struct.pack(">iihh3f", 3, 100000, 4, 9, 1, 2, 3))
    (tmp_path / "list").write_text("u.fea=.../u.fea[0,2]\n")
    (tmp_path / "labels").write_text('#!MLF!#\n"u.lab"\n0 200000 b\n200000 300000 a\n.\n')
    (tmp_path / "states").write_text("a\nb\n")
    features = C.io.HTKFeatureDeserializer(StreamDefs(x=StreamDef(shape=1, scp=tmp_path / "list", context=(1, 0))))
    labels = C.io.HTKMLFDeserializer(tmp_path / "states", StreamDefs(y=StreamDef(shape=2, mlf=tmp_path / "labels")))
    source = MinibatchSource([features, labels], randomize=False, frame_mode=True)
    x, y = (data.asarray()[:, 0].tolist() for data in source.next_minibatch(3).values())
    assert (x, y) == ([[1, 1], [1, 2], [2, 3]], [[0, 1], [0, 1], [1, 0]])


class Chunks(C.io.UserDeserializer):
    def __init__(self, spoil=lambda chunk: chunk):
        self.spoil = spoil

    def stream_infos(self):
        return [
            StreamInformation("x", 0, "dense", np.float32, (1,)),
            StreamInformation("y", 1, "sparse", np.float32, (9,)),
        ]

    def num_chunks(self):
        return 3

    def get_chunk(self, chunk_id):
        ids = range(3 * chunk_id, 3 * chunk_id + 3)
        return self.spoil(
            {"x": [np.full((i + 1, 1), i) for i in ids], "y": scipy.sparse.eye(9, format="csr")[list(ids)]}
        )


def test_a_users_deserializer():
    source = MinibatchSource(Chunks(), max_sweeps=1)
    x, y = source.next_minibatch(1000).values()
    order = [int(each.argmax()) for each in y.as_sequences()]
    assert sorted(order) == list(range(9)) != order
    assert [each.ravel().tolist() for each in x.as_sequences()] == [[i] * (i + 1) for i in order]


@pytest.mark.parametrize(
    ("spoil", "error", "words"),
    [
        (lambda chunk: 1 / 0, ZeroDivisionError, "division"),
        (lambda chunk: {"x": chunk["x"]}, ValueError, "lacks the stream 'y'"),
        (lambda chunk: {**chunk, "x": chunk["x"][1:]}, ValueError, "has 3 sequences, but the first stream has 2"),
        (lambda chunk: {**chunk, "x": np.zeros((3, 2))}, ValueError, r"'x' has samples of the shape \(1,\)"),
    ],
)
def test_a_users_mistakes(spoil, error, words):
    with pytest.raises(error, match=words):
        MinibatchSource(Chunks(spoil)).next_minibatch(1)


def test_sequences_in_memory():
    sequences = [np.full((length, 1), length, np.float32) for length in (2, 1, 5, 1)]
    source = C.io.MinibatchSourceFromData({"x": sequences}, max_samples=12)
    read = [numbers(minibatch) for minibatch in iter(lambda: source.next_minibatch(3), {})]
    assert read == [[[2, 2], [1]], [[5] * 5], [[1]], [[2, 2], [1]]]


def test_no_argument_is_ignored(tmp_path):
    with pytest.raises(ValueError, match="does not take `transforms`"):
        C.io.CTFDeserializer("a", StreamDefs(x=StreamDef("x", 1, transforms=[transforms.mean("m")])))
    with pytest.raises(ValueError, match="does not take `max_sequence_length`"):
        C.io.HTKFeatureDeserializer(StreamDefs(x=StreamDef(shape=1, scp="a", max_sequence_length=10)))
    with pytest.raises(ValueError, match="no stream 'y'"):
        text_source(tmp_path, COUNTING)["y"]
    with pytest.raises(NotImplementedError, match="LatticeDeserializer"):
        C.io.LatticeDeserializer("a", {})
    (tmp_path / "data").write_text(COUNTING)
    deserializer = C.io.CTFDeserializer(tmp_path / "data", StreamDefs(x=StreamDef("x", 1)))
    with pytest.warns(RuntimeWarning, match="skipSequenceIds"):
        MinibatchSource({**deserializer, "skipSequenceId": True})


def test_paths_and_messages_need_not_be_utf8(tmp_path):
    (path := tmp_path / os.fsdecode(b"caf\xe9.ctf")).write_bytes(b"|x 1\n|x \xe9\n|x 3\n")
    text = C.io.CTFDeserializer(path, StreamDefs(x=StreamDef("x", 1)))
    with pytest.raises(ValueError, match=r"caf.xe9\.ctf:2"):
        MinibatchSource(text).next_minibatch(3)
    with pytest.warns(RuntimeWarning, match=r"caf.xe9\.ctf:2"):
        assert sweep(MinibatchSource(text, max_sweeps=1, randomize=False, max_errors=1)) == [[1], [3]]


def test_a_stream_may_have_the_name_of_a_dictionarys_method(tmp_path):
    (path := tmp_path / "ratings.ctf").write_text("|i 1 |v 2 |k 3\n")
    streams = StreamDefs(items=StreamDef("i", 1), values=StreamDef("v", 1), keys=StreamDef("k", 1))
    source = MinibatchSource(C.io.CTFDeserializer(path, streams))
    minibatch = source.next_minibatch(1)
    assert [minibatch[each].asarray().item() for each in (source.streams.items, source["keys"])] == [1, 3]
