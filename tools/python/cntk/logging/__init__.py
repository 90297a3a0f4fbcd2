"""Reports on training, and pictures of graphs."""

from cntk.logging._levels import (
    TraceLevel as TraceLevel,
)
from cntk.logging._levels import (
    get_trace_level as get_trace_level,
)
from cntk.logging._levels import (
    set_trace_level as set_trace_level,
)
from cntk.logging._writer import ProgressWriter as ProgressWriter
from cntk.logging.graph import *
from cntk.logging.progress_print import *
