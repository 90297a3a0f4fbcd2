"""ONNX's operators, each alone, at sizes that real models give them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

RANDOM = np.random.default_rng(0)


@dataclass
class Fed:
    """An operand that each call is given. Any other is a constant."""

    shape: tuple[int, ...]
    dtype: str = "float32"
    low: float = -2
    high: float = 2

    def array(self) -> Any:
        return RANDOM.uniform(self.low, self.high, self.shape).astype(self.dtype)


def real(*shape: int, low: float = -2, high: float = 2) -> Fed:
    return Fed(shape, "float32", low, high)


def index(*shape: int, below: int, dtype: str = "int64") -> Fed:
    return Fed(shape, dtype, 0, below)


def flags(*shape: int) -> Fed:
    return Fed(shape, "bool", 0, 2)


def weights(*shape: int) -> Any:
    return real(*shape, low=-0.1, high=0.1).array()


@dataclass
class Case:
    operator: str
    note: str
    operands: list[Any]
    attributes: dict[str, Any] = field(default_factory=dict)
    outputs: int = 1

    @property
    def name(self) -> str:
        return f"{self.operator} {self.note}".strip()

    def made(self) -> tuple[onnx.ModelProto, dict[str, Any]]:
        """The model, whose sizes are open unless they are 1 or a weight's, and its inputs."""
        names = ["" if each is None else f"x{i}" for i, each in enumerate(self.operands)]
        given = [(name, each) for name, each in zip(names, self.operands, strict=True) if name]
        feeds = {name: each.array() for name, each in given if isinstance(each, Fed)}
        for name, each in given:
            if isinstance(each, Fed) and each.dtype == "bool":
                feeds[name] = RANDOM.random(each.shape) < 0.5
        has_weights = any(isinstance(each, np.ndarray) and each.size > 8 for each in self.operands)
        inputs = [
            helper.make_tensor_value_info(
                name,
                helper.np_dtype_to_tensor_dtype(array.dtype),
                [size if size == 1 or has_weights else f"n{size}" for size in array.shape],
            )
            for name, array in feeds.items()
        ]
        constants = [
            numpy_helper.from_array(np.asarray(each, np.float32 if isinstance(each, float) else None), name)
            for name, each in given
            if name not in feeds
        ]
        node = helper.make_node(self.operator, names, [f"y{i}" for i in range(self.outputs)], **self.attributes)
        graph = helper.make_graph([node], "g", inputs, [onnx.ValueInfoProto(name=y) for y in node.output], constants)
        model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)])
        return onnx.shape_inference.infer_shapes(model), feeds


def case(operator: str, note: str, *operands: Any, outputs: int = 1, **attributes: Any) -> Case:
    return Case(operator, note, list(operands), attributes, outputs)


TOKENS, IMAGE = real(4, 128, 768), real(1, 64, 112, 112)


def elementwise() -> Iterator[Case]:
    unary = """Abs Neg Relu Sigmoid Tanh Exp Erf Gelu Elu Selu Celu LeakyRelu HardSigmoid HardSwish Softplus Softsign
        Mish Floor Ceil Round Sign Sin Cos Tan Atan Sinh Cosh Asinh Reciprocal IsNaN IsInf ThresholdedRelu Shrink"""
    yield from (case(name, "", TOKENS) for name in unary.split())
    yield from (case(name, "", real(4, 128, 768, low=1, high=9)) for name in ("Log", "Sqrt", "Acosh"))
    yield from (case(name, "", real(4, 128, 768, low=-0.9, high=0.9)) for name in ("Asin", "Acos", "Atanh"))
    for name in "Add", "Sub", "Mul", "Div", "Max", "Min", "Less", "Equal", "Sum", "Mean":
        yield case(name, "", TOKENS, TOKENS)
    yield case("Add", "by channel", IMAGE, real(1, 64, 1, 1))
    yield case("Mul", "by row", TOKENS, real(4, 128, 1))
    yield case("Sub", "of pairs", real(2000, 1, 2), real(1, 200, 2))
    yield case("Pow", "square", TOKENS, 2.0)
    yield case("Pow", "", real(4, 128, 768, low=1, high=9), 0.37)
    yield case("PRelu", "", IMAGE, weights(64, 1, 1))
    yield case("Clip", "", IMAGE, 0.0, 6.0)
    yield case("Where", "", flags(4, 1, 128, 128), real(4, 12, 128, 128), -1e9)
    for name in "Add", "Mul", "Equal", "Less", "BitwiseAnd":
        yield case(name, "int64", index(512, 512, below=999), index(512, 512, below=999))
    for name in "Div", "Mod":
        yield case(name, "int64", index(512, 512, below=99999), 80)
    yield case("Add", "int32", *[index(512, 512, below=999, dtype="int32")] * 2)
    yield case("Add", "double", *[Fed((512, 512), "float64")] * 2)
    yield case("Where", "int64", flags(512, 512), index(512, 512, below=9), 0)
    yield from (case(name, "", flags(4, 512, 512), flags(4, 512, 512)) for name in ("And", "Or", "Xor"))
    yield case("Not", "", flags(4, 512, 512))
    yield case("Cast", "bytes to float", index(1, 3, 640, 640, below=256, dtype="uint8"), to=1)
    yield case("Cast", "int64 to float", index(512, 512, below=999), to=1)
    yield case("Cast", "float to int64", TOKENS, to=7)
    yield case("Cast", "bool to int64", flags(512, 512), to=7)
    yield case("QuantizeLinear", "", IMAGE, 0.02, np.uint8(128))
    yield case("DequantizeLinear", "", index(1, 64, 112, 112, below=256, dtype="uint8"), 0.02, np.uint8(128))
    yield case("DynamicQuantizeLinear", "", TOKENS, outputs=3)


