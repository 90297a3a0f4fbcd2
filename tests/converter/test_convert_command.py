"""What cntk-convert does with files and folders, and what it shows of a model."""

import json
import shutil

import numpy as np
import onnx
import pytest
from conftest import FIXTURES, assert_close, convert, refusal, results, run, write_ctf
from v1_files import CHANNELS_FIRST, V1File, pack

TAGGER = FIXTURES / "cases/tagger"
IMAGES = FIXTURES / "cases/image-network"


def model_of(case):
    return min(case.glob("model.*"))


def failure(*arguments, status=1):
    finished = run("cntk-convert", *arguments)
    assert finished.returncode == status, finished.stderr
    return finished.stderr


def info_of(model, *flags):
    return json.loads(convert(model, "--info", "--json", *flags).stdout)


def scores_as_before(case, model, *flags, tolerance=2e-5):
    source = case / "input.ctf"
    assert_close(results(model, source, *flags), results(model_of(case), source), tolerance)


def two_layers(path, first, second, dtype=np.float32):
    file = V1File(31, dtype)
    hidden = file.add("Tanh", file.times(file.parameter(first), file.input("x", first.shape[1])), name="hidden")
    return file.save(path, [file.add("Pass", file.times(file.parameter(second), hidden), name="z")])


def test_an_upgrade_says_what_it_changed(tmp_path, draw):
    file = V1File(10)
    operands = [file.parameter(np.abs(draw(3)) + 1) for _ in range(4)]
    payload = pack("?2diQd?", False, 0, 0, CHANNELS_FIRST, 7, 1e-5, False)
    old = file.save(tmp_path / "old", [file.add("BatchNormalization", file.input("x", 3), *operands, payload=payload)])
    first = convert(old, "-o", tmp_path / "new")
    assert "CNTK V1, version 10" in first.stdout
    assert "inverse deviation became a variance" in first.stderr
    assert "count of minibatches became one of samples" in first.stderr
    assert convert(tmp_path / "new", "-o", tmp_path / "again").stderr == ""


def test_a_native_file_keeps_names_and_criteria(tmp_path):
    convert(FIXTURES / "with-loss.cntk", "-o", tmp_path / "model")
    for flags in [(), ("--node", "loss")]:
        before, after = info_of(FIXTURES / "with-loss.cntk", *flags), info_of(tmp_path / "model", *flags)
        assert {**before, "format": "", "version": 0} == {**after, "format": "", "version": 0}
    assert "labels" in [port["name"] for port in after["inputs"]]


def test_a_native_file_from_a_newer_release_is_refused(tmp_path):
    convert(model_of(TAGGER), "-o", tmp_path / "model")
    model = onnx.load(tmp_path / "model")
    next(opset for opset in model.opset_import if opset.domain == "ai.cntk").version = 7
    (tmp_path / "model").write_bytes(model.SerializeToString())
    assert "version 7 of the native format, but this release reads up to version 2" in refusal(tmp_path / "model", "-")


@pytest.mark.parametrize(
    "name",
    ["tagger.native1", "tagger.plan1", "image-network.native1", "image-network.plan1", "image-network.sealed.plan1"],
)
def test_frozen_files_open(name, tmp_path):
    case = FIXTURES / "cases" / name.split(".")[0]
    expected = [np.array(json.loads(line)["outputs"]["y"]) for line in (case / "expected.jsonl").open()]
    convert(FIXTURES / "frozen" / name, "-o", tmp_path / "upgraded")
    for model in FIXTURES / "frozen" / name, tmp_path / "upgraded":
        assert_close(results(model, case / "input.ctf"), expected)


def test_a_plan_repeats_no_passes_unless_it_is_asked_for_something_else(tmp_path, monkeypatch):
    convert(model_of(TAGGER), "-o", tmp_path / "plan", "--to", "plan")
    monkeypatch.setenv("CNTK_PRINT_PASSES", "1")
    arguments = "cntk-eval", tmp_path / "plan", "--input", TAGGER / "input.ctf"
    assert "== simplify" not in run(*arguments).stderr
    assert "== simplify" in run(*arguments, "--node", "embedded").stderr


@pytest.mark.parametrize("share", [0.001, 0.01, 0.3, 0.99])
def test_a_plan_that_is_cut_short_is_refused(share, tmp_path):
    convert(model_of(TAGGER), "-o", tmp_path / "plan", "--to", "plan")
    whole = (tmp_path / "plan").read_bytes()
    (tmp_path / "plan").write_bytes(whole[: int(len(whole) * share)])
    assert "damaged" in refusal(tmp_path / "plan", TAGGER / "input.ctf")


@pytest.mark.parametrize("target", ["native", "onnx"])
def test_large_weights_go_to_external_data(target, tmp_path, draw):
    source = two_layers(tmp_path / "source", draw(64, 64), draw(2, 64))
    convert(source, "-o", tmp_path / "model", "--to", target, "--external-data-over", 4096, "--verify")
    assert (tmp_path / "model").stat().st_size < 4096 < (tmp_path / "model.data").stat().st_size
    onnx.checker.check_model(tmp_path / "model", full_check=True)
    data = write_ctf(tmp_path / "input.ctf", x=[draw(1, 64)])
    assert_close(results(tmp_path / "model", data), results(source, data))
    (tmp_path / "model.data").unlink()
    assert "model.data" in refusal(tmp_path / "model", data)


@pytest.mark.parametrize("target", ["native", "onnx"])
def test_fp16_halves_the_weights(target, tmp_path, draw):
    source = two_layers(tmp_path / "source", draw(128, 128) / 11, draw(2, 128))
    convert(source, "-o", tmp_path / "model", "--to", target, "--precision", "fp16", "--verify")
    assert (tmp_path / "model").stat().st_size < 0.55 * source.stat().st_size


