"""Trains small models for a few steps, saves checkpoints, and records what the next steps give.

Under CNTK 2.7 it writes tests/fixtures/checkpoints. The tests build the same trainers with our package, and go on from
those files.
"""

import json
import os

import cntk as C
import numpy as np

FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "..", "fixtures", "checkpoints")
STEPS = 3
L = C.layers


def stabilised():
    with L.default_options(enable_self_stabilization=True):
        return L.Sequential([L.Stabilizer(), L.Fold(L.LSTM(2, cell_shape=3, use_peepholes=True)), L.Dense(2)])


def both_ways():
    directions = (L.Recurrence(L.GRU(2)), L.Recurrence(L.GRU(2), go_backwards=True))
    return L.Sequential([directions, C.splice, C.sequence.last, L.Dense(2)])


def normalised():
    return L.Sequential([C.sequence.last, L.Dense(2), L.BatchNormalization(), L.Dense(2), L.LayerNormalization()])


def plain():
    return L.Sequential([C.sequence.last, L.Dense(2, C.tanh), L.Dense(2)])


def stacked():
    return L.Sequential([L.Recurrence(L.RNNStep(2)), L.Fold(L.RNNStep(2))])


def rate():
    return C.learning_parameter_schedule([0.1, 0.05, 0.02], epoch_size=8)


def momentum():
    return C.momentum_schedule(0.8)


TRAINERS = {
    "momentum": (stabilised, lambda weights: C.momentum_sgd(weights, rate(), momentum())),
    "adam": (both_ways, lambda weights: C.adam(weights, rate(), momentum())),
    "nesterov": (stacked, lambda weights: C.nesterov(weights, rate(), momentum())),
    "sgd": (normalised, lambda weights: C.sgd(weights, rate())),
    "adamax": (plain, lambda weights: C.adam(weights, rate(), momentum(), adamax=True)),
    "adagrad": (plain, lambda weights: C.adagrad(weights, rate())),
    "adadelta": (plain, lambda weights: C.adadelta(weights, rate(), epsilon=0.01)),
    "fsadagrad": (plain, lambda weights: C.fsadagrad(weights, rate(), momentum(), variance_momentum=momentum())),
    "rmsprop": (plain, lambda weights: C.rmsprop(weights, rate(), 0.9, 1.2, 0.7, 10, 0.1)),
}


def trainer_of(name):
    """Returns it with a minibatch."""
    make_model, make_learner = TRAINERS[name]
    x, y = C.sequence.input_variable(2), C.input_variable(2)
    model = make_model()(x)
    numbers = np.sin(np.arange(32, dtype=np.float32) * 1.7)
    data = {x: list(numbers[:24].reshape(4, 3, 2)), y: numbers[24:].reshape(4, 2)}
    return C.Trainer(model, (C.squared_error(model, y), None), [make_learner(model.parameters)]), data


def losses(trainer, data):
    return [trainer.train_minibatch(data) and trainer.previous_minibatch_loss_average for _ in range(STEPS)]


if __name__ == "__main__":
    os.makedirs(FOLDER, exist_ok=True)
    records = {}
    for each in TRAINERS:
        made = trainer_of(each)
        losses(*made)
        made[0].save_checkpoint(os.path.join(FOLDER, each), {"epoch": 3, "best": {"loss": 0.5, "names": ["a", "b"]}})
        records[each] = losses(*made)
    with open(os.path.join(FOLDER, "losses.json"), "w") as file:
        json.dump(records, file, sort_keys=True)