def movement() -> Iterator[Case]:
    yield case("Transpose", "heads", real(4, 128, 12, 64), perm=[0, 2, 1, 3])
    yield case("Transpose", "to NHWC", IMAGE, perm=[0, 2, 3, 1])
    yield case("Transpose", "photo", index(1, 640, 640, 3, below=256, dtype="uint8"), perm=[0, 3, 1, 2])
    yield case("Transpose", "int64", index(512, 512, below=9))
    yield case("Concat", "channels", IMAGE, IMAGE, axis=1)
    yield case("Concat", "last axis", real(20000, 2), real(20000, 2), axis=1)
    yield case("Split", "", real(4, 128, 2304), outputs=3, axis=2, num_outputs=3)
    yield case("Slice", "", IMAGE, [4, 4], [100, 100], [2, 3])
    yield case("Slice", "strided", real(1, 3, 640, 640), [0, 1], [640, 640], [2, 3], [2, 2])
    yield case("Expand", "", real(4, 1, 1, 128), [1, 12, 128, 1])
    yield case("Tile", "", real(1, 64, 56, 56), [1, 1, 2, 2])
    yield case("DepthToSpace", "", IMAGE, blocksize=2, mode="CRD")
    yield case("SpaceToDepth", "", IMAGE, blocksize=2)
    for mode in "constant", "reflect", "edge":
        yield case("Pad", mode, IMAGE, [0, 0, 2, 2, 0, 0, 2, 2], mode=mode)
    yield case("Trilu", "", real(4, 512, 512))
    yield case("Gather", "rows", weights(30000, 384), index(4, 128, below=30000))
    yield case("Gather", "columns", real(512, 2048), index(1024, below=2048), axis=1)
    yield case("Gather", "int64", index(50000, below=999), index(200000, below=50000))
    yield case("GatherElements", "", real(12, 128, 512), index(12, 128, 128, below=512), axis=2)
    yield case("GatherElements", "rows", real(4, 2000, 80), index(4, 300, 80, below=2000), axis=1)
    yield case("GatherND", "", real(200, 200, 32), index(5000, 2, below=200))
    yield case("ScatterND", "", real(20000, 64), index(500, 1, below=20000), real(500, 64), reduction="add")
    yield case("ScatterElements", "", real(2000, 64), index(9000, 64, below=2000), real(9000, 64), reduction="add")
    yield case("OneHot", "", index(512, below=1000), 1000, np.array([0, 1], np.float32))
    yield case("Compress", "", real(8400, 84), flags(8400), axis=0)
    yield case("NonZero", "", flags(512, 512))
    yield case("ReverseSequence", "", real(128, 8, 256), Fed((8,), "int64", 1, 128))
    yield case("Unique", "", index(20000, below=3000), outputs=4)


