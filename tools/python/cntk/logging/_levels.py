"""How much is said on the way."""

import enum

__all__ = ["TraceLevel", "get_trace_level", "set_trace_level"]


class TraceLevel(enum.IntEnum):
    """Error silences the warnings of minibatch sources. Info adds nothing to Warning."""

    Error = 0
    Warning = 1
    Info = 2


_level = TraceLevel.Warning


def set_trace_level(value: TraceLevel | int) -> None:
    global _level
    _level = TraceLevel(value)


def get_trace_level() -> TraceLevel:
    return _level
