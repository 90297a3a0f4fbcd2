"""Which clocks are running, for every trainer and evaluator."""

from dataclasses import dataclass

from cntk._native import training as native


@dataclass
class State:
    times_nodes: bool = False
    is_profiling: bool = False
    profile: native.Profile | None = None
    folder: str = ""


state = State()


def profiles(own: native.Profile) -> list[native.Profile]:
    """Those that the next minibatch is added to."""
    wanted = [own] if state.times_nodes else []
    return [*wanted, state.profile] if state.is_profiling and state.profile is not None else wanted
