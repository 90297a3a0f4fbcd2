"""What a recorded case can't show: names, user functions, random numbers and the layout of very large files."""

import struct

import numpy as np
import pytest
from conftest import FIXTURES, assert_close, refusal, results, score, write_ctf


@pytest.fixture
def features(tmp_path):
    return write_ctf(tmp_path / "input.ctf", x=[[[1, 2]]])


def test_a_model_with_a_loss_gives_its_prediction_and_needs_no_labels(features):
    assert list(score(FIXTURES / "with-loss.cntk", features)[0]["outputs"]) == ["z"]
    assert "no stream 'labels'" in refusal(FIXTURES / "with-loss.cntk", features, "--node", "loss")


def test_a_shared_name_lists_the_uids_that_tell_the_nodes_apart(features):
    uids = refusal(FIXTURES / "with-loss.cntk", features, "--node", "twice").split("uid: ")[1].strip().split(", ")
    relu, tanh = (results(FIXTURES / "with-loss.cntk", features, "--node", uid)[0] for uid in sorted(uids))
    assert_close([relu], [np.maximum(tanh, 0)])


def test_a_wrong_name_gets_the_nearest(features):
    assert "no node 'los'; the nearest names are 'loss'" in refusal(
        FIXTURES / "with-loss.cntk", features, "--node", "los"
    )


def test_a_user_function_is_refused_by_name_and_only_when_needed(features):
    message = refusal(FIXTURES / "user-function.cntk", features)
    assert "'mine'" in message
    assert "'Opaque'" in message
    assert_close(results(FIXTURES / "user-function.cntk", features, "--node", "before"), [np.array([2, 3])])


def test_the_proposal_layer_is_built_in(draw, tmp_path):
    scores, deltas, sizes = draw(12, 4, 5), draw(24, 4, 5) * 0.3, np.array([80, 64, 80, 48, 40, 24])
    sides = np.array(
        [[width * scale, height * scale] for width, height in [(23, 12), (16, 16), (11, 22)] for scale in (1, 3)]
    )
    corrections = deltas.transpose(1, 2, 0).reshape(4, 5, 6, 4)
    centres = np.stack(np.meshgrid(range(5), range(4)), -1)[:, :, None] * 16 + 8 + corrections[..., :2] * sides
    halves = np.exp(corrections[..., 2:]) * sides / 2
    boxes = np.concatenate([centres - halves, centres + halves], -1).reshape(-1, 4).clip([0, 8, 0, 8], [79, 55, 79, 55])
    ranked = boxes[np.argsort(-scores[6:].transpose(1, 2, 0).ravel())]

    def area(low, high):
        return np.maximum(high - low + 1, 0).prod()

    def overlap(a, b):
        shared = area(np.maximum(a[:2], b[:2]), np.minimum(a[2:], b[2:]))
        return shared / (area(a[:2], a[2:]) + area(b[:2], b[2:]) - shared)

    kept = []
    for box in ranked[(ranked[:, 2:] - ranked[:, :2] + 1 >= 8).all(1)][:60]:
        if all(overlap(box, better) < 0.5 for better in kept):
            kept.append(box)
    assert 10 < len(kept) < 50
    source = write_ctf(tmp_path / "input.ctf", scores=[[scores]], deltas=[[deltas]], sizes=[[sizes]])
    assert_close(results(FIXTURES / "proposals.cntk", source), [np.pad(kept, [(0, 50 - len(kept)), (0, 0)])])


def test_random_numbers_have_their_distributions(tmp_path):
    np.savez(tmp_path / "empty.npz")
    drawn = {
        name: np.array(values)
        for name, values in score(FIXTURES / "random.cntk", tmp_path / "empty.npz")[0]["outputs"].items()
    }
    moments = {
        "uniform": (2, 3**-0.5),
        "normal": (1, 2),
        "gumbel": (np.euler_gamma, np.pi / 6**0.5),
        "bernoulli": (0.2, 0.4),
    }
    for name, (mean, deviation) in moments.items():
        assert (drawn[name].mean(), drawn[name].std()) == pytest.approx((mean, deviation), abs=0.06 * deviation)
    assert drawn["with_repeats"].mean(0) == pytest.approx([0.1, 0.2, 0.3, 0.4], abs=0.03)
    assert sorted(drawn["without_repeats"].sum(0)) == [0, 1, 1, 1]
    assert drawn["inclusion"].sum() == pytest.approx(3)


def varint(number):
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number // 128)


def fields(message):
    """A protobuf message as (key, value) pairs."""
    position = 0

    def read():
        nonlocal position
        position += 1
        low = message[position - 1]
        return low if low < 128 else low - 128 + 128 * read()

    while position < len(message):
        key = read()
        if key % 8 == 0:
            yield key, varint(read())
        else:
            size = read() if key % 8 == 2 else 8 if key % 8 == 1 else 4
            position += size
            yield key, message[position - size : position]


def move_tensors_out(message, kind, tensors):
    children = {
        "dictionary": {2: "entry"},
        "entry": {2: "item"},
        "item": {11: "list", 12: "dictionary", 13: "array"},
        "list": {1: "item"},
    }
    result = b""
    for key, value in fields(message):
        if kind == "array" and key // 8 == 4:
            tensors.append(next(fields(value))[1])
            continue
        if child := children.get(kind, {}).get(key // 8):
            value = move_tensors_out(value, child, tensors)
        result += varint(key) + (varint(len(value)) if key % 8 == 2 else b"") + value
    return result


def test_the_layout_of_files_over_2_gb(tmp_path):
    case, tensors = FIXTURES / "cases/tagger", []
    graph = move_tensors_out((case / "model.cntk").read_bytes(), "dictionary", tensors)
    large = struct.pack("<2I", 0x636E746B, len(graph)) + graph + b"".join(tensors)
    (tmp_path / "large").write_bytes(large)
    assert score(tmp_path / "large", case / "input.ctf") == score(case / "model.cntk", case / "input.ctf")
    (tmp_path / "large").write_bytes(large[:-4])
    assert "truncated" in refusal(tmp_path / "large", case / "input.ctf")
