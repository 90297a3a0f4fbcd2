"""The same scripts and files give what they gave under CNTK 2.7."""

import json

import cntk as C
import numpy as np
import pytest
from conftest import FIXTURES, SHARED, assert_close
from oracle import python_models

RECORDED = np.load(FIXTURES / "python-models.npz")
CASES = sorted(
    case.parent
    for folder in (FIXTURES / "cases", SHARED / "cases/real", SHARED / "cases/ops")
    for case in folder.glob("*/expected.jsonl")
)


@pytest.mark.parametrize("name", python_models.MODELS)
def test_parameters_outputs_and_gradients(name):
    seen = python_models.observe(name)
    assert seen.pop("parameters") == RECORDED[f"{name}.parameters"]
    for key, found in seen.items():
        np.testing.assert_allclose(found, RECORDED[f"{name}.{key}"], rtol=1e-4, atol=1e-4, strict=True, err_msg=key)


def read_sequences(path, arguments):
    """For each sequence of a CTF file, the frames of each argument."""
    sequences = {}
    for number, line in enumerate(path.read_text().splitlines()):
        identity, *fields = line.split("|")
        frames = sequences.setdefault(identity.strip() or number, {})
        for name, *words in map(str.split, fields):
            for argument in [each for each in arguments if name in (each.name, each.uid)]:
                if words and ":" not in words[0]:
                    sample = np.array(words, float)
                else:
                    sample = np.zeros(np.prod(argument.shape))
                    for index, value in (word.split(":") for word in words):
                        sample[int(index)] = value
                frames.setdefault(argument, []).append(sample.reshape([max(size, -1) for size in argument.shape]))
    return [{argument: [np.array(each)] for argument, each in frames.items()} for frames in sequences.values()]


def output_called(model, name):
    nodes = C.logging.graph.get_node_outputs(model, -1)
    return next(each for each in nodes if name in (each.name, each.uid))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_loaded_model_and_its_clone_saved_again(case, tmp_path):
    expected = [json.loads(line)["outputs"] for line in (case / "expected.jsonl").read_text().splitlines()]
    loaded = C.load_model(min(case.glob("model.*")))
    loaded.replace_placeholders(
        {each: C.sequence.input_variable(each.shape, name=each.name or each.uid) for each in loaded.placeholders}
    )
    for name in expected[0]:
        model = C.combine(output_called(loaded, name))
        original = model.arguments
        model.clone("clone").save(tmp_path / "again.model")
        again = C.load_model(tmp_path / "again.model")
        sequences = read_sequences(case / "input.ctf", original)
        for function in (model, again):
            places = dict(zip(original, function.arguments, strict=True))
            found = [function.eval({places[key]: value for key, value in data.items()}) for data in sequences]
            found = [each.toarray() if hasattr(each, "toarray") else np.array(each) for each in found]
            assert_close(
                found, [np.array(line[name], float) for line in expected], 2e-2 if "fp16" in case.name else 2e-4
            )
