"""Data as functions take and give it."""

from __future__ import annotations

import itertools
import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from cntk import _native
from cntk import _sparse as sparse
from cntk._batches import sparse_batch, to_batch
from cntk._types import Array, Shape, ShapeLike, as_dtype, as_shape
from cntk.device import DeviceDescriptor, check_home_of_data, cpu
from cntk.variables import Variable

__all__ = ["NDArrayView", "Value", "asarray", "asvalue"]


def _matrix_of(batch: _native.Batch) -> Any:
    """With a row for each run along the last axis."""
    assert batch.row_starts is not None
    rows = len(batch.row_starts) - 1
    width = math.prod(batch.shape) // rows if rows else batch.shape[-1]
    matrix = sparse.csr_matrix((batch.values, batch.columns, batch.row_starts), shape=(rows, width))
    return matrix if width == batch.shape[-1] else matrix.reshape((-1, batch.shape[-1])).tocsr()


def dense_values(batch: _native.Batch) -> Array:
    return np.reshape(_matrix_of(batch).toarray(), batch.shape) if batch.is_sparse else batch.values


class _HostData:
    """Data lives on the host, whichever device it is meant for, and is copied there by each call."""

    _batch: _native.Batch
    _read_only = False

    @property
    def dtype(self) -> Any:
        return self._batch.values.dtype.type

    @property
    def device(self) -> DeviceDescriptor:
        return cpu()

    @property
    def is_sparse(self) -> bool:
        return self._batch.is_sparse

    @property
    def is_read_only(self) -> bool:
        return self._read_only

    def deep_clone(self, device: DeviceDescriptor | None = None, read_only: bool | None = None) -> Any:
        """A copy that shares no memory."""
        check_home_of_data(device)
        own, copy = self._batch, object.__new__(type(self))
        copy._batch = _native.Batch(
            own.values.copy(), own.shape, own.sequence_starts, own.row_starts, own.columns, own.begins
        )
        copy._read_only = self._read_only if read_only is None else read_only
        return copy

    def _dense(self) -> Array:
        return dense_values(self._batch)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._dense(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._dense().__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._batch.values.__dlpack_device__()


class NDArrayView(_HostData):
    """A dense or sparse array. Its constructor gives zeros."""

    def __init__(self, shape: ShapeLike, data_type: Any, device: DeviceDescriptor | None = None) -> None:
        check_home_of_data(device)
        self._batch = _native.Batch(np.zeros(as_shape(shape), as_dtype(data_type)), as_shape(shape))

    @staticmethod
    def _of(batch: _native.Batch, read_only: bool = False) -> NDArrayView:
        view = object.__new__(NDArrayView)
        view._batch, view._read_only = batch, read_only
        return view

    @staticmethod
    def from_dense(
        np_array: Array, device: DeviceDescriptor | None = None, read_only: bool = False, borrow: bool = False
    ) -> NDArrayView:
        """Copies the array, unless it may `borrow` it."""
        check_home_of_data(device)
        if not isinstance(np_array, np.ndarray):
            raise TypeError(f"expected a NumPy array, found {type(np_array).__name__}")
        return NDArrayView._of(_native.Batch(np_array if borrow else np_array.copy(), np_array.shape), read_only)

    @staticmethod
    def from_csr(
        csr_array: Any,
        device: DeviceDescriptor | None = None,
        read_only: bool = False,
        borrow: bool = False,
        shape: ShapeLike | None = None,
    ) -> NDArrayView:
        """`shape` may split the rows into several axes."""
        check_home_of_data(device)
        if not sparse.issparse(csr_array):
            raise TypeError(f"expected a SciPy sparse matrix, found {type(csr_array).__name__}")
        sizes = as_shape(csr_array.shape if shape is None else shape)
        if sizes[-1] != csr_array.shape[-1] or math.prod(sizes) != math.prod(csr_array.shape):
            raise ValueError(f"a matrix of {csr_array.shape} can't have the shape {sizes}")
        return NDArrayView._of(sparse_batch(csr_array if borrow else csr_array.copy(), sizes), read_only)

    @staticmethod
    def from_data(
        data: Any, device: DeviceDescriptor | None = None, read_only: bool = False, borrow: bool = False
    ) -> NDArrayView:
        if isinstance(data, NDArrayView):
            check_home_of_data(device)
            return NDArrayView._of(data._batch, read_only) if read_only else data
        if sparse.issparse(data):
            return NDArrayView.from_csr(data, device, read_only, borrow)
        return NDArrayView.from_dense(
            np.asarray(data) if isinstance(data, np.number) else data, device, read_only, borrow
        )

    @property
    def shape(self) -> Shape:
        return self._batch.shape

    def asarray(self) -> Any:
        """A NumPy array; or a SciPy matrix, if it is sparse and has at most two axes."""
        return _matrix_of(self._batch) if self.is_sparse and len(self.shape) <= 2 else self._dense()

    def to_ndarray(self) -> Array:
        return self._dense()

    def slice_view(self, start_offset: Sequence[int], extent: Sequence[int], read_only: bool = True) -> NDArrayView:
        """The leading axes that `extent` leaves out are indexed, and dropped."""
        dropped = len(start_offset) - len(extent)
        kept = (slice(start, start + size) for start, size in zip(start_offset[dropped:], extent, strict=True))
        index: Any = (*start_offset[:dropped], *kept)
        part = np.asarray(self._dense()[index])
        if part.shape != tuple(extent):
            raise ValueError(f"there is no slice of {tuple(extent)} at {tuple(start_offset)} in {self.shape}")
        return NDArrayView._of(_native.Batch(part, part.shape), read_only)


class Value(_HostData):
    """A batch of samples or sequences. Its shape and `data` show sequences padded to the longest."""

    #: In `one_hot`, a row of zeros.
    ONE_HOT_SKIP = 2**32 - 1

    def __init__(
        self, batch: Any, seq_starts: Sequence[bool] | None = None, device: DeviceDescriptor | None = None
    ) -> None:
        given = NDArrayView.from_data(batch, device)._batch
        begins = [] if seq_starts is None else [int(begins) for begins in seq_starts]
        self._batch = _native.Batch(given.values, given.shape, None, given.row_starts, given.columns, begins)

    @staticmethod
    def _of(batch: _native.Batch | Array) -> Value:
        value = object.__new__(Value)
        value._batch = batch if isinstance(batch, _native.Batch) else _native.Batch(batch, batch.shape)
        return value

    @staticmethod
    def create(
        var: Variable,
        data: Any,
        seq_starts: Sequence[bool] | None = None,
        device: DeviceDescriptor | None = None,
        read_only: bool = False,
    ) -> Value:
        """A copy of `data`, which is anything that `eval` takes for `var`."""
        check_home_of_data(device)
        if not isinstance(var, Variable):
            raise TypeError(f"expected a variable, found {type(var).__name__}")
        batch = _native.fitted(to_batch(var, data, seq_starts), var._handle)
        values = batch.values.astype(var.dtype or np.float32)
        value = Value._of(
            _native.Batch(values, batch.shape, batch.sequence_starts, batch.row_starts, batch.columns, batch.begins)
        )
        value._read_only = read_only
        return value

    @staticmethod
    def one_hot(batch: Any, num_classes: ShapeLike, dtype: Any = None, device: DeviceDescriptor | None = None) -> Value:
        """Sparse data from a list of classes, or from a list of sequences of them."""
        check_home_of_data(device)
        if not isinstance(batch, list | np.ndarray) or len(batch) == 0:
            raise ValueError("expected a list of classes, or a list of lists of them")
        sample = as_shape(num_classes)
        has_sequences = np.ndim(batch[0]) > 0
        # NumPy takes an empty list for reals.
        parts = (np.ravel(each) if np.size(each) else np.zeros(0, np.uint8) for each in batch)
        classes = np.concatenate(list(parts)) if has_sequences else np.asarray(batch)
        if classes.dtype.kind not in "iu":
            raise ValueError(f"classes must be integers, not {classes.dtype}")
        present = classes != Value.ONE_HOT_SKIP
        columns = classes[present]
        if ((columns < 0) | (columns >= sample[-1])).any():
            raise ValueError(
                f"classes must be from 0 to {sample[-1] - 1}, but go from {columns.min()} to {columns.max()}"
            )
        per_sample = math.prod(sample[:-1])
        counts = [np.size(each) for each in batch] if has_sequences else [len(classes)]
        if any(count % per_sample for count in counts):
            raise ValueError(f"a sample of {sample} takes {per_sample} classes")
        starts = np.cumsum([0, *counts]) // per_sample if has_sequences else None
        ones, row_starts = np.ones(len(columns), as_dtype(dtype)), np.concatenate([[0], np.cumsum(present)])
        return Value._of(_native.Batch(ones, (len(classes) // per_sample, *sample), starts, row_starts, columns))

    def _lengths(self) -> Array | None:
        starts = self._batch.sequence_starts
        return None if starts is None else np.diff(starts)

    @property
    def shape(self) -> Shape:
        lengths = self._lengths()
        if lengths is None:
            return self._batch.shape
        return (len(lengths), int(lengths.max(initial=0)), *self._batch.shape[1:])

    @property
    def mask(self) -> Array:
        """For each sequence and step: 2 where a sequence begins, 1 within it, and 0 beyond its end."""
        lengths = self._lengths()
        if lengths is None:
            raise ValueError("this value has no sequences, and so no mask")
        mask = (np.arange(self.shape[1]) < lengths[:, None]).astype(np.int8)
        mask[:, :1] *= 1 + np.array(self._batch.begins or [1] * len(lengths), np.int8)[:, None]
        return mask

    @property
    def data(self) -> NDArrayView:
        batch = self._batch
        if not self._is_padded():
            return NDArrayView._of(_native.Batch(batch.values, self.shape, None, batch.row_starts, batch.columns))
        padded = self._dense()
        if self.is_sparse:
            return NDArrayView.from_csr(sparse.csr_matrix(padded.reshape(-1, padded.shape[-1])), shape=padded.shape)
        return NDArrayView.from_dense(padded, borrow=True)

    @property
    def is_valid(self) -> bool:
        return True

    def _is_padded(self) -> bool:
        return math.prod(self.shape) != math.prod(self._batch.shape)

    def _dense(self) -> Array:
        frames = dense_values(self._batch)
        if not self._is_padded():
            return frames.reshape(self.shape)
        padded = np.zeros(self.shape, frames.dtype)
        padded[self.mask != 0] = frames
        return padded

    def asarray(self) -> Any:
        if self._is_padded():
            warnings.warn("asarray() pads the shorter sequences with zeros; as_sequences() does not", stacklevel=2)
        return self.data.asarray()

    def as_sequences(self, variable: Variable | None = None) -> list[Any]:
        """An array or sparse matrix for each sequence, or else for each sample."""
        batch = self._batch
        if batch.sequence_starts is None and variable is not None and len(variable.dynamic_axes) == 2:
            batch = _native.fitted(batch, variable._handle)
        if not batch.shape:
            return [batch.values]
        rows = _matrix_of(batch).reshape((batch.shape[0], -1)).tocsr() if batch.is_sparse else batch.values
        if batch.sequence_starts is None:
            return list(rows)
        starts = batch.sequence_starts.tolist()
        return [rows[start:end] for start, end in itertools.pairwise(starts)]

    def __len__(self) -> int:
        return self.shape[0]


def asarray(value: Any, dtype: Any = None) -> Any:
    """The numbers of a parameter, a constant or a value."""
    array = value.asarray() if hasattr(value, "asarray") else np.asarray(value)
    return array if dtype is None else array.astype(dtype)


def asvalue(variable: Variable, data_array: Any) -> Value:
    return data_array if isinstance(data_array, Value) else Value.create(variable, data_array)
