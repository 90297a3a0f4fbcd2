"""The compiled module, which lies among the libraries that it needs."""

import importlib
import sys

sys.modules[__name__] = importlib.import_module("cntk.lib._native")
