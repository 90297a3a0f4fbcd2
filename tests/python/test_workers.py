"""Two Python processes, started by mpirun on this machine. Run as a script, this file is one of them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import cntk as C
import numpy as np
import pytest

METHODS = {
    "exact": C.data_parallel_distributed_learner,
    "later": lambda learner: C.data_parallel_distributed_learner(learner, distributed_after=40),
    "one bit": lambda learner: C.data_parallel_distributed_learner(learner, num_quantization_bits=1),
    "blocks": lambda learner: C.block_momentum_distributed_learner(learner, 32),
}


def train(folder, method, samples):
    """A sweep has 33 samples, so the second worker has no share of its last minibatch."""
    x, y = C.input_variable(4), C.input_variable(2)
    # The leader's weights are the ones that count.
    seed = 1 + (0 if method == "later" else C.Communicator.rank())
    z = C.layers.Dense(2, init=C.glorot_uniform(seed=seed))(x)
    criterion = C.combine(C.cross_entropy_with_softmax(z, y), C.classification_error(z, y))
    points = np.random.default_rng(0).normal(size=(33, 4)).astype(np.float32)
    data = {x: points, y: np.eye(2, dtype=np.float32)[points[:, :2].argmax(axis=1)]}
    arrays = tuple(data[each] for each in criterion.arguments)
    progress = criterion.train(
        arrays,
        8,
        parameter_learners=[METHODS[method](C.momentum_sgd(z.parameters, 0.5, 0.5))],
        callbacks=[C.CheckpointConfig(Path(folder, method), 66), C.TestConfig(arrays, 16, criterion=criterion)],
        max_samples=samples,
    )
    summary = progress.epoch_summaries[-1]
    figures = [summary.loss, summary.samples, progress.test_summary.metric, progress.test_summary.samples]
    return [*figures, *z.W.value.ravel().tolist()]


def train_and_resume(folder):
    return {method: [train(folder, method, 99), train(folder, method, 198)] for method in METHODS}


def counts_after_a_restore(folder):
    """Each worker counts the frames of a sequence of its own, two at a time."""
    rank = C.Communicator.rank()
    x = C.sequence.input_variable(1)
    count = C.layers.Recurrence(C.plus)(x)
    loss = count * C.parameter(1)
    for is_first in (True, False):
        trainer = C.Trainer(None, loss, C.data_parallel_distributed_learner(C.sgd(loss.parameters, 0.1)))
        if not is_first:
            trainer.restore_from_checkpoint(Path(folder, "counts"))
        piece = ({x: [np.full((2, 1), 1 + rank, np.float32)]}, [is_first])
        [counts] = trainer.train_minibatch(piece, [count])[1][count]
        trainer.save_checkpoint(Path(folder, "counts"))
    return counts.ravel().tolist()


def test_two_workers(tmp_path):
    from conftest import BUILD

    if not (BUILD / "bin/mpirun").exists():
        pytest.skip("this build has no MPI")
    launcher = [BUILD / "bin/mpirun", "--oversubscribe", "--bind-to", "none", "--mca", "btl", "self,vader", "-n", "2"]
    allowed = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    environment = {**os.environ, **allowed, "PYTHONPATH": str(BUILD / "python")}
    subprocess.run([*launcher, sys.executable, __file__, tmp_path], env=environment, check=True, timeout=300)
    leader, other = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    assert leader == other

    alone = train_and_resume(tmp_path / "alone")
    for method in ("exact", "later"):
        np.testing.assert_allclose(leader[method], alone[method], atol=1e-5)
    for method in ("one bit", "blocks"):
        first, second = leader[method]
        assert (second[1], second[3]) == (99, 33)
        assert second[0] < first[0]
        assert second[2] < 0.15


if __name__ == "__main__":
    assert counts_after_a_restore(sys.argv[1]) == [[3, 4], [6, 8]][C.Communicator.rank()]
    Path(sys.argv[1], f"{C.Communicator.rank()}.json").write_text(json.dumps(train_and_resume(sys.argv[1])))
    C.Communicator.finalize()
