"""Layers. Each makes its parameters and returns a `Function`; applying that to several inputs shares them."""

from cntk.layers._convolutions import *
from cntk.layers._pooling import *
from cntk.layers.blocks import *
from cntk.layers.higher_order_layers import *
from cntk.layers.layers import *
from cntk.layers.models import *
from cntk.layers.sequence import *
from cntk.layers.typing import *

# isort: split
# Scripts that import everything from here expect these too. The name `sequence` becomes that of the operations.
import numpy as np

from cntk import _types
from cntk.axis import Axis as Axis
from cntk.default_options import *
from cntk.initializer import glorot_uniform as glorot_uniform
from cntk.ops import (
    alias,
    batch_normalization,
    combine,
    convolution,
    convolution_transpose,
    dropout,
    placeholder,
    pooling,
    reconcile_dynamic_axes,
    reduce_mean,
    reshape,
    sequence,
    sigmoid,
    slice,
    softplus,
    splice,
    sqrt,
    tanh,
    times,
    unpooling,
)
from cntk.ops.functions import BlockFunction as BlockFunction
from cntk.ops.functions import Function as Function
from cntk.variables import *

InferredDimension = _types.INFERRED
SentinelValueForAutoSelectRandomSeed = _types.AUTO_SEED
