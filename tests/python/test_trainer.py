"""Trainers and learners, as scripts use them."""

import json
import os
import signal
import threading

import cntk as C
import numpy as np
import pytest


class Task:
    """Three classes of points. Two tasks begin with the same weights."""

    def __init__(self, *middle):
        random = np.random.default_rng(0)
        self.x, self.y = C.input_variable(4, name="x"), C.input_variable(3, name="y")
        layers = [C.layers.Dense(8, C.tanh, init=C.glorot_uniform(seed=1)), *middle]
        self.z = C.layers.Sequential([*layers, C.layers.Dense(3, init=C.glorot_uniform(seed=2), name="scores")])(self.x)
        self.criteria = C.cross_entropy_with_softmax(self.z, self.y), C.classification_error(self.z, self.y)
        points = random.normal(size=(64, 4)).astype(np.float32)
        self.data = {self.x: points, self.y: np.eye(3, dtype=np.float32)[points[:, :3].argmax(axis=1)]}

    def trainer(self, make_learner=lambda parameters: C.adam(parameters, 3, 0.9), writers=None):
        return C.Trainer(self.z, self.criteria, make_learner(self.z.parameters), writers)

    def losses(self, trainer, steps):
        return [trainer.train_minibatch(self.data) and trainer.previous_minibatch_loss_average for _ in range(steps)]

    def weights(self):
        return np.concatenate([parameter.value.ravel() for parameter in self.z.parameters])


class Averaging(C.UserLearner):
    def __init__(self, parameters):
        super().__init__(parameters, C.learning_parameter_schedule([0.01, 0.002], epoch_size=256))
        self.velocities = [np.zeros(parameter.shape, np.float32) for parameter in parameters]

    def update(self, gradient_values, training_sample_count, sweep_end):
        for parameter, velocity in zip(self.parameters, self.velocities, strict=True):
            velocity += 0.5 * (gradient_values[parameter] - velocity)
            parameter.value = parameter.value - self.learning_rate() * velocity
        return True

    def create_checkpoint(self):
        return {**super().create_checkpoint(), "velocities": self.velocities}

    def restore_from_checkpoint(self, checkpoint):
        super().restore_from_checkpoint(checkpoint)
        self.velocities = checkpoint["velocities"]


def test_evaluation_follows_training():
    task = Task()
    trainer = task.trainer()
    for _ in range(3):
        task.losses(trainer, 10)
        before = task.z.eval({task.x: task.data[task.x]})
        _, outputs = trainer.train_minibatch({"x": task.data[task.x], "y": task.data[task.y]}, [task.z])
        np.testing.assert_allclose(outputs[task.z], before, atol=1e-5)
    assert trainer.test_minibatch(task.data) == task.criteria[1].eval(task.data).mean() < 0.1
    assert trainer.total_number_of_samples_seen == 33 * 64


def test_training_follows_what_is_set():
    task = Task()
    trainer = task.trainer(lambda parameters: C.sgd(parameters, 0.5))
    initial = [parameter.value for parameter in task.z.parameters]
    first = task.losses(trainer, 3)
    for parameter, value in zip(task.z.parameters, initial, strict=True):
        parameter.value = value
    assert task.losses(trainer, 3) == first


def test_two_trainers_take_turns_on_one_model():
    alone, shared = Task(), Task()
    descend = lambda parameters: C.sgd(parameters, 0.5)  # noqa: E731
    trainers = [shared.trainer(descend), shared.trainer(descend)]
    found = [shared.losses(trainers[step % 2], 1)[0] for step in range(6)]
    np.testing.assert_allclose(found, alone.losses(alone.trainer(descend), 6), rtol=1e-6)


def test_a_learner_alone_does_what_it_does_in_a_trainer():
    inside, outside = Task(), Task()
    inside.losses(inside.trainer(), 4)
    learner = C.adam(outside.z.parameters, 3, 0.9)
    for _ in range(4):
        assert learner.update(outside.criteria[0].grad(outside.data, outside.z.parameters), 64)
    np.testing.assert_allclose(outside.weights(), inside.weights(), atol=1e-5)


