"""Looking into a graph, and into where its time goes."""

from cntk import _missing, cntk_py
from cntk.debugging._timing import state
from cntk.debugging.profiler import disable_profiler, enable_profiler, start_profiler, stop_profiler
from cntk.logging.graph import depth_first_search
from cntk.ops.functions import Function
from cntk.variables import Variable

__all__ = [
    "disable_profiler",
    "dump_function",
    "dump_signature",
    "enable_profiler",
    "force_deterministic",
    "set_node_timing",
    "start_profiler",
    "stop_profiler",
]

__getattr__ = _missing.reporter(
    __name__,
    {
        "debug_model": "pass the nodes that you want to see as the outputs of train_minibatch() or forward()",
        "save_as_legacy_model": "cntk-train and cntk-eval read what save() writes",
        "set_checked_mode": "a trainer always names the first node whose value is not finite",
        "set_computation_network_trace_level": "dump_function() lists the nodes and their shapes",
    },
)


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
