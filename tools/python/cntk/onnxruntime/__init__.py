"""ONNX Runtime's interface, on this runtime. The manual is docs/onnxruntime.md.

import cntk.onnxruntime as ort
"""

from cntk import _native
from cntk.onnxruntime import errors as errors
from cntk.onnxruntime._binding import IOBinding as IOBinding
from cntk.onnxruntime._install import VERSION
from cntk.onnxruntime._install import install as install
from cntk.onnxruntime._interface import NodeArg as NodeArg
from cntk.onnxruntime._options import ExecutionMode as ExecutionMode
from cntk.onnxruntime._options import ExecutionOrder as ExecutionOrder
from cntk.onnxruntime._options import GraphOptimizationLevel as GraphOptimizationLevel
from cntk.onnxruntime._options import RunOptions as RunOptions
from cntk.onnxruntime._options import SessionOptions as SessionOptions
from cntk.onnxruntime._providers import get_all_providers as get_all_providers
from cntk.onnxruntime._providers import get_available_providers as get_available_providers
from cntk.onnxruntime._providers import get_device as get_device
from cntk.onnxruntime._session import InferenceSession as InferenceSession
from cntk.onnxruntime._session import ModelMetadata as ModelMetadata
from cntk.onnxruntime._values import OrtValue as OrtValue

#: The release of ONNX Runtime whose interface this is, as libraries check it.
__version__ = VERSION


def get_build_info() -> str:
    return f"CNTK {_native.version()}"


def _nothing_to_set(*settings: object, **named: object) -> None:
    """This runtime has no log and no telemetry, and finds its libraries by itself."""


set_default_logger_severity = set_default_logger_verbosity = disable_telemetry_events = preload_dlls = _nothing_to_set
