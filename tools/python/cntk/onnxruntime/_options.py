"""The options of a session and of a run. Those that only steer ONNX Runtime's own tuning are kept, and do nothing."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from cntk import _native
from cntk.onnxruntime import errors

GraphOptimizationLevel = IntEnum(
    "GraphOptimizationLevel",
    {
        "ORT_DISABLE_ALL": 0,
        "ORT_ENABLE_BASIC": 1,
        "ORT_ENABLE_EXTENDED": 2,
        "ORT_ENABLE_LAYOUT": 3,
        "ORT_ENABLE_ALL": 99,
    },
)
ExecutionMode = IntEnum("ExecutionMode", {"ORT_SEQUENTIAL": 0, "ORT_PARALLEL": 1})
ExecutionOrder = IntEnum("ExecutionOrder", {"DEFAULT": 0, "PRIORITY_BASED": 1, "MEMORY_EFFICIENT": 2})

#: How the keys begin that concern its threads, memory and optimisers.
TUNING_ENTRIES = (
    "disable_synchronize_execution_providers",
    "ep.dynamic.workload_type",
    "gpu_graph_id",
    "memory.",
    "mlas.",
    "optimization.",
    "session.disable_aot_function_inlining",
    "session.disable_cpu_ep_fallback",
    "session.disable_double_qdq_remover",
    "session.disable_prepacking",
    "session.disable_quant_qdq",
    "session.dynamic_block_base",
    "session.enable_quant_qdq_cleanup",
    "session.force_spinning_stop",
    "session.inter_op.",
    "session.intra_op.",
    "session.qdq",
    "session.set_denormal_as_zero",
    "session.use_device_allocator_for_initializers",
    "session.use_env_allocators",
    "session.x64quantprecision",
)


def refusal(option: str, advice: str = "") -> Exception:
    return errors.NotImplemented(f"the option {option} is not supported" + (f"; {advice}" if advice else ""))


def _tuning_entry(key: str, value: str) -> dict[str, str]:
    if not key.startswith(TUNING_ENTRIES):
        raise refusal(repr(key))
    return {key: value}


@dataclass(slots=True)
class SessionOptions:
    #: The threads of a call that is alone. 0 stands for every core.
    intra_op_num_threads: int = 0

    enable_profiling: bool = False
    optimized_model_filepath: str = ""

    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    execution_mode: int = ExecutionMode.ORT_SEQUENTIAL
    execution_order: int = ExecutionOrder.DEFAULT
    graph_optimization_level: int = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True

    _entries: dict[str, str] = field(default_factory=dict, repr=False)
    _sizes: dict[str, int] = field(default_factory=dict, repr=False)
    _side_files: dict[str, bytes] = field(default_factory=dict, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries |= _tuning_entry(key, value)

    def get_session_config_entry(self, key: str) -> str:
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """`get_inputs` then shows the number. The model still takes any size."""
        self._sizes[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """The model takes any size."""

    def add_external_initializers_from_files_in_memory(
        self, names: list[str], buffers: list[Any], lengths: list[int]
    ) -> None:
        """The external data of a model that is given as bytes."""
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            self._side_files[name] = bytes(buffer)[:length]

    def add_initializer(self, name: str, value: object) -> None:
        raise refusal("add_initializer")

    def add_external_initializers(self, names: list[str], values: list[object]) -> None:
        raise refusal("add_external_initializers")

    def register_custom_ops_library(self, path: str) -> None:
        raise refusal("register_custom_ops_library")

    def _check(self) -> None:
        if self.enable_profiling:
            raise refusal("enable_profiling", "cntk-eval --profile times each node")
        if self.optimized_model_filepath:
            raise refusal("optimized_model_filepath", "cntk-convert --to plan saves a compiled model")


@dataclass(slots=True)
class RunOptions:
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False

    _entries: dict[str, str] = field(default_factory=dict, repr=False)
    _stop: "_native.inference.StopSwitch" = field(default_factory=_native.inference.StopSwitch, repr=False)

    @property
    def terminate(self) -> bool:
        """While it is set, by any thread, the runs that have these options stop at their next node and raise Fail."""
        return self._stop.is_set

    @terminate.setter
    def terminate(self, is_set: bool) -> None:
        self._stop.is_set = bool(is_set)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries |= _tuning_entry(key, value)

    def get_run_config_entry(self, key: str) -> str:
        return self._entries[key]

    def add_active_adapter(self, adapter: object) -> None:
        raise refusal("add_active_adapter")
