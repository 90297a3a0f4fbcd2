"""From the forms in which callers give data to the library's. A `Value` or an `NDArrayView` holds one as `_batch`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from cntk import _native
from cntk import _sparse as sparse
from cntk._types import Array, Shape
from cntk.variables import Variable


def sparse_batch(matrix: Any, shape: Shape, starts: Any = None) -> _native.Batch:
    rows = matrix.tocsr()
    return _native.Batch(rows.data, shape, starts, rows.indptr, rows.indices)


def to_batch(variable: Variable, data: Any, seq_starts: Sequence[bool] | None = None) -> Any:
    """A Batch, or an array that the library reads in place."""
    if isinstance(data, tuple):
        if seq_starts is not None:
            raise ValueError("the sequences that begin are marked twice: for this input, and for all")
        data, seq_starts = data
    data = getattr(data, "_value", data)
    if isinstance(data, np.ndarray) and seq_starts is not None and len(seq_starts) > 0:
        data = list(np.atleast_1d(data))  # With marks, the first axis always counts sequences.
    if hasattr(data, "_batch"):
        batch: Any = data._batch
    elif isinstance(data, _native.Batch):
        batch = data
    elif sparse.issparse(data):
        batch = sparse_batch(data, data.shape)
    elif isinstance(data, list) and variable.dynamic_axes:
        batch = _pack(variable, data)
    elif hasattr(data, "__dlpack__"):
        batch = data
    else:
        batch = np.asarray(data, variable.dtype or np.float32)
    if seq_starts is None or len(seq_starts) == 0:
        return batch
    if len(variable.dynamic_axes) < 2:
        raise ValueError(f"sequences are marked as beginning, but {variable!r} has no sequence axis")
    fitted = _native.fitted(batch, variable._handle)
    begins = [int(bool(begins)) for begins in seq_starts]
    return _native.Batch(fitted.values, fitted.shape, fitted.sequence_starts, fitted.row_starts, fitted.columns, begins)


def _pack(variable: Variable, items: list[Any]) -> _native.Batch:
    """Each item is a sequence, or a single sample."""
    if not items:
        raise ValueError(f"the batch for {variable!r} is empty")
    sample = variable.shape
    items = [item.asarray() if hasattr(item, "_batch") else item for item in items]
    if all(sparse.issparse(item) for item in items):
        rows_per_sample = max(math.prod(sample) // items[0].shape[-1], 1)
        lengths = [item.shape[0] // rows_per_sample for item in items]
        joined = sparse.vstack(items, "csr")
        shape = (sum(lengths), *sample) if rows_per_sample > 1 else joined.shape
        return sparse_batch(joined, shape, np.cumsum([0, *lengths]))
    sequences = [_frames(variable, np.asarray(item, variable.dtype or np.float32), sample) for item in items]
    frames = sequences[0] if len(sequences) == 1 else np.concatenate(sequences)
    return _native.Batch(frames, frames.shape, np.cumsum([0, *map(len, sequences)]))


def _frames(variable: Variable, item: Array, sample: tuple[int, ...]) -> Array:
    if sample == (1,) and item.shape[-1:] != (1,):
        item = item[..., None]
    if item.ndim not in (len(sample), len(sample) + 1):
        raise _native.Error(
            f"{variable!r} takes samples of the shape {sample}, but an item of the list has {item.shape}"
        )
    return item[None] if item.ndim == len(sample) else item
