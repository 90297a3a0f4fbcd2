"""Convolutions of signs. They train and score as ordinary operations, so they are no faster."""

from collections.abc import Callable
from typing import Any

from cntk import _missing, ops
from cntk._types import Operand
from cntk.axis import Axis
from cntk.initializer import glorot_uniform
from cntk.misc.converter import body_of, convert
from cntk.ops.functions import Function
from cntk.variables import Parameter

Filter = Callable[[Function], Any] | None

__getattr__ = _missing.reporter(
    __name__, {"convert_to_native_binary_convolution": "there is no kernel for convolutions of single bits"}
)


def _binarized(x: Operand) -> Function:
    """Each sign times the sample's mean magnitude. The gradient passes where the magnitude is below 1."""
    signs = 2 * ops.greater(x, 0) - 1
    passed = ops.clip(x, -1, 1)
    return passed + ops.stop_gradient(signs * ops.reduce_mean(ops.abs(x), Axis.all_static_axes()) - passed)


def _binary_block(x: Operand, convolve: Callable[[Function], Function], op_name: str) -> Function:
    formal = ops.placeholder(name="operand")
    return ops.as_block(convolve(_binarized(formal)), [(formal, x)], op_name)


def binary_convolution(
    filter_shape: tuple[int, int],
    num_filters: int = 1,
    channels: int = 1,
    init: Any = glorot_uniform(),
    pad: bool = False,
    strides: int = 1,
    name: str = "BinaryConvolution",
) -> Callable[[Operand], Function]:
    """A layer without bias, which sees just the signs and the mean magnitudes of its filters and of its operand."""
    filters = Parameter((num_filters, channels, *filter_shape), init, name="filter")

    def convolve(x: Function) -> Function:
        return ops.convolution(_binarized(filters), x, strides=[strides], auto_padding=[False, pad, pad])

    return lambda x: _binary_block(x, convolve, name)


def convert_to_binary_convolution(model: Function, filter_function: Filter = None) -> Function:
    """Makes each Convolution layer that passes `filter_function` binary, from a copy of its filters. Train it again."""

    def is_chosen(node: Function) -> Any:
        return node.is_block and node.op_name == "Convolution" and (filter_function is None or filter_function(node))

    def binary(node: Function) -> Function:
        filters, x = node.inputs
        own = _binarized(Parameter(init=filters.value, dtype=filters.dtype, name="filter"))
        return _binary_block(x, lambda signs: node.clone("share", {filters: own, x: signs}), "BinaryConvolution")

    def unpacked(layer: Function) -> Function:
        body = convert(body_of(layer), lambda node: node.op_name == "Convolution", binary)
        return body.clone("share", dict(layer.block_arguments_mapping))

    return convert(model, is_chosen, unpacked)


def binarize_convolution(
    model: Function, train_function: Callable[[Function], object], filter_function: Filter = None
) -> Function:
    """Converts the model, and has `train_function` train the result."""
    converted = convert_to_binary_convolution(model, filter_function)
    train_function(converted)
    return converted
