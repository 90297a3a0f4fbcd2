"""Reports on training, and pictures of graphs."""

# `from cntk.logging import *` gives these three too, and scripts rely on it.
import os as os
import sys as sys
import time as time

from cntk.logging._levels import *
from cntk.logging._writer import ProgressWriter as ProgressWriter
from cntk.logging.graph import *
from cntk.logging.progress_print import *
