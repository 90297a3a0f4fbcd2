"""From a list of execution providers to a device and a precision."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cntk import _native
from cntk.onnxruntime import errors
from cntk.onnxruntime._options import refusal

CPU, CUDA, TENSORRT = "CPUExecutionProvider", "CUDAExecutionProvider", "TensorrtExecutionProvider"
PRECISIONS = {"fp32": "float32", "tf32": "TF32", "fp16": "float16", "bf16": "bfloat16"}

#: How the names begin of the options that concern ONNX Runtime's allocators, caches and choice of kernels.
TUNING_OPTIONS = (
    *("arena_extend_strategy", "cudnn_conv", "do_copy_in_default_stream", "enable_cpu_mem_arena", "enable_cuda_graph"),
    *("enable_skip_layer_norm_strict_mode", "fuse_conv_bias", "prefer_nhwc", "sdpa_kernel", "tunable_op_", "use_arena"),
    *("use_ep_level_unified_stream", "use_tf32", "trt_builder_", "trt_cuda_graph_enable", "trt_engine_cache_"),
    *("trt_max_", "trt_min_subgraph_size", "trt_profile_", "trt_timing_cache_"),
)

Providers = Sequence[str | tuple[str, Mapping[str, Any]]]


def get_all_providers() -> list[str]:
    return [TENSORRT, CUDA, CPU]


def get_available_providers() -> list[str]:
    return [CUDA, CPU] if _native.gpu_count() > 0 else [CPU]


def get_device() -> str:
    return "GPU" if _native.gpu_count() > 0 else "CPU"


@dataclass(frozen=True)
class Provider:
    name: str
    options: dict[str, str]

    def __post_init__(self) -> None:
        for option in self.options:
            if option not in ("device_id", "precision", "trt_fp16_enable") and not option.startswith(TUNING_OPTIONS):
                raise refusal(f"{option!r} of {self.name}")
        if self.precision and self.precision not in PRECISIONS:
            raise errors.InvalidArgument(f"the precision must be fp32, tf32, fp16 or bf16, not {self.precision!r}")

    @property
    def device(self) -> str:
        return "cpu" if self.name == CPU else f"gpu:{self.options.get('device_id', 0)}"

    @property
    def precision(self) -> str:
        """Empty for the model's own."""
        return self.options.get("precision", "fp16" if self.options.get("trt_fp16_enable") in ("True", "1") else "")


def choose(providers: Providers | None, options: Sequence[Mapping[str, Any]] | None) -> Provider:
    """The first that this machine has. To pass over one is a warning, and to have none an error."""
    listed = [providers] if isinstance(providers, str) else list(providers or [CPU])
    if options and len(options) != len(listed):
        raise errors.InvalidArgument(f"there are {len(listed)} providers, but options for {len(options)}")
    missing: list[str] = []
    for entry, more in zip(listed, options or [{}] * len(listed), strict=True):
        name, own = (entry, {}) if isinstance(entry, str) else entry
        if name == CPU or (name in (CUDA, TENSORRT) and _native.gpu_count() > 0):
            if missing:
                warnings.warn(f"{', '.join(missing)} is not available, so {name} runs the model", stacklevel=4)
            return Provider(name, {key: str(value) for key, value in {**own, **more}.items()})
        missing.append(name)
    raise errors.EPFail(
        f"{', '.join(missing)} is not available; this machine has {', '.join(get_available_providers())}"
    )
