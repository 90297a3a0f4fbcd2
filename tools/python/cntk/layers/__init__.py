"""Layers. Each makes its parameters and returns a `Function`; applying that to several inputs shares them."""

from cntk.layers.blocks import *
from cntk.layers.higher_order_layers import *
from cntk.layers.layers import *
from cntk.layers.models import *
from cntk.layers.sequence import *
from cntk.layers.typing import *

# isort: split
# Scripts that import everything from here expect these too. The name `sequence` becomes that of the operations.
from cntk.default_options import *
from cntk.initializer import glorot_uniform as glorot_uniform
from cntk.ops import (
    Axis as Axis,
)
from cntk.ops import (
    BlockFunction as BlockFunction,
)
from cntk.ops import (
    Function as Function,
)
from cntk.ops import (
    alias as alias,
)
from cntk.ops import (
    combine as combine,
)
from cntk.ops import (
    dropout as dropout,
)
from cntk.ops import (
    placeholder as placeholder,
)
from cntk.ops import (
    reduce_mean as reduce_mean,
)
from cntk.ops import (
    reshape as reshape,
)
from cntk.ops import sequence as sequence  # type: ignore[no-redef]
from cntk.ops import (
    sigmoid as sigmoid,
)
from cntk.ops import (
    softplus as softplus,
)
from cntk.ops import (
    splice as splice,
)
from cntk.ops import (
    sqrt as sqrt,
)
from cntk.ops import (
    tanh as tanh,
)
from cntk.ops import (
    times as times,
)
from cntk.variables import *
