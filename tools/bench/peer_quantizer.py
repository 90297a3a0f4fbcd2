"""ONNX Runtime's own quantiser: python -P peer_quantizer.py MODEL.onnx OUT.onnx INPUTS.npz --full-range|--reduce-range.

As its manual advises, a transformer, which reads words, is quantised dynamically, and any other model statically. It
has a module of the same name as one in this folder, which -P keeps off the path.
"""

import sys
from types import SimpleNamespace

import numpy as np
from onnxruntime import quantization


def main() -> None:
    source, target, inputs, weight_range = sys.argv[1:]
    feed = dict(np.load(inputs))
    settings = {"per_channel": True, "reduce_range": weight_range == "--reduce-range"}
    quantization.quant_pre_process(source, target, skip_symbolic_shape=True)
    if any(array.dtype == np.int64 for array in feed.values()):
        quantization.quantize_dynamic(target, target, **settings)
    else:
        feeds = iter([feed])
        reader = SimpleNamespace(get_next=lambda: next(feeds, None))
        quantization.quantize_static(target, target, reader, activation_type=quantization.QuantType.QUInt8, **settings)


if __name__ == "__main__":
    main()
