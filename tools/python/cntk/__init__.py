"""CNTK's Python interface, on a new runtime. The manual is docs/python.md."""

# `from cntk import *` gives these three too, and scripts rely on it.
import os as os
import sys as sys

import numpy as np

from cntk import _missing, _native, _types
from cntk import cntk_py as cntk_py
from cntk import contrib as contrib
from cntk import debugging as debugging
from cntk import internal as internal
from cntk import io as io
from cntk import layers as layers
from cntk import logging as logging
from cntk import misc as misc
from cntk import ops as ops
from cntk import random as random
from cntk import streaming as streaming
from cntk.cntk_py import PoolingType_Average as PoolingType_Average
from cntk.cntk_py import PoolingType_Max as PoolingType_Max
from cntk.core import *
from cntk.default_options import *
from cntk.device import *
from cntk.eval import *
from cntk.initializer import *
from cntk.internal import *
from cntk.io import INFINITELY_REPEAT as INFINITELY_REPEAT
from cntk.io import MinibatchData as MinibatchData
from cntk.learners import *
from cntk.losses import *
from cntk.metrics import *
from cntk.ops import *
from cntk.train import *
from cntk.train import trainer as trainer
from cntk.variables import *

#: The release of CNTK whose interface this is, as scripts check it.
__version__ = "2.7"
#: Our own.
__release__ = _native.version().split()[0]

# CNTK's examples take the switches of cntk_py from a module of this name.
_cntk_py = sys.modules.setdefault("_cntk_py", cntk_py)

#: A size that the first use of a variable settles.
InferredDimension = _types.INFERRED
#: A size that may differ in every call.
FreeDimension = _types.FREE
#: As a seed, the next one.
SentinelValueForAutoSelectRandomSeed = _types.AUTO_SEED

__getattr__ = _missing.reporter(
    __name__,
    {
        **ops._MISSING,
        "lattice_sequence_with_softmax": "there is no training on lattices",
        "install_samples": "the samples are in the source's folder samples",
    },
)
