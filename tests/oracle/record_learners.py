"""Records 20 steps of each of CNTK 2.7's learners: record_learners.py FOLDER. Run it with CNTK's Python.

Each case pairs the keys of an SGD section with the learner that they stand for.
"""

import json
import os
import sys

import cntk as C
import numpy as np
import scipy.sparse
from recording import ctf_text

STEPS, SIZE, WIDTH, CLASSES = 20, 8, 12, 3
# On a CPU, CNTK has no sparse form of these, except a Nesterov that leaves the rate out of its velocity. So it gets
# their one-hot samples as dense rows.
DENSE_ONLY = ("nesterov", "fsadagrad", "rmsprop", "adam", "regularised")


def per_sample(first):
    """Halved after ten steps, which shows whether a learner keeps the rate inside its state."""
    return C.learning_parameter_schedule_per_sample([first, first / 2], epoch_size=10 * SIZE)


def for_minibatch(momentum):
    return C.momentum_schedule(momentum, minibatch_size=SIZE)


def rates(first):
    return f"learningRatesPerSample={first}*10:{first / 2}; "


def cases():
    plain = rates(0.05) + "momentumPerMB=0; "
    timed = C.momentum_as_time_constant_schedule
    rms = {"gamma": 0.99, "inc": 1.2, "dec": 0.75, "max": 10, "min": 0.1}
    adam = {"momentum": for_minibatch(0.9), "variance_momentum": for_minibatch(0.999)}
    return {
        "sgd": (plain, lambda p: C.sgd(p, per_sample(0.05))),
        "rate-per-minibatch": (
            "learningRatesPerMB=0.3; momentumPerMB=0",
            lambda p: C.sgd(p, C.learning_parameter_schedule(0.3, minibatch_size=SIZE)),
        ),
        "momentum": (rates(0.1), lambda p: C.momentum_sgd(p, per_sample(0.1), for_minibatch(0.9))),
        "time-constant": (
            rates(0.1) + "momentumAsTimeConstant=30",
            lambda p: C.momentum_sgd(p, per_sample(0.1), timed(30)),
        ),
        "no-unit-gain": (
            rates(0.02) + "momentumPerSample=0.95; unitGain=false",
            lambda p: C.momentum_sgd(p, per_sample(0.02), C.momentum_schedule(0.95, minibatch_size=1), False),
        ),
        "nesterov": (rates(0.1) + "useNAG=true", lambda p: C.nesterov(p, per_sample(0.1), for_minibatch(0.9))),
        "adagrad": (rates(0.05) + "gradUpdateType=adaGrad", lambda p: C.adagrad(p, per_sample(0.05))),
        "adagrad-unnormalised": (
            rates(0.1) + "gradUpdateType=adaGrad; normWithAveMultiplier=false",
            lambda p: C.adagrad(p, per_sample(0.1), need_ave_multiplier=False),
        ),
        "fsadagrad": (
            rates(0.05) + "gradUpdateType=fsAdaGrad",
            lambda p: C.fsadagrad(p, per_sample(0.05), for_minibatch(0.9)),
        ),
        "fsadagrad-short-memory": (
            rates(0.02) + "gradUpdateType=fsAdaGrad; momentumPerMB=0; varianceTimeConstant=40",
            lambda p: C.fsadagrad(p, per_sample(0.02), for_minibatch(0), variance_momentum=timed(40)),
        ),
        "rmsprop": (rates(0.05) + "gradUpdateType=rmsProp", lambda p: C.rmsprop(p, per_sample(0.05), **rms)),
        "rmsprop-unnormalised": (
            rates(0.1) + "gradUpdateType=rmsProp; normWithAveMultiplier=false; rms_gamma=0.9; rms_wgt_max=0.2",
            lambda p: C.rmsprop(p, per_sample(0.1), **dict(rms, gamma=0.9, max=0.2), need_ave_multiplier=False),
        ),
        "adam": (rates(0.05) + "gradUpdateType=adam", lambda p: C.adam(p, per_sample(0.05), **adam)),
        "adamax": (rates(0.05) + "gradUpdateType=adamax", lambda p: C.adam(p, per_sample(0.05), adamax=True, **adam)),
        "adam-mean-gradient": (
            "learningRatesPerMB=0.05; gradUpdateType=adam; useMeanGradient=true; adam_epsilon=0.01; L2RegWeight=0.02",
            lambda p: C.adam(
                p,
                C.learning_parameter_schedule(0.05),
                C.momentum_schedule(0.9),
                variance_momentum=C.momentum_schedule(0.999),
                epsilon=0.01,
                l2_regularization_weight=0.02,
                minibatch_size=C.learners.IGNORE,
            ),
        ),
        "adadelta": (
            rates(1) + "gradUpdateType=adaDelta; adaDelta_rho=0.9; adaDelta_epsilon=1e-3",
            lambda p: C.adadelta(p, per_sample(1), rho=0.9, epsilon=1e-3),
        ),
        "clipped-elements": (
            plain + "clippingThresholdPerSample=0.05",
            lambda p: C.sgd(p, per_sample(0.05), gradient_clipping_threshold_per_sample=0.05),
        ),
        "clipped-norm": (
            plain + "clippingThresholdPerSample=0.2; gradientClippingWithTruncation=false",
            lambda p: C.sgd(
                p, per_sample(0.05), gradient_clipping_threshold_per_sample=0.2, gradient_clipping_with_truncation=False
            ),
        ),
        "regularised": (
            rates(0.1) + "L1RegWeight=0.01; L2RegWeight=0.02",
            lambda p: C.momentum_sgd(
                p, per_sample(0.1), for_minibatch(0.9), l1_regularization_weight=0.01, l2_regularization_weight=0.02
            ),
        ),
    }


