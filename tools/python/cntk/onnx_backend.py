"""This runtime as an `onnx.backend`. It runs any ONNX model as it stands, where `load_model` gives it CNTK's axes.

outputs = cntk.onnx_backend.prepare(onnx.load("model.onnx"), "CUDA:0").run({"x": x})
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx.backend.base import Backend, BackendRep, namedtupledict

from cntk import _native
from cntk._unused import warn_unused
from cntk.onnxruntime import InferenceSession, SessionOptions

__all__ = ["CntkBackend", "prepare", "run_model", "run_node", "supports_device"]


def _provider(device: str) -> tuple[str, dict[str, str]]:
    kind, _, index = device.partition(":")
    if kind not in ("CPU", "CUDA"):
        raise ValueError(f"the device must be CPU, CUDA or CUDA:N, not {device!r}")
    return f"{kind}ExecutionProvider", {"device_id": index or "0"}


def _refuse(options: Mapping[str, Any]) -> None:
    if options:
        raise TypeError(f"there is no option {', '.join(options)}")


class PreparedModel(BackendRep):
    def __init__(self, model: onnx.ModelProto, device: str) -> None:
        options = SessionOptions(intra_op_num_threads=_native.thread_count())
        self._session = InferenceSession(model.SerializeToString(), options, [_provider(device)])
        self._inputs = [port.name for port in self._session.get_inputs()]
        self._outputs = namedtupledict("Outputs", [port.name for port in self._session.get_outputs()])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes an array, a list of them or a dictionary. The results can be indexed by position or by name."""
        _refuse(kwargs)
        if not isinstance(inputs, Mapping):
            arrays = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(arrays) != len(self._inputs):
                raise ValueError(f"the model has {len(self._inputs)} inputs, but {len(arrays)} are given")
            inputs = dict(zip(self._inputs, arrays, strict=True))
        # A decoder's presents are read-only views, and here results belong to the caller.
        results = self._session.run(None, inputs)
        return self._outputs(*(np.require(x, requirements="W") if isinstance(x, np.ndarray) else x for x in results))


class CntkBackend(Backend):
    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        _refuse(kwargs)
        return PreparedModel(model, device)

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        if outputs_info is not None:
            warn_unused("outputs_info", "the types of the outputs are inferred")
        opset = kwargs.pop("opset_version", None) or onnx.defs.get_schema(node.op_type).since_version
        arrays = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        declared = [
            onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in arrays.items()
        ]
        results = [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name]
        graph = onnx.helper.make_graph([node], node.op_type, declared, results)
        model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", opset)])
        return cls.prepare(model, device, **kwargs).run(arrays)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        kind, _, index = device.partition(":")
        return kind == "CPU" or (kind == "CUDA" and int(index or 0) < _native.gpu_count())


prepare = CntkBackend.prepare
run_model = CntkBackend.run_model
run_node = CntkBackend.run_node
supports_device = CntkBackend.supports_device
