"""Small ONNX models for tests."""

import numpy as np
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
