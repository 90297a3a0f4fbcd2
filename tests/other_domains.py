"""Models of one node from outside ONNX's default domain, and their comparison with ONNX Runtime."""

from dataclasses import dataclass, field

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper
from onnx_suite import scored

RANDOM = np.random.default_rng(5)


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def integers(low, high, *shape, dtype=np.int32):
    return RANDOM.integers(low, high, shape).astype(dtype)


@dataclass
class Fed:
    """An operand that is an input, with its first axis open. Any other is a constant, and None is left out."""

    array: np.ndarray


@dataclass
class Case:
    """`outputs` has a letter for each of the node's: 'y' if it is wanted, and '-' if not."""

    operation: str
    operands: list
    attributes: dict = field(default_factory=dict)
    outputs: str = "y"
    tolerance: float = 2e-5

    @property
    def feeds(self):
        return {f"x{i}": each.array for i, each in enumerate(self.operands) if isinstance(each, Fed)}

    def save(self, path):
        names = ["" if each is None else f"x{i}" for i, each in enumerate(self.operands)]
        inputs = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(array.dtype), [None, *array.shape[1:]][: array.ndim]
            )
            for name, array in self.feeds.items()
        ]
        constants = [
            numpy_helper.from_array(np.asarray(each), name)
            for name, each in zip(names, self.operands, strict=True)
            if name and name not in self.feeds
        ]
        results = [f"y{i}" if letter == "y" else "" for i, letter in enumerate(self.outputs)]
        domain, _, operation = self.operation.rpartition(".")
        node = helper.make_node(operation, names, results, domain=domain, **self.attributes)
        outputs = [helper.make_empty_tensor_value_info(name) for name in results if name]
        classical = {"TreeEnsemble": 5, "LabelEncoder": 4}.get(operation, 3)
        opsets = [helper.make_opsetid(*each) for each in (("", 21), ("com.microsoft", 1), ("ai.onnx.ml", classical))]
        graph = helper.make_graph([node], "test", inputs, outputs, constants)
        path.write_bytes(helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString())
        return path

    def expected(self, model):
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        session = onnxruntime.InferenceSession(model, options)
        return dict(zip((port.name for port in session.get_outputs()), session.run(None, self.feeds), strict=True))

    def check(self, folder, wanted=None):
        """Against ONNX Runtime, unless the results are given."""
        model = self.save(folder / "model.onnx")
        wanted = wanted or self.expected(model)
        found = scored(model, self.feeds, folder)
        for name, array in wanted.items():
            assert (found[name].dtype, found[name].shape) == (array.dtype, array.shape), name
            if array.dtype.itemsize == 1:
                # A value that lies half-way may be rounded to either side.
                steps = np.abs(found[name].astype(int) - array)
                assert steps.max() <= 1 and steps.mean() < 0.05, name
            else:
                scale = np.abs(np.nan_to_num(array)).max(initial=0) if array.dtype.kind == "f" else 0
                np.testing.assert_allclose(found[name], array, rtol=0, atol=self.tolerance * scale, err_msg=name)
