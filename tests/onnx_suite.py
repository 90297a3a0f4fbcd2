"""ONNX's own tests of its operators, as files for our programs."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx
from conftest import DEVICE_FLAGS, run
from onnx import TensorProto, numpy_helper
from onnx_cases import cases_folder

DATA = cases_folder()
NOT_NUMBERS = {TensorProto.STRING, TensorProto.COMPLEX64, TensorProto.COMPLEX128}
FIRST_INPUT_SETS_A_RANK = {"ConstantOfShape"}


def widened(array):
    """NumPy's files can't hold the narrow types, so we take and give them in the types that we compute in."""
    if array.dtype.type.__module__ == "numpy":
        return array
    name = array.dtype.name
    return array.astype(np.uint8 if name.startswith("uint") else np.int8 if name.startswith("int") else np.float32)


@dataclass
class Case:
    folder: Path

    @property
    def name(self):
        return self.folder.name.removeprefix("test_")

    @property
    def path(self):
        return self.folder / "model.onnx"

    @cached_property
    def graph(self):
        return onnx.load(self.path).graph

    def is_in_scope(self):
        """In the default domain, with tensors of numbers for its inputs and outputs, and not random."""
        types = [port.type.tensor_type.elem_type for port in (*self.graph.input, *self.graph.output)]
        is_random = self.name.startswith(("bernoulli", "training_dropout")) and "zero_ratio" not in self.name
        return (
            all(node.domain in ("", "ai.onnx") for node in self.graph.node)
            and all(kind != TensorProto.UNDEFINED and kind not in NOT_NUMBERS for kind in types)
            and not is_random
        )

    def arrays(self, role, ports):
        files = [self.folder / f"test_data_set_0/{role}_{i}.pb" for i in range(len(ports))]
        return {
            port.name: numpy_helper.to_array(onnx.load_tensor(file)) for port, file in zip(ports, files, strict=True)
        }

    @cached_property
    def inputs(self):
        constants = {tensor.name for tensor in self.graph.initializer}
        arrays = self.arrays("input", [port for port in self.graph.input if port.name not in constants])
        return {name: widened(array) for name, array in arrays.items()}

    @property
    def is_plain(self):
        """NumPy has the types of all its inputs and outputs."""
        return all(
            port.type.tensor_type.elem_type < TensorProto.BFLOAT16 for port in (*self.graph.input, *self.graph.output)
        )

    def with_constants(self, frees_size=True):
        """The model with all but its first input held as constants, and perhaps the first size of that left open."""
        model = onnx.load(self.path)
        for port in list(model.graph.input)[1:]:
            model.graph.initializer.append(numpy_helper.from_array(self.inputs[port.name], port.name))
            model.graph.input.remove(port)
        model.ir_version = max(model.ir_version, 4)
        dims = model.graph.input[0].type.tensor_type.shape.dim
        if frees_size and dims and model.graph.node[0].op_type not in FIRST_INPUT_SETS_A_RANK:
            dims[0].dim_param = "batch"
        return model

    def check(self, folder, model=None):
        """Scores the case with its own model, or with one made from that."""
        found = scored(model or self.path, self.inputs, folder)
        for name, wanted in self.arrays("output", self.graph.output).items():
            # ONNX's own tolerances.
            relative = 2**-6 if wanted.dtype.name == "bfloat16" else 1e-3
            got, expected = found[name], widened(wanted)
            if re.match("cast(like)?_FLOAT(16)?_to_U?INT[24]", self.name):  # What is out of range is undefined.
                got = np.where(expected == self.inputs["input"], got, expected)
            np.testing.assert_allclose(got, expected, rtol=relative, atol=1e-7, strict=True, err_msg=name)


def scored(model, inputs, folder, *flags):
    """The outputs, by name."""
    np.savez(folder / "in.npz", **inputs)
    files = "--input", folder / "in.npz", "--output", folder / "out.npz"
    finished = run("cntk-eval", model, *files, *flags, *DEVICE_FLAGS, timeout=120)
    assert finished.returncode == 0, finished.stderr
    with np.load(folder / "out.npz") as arrays:
        return dict(arrays)


def cases(group):
    return [case for case in map(Case, sorted((DATA / group).iterdir())) if case.is_in_scope()]
