"""What CNTK kept outside its stable interface."""

from cntk import _missing
from cntk.contrib import netopt as netopt

__getattr__ = _missing.reporter(
    __name__,
    {
        "crosstalk": "exchange models as ONNX files, or parameters through their `value`",
        "crosstalkcaffe": "convert the model to ONNX, and load that",
        "deeprl": "there are no ready-made agents for reinforcement learning",
    },
)
