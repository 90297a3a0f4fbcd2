"""--precision int8, and files that other tools have quantised."""

import re

import numpy as np
import onnx
import onnxruntime
import pytest
from conftest import FIXTURES, assert_close, convert, results, run
from onnx import helper, numpy_helper
from onnx_models import save
from onnxruntime import quantization


def operations_run(model, source):
    finished = run("cntk-eval", model, "--input", source, "--profile", "--output", model.with_name("ignored.npz"))
    assert finished.returncode == 0, finished.stderr
    return [line.split()[3] for line in finished.stderr.splitlines() if "%" in line]


def ours(model, source):
    finished = run("cntk-eval", model, "--input", source, "--output", model.with_name("y.npz"))
    assert finished.returncode == 0, finished.stderr
    return np.load(model.with_name("y.npz"))["y"]


def theirs(model, x):
    # Its optimised kernels saturate on some processors, and round each bias.
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options).run(None, {"x": x})[0]


def rms_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def reported_error(finished):
    return float(re.search(r"the error is ([\d.]+)%", finished.stdout)[1]) / 100


def convolutional(path, draw, batch="batch"):
    nodes = [
        helper.make_node("Conv", ["x", "first", "bias"], ["a"], pads=[1] * 4),
        helper.make_node("Relu", ["a"], ["b"]),
        helper.make_node("Conv", ["b", "second"], ["c"], strides=[2, 2]),
        helper.make_node("Flatten", ["c"], ["d"]),
        helper.make_node("Gemm", ["d", "matrix", "bias"], ["y"], transB=1),
    ]
    weights = {"first": draw(10, 3, 3, 3), "second": draw(8, 10, 2, 2), "matrix": draw(10, 72), "bias": draw(10)}
    return save(path, nodes, {"x": [batch, 3, 6, 6]}, constants=weights)


@pytest.fixture
def images(tmp_path, draw):
    np.save(tmp_path / "x.npy", draw(50, 3, 6, 6))
    return tmp_path / "x.npy"


def to_int8(source, result, data, *flags):
    return convert(source, "-o", result, "--precision", "int8", "--calibrate", data, *flags)


def test_the_result_is_standard_runs_on_bytes_and_costs_what_is_reported(tmp_path, draw, images):
    source, result, x = convolutional(tmp_path / "float.onnx", draw), tmp_path / "int8.onnx", np.load(images)
    finished = to_int8(source, result, images)
    assert "3 of 3 layers became int8" in finished.stderr
    assert operations_run(result, images).count("QuantizedLayer") == 3
    assert rms_error(ours(result, images), theirs(result, x)) < 2e-3

    exact, rounded = theirs(source, x), ours(result, images)
    assert 1e-3 < rms_error(rounded, exact) < 3e-2
    assert reported_error(finished) == pytest.approx(rms_error(rounded, exact), abs=1e-4)
    assert f"the top class changes in {(exact.argmax(1) != rounded.argmax(1)).sum()} of 50 rows" in finished.stdout


def test_a_reduced_range_keeps_onnx_runtimes_fast_kernels_from_saturating(tmp_path, draw):
    weights = np.abs(draw(16, 4, 3, 3)) + 5
    nodes = [helper.make_node("Conv", ["x", "w"], ["a"]), helper.make_node("MatMul", ["a", "m"], ["y"])]
    constants = {"w": weights, "m": -np.abs(draw(7, 20)) - 5}
    source = save(tmp_path / "float.onnx", nodes, {"x": ["batch", 4, 5, 9]}, constants=constants)
    x = np.abs(draw(10, 4, 5, 9)) + 5
    np.save(tmp_path / "x.npy", x)
    result = tmp_path / "int8.onnx"
    assert reported_error(to_int8(source, result, tmp_path / "x.npy", "--reduce-range")) < 1e-2
    stored = {each.name: numpy_helper.to_array(each).astype(int) for each in onnx.load(result).graph.initializer}
    assert np.abs(stored["w/int8"][:, ::2] + stored["w/int8"][:, 1::2]).max() in (126, 127, 128)
    assert np.abs(stored["m/int8"]).max() in (63, 64)
    optimised = onnxruntime.InferenceSession(result).run(None, {"x": x})[0]
    assert rms_error(ours(result, tmp_path / "x.npy"), optimised) < 2e-3


@pytest.mark.parametrize("pair", [(64, 64), (64, 65), (-64, -64), (-65, -64), (127, 127), (-128, -128), (127, -128)])
def test_sums_of_the_largest_bytes_are_exact(tmp_path, pair):
    weights = np.ones((10, 150), np.int8)
    weights[6:8, 70] = weights[8:10, 149] = pair
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "one", "zero"], ["bytes"]),
        helper.make_node("DequantizeLinear", ["bytes", "one", "zero"], ["rounded"]),
        helper.make_node("DequantizeLinear", ["w", "one"], ["weights"]),
        helper.make_node("MatMul", ["rounded", "weights"], ["y"]),
    ]
    constants = {"w": weights, "one": np.array(1, np.float32), "zero": np.array(0, np.uint8)}
    model = save(tmp_path / "int8.onnx", nodes, {"x": ["batch", 10]}, constants=constants)
    x = np.full((59, 10), 255, np.float32)
    x[:, 0] = np.arange(59)
    np.save(tmp_path / "x.npy", x)
    assert operations_run(model, tmp_path / "x.npy").count("QuantizedLayer") == 1
    np.testing.assert_array_equal(ours(model, tmp_path / "x.npy"), x @ weights)


