"""Every CNTK case gives its recorded numbers from each format."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from conftest import FIXTURES, SHARED, assert_close, convert, run, score

CASES = [
    case
    for case in [
        *sorted((FIXTURES / "cases").iterdir()),
        *sorted(SHARED.glob("cases/real/v*")),
        *sorted(SHARED.glob("cases/ops/*")),
    ]
    if (case / "expected.jsonl").exists()
]
NO_STANDARD_FORM = {"ctc": "CtcLoss", "edit-distance": "EditCounts", "lambda-rank": "MeanNdcg", "ndcg": "MeanNdcg"}
# Their results are for the whole call, or their samples differ in shape.
ONE_AT_A_TIME = {
    "weighted-logistic",
    "negative-samples",
    "free-image-size",
    "binary-cross-entropy",
    "batch-round-trip",
    "sequence-unpack",
}

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


def model_of(case):
    return min(case.glob("model.*"))


def expected_of(case):
    lines = [json.loads(line)["outputs"] for line in (case / "expected.jsonl").read_text().splitlines()]
    return {name: [np.array(line[name], float) for line in lines] for name in lines[0]}


def node_flags(case):
    return [word for name in expected_of(case) for word in ("--node", name)]


def check(case, found):
    for name, expected in expected_of(case).items():
        assert_close(found(name), expected, 2e-2 if "fp16" in case.name else 2e-4)


def check_with_cntk_eval(case, model):
    lines = score(model, case / "input.ctf", *node_flags(case))
    check(case, lambda name: [np.array(line["outputs"][name], float) for line in lines])


@each_case
def test_native(case, tmp_path):
    convert(model_of(case), "-o", tmp_path / "once")
    convert(tmp_path / "once", "-o", tmp_path / "twice")
    assert (tmp_path / "once").read_bytes() == (tmp_path / "twice").read_bytes()
    onnx.checker.check_model(tmp_path / "once", full_check=True)
    check_with_cntk_eval(case, tmp_path / "once")


@each_case
def test_plan(case, tmp_path):
    convert(model_of(case), "-o", tmp_path / "plan", "--to", "plan", *node_flags(case))
    check_with_cntk_eval(case, tmp_path / "plan")


@each_case
def test_cntk_v2(case, tmp_path):
    """tests/oracle/check_v2_files.py gives the same files to CNTK itself."""
    if case.name.startswith("onnx-"):
        assert (
            "an ONNX model can't be"
            in run("cntk-convert", model_of(case), "-o", tmp_path / "v2", "--to", "cntk").stderr
        )
        return
    convert(model_of(case), "-o", tmp_path / "v2", "--to", "cntk")
    check_with_cntk_eval(case, tmp_path / "v2")


def read_ctf(path, sizes):
    """For each sequence, the frames of each stream."""
    sequences = {}
    for line in path.read_text().splitlines():
        key, *fields = line.split("|")
        for name, *words in map(str.split, fields):
            frame = np.zeros(sizes.get(name, 0))
            if name in sizes and all(":" in word for word in words):
                for index, value in (word.split(":") for word in words):
                    frame[int(index)] += float(value)
            elif name in sizes:
                frame = np.array(words, float)
            sequences.setdefault(key, {}).setdefault(name, []).append(frame)
    return list(sequences.values())


def run_exported(session, inputs, outputs, sequences):
    """As one batch of unequal lengths. Returns each output, for each sequence."""
    declared = {port.name: port for port in session.get_inputs()}
    feeds, rows = {}, [1] * len(sequences)
    for port in inputs:
        name, shape = port["name"], [size or -1 for size in port["shape"]]
        parts = [np.array([frame.reshape(shape) for frame in sequence[name]], port["type"]) for sequence in sequences]
        if len(declared[name].shape) == len(shape) + 2:
            # Padding must play no part, whatever it holds.
            longest = max(map(len, parts))
            feeds[name] = np.stack(
                [np.concatenate([part, np.repeat(part[:1], longest - len(part), 0)]) for part in parts]
            )
            feeds[name + "_lengths"] = np.array(list(map(len, parts)))
        else:
            feeds[name] = np.concatenate(parts)
            rows = list(map(len, parts)) if "time" in port["dynamic_axes"] else rows
    names = [port.name for port in session.get_outputs()]
    found = dict(zip(names, session.run(None, {name: feeds[name] for name in declared}), strict=True))

    def per_sequence(port):
        values = found[port["name"]]
        assert values.dtype == port["type"]
        if (lengths := found.get(port["name"] + "_lengths")) is not None:
            return [frames[:length] for frames, length in zip(values, lengths, strict=True)]
        if "time" in port["dynamic_axes"]:
            return np.split(values, np.cumsum(rows)[:-1])
        return list(values) if port["dynamic_axes"] else [values] * len(sequences)

    return {port["name"]: per_sequence(port) for port in outputs}


@each_case
def test_standard_onnx_in_onnx_runtime(case, tmp_path):
    flags = model_of(case), "-o", tmp_path / "model.onnx", "--to", "onnx", *node_flags(case)
    if case.name in NO_STANDARD_FORM:
        assert NO_STANDARD_FORM[case.name] in run("cntk-convert", *flags).stderr
        assert not any(tmp_path.iterdir())
        return
    convert(*flags, "--verify", case / "input.ctf")
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    assert [opset.domain for opset in onnx.load(tmp_path / "model.onnx").opset_import] == [""]

    info = json.loads(convert(model_of(case), "--info", "--json", *node_flags(case)).stdout)
    sequences = read_ctf(
        case / "input.ctf",
        {port["name"]: int(np.prod([size or 1 for size in port["shape"]])) for port in info["inputs"]},
    )
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    batches = [[sequence] for sequence in sequences] if case.name in ONE_AT_A_TIME else [sequences]
    found = [run_exported(session, info["inputs"], info["outputs"], batch) for batch in batches]
    check(case, lambda name: [part for batch in found for part in batch[name]])
