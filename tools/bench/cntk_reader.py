"""Prints the seconds that CNTK takes to read a dense stream `x`: cntk_reader.py FILE WIDTH ROWS."""

import sys
import time

from cntk.io import CTFDeserializer, MinibatchSource, StreamDef, StreamDefs

start = time.perf_counter()
streams = StreamDefs(x=StreamDef("x", int(sys.argv[2])))
source = MinibatchSource(CTFDeserializer(sys.argv[1], streams), randomize=False, max_sweeps=1)
rows = 0
while rows < int(sys.argv[3]):
    rows += source.next_minibatch(1024)[source.streams.x].num_samples
print(time.perf_counter() - start)
