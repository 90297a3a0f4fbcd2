"""Turns a CNTK function into a case: a model, an input and the expected results. Runs under CNTK 2.7."""

import json
import os

import cntk as C
import numpy as np
import scipy.sparse


def ctf_text(feeds):
    """`feeds` maps each input to its sequences, each an array of frames."""
    lines = []
    for index in range(len(next(iter(feeds.values())))):
        for frame in range(max(len(sequences[index]) for sequences in feeds.values())):
            fields = [str(index)]
            for variable, sequences in feeds.items():
                if frame >= len(sequences[index]):
                    continue
                values = sequences[index][frame].ravel()
                words = (
                    [f"{i}:{float(values[i])!r}" for i in values.nonzero()[0]]
                    if variable.is_sparse
                    else map(repr, values.tolist())
                )
                fields.append(f"|{variable.name} " + " ".join(words))
            lines.append(" ".join(fields) + "\n")
    return "".join(lines)


def evaluate(function, feeds):
    """A sequence at a time, so that padding plays no part."""
    results = []
    for index in range(len(next(iter(feeds.values())))):
        arguments = {}
        for variable in function.arguments:
            frames = feeds[variable][index]
            frames = scipy.sparse.csr_matrix(frames) if variable.is_sparse else frames
            arguments[variable] = [frames] if len(variable.dynamic_axes) == 2 else frames
        result = function.eval(arguments)
        results.append(np.asarray(result[0] if function.output.dynamic_axes else result))
    return results


def record(folder, function, feeds, legacy=False, results=None):
    os.makedirs(folder, exist_ok=True)
    feeds = {variable: feeds[variable] for variable in function.arguments}
    results = evaluate(function, feeds) if results is None else results
    path = os.path.join(folder, "model.cntk")
    if legacy:
        C.debugging.save_as_legacy_model(function, path)
    else:
        function.save(path)
    with open(os.path.join(folder, "input.ctf"), "w") as file:
        file.write(ctf_text(feeds))
    with open(os.path.join(folder, "expected.jsonl"), "w") as file:
        for result in results:
            rounded = np.vectorize(lambda value: float(f"{value:.7g}"), otypes=[float])(result)
            file.write(json.dumps({"outputs": {function.name: rounded.tolist()}}) + "\n")
    return results
