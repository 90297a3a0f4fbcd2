"""From what a caller feeds to what the library takes, and from its results to NumPy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cntk import _native
from cntk import _sparse as sparse
from cntk._batches import sparse_batch, to_batch
from cntk._types import Array
from cntk._unused import warn_unused
from cntk.core import Value, dense_values
from cntk.tensor import TensorOpsMixin
from cntk.variables import Variable, as_variable


def bind(arguments: Sequence[Variable], given: Any, known: Sequence[Variable] | None = None) -> list[Any]:
    """The data for each of `arguments`. Names and lone values refer to `known`, which may have more."""
    if type(given) is np.ndarray and len(arguments) == 1:
        return [given]
    begins = None
    if isinstance(given, tuple):
        if len(given) != 2:
            raise ValueError("a tuple must hold the data, and the marks of the sequences that begin")
        given, begins = given
    if type(given) is not dict or len(given) != len(arguments):
        given = by_variable(arguments if known is None else known, given)
    try:
        listed = [given[argument] for argument in arguments]
    except KeyError:
        given = by_variable(arguments if known is None else known, given)
        missing = [argument for argument in arguments if argument not in given]
        if missing:
            raise _native.Error(f"there is no data for {', '.join(map(repr, missing))}") from None
        listed = [given[argument] for argument in arguments]
    for index, data in enumerate(listed):
        if type(data) is not np.ndarray or begins is not None:
            listed[index] = to_batch(arguments[index], data, begins)
    return listed


def by_variable(variables: Sequence[Variable], given: Any) -> dict[Variable, Any]:
    if given is None or (isinstance(given, list) and not given):
        return {}
    if isinstance(given, Mapping):
        return {_variable_for(key, variables): data for key, data in given.items()}
    if len(variables) != 1:
        raise ValueError(f"there are {len(variables)} arguments, so their data must come in a dictionary")
    return {variables[0]: given}


def _variable_for(key: Any, variables: Sequence[Variable]) -> Variable:
    if isinstance(key, TensorOpsMixin):
        variable = as_variable(key)
        if variable not in variables and not variable.is_input and all(each.is_input for each in variables):
            warn_unused(f"the data for {variable!r}", "only inputs are fed; clone() can put one in its place")
        return variable
    if not isinstance(key, str):
        raise TypeError(f"expected a variable or its name, found {type(key).__name__}")
    found = [variable for variable in variables if key in (variable.name, variable.uid)]
    if len(found) != 1:
        names = ", ".join(variable.name or variable.uid for variable in variables)
        raise ValueError(f"{len(found) or 'no'} arguments are called {key!r}; there are {names}")
    return found[0]


def to_dense(variable: Variable, data: Any) -> Array:
    """All the numbers, with sequences end to end."""
    batch = to_batch(variable, data)
    return dense_values(batch) if isinstance(batch, _native.Batch) else np.asarray(batch)


def to_numpy(result: Any, variable: Variable) -> Any:
    """An array, or a list with one for each sequence. Those of a sparse variable are SciPy matrices."""
    is_sequence = isinstance(result, _native.Batch)
    arrays = Value._of(result).as_sequences() if is_sequence else [result]
    if variable.dtype is np.float16:
        arrays = [array.astype(np.float16) for array in arrays]
    elif variable.is_sparse:
        arrays = [sparse.csr_matrix(array) if array.ndim <= 2 else array for array in arrays]
    return arrays if is_sequence else arrays[0]


def to_value(result: Any, variable: Variable) -> Value:
    value = Value._of(result)
    if not variable.is_sparse or value.is_sparse:
        return value
    batch = value._batch
    rows = sparse.csr_matrix(batch.values.reshape(-1, batch.shape[-1]))
    return Value._of(sparse_batch(rows, batch.shape, batch.sequence_starts))
