"""Workers that each take a share of the minibatches see what one reader would, and decode little else."""

import struct

import cntk as C
import numpy as np
import pytest

SEQUENCES = [np.full((1 + i % 3, 16), i, np.float32) + np.arange(16, dtype=np.float32) / 16 for i in range(40)]


def text(folder, broken):
    lines = [
        f"{i} |x {'oops' if i == broken else ' '.join(map(str, row))}\n"
        for i, rows in enumerate(SEQUENCES)
        for row in rows
    ]
    (folder / "data").write_text("".join(lines))
    deserializer = C.io.CTFDeserializer(folder / "data", C.io.StreamDefs(x=C.io.StreamDef("x", 16)))
    deserializer["chunkSizeInBytes"] = 2000
    return deserializer


def speech(folder, broken):
    for i, rows in enumerate(SEQUENCES):
        (folder / f"{i}.htk").write_bytes(
            b"" if i == broken else struct.pack("<iihh", len(rows), 1, 64, 9) + rows.tobytes()
        )
    (folder / "data").write_text("".join(f"{i}.htk[0,{len(rows) - 1}]\n" for i, rows in enumerate(SEQUENCES)))
    return C.io.HTKFeatureDeserializer(C.io.StreamDefs(x=C.io.StreamDef(shape=16, scp=folder / "data")))


def binary(folder):
    magic, count = b"nib_ktnc", len(SEQUENCES)
    body = magic + struct.pack(f"<{1 + count}I", 1, *map(len, SEQUENCES))
    body += b"".join(struct.pack("<I", len(rows)) + rows.tobytes() for rows in SEQUENCES)
    header = magic + struct.pack("<IIBIcBiqII", 1, 1, 0, 1, b"x", 0, 16, 12, count, sum(map(len, SEQUENCES)))
    (folder / "data").write_bytes(body + header + struct.pack("<q", len(body)))
    return C.io.CBFDeserializer(folder / "data", C.io.StreamDefs(x=C.io.StreamDef("x", 16)))


def share(deserializer, worker):
    source = C.io.MinibatchSource(deserializer, max_sweeps=1, randomization_window_in_samples=30)
    found = []
    while minibatch := source.next_minibatch(12, num_data_partitions=2, partition_index=worker):
        found += minibatch[source["x"]].as_sequences()
    return found


def assert_all_are_in(shares):
    for found, expected in zip(sorted(shares[0] + shares[1], key=np.min), SEQUENCES, strict=True):
        np.testing.assert_array_equal(found, expected)


def test_the_shares_of_a_binary_file_make_up_all_of_it(tmp_path):
    assert_all_are_in([share(binary(tmp_path), worker) for worker in (0, 1)])


@pytest.mark.parametrize(("make", "place"), [(text, "data:14: "), (speech, "data:8: ")])
def test_a_worker_decodes_only_its_share(make, place, tmp_path):
    assert_all_are_in([share(make(tmp_path, None), worker) for worker in (0, 1)])
    outcomes = []
    for worker in (0, 1):
        try:
            share(make(tmp_path, 7), worker)
        except (RuntimeError, ValueError) as error:
            outcomes.append(str(error))
    assert len(outcomes) == 1 and place in outcomes[0]
