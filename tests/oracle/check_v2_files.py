"""Checks in CNTK 2.7 what `cntk-convert --to cntk` writes. Run it with CNTK's own Python:

    check_v2_files.py build/bin/cntk-convert tests/fixtures/cases/*

A case has model.*, input.ctf and expected.jsonl. One whose source CNTK can't score either is only listed.
"""

import glob
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile

import cntk as C
import numpy as np
import scipy.sparse


def sequences_in(path):
    """For each, the fields of each stream's frames."""
    sequences = {}
    with open(path) as file:
        for number, line in enumerate(file):
            key, *streams = line.split("|")
            for name, *fields in map(str.split, streams):
                sequences.setdefault(key.strip() or number, {}).setdefault(name, []).append(fields)
    return list(sequences.values())


def data_for(argument, sequence):
    frames = sequence.get(argument.name) or sequence[argument.uid]
    if any(":" in field for fields in frames for field in fields):
        rows = np.zeros((len(frames), np.prod(argument.shape)), argument.dtype)
        for row, fields in zip(rows, frames):
            for index, value in (field.split(":") for field in fields):
                row[int(index)] = float(value)
    else:
        rows = np.array(frames, float).astype(argument.dtype)
    rows = scipy.sparse.csr_matrix(rows) if argument.is_sparse else rows.reshape(len(frames), *argument.shape)
    return [rows[0], rows, [rows]][len(argument.dynamic_axes)]


def output_called(model, name):
    functions = C.logging.graph.depth_first_search(model, lambda each: isinstance(each, C.Function))
    outputs = [*model.outputs, *(output for function in functions for output in function.outputs)]
    return next(each for each in outputs if name in (each.name, each.uid) or each.uid == name + "_Output_0")


def check(path, case):
    with open(os.path.join(case, "expected.jsonl")) as file:
        expected = [json.loads(line)["outputs"] for line in file]
    model = C.load_model(path)
    for name in expected[0]:
        function = C.combine([output_called(model, name)])
        for sequence, outputs in zip(sequences_in(os.path.join(case, "input.ctf"))[:4], expected):
            found = function.eval({argument: data_for(argument, sequence) for argument in function.arguments})
            found = [each.toarray() if scipy.sparse.issparse(each) else each for each in np.atleast_1d(found)]
            wanted = np.array(outputs[name], float).ravel()
            scale = np.abs(np.append(wanted[np.isfinite(wanted)], 1e-3)).max()
            np.testing.assert_allclose(np.ravel(found), wanted, rtol=0, atol=2e-4 * scale)


def passes(path, case, log):
    """CNTK aborts on much, so each check has a process of its own."""

    def quietly():
        os.dup2(log.fileno(), sys.stderr.fileno())
        check(path, case)

    child = multiprocessing.Process(target=quietly)
    child.start()
    child.join()
    return child.exitcode == 0


def main(converter, *cases):
    counts = {"right": 0, "wrong": 0, "beyond CNTK": 0}
    for case in cases:
        source = min(glob.glob(os.path.join(case, "model.*")))
        with tempfile.NamedTemporaryFile() as result, tempfile.TemporaryFile("w+") as log:
            command = [converter, source, "-o", result.name, "--to", "cntk"]
            is_right = subprocess.call(command, stdout=log, stderr=log) == 0 and passes(result.name, case, log)
            log.seek(0)
            reason = " ".join(log.read().split("[CALL STACK]")[0].splitlines()[-3:])[-300:]
            verdict = "right" if is_right else "wrong" if passes(source, case, log) else "beyond CNTK"
        counts[verdict] += 1
        if not is_right:
            print(os.path.basename(case), "is", verdict + ":", reason, flush=True)
    print(counts)
    return counts["wrong"] > 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