@pytest.mark.parametrize("target", ["native", "onnx"])
def test_fp16_names_a_constant_out_of_range(target, tmp_path, draw):
    source = two_layers(tmp_path / "source", draw(3, 3), draw(2, 3) * 1e12)
    notes = convert(source, "-o", tmp_path / "model", "--to", target, "--precision", "fp16", "--verify").stderr
    assert notes.count("out of range for fp16") == 1


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_fp32_changes_a_half_or_double_model(dtype, tmp_path, draw):
    source = two_layers(tmp_path / "source", draw(3, 3), draw(2, 3), dtype)
    convert(source, "-o", tmp_path / "model", "--precision", "fp32", "--verify")
    assert (info_of(source)["precision"], info_of(tmp_path / "model")["precision"]) == (np.dtype(dtype).name, "float32")


def test_verify_names_the_first_node_that_differs_and_writes_nothing(tmp_path):
    # Half precision rounds the difference between these weights away.
    source = two_layers(tmp_path / "source", np.array([[1024.4, 1024.0]]), np.ones((1, 1)))
    data = write_ctf(tmp_path / "input.ctf", x=[[[1, -1]]])
    message = failure(source, "-o", tmp_path / "model", "--precision", "fp16", "--verify", data)
    assert "'z' is off by 1 of its largest value, and the first node to differ is 'Times2'" in message
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize("target", ["native", "onnx", "plan"])
def test_verify_draws_its_own_inputs(target, tmp_path):
    line = convert(model_of(TAGGER), "-o", tmp_path / "model", "--to", target, "--verify").stdout
    assert float(line.split("the largest difference is ")[1]) < 1e-5


def test_a_folder_converts_with_a_line_for_each_model(tmp_path):
    (tmp_path / "old/deep").mkdir(parents=True)
    shutil.copy(model_of(TAGGER), tmp_path / "old/tagger.dnn.3")
    shutil.copy(model_of(IMAGES), tmp_path / "old/deep/images")
    (tmp_path / "old/notes.txt").write_text("not a model")
    (tmp_path / "old/broken").write_bytes(model_of(FIXTURES / "cases/v1-tagger").read_bytes()[:300])
    finished = run("cntk-convert", tmp_path / "old", "-o", tmp_path / "new")
    assert (finished.returncode, finished.stdout.count(" -> ")) == (1, 2)
    assert "notes.txt: skipped" in finished.stderr
    assert "broken: " in finished.stderr
    scores_as_before(TAGGER, tmp_path / "new/tagger.dnn.3.native")
    scores_as_before(IMAGES, tmp_path / "new/deep/images.native")


def test_the_source_is_replaced_only_on_request(tmp_path):
    source = shutil.copy(model_of(TAGGER), tmp_path / "model")
    (tmp_path / "link").symlink_to(source)
    for flags in [("-o", source), ("-o", tmp_path / "link"), ("--dot", source), ("--weights", source)]:
        assert "is a source" in failure(source, *flags)
        assert source.read_bytes() == model_of(TAGGER).read_bytes()
    convert(source, "-o", source, "--overwrite")
    assert info_of(source)["format"] == "native"
    scores_as_before(TAGGER, source)


def test_two_models_never_share_a_result(tmp_path):
    assert "has just been written" in failure(model_of(TAGGER), model_of(IMAGES), "-o", tmp_path)
    scores_as_before(TAGGER, next(tmp_path.iterdir()))


@pytest.mark.parametrize("flags", [(), ("--to", "onnx"), ("-o", "x", "--opset", 18), ("-o", "x", "--to", "tflite")])
def test_bad_usage(flags):
    assert failure(model_of(TAGGER), *flags, status=2)


def test_info_counts_parameters_and_cost(tmp_path, draw):
    source = two_layers(tmp_path / "source", draw(5, 3), draw(2, 5))
    info = info_of(source)
    assert (info["format"], info["version"], info["parameters"], info["multiply_adds"]) == ("CNTK V1", 31, 25, 25)
    assert (info["inputs"][0]["shape"], info["outputs"][0]["shape"], info["operations"]["Times"]) == ([3], [2], 2)
    assert info_of(source, "--node", "hidden")["parameters"] == 15
    assert "parameters  25" in convert(source, "--info").stdout


def test_weights_of_any_rank_are_written_by_name(tmp_path):
    convert(model_of(IMAGES), "--weights", tmp_path / "weights.npz")
    shapes = [array.shape for array in np.load(tmp_path / "weights.npz").values()]
    assert {(4, 3, 2, 2), (4, 4, 3, 5), (4,)} <= set(shapes)


def test_a_graph_is_drawn_with_names_as_text(tmp_path):
    file = V1File(31)
    file.save(tmp_path / "model", [file.add("Tanh", file.input("x", 2), name='say "hi"\\')])
    convert(tmp_path / "model", "--dot", tmp_path / "graph.dot")
    graph = (tmp_path / "graph.dot").read_text()
    assert graph.startswith("digraph")
    assert graph.count("->") == 1
    assert 'say \\"hi\\"\\\\' in graph


@pytest.mark.parametrize("target", ["native", "onnx", "plan"])
def test_a_graph_is_cut_before_someones_own_function(target, tmp_path):
    convert(FIXTURES / "user-function.cntk", "-o", tmp_path / "model", "--to", target, "--node", "before")
    assert results(tmp_path / "model", write_ctf(tmp_path / "input.ctf", x=[[[1, 2]]]))[0].tolist() == [2, 3]
