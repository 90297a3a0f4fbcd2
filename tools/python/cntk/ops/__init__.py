"""The operations that graphs are made of. Each returns a `Function`, and takes variables, functions or numbers."""

from cntk import _missing
from cntk.axis import Axis as Axis
from cntk.ops import _operators as _operators
from cntk.ops import _tracing as _tracing
from cntk.ops import functions as functions
from cntk.ops import sequence as sequence
from cntk.ops._elementwise import *
from cntk.ops._graph import *
from cntk.ops._networks import *
from cntk.ops._reductions import *
from cntk.ops._shapes import *
from cntk.ops._user import *
from cntk.ops._windows import *
from cntk.ops.functions import *

_MISSING = {**functions.NO_NATIVE_EXTENSIONS, "custom_proxy_op": "use a UserFunction"}
__getattr__ = _missing.reporter(__name__, _MISSING)