def test_verify_measures_on_other_data_and_has_a_limit(tmp_path, draw, images):
    np.save(tmp_path / "bright.npy", draw(7, 3, 6, 6) * 10)
    source = convolutional(tmp_path / "float.onnx", draw)
    finished = run(
        "cntk-convert",
        source,
        "-o",
        tmp_path / "int8.onnx",
        "--precision",
        "int8",
        "--calibrate",
        images,
        "--verify",
        tmp_path / "bright.npy",
    )
    assert (finished.returncode, "The limit is 25%" in finished.stderr) == (1, True), finished.stderr
    assert not (tmp_path / "int8.onnx").exists()
    finished = to_int8(source, tmp_path / "int8.onnx", images, "--verify", tmp_path / "bright.npy", "--tolerance", 1)
    assert "of 7 rows" in finished.stdout
    assert reported_error(finished) > 0.3


def test_a_fixed_batch_is_calibrated_on_many_samples(tmp_path, draw, images):
    finished = to_int8(convolutional(tmp_path / "float.onnx", draw, batch=1), tmp_path / "int8.onnx", images)
    assert "of 50 rows" in finished.stdout


@pytest.mark.parametrize("form", ["native", "onnx", "plan"])
def test_a_cntk_model_scores_the_same_file_afterwards(tmp_path, form):
    model, data = FIXTURES / "cases/image-network/model.cntk", FIXTURES / "cases/image-network/input.ctf"
    to_int8(model, tmp_path / "int8", data, "--to", form)
    assert operations_run(tmp_path / "int8", data).count("QuantizedLayer") == 2
    assert_close(results(tmp_path / "int8", data), results(model, data), 3e-2)


def test_a_recurrent_model_has_its_other_layers_quantised(tmp_path):
    finished = to_int8(FIXTURES / "cases/tagger/model.cntk", tmp_path / "int8", FIXTURES / "cases/tagger/input.ctf")
    onnx.checker.check_model(tmp_path / "int8", full_check=True)
    assert 0 < reported_error(finished) < 3e-2


def residual_network(path, draw, opset):
    nodes = [
        helper.make_node("Conv", ["x", "first", "bias"], ["a"], pads=[1] * 4),
        helper.make_node("Relu", ["a"], ["b"]),
        helper.make_node("MaxPool", ["b"], ["c"], kernel_shape=[2, 2]),
        helper.make_node("Conv", ["c", "second", "bias"], ["sums"]),
        helper.make_node("BatchNormalization", ["sums", "bias", "bias", "mean", "variance"], ["normal"], epsilon=0.5),
        helper.make_node("Mul", ["half", "normal"], ["halved"]),
        helper.make_node("Add", ["halved", "shift"], ["d"]),
        helper.make_node("Add", ["d", "c"], ["e"]),
        helper.make_node("Relu", ["e"], ["f"]),
        helper.make_node("GlobalAveragePool", ["f"], ["y"]),
    ]
    weights = {"first": draw(8, 3, 3, 3), "second": draw(8, 8, 1, 1) / 3, "bias": draw(8)}
    weights |= {"mean": draw(8), "variance": draw(8) ** 2, "half": np.float32([0.5]), "shift": draw(8, 1, 1)}
    # A dead channel's bias must still fit in int32.
    weights["second"][2] *= 1e-12
    return save(path, nodes, {"x": ["batch", 3, 6, 6]}, constants=weights, opset=opset)


@pytest.mark.parametrize("opset", [11, 17])
def test_both_runtimes_keep_a_residual_network_in_bytes(opset, tmp_path, draw, images):
    source, result, x = residual_network(tmp_path / "float.onnx", draw, opset), tmp_path / "int8.onnx", np.load(images)
    assert "2 of 2 layers" in to_int8(source, result, images, "--reduce-range").stderr
    assert onnx.load(result).opset_import[0].version == opset
    assert {"QuantizedLayer", "QuantizedAdd"} <= set(operations_run(result, images))
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "optimised.onnx"), 3
    optimised = onnxruntime.InferenceSession(result, options).run(None, {"x": x})[0]
    operations = {node.op_type for node in onnx.load(tmp_path / "optimised.onnx").graph.node}
    assert {"QLinearConv", "QLinearAdd"} <= operations and not {
        "Conv",
        "Add",
        "Relu",
        "Mul",
        "BatchNormalization",
    } & operations
    assert rms_error(ours(result, images), optimised) < 2e-3
    assert rms_error(optimised, theirs(source, x)) < 2e-2


