"""Records what training scripts see under CNTK 2.7: record_python_training.py FILE. Run it with CNTK's Python.

The tests run these same functions on our package.
"""

import contextlib
import io
import json
import os
import re
import sys
import tempfile

import cntk as C
import numpy as np
from record_learners import CLASSES, SIZE, STEPS, network, rounded, samples


class SignLearner(C.UserLearner):
    def update(self, gradient_values, training_sample_count, sweep_end):
        for parameter, gradient in gradient_values.items():
            parameter.value = parameter.value - np.float32(self.learning_rate()) * np.sign(gradient.to_ndarray())
        return True


def heavy_ball(parameters, gradients):
    updates = []
    for parameter, gradient in zip(parameters, gradients):
        velocity = C.constant(0, shape=parameter.shape)
        updates.append(C.assign(parameter, parameter - 0.02 * C.assign(velocity, 0.5 * velocity + gradient)))
    return C.combine(updates)


def by_name(parameters, *names):
    return [parameter for parameter in parameters if parameter.name in names]


LEARNERS = {
    "plain numbers": lambda p: C.momentum_sgd(p, 0.3, 0.8),
    "lists": lambda p: C.nesterov(p, [0.4, (2, 0.2), 0.1], [0.5, 0.9], minibatch_size=16, epoch_size=3 * SIZE),
    "for each sweep": lambda p: C.adagrad(p, [0.3, 0.1, 0.02]),
    "the learner's size": lambda p: C.adam(p, C.learning_parameter_schedule(0.1), 0.9, minibatch_size=32),
    "older units": lambda p: C.fsadagrad(p, C.learning_rate_schedule(0.3, C.UnitType.minibatch), 0.9),
    "older mean": lambda p: C.adadelta(p, use_mean_gradient=True, epsilon=1e-3),
    "mean, clipped and regularised": lambda p: C.sgd(
        p, C.learning_parameter_schedule(0.4, 4), 0.01, 0.02, 0, 0.1, minibatch_size=C.learners.IGNORE
    ),
    "rate of 0": lambda p: C.momentum_sgd(p, [0.3, 0], 0.9, epoch_size=5 * SIZE),
    "two learners": lambda p: [
        C.sgd(by_name(p, "first"), 0.3),
        C.rmsprop(by_name(p, "bias"), 0.1, 0.9, 1.2, 0.7, 5, 0.1),
    ],
    "universal": lambda p: C.universal(heavy_ball, p),
    "user's": lambda p: SignLearner(p, C.learning_parameter_schedule(0.01)),
}


def minibatches(loss):
    data = samples(False)
    for step in range(STEPS):
        yield {variable: data[variable.name][step * SIZE : (step + 1) * SIZE] for variable in loss.arguments}


def losses_with(name):
    loss = network(False)
    trainer = C.Trainer(None, loss, LEARNERS[name](loss.parameters))
    losses = []
    for step, minibatch in enumerate(minibatches(loss)):
        trainer.train_minibatch(minibatch, is_sweep_end=step % 7 == 6)
        losses.append(trainer.previous_minibatch_loss_average)
    return rounded(losses)


def criterion():
    loss = network(False)
    scores = next(each for each in loss.root_function.inputs if each.is_output)
    x, y = sorted(loss.arguments, key=lambda each: each.name)
    return C.combine([loss, C.classification_error(scores, y)]), x, y


def printed(**options):
    """The text of a ProgressPrinter, without its times."""
    both, _, _ = criterion()
    with contextlib.redirect_stdout(io.StringIO()) as text:
        learner = C.momentum_sgd(both.parameters, [0.3, 0.1], C.momentum_schedule(0.5, minibatch_size=4), epoch_size=80)
        trainer = C.Trainer(None, both, learner, C.logging.ProgressPrinter(**options))
        for step, minibatch in enumerate(minibatches(both)):
            trainer.train_minibatch(minibatch)
            trainer.test_minibatch(minibatch)
            if step % 10 == 9:
                trainer.summarize_training_progress()
                trainer.summarize_test_progress()
    return [re.sub(r" [\d.]+s \(.*/s\)", "", line).rstrip() for line in text.getvalue().splitlines()]


def session():
    """Function.train() on arrays, with a growing minibatch, validation that cuts the rate, and a test."""
    both, _, _ = criterion()
    data = tuple(samples(False)[variable.name] for variable in both.arguments)
    learner = C.momentum_sgd(both.parameters, C.learning_parameter_schedule_per_sample(0.05), 0.9)
    seen = []

    def halve_the_rate(*figures):
        seen.extend(figures)
        learner.reset_learning_rate(C.learning_parameter_schedule_per_sample(learner.learning_rate() / 2))
        return figures[0] < 2

    held_out = tuple(part[130:] for part in data)
    progress = both.train(
        tuple(part[:130] for part in data),
        C.minibatch_size_schedule([7, 16], 130),
        parameter_learners=[learner],
        max_epochs=6,
        callbacks=[
            C.CrossValidationConfig(held_out, 200, 8, halve_the_rate, criterion=both),
            C.TestConfig(held_out, criterion=both),
        ],
    )
    for record in [*progress.updates, *progress.epoch_summaries]:
        seen.extend([record.loss, record.metric, record.samples])
    return rounded([*seen, progress.test_summary.metric, both.test(held_out, 4).metric])


def recurrent():
    """An LSTM on sparse sequences, from a file that is read several times."""
    random = np.random.RandomState(4)
    x, y = (C.sequence.input_variable(CLASSES, is_sparse=True) for _ in range(2))
    scores = C.layers.Dense(CLASSES)(C.layers.Recurrence(C.layers.LSTM(4))(C.layers.Embedding(5)(x)))
    for parameter in sorted(scores.parameters, key=lambda each: each.shape):
        parameter.value = random.randn(*parameter.shape).astype(np.float32) / 2
    trainer = C.Trainer(scores, C.cross_entropy_with_softmax(scores, y), C.sgd(scores.parameters, [0.5, 0.2]))
    seen = []
    with tempfile.TemporaryDirectory() as folder:
        with open(os.path.join(folder, "words.ctf"), "w") as file:
            for sequence in range(12):
                words = random.randint(CLASSES, size=random.randint(2, 8))
                file.writelines(f"{sequence} |x {words[i]}:1 |y {words[i - 1]}:1\n" for i in range(1, len(words)))
        streams = C.io.StreamDefs(**{name: C.io.StreamDef(name, CLASSES, True) for name in "xy"})
        source = C.io.MinibatchSource(C.io.CTFDeserializer(file.name, streams), randomize=False, max_sweeps=3)
        while trainer.train_minibatch(source.next_minibatch(11, {x: source["x"], y: source["y"]})):
            seen.extend([trainer.previous_minibatch_loss_average, trainer.previous_minibatch_sample_count])
    return rounded(seen)


SCRIPTS = {name: lambda name=name: losses_with(name) for name in LEARNERS}
SCRIPTS.update(session=session, recurrent=recurrent)
PRINTERS = {
    "lines": {"freq": 4, "first": 2, "tag": "Fit", "num_epochs": 2, "test_freq": 5},
    "table": {"freq": 0, "test_freq": 0, "metric_is_pct": False},
}

if __name__ == "__main__":
    records = {name: script() for name, script in SCRIPTS.items()}
    records.update({name: printed(**options) for name, options in PRINTERS.items()})
    with open(sys.argv[1], "w") as recorded:
        recorded.writelines(json.dumps([name, record]) + "\n" for name, record in records.items())