@pytest.mark.parametrize("make_learner", [lambda p: C.adam(p, [3, 1], 0.9, epoch_size=256), Averaging])
def test_a_checkpoint_goes_on_exactly(tmp_path, make_learner):
    def new_task():
        return Task(C.layers.BatchNormalization(), C.layers.Dropout(0.2, seed=5))

    task, state = new_task(), {"epoch": 3, "best": [0.5, None], "dict": {"npy": "é"}}
    trainer = task.trainer(make_learner)
    task.losses(trainer, 3)
    trainer.save_checkpoint(tmp_path / "new/run", {**state, "counts": np.arange(3)})
    scores = task.z.eval(task.data[task.x])
    expected = task.losses(trainer, 3)

    np.testing.assert_allclose(
        C.load_model(str(tmp_path / "new/run")).scores.eval(task.data[task.x]), scores, atol=1e-5
    )
    for each, own in ((task, trainer), (fresh := new_task(), fresh.trainer(make_learner))):
        restored = own.restore_from_checkpoint(tmp_path / "new/run")
        assert restored.pop("counts").tolist() == [0, 1, 2]
        assert restored == state
        assert each.losses(own, 3) == expected


def test_the_wrong_checkpoint_changes_nothing(tmp_path):
    Task().trainer().save_checkpoint(tmp_path / "run")
    for task, make_learner, words in (
        (Task(C.layers.Dense(8)), lambda p: C.adam(p, 0.1, 0.9), "parameters and constants"),
        (Task(), lambda p: C.sgd(p, 0.1), "another kind of learner"),
    ):
        trainer = task.trainer(make_learner)
        task.losses(trainer, 1)
        before = task.weights()
        with pytest.raises(ValueError, match=f"run.ckp.*{words}"):
            trainer.restore_from_checkpoint(tmp_path / "run")
        np.testing.assert_array_equal(task.weights(), before)


def test_a_loss_that_is_not_finite_changes_nothing():
    task = Task()
    trainer = task.trainer()
    task.losses(trainer, 2)
    before = task.weights()
    with pytest.raises(RuntimeError, match="not finite"):
        trainer.train_minibatch({**task.data, task.x: np.full((64, 4), np.nan, np.float32)})
        trainer.summarize_training_progress()
    np.testing.assert_array_equal(task.weights(), before)
    assert np.isfinite(task.losses(trainer, 1)[0])


def test_a_free_size_may_change_between_minibatches():
    x = C.input_variable((1, C.FreeDimension, C.FreeDimension))
    kernel = C.parameter((2, 1, 3, 3), init=0.1)
    loss = C.reduce_sum(C.square(C.convolution(kernel, x, auto_padding=[False, True, True])))
    trainer = C.Trainer(None, loss, C.sgd([kernel], 0.01))
    for side in (4, 6, 4):
        images = np.ones((2, 1, side, side), np.float32)
        expected = kernel.value - 0.01 * loss.grad({x: images}, [kernel]) / 2
        trainer.train_minibatch(images)
        np.testing.assert_allclose(kernel.value, expected, atol=1e-5)


def test_a_normalization_may_be_spared_from_regularization():
    x = C.input_variable(2)
    layers = [C.layers.BatchNormalization(disable_regularization=is_spared) for is_spared in (False, True)]
    loss = 0 * C.reduce_sum(C.layers.Sequential(layers)(x))
    C.Trainer(None, loss, C.sgd(loss.parameters, 0.25, l2_regularization_weight=1)).train_minibatch(np.eye(2))
    assert [layer.scale.value.tolist() for layer in layers] == [[0.75, 0.75], [1, 1]]


def test_rmsprop_needs_no_bound():
    weight = C.parameter(2)
    learner = C.rmsprop([weight], 0.5, gamma=0.1, inc=3, dec=0.1, max=np.inf, min=1e-8)
    for _ in range(200):
        learner.update({weight: np.ones(2, np.float32)}, 1)
    np.testing.assert_allclose(weight.value, -100, rtol=1e-4)


