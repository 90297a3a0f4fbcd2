"""What a sampled softmax needs, at sizes that it has."""

import cntk as C
import numpy as np
import pytest

CLASSES = 50_001


def drawn(weights, count, allow_duplicates):
    rows = C.random_sample(weights, count, allow_duplicates, seed=1)
    return C.times(rows, np.arange(len(weights), dtype=np.float32)[:, None]).eval().ravel().astype(int)


@pytest.mark.parametrize("classes", [1, 2, 8, CLASSES])
def test_draws_follow_the_weights(classes):
    weights, likely = np.zeros(classes), sorted({0, classes // 3, classes - 1})
    weights[likely] = np.arange(1, len(likely) + 1)
    counts = np.bincount(drawn(weights, 20_000, True), minlength=classes)
    assert counts[likely].sum() == 20_000
    np.testing.assert_allclose(counts / 20_000, weights / weights.sum(), atol=0.015)


def test_distinct_draws():
    found = drawn(np.arange(CLASSES) % 3, 3000, False)
    assert len(set(found)) == 3000
    assert (found % 3 != 0).all()
    assert (found % 3 == 2).mean() == pytest.approx(2 / 3, abs=0.04)


@pytest.mark.parametrize("k", [2, 7, 100, 257])
def test_the_best_are_in_order_and_the_earlier_of_equals_wins(k):
    numbers = np.random.default_rng(k).integers(40, size=(3, 257, 2)).astype(np.float32)
    x = C.input_variable((257, 2))
    best = C.top_k(x, k, axis=0)
    values, places = map(best.eval({x: numbers}).get, best.outputs)
    np.testing.assert_array_equal(places, np.argsort(-numbers, axis=1, kind="stable")[:, :k])
    np.testing.assert_array_equal(values, -np.sort(-numbers, axis=1)[:, :k])
