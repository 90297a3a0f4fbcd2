"""cntk-train goes on from the checkpoints of CNTK's program, and what it trains can be handed back."""

import json

import numpy as np
import pytest
from conftest import convert, run
from training_runs import Project, sgd, warnings
from v1_files import pack, text

ONE_STEP = sgd("maxEpochs=2; epochSize=10; momentumPerMB=0.5; learningRatesPerSample=1e-9")


def v1_checkpoint(velocities):
    """As CNTK's SGD::SaveCheckPointInfo lays it out."""
    parts = [text("BVersion"), pack("q", 2), text("EVersion"), text("BCKP"), text("BLearnRate")]
    parts += [pack("qdd", 10, 0.05, 1.0), text("ELearnRate"), text("BMinibatchSize"), pack("q", 10)]
    parts += [text("EMinibatchSize"), text("BGradient")]
    for values in velocities:
        parts += [b"d", text("BMAT"), pack("q", 4), text("unnamed"), pack("iqq", 0, values.size, 1)]
        parts += [values.astype(np.float32).tobytes(), text("EMAT")]
    return b"".join([*parts, text("EGradient"), text("ECKP")])


@pytest.mark.parametrize("fits", [True, False])
def test_momentum_goes_on_from_cntks_checkpoint(fits, tmp_path):
    project = Project(tmp_path)
    project.log(sgd("maxEpochs=1"), "modelPath=first")
    (project / "models").mkdir()
    (project / "first").rename(project / "models/m.1")
    before = dict(sorted(project.weights("models/m.1").items()))
    random = np.random.default_rng(0)
    velocities = {name: random.normal(size=array.shape) for name, array in before.items()}
    (project / "models/m.1.ckp").write_bytes(v1_checkpoint(list(velocities.values())[0 if fits else 1 :]))
    assert bool(warnings(project.log(ONE_STEP))) != fits
    for name, after in project.weights().items():
        np.testing.assert_allclose(before[name] - after, 0.5 * velocities[name] * fits, atol=1e-5)


# V1 has these, and V2 has not, or wants their shapes in another way.
NETWORKS = {
    "matrix": "x = Input {2:3}; z = Times (ParameterTensor {4:6}, x)",
    "lookup": "x = Input {6}; z = new ComputationNode { operation='LookupTable'; inputs=ParameterTensor {2:3} : x }",
    "diagonal": "x = Input {3}; z = DiagTimes (ParameterTensor {3:1}, KhatriRaoProduct (RowSlice (0, 1, x), x))",
    "rows": "x = Input {3}; z = SumColumnElements (RowRepeat (x, 2) .* ParameterTensor {6})",
    "normalised": "x = Input {3}; m = ParameterTensor {3}; s = Exp (m); "
    "z = PerDimMeanVarDeNormalization (Tanh (PerDimMeanVarNormalization (x, m, s)), m, s)",
    "images": "x = Input {5:4:2}; z = MaxPoolingLayer {(2:2)} (BatchNormalizationLayer {spatialRank = 2} "
    "(ConvolutionalLayer {3, (3:3), pad = true} (x)))",
    "norms": "x = Input {3}; z = MatrixL1Reg (x) + MatrixL2Reg (x) + CrossEntropy (Sigmoid (x), Softmax (x))",
}
OLDEST_LAYOUT = """x = ImageInput(7, 6, 2, tag=feature)
c = Convolution(Parameter(3, 24), x, 4, 3, 3, 2, 1, zeroPadding=true)
z = MaxPooling(c, 2, 3, 1, 2, tag=output)"""


@pytest.mark.parametrize("name", [*NETWORKS, "oldest layout"])
def test_v1_operations_are_written_out_for_v2(name, tmp_path):
    (tmp_path / "net.ndl").write_text(OLDEST_LAYOUT)
    builder = f"BrainScriptNetworkBuilder = {{ {NETWORKS.get(name)}; outputNodes = (z) }}"
    builder = builder if name in NETWORKS else "NDLNetworkBuilder = { networkDescription = net.ndl }"
    (tmp_path / "run.cntk").write_text(
        f"command = e\ne = {{ action = edit; outputModelPath = model.native\n{builder} }}"
    )
    done = run("cntk-train", "configFile=run.cntk", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    convert(tmp_path / "model.native", "-o", tmp_path / "v2", "--to", "cntk", "--verify")
    assert json.loads(convert(tmp_path / "v2", "--info", "--json").stdout)["format"] == "CNTK V2"
