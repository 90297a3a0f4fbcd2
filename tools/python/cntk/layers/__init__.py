"""Layers. Each makes its parameters and returns a `Function`; applying that to several inputs shares them."""

from cntk.default_options import default_options as default_options
from cntk.default_options import default_options_for as default_options_for
from cntk.layers.blocks import *
from cntk.layers.higher_order_layers import *
from cntk.layers.layers import *
from cntk.layers.models import *
from cntk.layers.sequence import *
from cntk.layers.typing import *
from cntk.ops.functions import BlockFunction as BlockFunction
from cntk.ops.functions import Function as Function
from cntk.variables import Constant as Constant
from cntk.variables import Parameter as Parameter
from cntk.variables import Record as Record
