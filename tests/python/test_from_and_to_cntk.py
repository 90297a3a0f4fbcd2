"""Going on from what CNTK 2.7 saved, and handing models back to it."""

import json
import shutil

import cntk as C
import numpy as np
import pytest
from conftest import FIXTURES, convert, run
from oracle import python_models
from oracle.record_checkpoints import TRAINERS, losses, trainer_of

SAVED = FIXTURES / "checkpoints"
LOSSES = json.loads((SAVED / "losses.json").read_text())


def format_of(path):
    return json.loads(convert(path, "--info", "--json").stdout)["format"]


@pytest.mark.parametrize("name", TRAINERS)
def test_a_trainer_goes_on_from_cntks_checkpoint(name):
    trainer, data = trainer_of(name)
    assert trainer.restore_from_checkpoint(SAVED / name) == {"epoch": 3, "best": {"loss": 0.5, "names": ["a", "b"]}}
    assert trainer.total_number_of_samples_seen == 12
    np.testing.assert_allclose(losses(trainer, data), LOSSES[name], rtol=1e-4)


@pytest.mark.parametrize("name", ["momentum", "adam", "nesterov", "sgd"])
def test_restore_takes_cntks_weights(name):
    trainer, data = trainer_of(name)
    trainer.model.restore(SAVED / name)
    loaded = C.combine(C.load_model(str(SAVED / name)).outputs[0])
    rows = data[trainer.model.arguments[0]]
    np.testing.assert_allclose(trainer.model.eval(rows), loaded.eval(rows), rtol=1e-5, atol=1e-6)


def test_another_model_or_learner_is_refused_and_changes_nothing():
    trainer, _ = trainer_of("adamax")
    other = C.layers.Sequential([C.sequence.last, C.layers.Dense(2, C.sigmoid), C.layers.Dense(2)])(
        C.sequence.input_variable(2)
    )
    parameters = [*trainer.model.parameters, *other.parameters]
    before = [parameter.value for parameter in parameters]
    with pytest.raises(ValueError, match="another kind of learner"):
        trainer.restore_from_checkpoint(SAVED / "adadelta")
    with pytest.raises(ValueError, match="gives other results"):
        other.restore(SAVED / "adamax")
    for parameter, value in zip(parameters, before, strict=True):
        np.testing.assert_array_equal(parameter.value, value)


def test_a_source_goes_on_from_cntks_count_of_samples(tmp_path):
    (tmp_path / "data.ctf").write_text("".join(f"|n {number}\n" for number in range(10)))
    streams = C.io.StreamDefs(n=C.io.StreamDef("n", 1))
    source = C.io.MinibatchSource(C.io.CTFDeserializer(tmp_path / "data.ctf", streams), randomize=False)
    source.restore_from_checkpoint({"minibatchSourcePosition": 23})
    assert source.next_minibatch(2)[source["n"]].asarray().ravel().tolist() == [3, 4]


@pytest.mark.parametrize("name", python_models.MODELS)
def test_a_v2_file_keeps_the_model(name, tmp_path):
    model, random = python_models.MODELS[name](), np.random.default_rng(0)
    for parameter in model.parameters:
        parameter.value = np.float32(random.normal(size=parameter.shape))
    rows = [np.float32(random.normal(size=(2, 4)[: len(each.dynamic_axes)] + each.shape)) for each in model.arguments]
    model.save(tmp_path / "v2")
    assert format_of(tmp_path / "v2") == "CNTK V2"
    model.save(tmp_path / "native", C.ModelFormat.NATIVE)
    seen = []
    for file in ("v2", "native"):
        loaded = C.load_model(str(tmp_path / file))
        results = loaded.eval(dict(zip(loaded.arguments, rows, strict=True)))
        seen.append([loaded.op_name, [(each.name, each.value) for each in loaded.parameters], results])
        python_models.MODELS[name]().restore(tmp_path / file)
    np.testing.assert_equal(*seen)


def test_what_v2_cannot_hold_is_named(tmp_path):
    source = shutil.copy(FIXTURES / "user-function.cntk", tmp_path)
    done = run("cntk-convert", source, "-o", tmp_path / "m", "--to", "cntk")
    assert done.returncode == 1 and "can't hold these nodes" in done.stderr and "user-defined function" in done.stderr
    with pytest.raises(ValueError, match="can't hold these nodes"):
        C.load_model(source).save(tmp_path / "m", C.ModelFormat.CNTKv2)
    assert not (tmp_path / "m").exists()
    with pytest.warns(UserWarning, match="saved in the native format"):
        C.load_model(source).save(tmp_path / "m")
    assert format_of(tmp_path / "m") == "native"


def test_weights_are_named_by_their_layers(tmp_path):
    layers = [C.layers.Dense(3, name="hidden"), C.layers.Dense(4), C.layers.Embedding(5), C.layers.Dense(6)]
    C.layers.Sequential(layers)(C.input_variable(2)).save(tmp_path / "m")
    convert(tmp_path / "m", "--weights", tmp_path / "w.npz")
    assert {name: array.shape for name, array in np.load(tmp_path / "w.npz").items()} == {
        "hidden.W": (2, 3),
        "hidden.b": (3,),
        "Dense2.W": (3, 4),
        "Dense2.b": (4,),
        "E": (4, 5),
        "Dense3.W": (5, 6),
        "Dense3.b": (6,),
    }
