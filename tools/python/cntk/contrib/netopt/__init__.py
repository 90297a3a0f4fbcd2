"""Making a trained model smaller."""

from cntk.contrib.netopt import factorization as factorization
from cntk.contrib.netopt import quantization as quantization

#: There is no kernel for convolutions of single bits.
native_convolve_function_registered = False
