"""The settings of operations, between the library's spelling and Python's."""

import json
from collections.abc import MutableMapping
from typing import Any

import numpy as np

from cntk import _native
from cntk.axis import Axis

CUSTOM = "customAttributes"
_HIDDEN = {CUSTOM, "block", "output", "fixedSeed", "newDynamicAxes", "weights", "mixes_rows"}
_AXES = {"axis", "axis1", "axis2", "beginAxis", "endAxis", "onehotAxis"}
# These are column-major in the library.
_SHAPES = {"newShape", "strides", "dilation", "lowerPad", "upperPad", "outputShape", "roiOutputShape"}
_SHAPES |= {"poolingWindowShape", "unpoolingWindowShape"}
_FLAGS_BY_AXIS = {"autoPadding", "sharing"}


def column_major(sizes: Any) -> list[int]:
    listed = np.ravel(sizes).tolist()
    if any(size != int(size) for size in listed):
        raise ValueError(f"expected whole numbers, found {sizes}")
    return [int(size) for size in reversed(listed)]


def shown(attributes: dict[str, Any]) -> dict[str, Any]:
    def convert(key: str, value: Any) -> Any:
        if key in _AXES:
            return Axis(value)
        if key == "rngSeed":
            return value % 2**64
        if key == "axisVec":
            return [Axis(index) for index in value]
        if key in _FLAGS_BY_AXIS:
            return [bool(flag) for flag in reversed(value)]
        return tuple(reversed(value)) if key in _SHAPES else value

    return {key: convert(key, value) for key, value in attributes.items() if key not in _HIDDEN}


def check_dropout_rate(rate: float) -> float:
    if not 0 <= rate < 1:
        raise ValueError(f"a dropout rate must be at least 0 and less than 1, not {rate}")
    return float(rate)


def change(function: _native.Function, name: str, value: Any) -> None:
    if name == "dropoutRate" and function.operation in ("Dropout", "onnx::Dropout"):
        function.set_attribute(name, check_dropout_rate(value))
    elif name == "rngSeed" and name in function.attributes:
        function.set_attribute(name, int(value))
        function.set_attribute("fixedSeed", int(value))
    else:
        raise _native.Error(f"the attribute {name!r} of {function.operation} can't be changed")


def encode(value: Any) -> str:
    """JSON, which may hold arrays."""

    def plain(item: Any) -> Any:
        if isinstance(item, np.ndarray):
            return {"__array__": item.tolist(), "dtype": item.dtype.name}
        if isinstance(item, np.generic):
            return item.item()
        raise TypeError(f"a {type(item).__name__} can't be saved with a model")

    return json.dumps(value, default=plain)


def decode(text: str) -> Any:
    return json.loads(
        text, object_hook=lambda entry: np.array(entry["__array__"], entry["dtype"]) if "__array__" in entry else entry
    )


class CustomAttributes(dict[str, Any]):
    """Changing an entry changes the function's own."""

    def __init__(self, function: _native.Function) -> None:
        super().__init__(decode(function.attributes.get(CUSTOM, "{}")))
        self._function = function

    def __setitem__(self, key: str, value: Any) -> None:
        super().__setitem__(key, value)
        self._function.set_attribute(CUSTOM, encode({**CustomAttributes(self._function), key: value}))

    def __delitem__(self, key: str) -> None:
        super().__delitem__(key)
        rest = {name: value for name, value in CustomAttributes(self._function).items() if name != key}
        self._function.set_attribute(CUSTOM, encode(rest))

    # Those of a dictionary would bypass the two above.
    clear = MutableMapping.clear
    popitem = MutableMapping.popitem
    setdefault = MutableMapping.setdefault
    update = MutableMapping.update

    def pop(self, key: str, /, *default: Any) -> Any:
        if key not in self:
            return super().pop(key, *default)
        value = self[key]
        del self[key]
        return value
