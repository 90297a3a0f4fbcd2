"""Times every kernel that trainers and evaluators run."""

import os

from cntk._native import training as native
from cntk._unused import warn_unused
from cntk.debugging._timing import state

__all__ = ["disable_profiler", "enable_profiler", "start_profiler", "stop_profiler"]


def start_profiler(
    dir: str | os.PathLike[str] = "profiler", sync_gpu: bool = True, reserve_mem: int = 32 << 20
) -> None:
    """Timing begins with enable_profiler(), or at a session's first checkpoint. The trace keeps `reserve_mem` bytes."""
    if not sync_gpu:
        warn_unused("sync_gpu=False", "each kernel is waited for")
    state.profile, state.folder, state.is_profiling = native.Profile(reserve_mem), os.fspath(dir), False


def enable_profiler() -> None:
    """Like stop_profiler(), it does nothing unless the profiler has been started."""
    state.is_profiling = state.profile is not None


def disable_profiler() -> None:
    state.is_profiling = False


def stop_profiler() -> None:
    """Writes summary.txt, and trace.json for chrome://tracing or Perfetto."""
    if state.profile is not None:
        state.profile.write(state.folder)
    state.profile, state.is_profiling = None, False
