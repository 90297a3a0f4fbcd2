"""Sources of minibatches: files, arrays, or your own code."""

from cntk import _missing
from cntk.io import transforms
from cntk.io._arrays import MinibatchSourceFromData
from cntk.io._deserializers import (
    Base64ImageDeserializer,
    CBFDeserializer,
    CTFDeserializer,
    HTKFeatureDeserializer,
    HTKMLFDeserializer,
    ImageDeserializer,
    StreamDef,
    StreamDefs,
)
from cntk.io._reading import DEFAULT_RANDOMIZATION_WINDOW_IN_CHUNKS, MinibatchSource, UserDeserializer
from cntk.io._streams import FULL_DATA_SWEEP, INFINITELY_REPEAT, MinibatchData, StreamInformation, UserMinibatchSource
from cntk.io._text import sequence_to_cntk_text_format

__all__ = [
    "DEFAULT_RANDOMIZATION_WINDOW_IN_CHUNKS",
    "FULL_DATA_SWEEP",
    "INFINITELY_REPEAT",
    "Base64ImageDeserializer",
    "CBFDeserializer",
    "CTFDeserializer",
    "HTKFeatureDeserializer",
    "HTKMLFDeserializer",
    "ImageDeserializer",
    "MinibatchData",
    "MinibatchSource",
    "MinibatchSourceFromData",
    "StreamDef",
    "StreamDefs",
    "StreamInformation",
    "UserDeserializer",
    "UserMinibatchSource",
    "sequence_to_cntk_text_format",
    "transforms",
]

__getattr__ = _missing.reporter(
    __name__,
    {
        "HTKMLFBinaryDeserializer": "use HTKMLFDeserializer on the text form of the labels",
        "LatticeDeserializer": "there is no sequence training on lattices",
        "StreamConfiguration": "use StreamDef",
    },
)
