"""CNTK's Python interface, on a new runtime. The manual is docs/python.md."""

from cntk import _missing, _native, _types
from cntk import cntk_py as cntk_py
from cntk import debugging as debugging
from cntk import io as io
from cntk import layers as layers
from cntk import logging as logging
from cntk import ops as ops
from cntk import random as random
from cntk.core import *
from cntk.default_options import *
from cntk.device import *
from cntk.eval import *
from cntk.initializer import *
from cntk.learners import *
from cntk.losses import *
from cntk.metrics import *
from cntk.ops import *
from cntk.train import *
from cntk.train import trainer as trainer
from cntk.variables import *

#: The release of CNTK whose interface this is, as scripts check it; and then our own.
__version__ = "2.7+" + _native.version().split()[0]

#: A size that the first use of a variable settles.
InferredDimension = _types.INFERRED
#: A size that may differ in every call.
FreeDimension = _types.FREE

__getattr__ = _missing.reporter(
    __name__,
    {
        **ops._MISSING,
        "lattice_sequence_with_softmax": "there is no training on lattices",
        "install_samples": "the samples are in the source's folder samples",
        "misc": "optimized_rnnstack needs no conversion, as it runs on any device",
        "contrib": "it was no part of CNTK's stable interface",
    },
)
