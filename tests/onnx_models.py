"""Small ONNX models for tests."""

import numpy as np
import onnx.parser
import onnxruntime
from onnx import helper, numpy_helper


def save(path, nodes, inputs, outputs=("y",), constants=None, opset=17):
    """`inputs` maps each name to a shape, or to a type and a shape."""
    declared = []
    for name, kind in inputs.items():
        dtype, shape = kind if isinstance(kind, tuple) else (np.float32, kind)
        declared.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape))
    weights = [numpy_helper.from_array(np.asarray(array), name) for name, array in (constants or {}).items()]
    graph = helper.make_graph(
        nodes, "test", declared, [helper.make_empty_tensor_value_info(name) for name in outputs], weights
    )
    path.write_bytes(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8).SerializeToString()
    )
    return path


def identity(path, *sample, output="y"):
    return save(path, [helper.make_node("Identity", ["x"], [output])], {"x": ["batch", *sample]}, [output])


def parsed(text, opset=19):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]> {text}')


def reference(model):
    """ONNX Runtime, with nothing that rests on the file's own account of its sizes."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_mem_reuse = False
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def floats(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(np.float32)


def ints(*numbers):
    return np.array(numbers, np.int64)
