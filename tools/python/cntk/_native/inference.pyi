from collections.abc import Sequence
from typing import Any, overload

import numpy as np

from cntk._native import Batch

_Shape = list[int | str | None]
# A name, a type, a shape, and whether it has sequences.
_Port = tuple[str, np.dtype[Any], _Shape, bool]

class Declared:
    name: str
    element_type: int
    has_shape: bool
    shape: _Shape
    has_default: bool
    labels: list[str]
    keys: list[int] | list[str] | None

class Signature:
    inputs: list[Declared]
    outputs: list[Declared]
    producer: str
    domain: str
    description: str
    graph_name: str
    graph_description: str
    version: int
    metadata: dict[str, str]

class Source:
    @overload
    def __init__(self, path: str, /) -> None: ...
    @overload
    def __init__(self, model: bytes, side_files: dict[str, bytes], /) -> None: ...
    def contents(self) -> tuple[bytes, dict[str, bytes]]: ...

class StopSwitch:
    is_set: bool

class Engine:
    signature: Signature
    inputs: list[_Port]
    outputs: list[_Port]
    precision: str
    looks_along_sequences: bool
    def __init__(self, source: Source, device: str, precision: str, threads: int, /) -> None: ...
    def run(
        self,
        names: Sequence[str] | None,
        feed: dict[str, Any],
        stop: StopSwitch | None,
        destinations: Sequence[tuple[int, int, int, bool]],
        /,
    ) -> list[Any]: ...

class Memory:
    def __init__(self, device: str, /) -> None: ...
    def allocate(self, size: int, /) -> tuple[object, int]: ...
    def copy(self, to: int, source: int, size: int, /) -> None: ...

def on_gpu(address: int, dtype: np.dtype[Any], shape: Sequence[int], /) -> Batch: ...
