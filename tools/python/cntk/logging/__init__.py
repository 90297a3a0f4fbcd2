"""Looking at graphs, and at the progress of training."""

from cntk.logging.graph import *
