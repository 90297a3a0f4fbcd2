"""What a step spares: the rows of a table that it does not use, and the activations that it can compute again."""

import re
import subprocess
import sys

import cntk as C
import numpy as np
import pytest
from cntk import layers as L
from conftest import BUILD

WORDS = 50
SENTENCES = [[3, 7, 3, 49], [0, 5], [7, 7, 1]]
past, future = C.sequence.past_value, C.sequence.future_value
MOVES = {
    "sliced": lambda x: C.sequence.slice(x, 1, 0),
    "delayed": lambda x: past(future(x, time_step=2)),
    "begun by a word": lambda x: past(x, C.constant(np.eye(x.shape[0], 1, -2, np.float32)[:, 0])),
    "last": lambda x: C.sequence.broadcast_as(C.sequence.last(x), x),
    "in context": lambda x: C.splice(past(x), x, future(x)),
    "chosen": lambda x: C.element_select(C.sequence.is_first(x), future(x), x),
}


def trained(build, learner, words=WORDS, sparse=True, batches=(SENTENCES, SENTENCES[1:])):
    """The result for the last minibatch, and the parameters."""
    x = C.sequence.input_variable(words, is_sparse=sparse)
    z = build(x)
    trainer = C.Trainer(z, C.reduce_sum(C.sin(z + 1)), learner(z.parameters))
    for batch in batches:
        data = C.Value.one_hot(batch, words) if sparse else [np.eye(words, dtype=np.float32)[each] for each in batch]
        trainer.train_minibatch({x: data})
    return [np.concatenate(z.eval({x: data})), *(each.value for each in z.parameters)]


def embedding():
    return L.Embedding(4, init=C.glorot_uniform(seed=1))


def assert_same(found, expected):
    for ours, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, wanted, atol=1e-6)


@pytest.mark.parametrize("move", MOVES)
def test_sparse_rows_that_have_been_moved_give_what_dense_ones_do(move):
    runs = (trained(lambda x: embedding()(MOVES[move](x)), lambda p: C.sgd(p, 0.1), sparse=s) for s in (True, False))
    assert_same(*runs)


def in_child(program, headroom_mb):
    """Runs it with only so much more memory than Python needs."""
    start = f"""
import resource, sys
sys.path.insert(0, {str(BUILD / "python")!r})
import cntk as C, numpy as np
C.try_set_default_device(C.cpu())
C.cntk_py.set_max_num_cputhreads(1)
limit = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + ({headroom_mb} << 20)
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
"""
    finished = subprocess.run([sys.executable, "-c", start + program], capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def test_moved_rows_are_never_written_out():
    program = """
x = C.sequence.input_variable(10**6, is_sparse=True)
sliced = C.sequence.slice(x, 1, 0)
z = C.layers.Embedding(2)(C.splice(C.sequence.past_value(sliced), sliced))
data = {x: C.Value.one_hot([list(range(1000))], 10**6)}
C.Trainer(z, C.reduce_sum(z * z), C.sgd(z.parameters, 0.1)).train_minibatch(data)
print(z.eval(data)[0].shape)
"""
    assert in_child(program, 400) == "(999, 2)\n"


def test_a_table_that_is_looked_up_twice_gets_both_gradients():
    def build(x):
        shared = embedding()
        return shared(x) * shared(future(x))

    runs = (
        trained(build, lambda p: C.sgd(p, 0.1), 3000, s, [[[2999, 1024, 5, 1024]], SENTENCES]) for s in (True, False)
    )
    assert_same(*runs)


@pytest.mark.parametrize("build", [lambda x: embedding()(x), lambda x: embedding()(past(x))])
def test_lazy_adam_leaves_unused_rows_alone(build):
    def table(lazy, batches):
        return trained(build, lambda p: C.adam(p, 0.1, 0.9, lazy=lazy), batches=batches)[1]

    first, both = [[[1, 2, 2]]], [[[1, 2, 2]], [[2, 3, 3]]]
    lazy, eager = table(True, both), table(False, both)
    np.testing.assert_array_equal(lazy[1], table(False, first)[1])
    assert np.abs(lazy[1] - eager[1]).min() > 1e-3
    assert_same([np.delete(lazy, 1, 0)], [np.delete(eager, 1, 0)])


def test_recomputing_changes_no_bit():
    def weights(recompute):
        C.cntk_py.set_fixed_random_seed(3)
        x = C.sequence.input_variable((3, 6, 6))
        z = L.Convolution2D(3, 8, pad=True)(x)
        for _ in range(4):
            z = z + L.Dropout(0.2, seed=1)(C.relu(L.BatchNormalization(1)(L.Convolution2D(3, 8, pad=True)(z))))
        z = L.Sequential([L.Dense(16), *(L.Recurrence(L.LSTM(16)) for _ in range(3))])(z)
        trainer = C.Trainer(z, C.reduce_sum(C.sin(z)), C.adam(z.parameters, 0.01, 0.9), recompute=recompute)
        for length in (3, 5):
            trainer.train_minibatch(np.random.RandomState(1).randn(2, length, 3, 6, 6), device=C.cpu())
        return [each.value for each in (*z.parameters, *z.constants)]

    for found, expected in zip(weights(True), weights(False), strict=True):
        np.testing.assert_array_equal(found, expected)


def test_running_out_of_memory_says_what_would_fit():
    program = """
z = x = C.input_variable(1)
for _ in range(64):
    z = C.tanh(C.layers.Dense(16)(z))
def train(samples, **options):
    C.Trainer(z, C.reduce_sum(z), C.sgd(z.parameters, 1e-9), **options).train_minibatch(np.ones((samples, 1), "f"))
try:
    train(100_000)
except RuntimeError as error:
    print(error)
    train(int(str(error).split("one of ")[1].split()[0]))
train(100_000, recompute=True)
"""
    advice = re.search(r"100000 samples takes about \d+ MiB; one of (\d+) would fit.*recompute", in_child(program, 300))
    assert advice and int(advice[1]) > 25_000


@pytest.mark.parametrize(("precision", "message"), [("fp16", "needs a GPU"), ("half", "must be 'fp32'")])
def test_a_trainer_has_a_precision_of_its_own(precision, message):
    z = L.Dense(1)(C.input_variable(1))
    with pytest.raises((RuntimeError, ValueError), match=message):
        C.Trainer(z, z, C.sgd(z.parameters, 1), precision=precision).train_minibatch([[1]], device=C.cpu())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_loss_over_many_classes_takes_large_scores_and_impossible_ones(dtype):
    scores = np.random.RandomState(1).randn(3, 100).astype(dtype) * [[1], [1000], [1]]
    scores[2, 5:] = -np.inf
    z = C.input_variable(100, dtype) + C.parameter(100, dtype=dtype)
    trainer = C.Trainer(z, C.reduce_log_sum_exp(z), C.sgd(z.parameters, 1))
    trainer.train_minibatch(scores)
    expected = np.logaddexp.reduce(scores, axis=1)
    assert trainer.previous_minibatch_loss_average == pytest.approx(expected.mean())
    np.testing.assert_allclose(z.parameters[0].value, -np.exp(scores - expected[:, None]).mean(0), atol=1e-5)
