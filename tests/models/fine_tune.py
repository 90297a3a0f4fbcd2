"""Trains the models that record_training.py has exported, and compares the losses with PyTorch's.

    PYTHONPATH=build/python python tests/models/fine_tune.py FOLDER [NAME...]

It uses a GPU if there is one. Each model is then saved, and ONNX Runtime must give our results for it.
"""

import sys
from pathlib import Path

import cntk as C
import numpy as np
import onnxruntime

TOLERANCE = 1e-4


def fine_tune(folder, name):
    recorded = np.load(folder / f"{name}.npz")
    model = C.load_model(folder / f"{name}.onnx")
    target = C.input_variable(C.FreeDimension, dynamic_axes=[])
    loss = C.reduce_mean(C.square(model - target))
    learner = C.sgd(model.parameters, float(recorded["rate"]), minibatch_size=C.learners.IGNORE)
    trainer = C.Trainer(model, loss, learner)
    losses = []
    for step in range(len(recorded["losses"])):
        inputs = {each: recorded[f"{step}/{each.name}"] for each in model.arguments}
        width = model.shape[-1] if model.shape[-1] > 0 else next(iter(inputs.values())).shape[-1]
        trainer.train_minibatch({**inputs, target: np.sin(np.arange(width))})
        losses.append(trainer.previous_minibatch_loss_average)
    drift = np.abs(losses - recorded["losses"]).max()

    model.save(folder / f"{name}.tuned.onnx", C.ModelFormat.ONNX)
    session = onnxruntime.InferenceSession(folder / f"{name}.tuned.onnx")
    gap = np.abs(session.run(None, {each.name: x for each, x in inputs.items()})[0] - model.eval(inputs)).max()
    print(f"{name}: loss {losses[0]:.4f} to {losses[-1]:.4f}; PyTorch within {drift:.1e}, ONNX Runtime {gap:.1e}")
    return drift < TOLERANCE and gap < TOLERANCE


if __name__ == "__main__":
    where = Path(sys.argv[1])
    passed = [fine_tune(where, each) for each in sys.argv[2:] or sorted(path.stem for path in where.glob("*.npz"))]
    sys.exit(not all(passed))
