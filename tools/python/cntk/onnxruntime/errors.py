"""ONNX Runtime's exceptions. Ours are also a ValueError and a RuntimeError."""

from cntk import _native


class Fail(_native.Error):
    """A run was stopped."""


class InvalidArgument(_native.Error):
    """A feed, a name or an option is wrong."""


class NoSuchFile(_native.Error):
    """The model's file can't be opened."""


class InvalidProtobuf(_native.Error):
    """The file is no sound model."""


class NotImplemented(_native.Error):
    """The model or the option is valid, but this release can't honour it."""


class EPFail(_native.Error):
    """The device, or its software, is missing or has failed."""


InvalidGraph = InvalidProtobuf
RuntimeException = Fail
