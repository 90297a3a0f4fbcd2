"""host.py LIBRARY MODEL local|global|none: scores an image of ones in a process that has other C++ libraries."""

import ctypes
import sys
from ctypes import byref, c_int, c_size_t, c_void_p
from pathlib import Path

for path in [*Path("/usr").glob("lib/x86_64*/libstdc++.so.6"), *Path("/usr").glob("lib64/libstdc++.so.6")]:
    if sys.argv[3] != "none":
        ctypes.CDLL(path, ctypes.RTLD_GLOBAL if sys.argv[3] == "global" else ctypes.RTLD_LOCAL)

import numpy as np  # noqa: E402


class Tensor(ctypes.Structure):
    _fields_ = (
        *(("size", c_size_t), ("values", c_void_p), ("shape", c_void_p), ("rank", c_size_t), ("type", c_int)),
        ("unused", c_void_p * 4),
    )


library, model, session = ctypes.CDLL(sys.argv[1]), c_void_p(), c_void_p()
image = np.ones((1, 4, 8, 8), np.float32)
shape = np.array(image.shape, np.int64)
given, result = Tensor(ctypes.sizeof(Tensor), image.ctypes.data, shape.ctypes.data, 4), Tensor(ctypes.sizeof(Tensor))
assert library.cntk_model_load(b"/", None, byref(model)) == 1
assert library.cntk_model_load(sys.argv[2].encode(), None, byref(model)) == 0
assert library.cntk_session_create(model, None, byref(session)) == 0
assert library.cntk_session_set_input(session, c_size_t(0), byref(given)) == 0
assert library.cntk_session_run(session) == 0
assert library.cntk_session_get_output(session, c_size_t(0), byref(result)) == 0
print(ctypes.c_float.from_address(result.values).value)
