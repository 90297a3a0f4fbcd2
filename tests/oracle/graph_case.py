"""What random_graphs.py records of a graph under CNTK 2.7, and its check under this package.

As a program it takes the build folder, reads folders of cases from standard input, and prints a line for each: what
differs, or nothing.
"""

import json
import os
import pickle
import subprocess
import sys

import cntk as C
import numpy as np
import scipy.sparse

CASE = "case.pickle"


def save(folder, case):
    with open(os.path.join(folder, CASE), "wb") as file:
        pickle.dump(case, file)


def first_sequences(function, feeds):
    arguments = {}
    for x in function.arguments:
        frames = scipy.sparse.csr_matrix(feeds[x.name][0]) if x.is_sparse else feeds[x.name][0]
        arguments[x] = [frames] if len(x.dynamic_axes) == 2 else frames
    return arguments


def weights_like(result):
    return np.cos(np.arange(result.size)).reshape(result.shape).astype(result.dtype)


def gradients(function, feeds, names):
    """Of a weighted sum of the first sequence's results, by each parameter's uid and each input's name."""
    wanted = [x for x in function.parameters + function.arguments if (x.name or x.uid) in names]
    state, outputs = function.forward(first_sequences(function, feeds), function.outputs, set(function.outputs))
    result = outputs[function.output]
    weights = [weights_like(result[0])] if isinstance(result, list) else weights_like(result)
    found = function.backward(state, {function.output: weights}, set(wanted))
    return {x.name or x.uid: np.ravel(found[x]) for x in wanted if not scipy.sparse.issparse(found[x])}


def difference(found, expected):
    scale = max(np.abs(each).max() for each in expected)
    for ours, theirs in zip(map(np.squeeze, found), map(np.squeeze, expected)):
        if ours.shape != theirs.shape:
            return f"shape {ours.shape}, not {theirs.shape}"
        if not np.allclose(ours, theirs, rtol=0, atol=2e-4 * scale + 1e-6):
            return f"off by {np.abs(ours - theirs).max():.3g} of {scale:.3g}"
    return None if len(found) == len(expected) else f"{len(found)} sequences, not {len(expected)}"


def run(*command):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, universal_newlines=True)
    if done.returncode != 0:
        raise RuntimeError(f"exit {done.returncode}: {done.stderr}")
    return done.stdout


def check_results(programs, folder, case):
    text = run(f"{programs}/cntk-eval", f"{folder}/model.cntk", "--input", f"{folder}/input.ctf", "--node", "y")
    return difference([json.loads(line)["outputs"]["y"] for line in text.splitlines()], case["results"])


def check_export(programs, folder, case):
    import onnxruntime  # CNTK's Python has none.

    run(f"{programs}/cntk-convert", f"{folder}/model.cntk", "-o", f"{folder}/y.onnx", "--to", "onnx", "--node", "y")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(f"{folder}/y.onnx", options)
    found = []
    for index in range(len(case["results"])):
        feeds = {}
        for port in session.get_inputs():
            frames = case["feeds"][port.name.removesuffix("_lengths")][index]
            is_timed = len(port.shape) > frames.ndim
            feeds[port.name] = np.array([len(frames)]) if port.name.endswith("_lengths") else frames[(None,) * is_timed]
        results = dict(zip((port.name for port in session.get_outputs()), session.run(None, feeds)))
        found.append(results["y"][:, : results["y_lengths"][0]] if "y_lengths" in results else results["y"])
    return difference(found, case["results"])


def check_gradients(programs, folder, case):
    expected = case.get("gradients", {})
    if not expected or not all(np.isfinite(each).all() for each in expected.values()):
        return None
    loaded = C.load_model(f"{folder}/trainable.cntk")
    inputs = {
        x: C.input_variable(x.shape, x.dtype, needs_gradient=True, dynamic_axes=x.dynamic_axes, name=x.name)
        for x in loaded.arguments
        if x.name in expected
    }
    found = gradients(loaded.clone("share", inputs), case["feeds"], expected)
    return difference([np.concatenate([found[key] for key in expected])], [np.concatenate(list(expected.values()))])


def main():
    for line in sys.stdin:
        with open(os.path.join(line.strip(), CASE), "rb") as file:
            case = pickle.load(file)
        faults = []
        for check in check_results, check_export, check_gradients:
            try:
                fault = check(os.path.join(sys.argv[1], "bin"), line.strip(), case)
            except Exception as error:
                fault = " ".join(str(error).split()) or repr(error)
            faults += [f"{check.__name__}: {fault}"] if fault else []
        print("; ".join(faults), flush=True)


if __name__ == "__main__":
    main()
