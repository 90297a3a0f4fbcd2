import enum
from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray

from cntk._native import inference as inference
from cntk._native import streaming as streaming

class Error(ValueError, RuntimeError): ...

class DType(enum.Enum):
    f32 = 0
    f64 = 1
    f16 = 2
    bf16 = 3
    i64 = 4
    i32 = 5
    i8 = 6
    u8 = 7
    boolean = 8
    i16 = 9
    u16 = 10
    u32 = 11
    u64 = 12

class Kind(enum.Enum):
    input = 0
    output = 1
    parameter = 2
    constant = 3
    placeholder = 4

class CloneMethod(enum.Enum):
    share = 0
    clone = 1
    freeze = 2

class Variable:
    id: int
    kind: Kind
    name: str
    uid: str
    shape: list[int] | None
    dtype: DType | None
    is_sparse: bool
    needs_gradient: bool
    axes: tuple[bool, str] | None
    owner: Function | None
    def value(self) -> NDArray[Any]: ...
    def set_value(self, array: object, /) -> None: ...

class Function:
    id: int
    operation: str
    uid: str
    name: str
    attributes: dict[str, Any]
    operands: list[Variable]
    outputs: list[Variable]
    formals: list[Variable]
    body: Function | None
    def inputs(self, python_order: bool, /) -> list[Variable]: ...
    def leaves(self, python_order: bool, /) -> list[Variable]: ...
    def set_attribute(self, key: str, value: object, /) -> None: ...
    def clone(self, method: CloneMethod, substitutions: Sequence[tuple[Variable, Variable]], /) -> Function: ...
    def replace_placeholders(self, substitutions: Sequence[tuple[Variable, Variable]], /) -> None: ...

class Initializer:
    def __init__(self, kind: str, value: float, filter_rank: int, output_rank: int, seed: int | None) -> None: ...

class Batch:
    values: NDArray[Any]
    shape: tuple[int, ...]
    sequence_starts: NDArray[Any] | None
    row_starts: NDArray[Any] | None
    columns: NDArray[Any]
    is_sparse: bool
    begins: list[int]
    def __init__(
        self,
        values: object,
        shape: Sequence[int],
        sequence_starts: object = None,
        row_starts: object = None,
        columns: object = None,
        begins: Sequence[int] = (),
    ) -> None: ...

class ForwardRecord: ...

class Computation:
    arguments: list[Variable]
    compilations: int
    def __init__(
        self,
        function: Function,
        outputs: Sequence[Variable],
        roots: Sequence[Variable],
        wrt: Sequence[Variable],
        seeded: bool,
        training: bool,
        device: str,
        /,
    ) -> None: ...
    def run(self, data: list[Any], record: ForwardRecord | None = None) -> list[Any]: ...

_UserFactory = Callable[[list[Variable], str, dict[str, Any]], Function | None]

def version() -> str: ...
def fitted(data: object, variable: Variable, /) -> Batch: ...
def make_variable(
    kind: Kind,
    shape: Sequence[int] | None,
    dtype: DType | None,
    axes: tuple[bool, str] | None,
    sparse: bool,
    needs_gradient: bool,
    name: str,
) -> Variable: ...
def make_leaf(kind: Kind, array: object, dtype: DType, name: str, /) -> Variable: ...
def make_initialized(
    kind: Kind, shape: Sequence[int], dtype: DType | None, initializer: Initializer, name: str
) -> Variable: ...
def make_function(
    operation: str, operands: Sequence[Variable], attributes: dict[str, Any], name: str, /
) -> Function: ...
def make_block(
    body: Function,
    arguments: Sequence[tuple[Variable, Variable]],
    operation: str,
    attributes: dict[str, Any],
    name: str,
    /,
) -> Function: ...
def make_user_function(
    code: object, operands: Sequence[Variable], attributes: dict[str, Any], name: str, /
) -> Function: ...
def infer_user_function(function: Function, /) -> None: ...
def user_object(function: Function, /) -> Any: ...
def next_seed() -> int: ...
def reset_seeds(seed: int, fixed: bool, /) -> None: ...
def free_unused_cycles() -> None: ...
def write_file(path: str, content: bytes, /) -> None: ...
def save(root: Function, path: str, format: str, /) -> list[str]: ...
def load(path: str, make: _UserFactory, /) -> tuple[Function, bool]: ...
def load_bytes(model: bytes, make: _UserFactory, /) -> tuple[Function, bool]: ...
def restore(root: Function, path: str, /) -> None: ...
def gpu_count() -> int: ...
def describe_device(name: str, /) -> str: ...
def set_thread_count(threads: int, /) -> None: ...
def set_precision(precision: DType | None) -> None: ...
def precision() -> DType | None: ...
def thread_count() -> int: ...