def test_without_calibration_products_and_tables_become_int8(tmp_path, draw):
    nodes = [
        helper.make_node("Gather", ["table", "x"], ["rows"]),
        helper.make_node("Constant", [], ["w"], value=numpy_helper.from_array(draw(64, 64))),
        helper.make_node("MatMul", ["rows", "w"], ["hidden"]),
        helper.make_node("Gemm", ["hidden", "out", "bias"], ["y"], transB=1),
    ]
    # The rows differ in size, so one scale would not do.
    weights = {"table": draw(500, 64) * np.exp(draw(500, 1) / 2), "out": draw(50, 64), "bias": draw(50)}
    source = save(tmp_path / "float.onnx", nodes, {"x": (np.int64, ["batch"])}, constants=weights, opset=11)
    result, x = tmp_path / "int8.onnx", np.arange(0, 500, 7)
    np.save(tmp_path / "x.npy", x)
    assert "2 of 2 layers became int8, and 1 of 1 tables" in convert(source, "-o", result, "--precision", "int8").stderr
    assert result.stat().st_size < 0.3 * source.stat().st_size
    assert {"rows", "hidden", "y"} <= {name for node in onnx.load(result).graph.node for name in node.output}
    assert operations_run(result, tmp_path / "x.npy").count("QuantizedLayer") == 2
    assert rms_error(ours(result, tmp_path / "x.npy"), theirs(source, x)) < 5e-2
    assert rms_error(ours(result, tmp_path / "x.npy"), theirs(result, x)) < 2e-3


def test_convolutions_ask_for_calibration(tmp_path, draw):
    finished = run(
        "cntk-convert", residual_network(tmp_path / "a.onnx", draw, 17), "-o", tmp_path / "b", "--precision", "int8"
    )
    assert (finished.returncode, "need --calibrate FILE" in finished.stderr) == (1, True)


def test_a_layer_whose_operand_has_outliers_is_spared(tmp_path, draw):
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"], name="lopsided")]
    source = save(tmp_path / "float.onnx", nodes, {"x": ["batch", 2000]}, constants={"w": draw(2000, 4)})
    x = draw(20, 2000)
    x[:, 0] = 100
    x[:, 1] = -100
    np.save(tmp_path / "x.npy", x)
    finished = to_int8(source, tmp_path / "int8.onnx", tmp_path / "x.npy")
    assert re.search("stay in fp32.*'lopsided'", finished.stderr)
    assert reported_error(finished) == 0


def test_what_cannot_be_calibrated_is_refused_and_nothing_is_written(tmp_path, draw, images):
    source, result = convolutional(tmp_path / "float.onnx", draw), tmp_path / "int8.onnx"
    np.save(tmp_path / "nan.npy", np.full((2, 3, 6, 6), np.nan, np.float32))
    np.save(tmp_path / "empty.npy", draw(0, 3, 6, 6))
    (tmp_path / "empty.ctf").write_text("")
    for flags, status, message in [
        (["--calibrate", images], 2, "needs --precision int8 or fp16"),
        (["--tolerance", 0.5], 2, "needs --verify or --calibrate"),
        (["--reduce-range"], 2, "needs --precision int8"),
        (["--precision", "int8", "--calibrate", tmp_path / "missing.npy"], 1, "missing.npy"),
        (["--precision", "int8", "--calibrate", tmp_path / "nan.npy"], 1, "'x': it is nan"),
        (["--precision", "int8", "--calibrate", tmp_path / "empty.npy"], 1, "no samples"),
        (["--precision", "int8", "--calibrate", tmp_path / "empty.ctf"], 1, "empty.ctf"),
    ]:
        finished = run("cntk-convert", source, "-o", result, *flags)
        assert (finished.returncode, message in finished.stderr) == (status, True), finished.stderr
        assert not result.exists()


class Batches(quantization.CalibrationDataReader):
    def __init__(self, x):
        self.batches = iter([{"x": x}])

    def get_next(self):
        return next(self.batches, None)


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
@pytest.mark.parametrize("bytes_as", [quantization.QuantType.QInt8, quantization.QuantType.QUInt8])
def test_files_from_onnx_runtimes_quantiser_run_on_bytes(tmp_path, draw, images, form, bytes_as):
    source, result, x = convolutional(tmp_path / "float.onnx", draw), tmp_path / "int8.onnx", np.load(images)
    # Seven bits keep its kernels from saturating.
    settings = {"weight_type": bytes_as, "per_channel": form == "QDQ", "reduce_range": True}
    if form == "dynamic":
        quantization.quantize_dynamic(source, result, **settings)
    else:
        layout = quantization.QuantFormat[form]
        quantization.quantize_static(source, result, Batches(x), layout, activation_type=bytes_as, **settings)
    assert operations_run(result, images).count("QuantizedLayer") == 3
    assert rms_error(ours(result, images), theirs(result, x)) < 2e-3
