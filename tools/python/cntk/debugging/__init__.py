"""Looking into a graph, and into where its time goes."""

from cntk import _missing, cntk_py
from cntk.cntk_py import set_checked_mode, set_computation_network_trace_level
from cntk.debugging._timing import state
from cntk.debugging.debug import debug_model
from cntk.debugging.profiler import disable_profiler, enable_profiler, start_profiler, stop_profiler
from cntk.logging.graph import depth_first_search
from cntk.ops.functions import Function
from cntk.variables import Variable

__all__ = [
    "debug_model",
    "disable_profiler",
    "dump_function",
    "dump_signature",
    "enable_profiler",
    "force_deterministic",
    "set_checked_mode",
    "set_computation_network_trace_level",
    "set_node_timing",
    "start_profiler",
    "stop_profiler",
]

__getattr__ = _missing.reporter(__name__, {"save_as_legacy_model": "cntk-train and cntk-eval read what save() writes"})


def set_node_timing(enable: bool) -> None:
    """While it is on, trainers and evaluators time each node for their print_node_timing()."""
    state.times_nodes = bool(enable)


def force_deterministic(seed: int) -> None:
    """Gives this seed to everything random that has none. On a CPU, nothing else varies between runs."""
    cntk_py.set_fixed_random_seed(seed)
    cntk_py.force_deterministic_algorithms()


def dump_signature(root: Function, tag: str | None = None) -> None:
    """Prints the function's arguments and outputs, after any `tag`."""
    print(root if tag is None else f"{tag}: {root}")


def _described(variable: Variable) -> str:
    axes = "".join("#" if axis.name == "defaultBatchAxis" else "*" for axis in variable.dynamic_axes)
    return f"{variable.name or variable.uid} {axes}{list(variable.shape)}"


def dump_function(root: Function, tag: str | None = None) -> None:
    """Prints the signature, and a line for each operation. # is the batch axis, and * a sequence axis."""
    dump_signature(root, tag)
    for node in reversed(depth_first_search(root, lambda each: isinstance(each, Function), depth=-1)):
        outputs, inputs = (", ".join(map(_described, part)) for part in (node.outputs, node.root_function.inputs))
        print(f"  {outputs} = {node.op_name}({inputs})")