def sampling() -> Iterator[Case]:
    twice, planes = np.array([1, 1, 2, 2], np.float32), real(1, 19, 80, 80)
    yield case("Resize", "nearest", real(1, 128, 40, 40), None, twice)
    yield case("Resize", "nearest to a size", planes, None, None, [1, 19, 300, 300])
    yield case("Resize", "linear", real(1, 128, 40, 40), None, twice, mode="linear")
    yield case("Resize", "linear to a size", planes, None, None, [1, 19, 480, 480], mode="linear")
    yield case("Resize", "cubic", real(1, 3, 200, 200), None, twice, mode="cubic")
    yield case("Resize", "antialiased", real(1, 3, 720, 960), None, None, [1, 3, 256, 256], mode="linear", antialias=1)
    yield case("GridSample", "photo", real(1, 3, 384, 384), real(1, 384, 384, 2, low=-1, high=1))
    yield case("GridSample", "features", real(8, 32, 50, 50), real(8, 300, 4, 2, low=-1, high=1))
    boxes = np.hstack([real(100, 2, low=0, high=20).array(), real(100, 2, low=25, high=49).array()])
    yield case(
        "RoiAlign", "", real(1, 256, 50, 50), boxes, [0] * 100, output_height=7, output_width=7, sampling_ratio=2
    )
    yield case("STFT", "", real(1, 160000, 1), 160, np.hanning(400).astype("f"))
    yield case("STFT", "long frames", real(1, 220500, 1), 512, np.hanning(2048).astype("f"))
    yield case("DFT", "", real(64, 1024, 2), 1024, 1)


def reductions() -> Iterator[Case]:
    for name in "ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2", "ReduceLogSumExp":
        yield case(name, "rows", TOKENS, [2])
    for name in "ReduceSum", "ReduceMax":
        yield case(name, "channels", IMAGE, [1])
    yield case("ReduceMean", "pixels", IMAGE, [2, 3])
    yield case("ReduceSum", "first axis", real(512, 768), [0])
    yield case("ReduceSum", "int64", index(512, 512, below=2), [1])
    yield case("ArgMax", "rows", real(16, 50000), axis=1)
    yield case("ArgMax", "channels", real(1, 19, 256, 256), axis=1)
    yield case("ArgMin", "short rows", real(20000, 16), axis=1)
    yield case("TopK", "of logits", real(4, 128000), [40], outputs=2)
    yield case("TopK", "of boxes", real(1, 24000), [1000], outputs=2)
    yield case("TopK", "of experts", real(2048, 64), [4], outputs=2)
    yield case("CumSum", "", real(64, 4096), 1)
    yield case("CumSum", "int64", index(64, 512, below=2), 1)
    for name in "Softmax", "LogSoftmax", "Hardmax":
        yield case(name, "", real(4, 12, 128, 128))
    yield case("Softmax", "channels", real(1, 19, 256, 256), axis=1)
    yield case("Softmax", "short rows", real(20000, 4))
    limits = [100], np.array([0.5], np.float32), np.array([1.9], np.float32)
    yield case("NonMaxSuppression", "", real(1, 8400, 4, low=0, high=640), real(1, 80, 8400), *limits)


def layers() -> Iterator[Case]:
    channels = [weights(64) + 1 for _ in range(4)]
    yield case("LayerNormalization", "", TOKENS, weights(768), weights(768))
    yield case("BatchNormalization", "", IMAGE, *channels)
    yield case("InstanceNormalization", "", IMAGE, *channels[:2])
    yield case("LpNormalization", "", TOKENS)
    yield case("LRN", "", real(1, 96, 55, 55), size=5)
    yield case("MaxPool", "", IMAGE, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    yield case("AveragePool", "", IMAGE, kernel_shape=[2, 2], strides=[2, 2])
    yield from (case(name, "", real(1, 512, 28, 28)) for name in ("GlobalAveragePool", "GlobalMaxPool"))
    yield case("MatMul", "weights", TOKENS, weights(768, 768))
    yield case("MatMul", "heads", real(48, 128, 64), real(48, 64, 128))
    yield case("Gemm", "", real(1, 2048), weights(1000, 2048), weights(1000), transB=1)
    yield case("Einsum", "", real(4, 12, 128, 64), real(4, 12, 96, 64), equation="bhqd,bhkd->bhqk")
    yield case("Conv", "3x3", real(1, 64, 56, 56), weights(64, 64, 3, 3), pads=[1] * 4)
    yield case("Conv", "depthwise", real(1, 144, 56, 56), weights(144, 1, 3, 3), pads=[1] * 4, group=144)
    yield case("Conv", "1D", real(1, 192, 800), weights(192, 192, 5), pads=[2, 2])
    yield case("ConvTranspose", "", real(1, 128, 32, 32), weights(128, 64, 4, 4), strides=[2, 2], pads=[1] * 4)
    yield case("LSTM", "", real(100, 1, 128), weights(1, 1024, 128), weights(1, 1024, 256), hidden_size=256)
    yield case("GRU", "", real(100, 8, 128), weights(1, 768, 128), weights(1, 768, 256), hidden_size=256)


def all_cases() -> list[Case]:
    return [*elementwise(), *movement(), *sampling(), *reductions(), *layers()]
