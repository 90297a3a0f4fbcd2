"""Small files that ask for a great deal. Each is refused by name, within a cap on memory and CPU time."""

import os
import resource
import struct

import numpy as np
import pytest
from conftest import run
from onnx import TensorProto, helper, load, save
from onnx_models import save as save_graph
from v1_files import V1File, pack, shape, text

node = helper.make_node


def capped():
    resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))


def attempt(model, **environment):
    np.save(model.parent / "x.npy", np.ones((1, 1), np.float32))
    flags = ["--input", model.parent / "x.npy", "--threads", "1"]
    return run("cntk-eval", model, *flags, preexec_fn=capped, env=os.environ | environment)


def refusal(model):
    finished = attempt(model)
    assert finished.returncode == 1 and finished.stderr.count("\n") == 1, finished.stderr
    return finished.stderr


def model_of(folder, nodes, inputs=None, **constants):
    return save_graph(folder / "model.onnx", nodes, inputs or {"x": [1, 1]}, constants=constants)


def counting_loop(folder, steps):
    def declared(name, kind, sizes=()):
        return helper.make_tensor_value_info(name, kind, sizes)

    goes_on, carried = declared("go", TensorProto.BOOL), declared("a", TensorProto.FLOAT, [1, 1])
    body = helper.make_graph(
        [node("Neg", ["a"], ["b"])],
        "body",
        [declared("i", TensorProto.INT64), goes_on, carried],
        [goes_on, declared("b", TensorProto.FLOAT, [1, 1])],
    )
    return model_of(folder, [node("Loop", ["steps", "", "x"], ["y"], body=body)], steps=np.int64(steps))


def test_working_memory(tmp_path):
    nodes = [node("Expand", ["x", "size"], ["big"]), node("Softmax", ["big"], ["y"])]
    assert "MiB to run" in refusal(model_of(tmp_path, nodes, size=[100_000, 100_000]))


def test_a_sparse_initializer(tmp_path):
    model = load(model_of(tmp_path, [node("Add", ["x", "w"], ["y"])]))
    values, indices = (
        helper.make_tensor("w", TensorProto.FLOAT, [1], [1]),
        helper.make_tensor("", TensorProto.INT64, [1], [0]),
    )
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [100_000, 100_000]))
    save(model, tmp_path / "model.onnx")
    assert "MiB to load" in refusal(tmp_path / "model.onnx")
    finished = run("cntk-convert", tmp_path / "model.onnx", "-o", tmp_path / "new", "--to", "plan", preexec_fn=capped)
    assert finished.returncode == 1 and "MiB to load" in finished.stderr


def test_a_sparse_parameter_of_v1(tmp_path):
    file = V1File(31)
    empty = b"s" + text("BMAT") + pack("Q", 4) + text("") + pack("i3Q", 5, 0, 40_000, 40_000) + text("EMAT")
    weights = file.add("LearnableParameter", payload=pack("f", 1) + shape(40_000, 40_000) + empty)
    assert "MiB to load" in refusal(file.save(tmp_path / "model", [weights]))


def test_functions_that_each_call_the_last_twice(tmp_path):
    model = load(model_of(tmp_path, [node("f40", ["x"], ["y"], domain="own")]))
    model.opset_import.append(helper.make_opsetid("own", 1))
    for level in range(41):
        kind = {"op_type": f"f{level - 1}", "domain": "own"} if level else {"op_type": "Identity"}
        body = [node(inputs=["a"], outputs=["b"], **kind), node(inputs=["b"], outputs=["c"], **kind)]
        model.functions.append(helper.make_function("own", f"f{level}", ["a"], ["c"], body, model.opset_import))
    save(model, tmp_path / "model.onnx")
    assert "nodes to load" in refusal(tmp_path / "model.onnx")


def test_a_loop_without_end(tmp_path):
    # Ten million, and one for each byte of the input.
    assert "10000004 steps of its loops" in refusal(counting_loop(tmp_path, 2**62))


def test_the_limits_can_be_lifted(tmp_path):
    finished = attempt(counting_loop(tmp_path, 10_000_101), CNTK_UNLIMITED="1")
    assert finished.returncode == 0 and "-1" in finished.stdout, finished.stderr


def test_a_size_that_is_squared_again_and_again(tmp_path):
    nodes = [node("Shape", ["x"], ["sizes"]), node("ReduceSum", ["sizes"], ["s0"])]
    nodes += [node("Mul", [f"s{i}", f"s{i}"], [f"s{i + 1}"]) for i in range(30)]
    nodes.append(node("Expand", ["x", "s30"], ["y"]))
    assert "too intricate" in refusal(model_of(tmp_path, nodes, {"x": ["a", "b"]}))


def test_a_window_that_is_nearly_all_padding(tmp_path):
    pool = node("MaxPool", ["image"], ["y"], kernel_shape=[2**19 + 1] * 2, pads=[2**18] * 4)
    assert "far larger than its operand" in refusal(
        model_of(tmp_path, [node("Reshape", ["x", "size"], ["image"]), pool], size=[1] * 4)
    )


def test_an_attribute_beyond_32_bits(tmp_path):
    assert "'axis' has the value 4294967297" in refusal(
        model_of(tmp_path, [node("Concat", ["x", "x"], ["y"], axis=2**32 + 1)])
    )


def test_a_long_chain_within_one_node_costs_no_stack(tmp_path):
    finished = attempt(model_of(tmp_path, [node("Sum", ["x"] * 20_000, ["y"])]))
    assert finished.returncode == 0 and "20000" in finished.stdout, finished.stderr


def test_an_image_that_claims_more_than_its_file_can_hold(tmp_path):
    model = save_graph(tmp_path / "model.onnx", [node("Neg", ["x"], ["y"])], {"x": ["batch", 3, 2, 2]})
    (tmp_path / "a.bmp").write_bytes(struct.pack("<2s8xIIiiHH24x", b"BM", 54, 40, 16_000, 16_000, 1, 24))
    finished = run("cntk-eval", model, "--input", tmp_path / "a.bmp", "--channel-order", "rgb")
    assert finished.returncode == 1 and "can't hold 16000 by 16000 pixels" in finished.stderr


def doubling(first, step):
    return "\n".join([f"a0 = {first}", *(f"a{i + 1} = " + step.replace("@", f"a{i}") for i in range(40))])


def script(lines, result):
    return f"BrainScriptNetworkBuilder = {{\n{lines}\nz = {result} }}"


DOUBLING = {
    "replace": (
        script(doubling('"x"', 'Replace (@, "x", "xx")'), "Constant (Length (a40))"),
        "a text can have at most",
    ),
    "print": (script(doubling(f'"{"x" * 200}"', "{ p = @ ; q = @ }"), "Fail (a40)"), "a text can have at most"),
    "calls": (script(doubling("1", "@ () + @ ()").replace(" = ", " () = "), "Constant (a40 ())"), "does not end"),
    "lists": (f"NDLNetworkBuilder = [ run = n ; n = [\n{doubling(1, '(@:@)')}\n] ]", "a list can't hold another list"),
}


@pytest.mark.parametrize("name", DOUBLING)
def test_scripts_that_double_with_each_line(name, tmp_path):
    builder, message = DOUBLING[name]
    (tmp_path / "c.cntk").write_text(f"command = c\nc = {{ action = edit ; outputModelPath = m\n{builder}\n}}")
    finished = run("cntk-train", "configFile=c.cntk", cwd=tmp_path, preexec_fn=capped)
    assert finished.returncode == 1 and message in finished.stderr, finished.stderr