def network(is_sparse):
    random = np.random.RandomState(2)

    def weights(name, *shape):
        return C.parameter(init=np.round(random.randn(*shape) * 0.5, 2).astype(np.float32), name=name)

    x = C.input_variable(WIDTH, is_sparse=is_sparse, name="x")
    hidden = C.tanh(C.times(x, weights("first", WIDTH, 4)) + weights("bias", 4))
    z = C.times(hidden, weights("second", 4, CLASSES))
    return C.cross_entropy_with_softmax(z, C.input_variable(CLASSES, name="y"), name="ce")


def samples(is_sparse):
    random = np.random.RandomState(3)
    count = STEPS * SIZE
    x = np.eye(WIDTH)[random.randint(WIDTH, size=count)] if is_sparse else np.round(random.randn(count, WIDTH) * 8) / 8
    y = np.eye(CLASSES)[(x @ random.randn(WIDTH, CLASSES)).argmax(axis=1)]
    return {"x": x.astype(np.float32), "y": y.astype(np.float32)}


def rounded(values):
    return [float(f"{value:.7g}") for value in np.ravel(values)]


def trajectory(data, is_fed_sparse, make_learner):
    loss = network(is_fed_sparse)
    trainer = C.Trainer(None, loss, [make_learner(loss.parameters)])
    losses = []
    for step in range(STEPS):
        feeds = {variable: data[variable.name][step * SIZE : (step + 1) * SIZE] for variable in loss.arguments}
        trainer.train_minibatch(
            {v: scipy.sparse.csr_matrix(rows) if v.is_sparse else rows for v, rows in feeds.items()}
        )
        losses.append(trainer.previous_minibatch_loss_average)
    return {"losses": rounded(losses), "weights": {p.name: rounded(p.value) for p in loss.parameters}}


def main():
    folder = sys.argv[1]
    os.makedirs(folder, exist_ok=True)
    with open(os.path.join(folder, "trajectories.jsonl"), "w") as trajectories:
        for form, is_sparse in (("dense", False), ("sparse", True)):
            loss, data = network(is_sparse), samples(is_sparse)
            loss.save(os.path.join(folder, form + ".cntk"))
            with open(os.path.join(folder, form + ".ctf"), "w") as file:
                file.write(ctf_text({variable: data[variable.name][:, None] for variable in loss.arguments}))
            for name, (keys, make_learner) in cases().items():
                record = trajectory(data, is_sparse and not name.startswith(DENSE_ONLY), make_learner)
                trajectories.write(json.dumps(dict(name=name, form=form, keys=keys, **record)) + "\n")


if __name__ == "__main__":
    main()