def test_mistakes_are_named():
    task, other = Task(), Task()
    with pytest.raises(ValueError, match=r"no data for the input .y."):
        task.trainer().train_minibatch({task.x: task.data[task.x]})
    with pytest.raises(ValueError, match="no part of the model"):
        C.Trainer(task.z, task.criteria, C.sgd(other.z.parameters, 0.1))
    with pytest.raises(ValueError, match="two learners"):
        C.Trainer(task.z, task.criteria, [C.sgd(task.z.parameters, 0.1) for _ in range(2)])
    with pytest.raises(ValueError, match="momentum must be from 0 to 1"):
        C.momentum_sgd(task.z.parameters, 0.1, 1100)
    with pytest.raises(ValueError, match="a schedule is a number"):
        C.sgd(task.z.parameters, "0.1")
    with pytest.warns(RuntimeWarning, match="epoch_size has no effect"):
        C.sgd(task.z.parameters, 0.1, epoch_size=100)
    with pytest.raises(NotImplementedError, match="save_as_legacy_model"):
        C.debugging.save_as_legacy_model(task.z, "legacy")


def test_a_session_goes_on_after_ctrl_c(tmp_path):
    def run(path, writers=None):
        task = Task()
        data = tuple(task.data[each] for each in task.criteria[0].arguments)
        checkpoints = C.CheckpointConfig(path, 100)
        C.training_session(task.trainer(writers=writers), data, 10, None, None, 500, checkpoints).train()
        return task.weights()

    class Impatient(C.logging.ProgressWriter):
        def on_training_update_end(self):
            if self.total_training_updates() == 27:
                os.kill(os.getpid(), signal.SIGINT)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run(tmp_path / "cut", Impatient())
    finally:
        signal.signal(signal.SIGINT, handler)
    counter = C.logging.ProgressWriter()
    np.testing.assert_array_equal(run(tmp_path / "cut", counter), run(tmp_path / "whole"))
    assert 0 < counter.total_training_updates() < 40


def test_threads_train_side_by_side():
    tasks = [Task() for _ in range(3)]
    threads = [threading.Thread(target=task.losses, args=(task.trainer(), 200)) for task in tasks]
    for thread in threads[1:]:
        thread.start()
    threads[0].run()
    for thread in threads[1:]:
        while thread.is_alive():
            assert np.isfinite(tasks[1].weights()).all()
    for task in tasks[1:]:
        np.testing.assert_array_equal(task.weights(), tasks[0].weights())


def test_timing(tmp_path, capsys):
    task = Task()
    trainer = task.trainer()
    C.debugging.start_profiler(tmp_path)
    C.debugging.set_node_timing(True)
    task.losses(trainer, 2)
    C.debugging.enable_profiler()
    task.losses(trainer, 1)
    C.debugging.set_node_timing(False)
    task.losses(trainer, 3)
    C.debugging.stop_profiler()
    trainer.print_node_timing()
    assert "over 3 minibatches" in capsys.readouterr().out
    assert "over 4 minibatches" in (tmp_path / "summary.txt").read_text()
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert len(events) % 4 == 0
    assert any("update" in event["name"] for event in events)


def test_tensorboard(tmp_path):
    task = Task()
    writer = C.logging.TensorBoardProgressWriter(2, tmp_path, model=task.z)
    trainer = task.trainer(writers=writer)
    losses = task.losses(trainer, 4)
    trainer.summarize_training_progress()
    writer.write_image("seen", {task.x: np.zeros((1, 3, 2, 2))}, 0)
    writer.close()
    (path,) = tmp_path.iterdir()
    events = path.read_bytes()
    assert (events.count(b"minibatch/avg_loss"), events.count(b"\x89PNG"), events.count(b"Tanh") > 0) == (2, 1, True)
    # The tag is followed by the field's key, and then its float.
    summary = np.frombuffer(events.partition(b"summary/avg_loss")[2][1:5], np.float32)
    assert summary == pytest.approx(np.mean(losses))
    with pytest.raises(RuntimeError, match="closed"):
        writer.write_value("late", 1, 1)


def test_one_output_may_be_asked_for_without_a_list():
    model = C.layers.Dense(1, init=2)(C.input_variable(1))
    trainer = C.Trainer(model, C.square(model), C.sgd(model.parameters, 0.1))
    assert trainer.train_minibatch([[3]], outputs=model)[1][model].tolist() == [[6]]
