"""Finds inputs for the fuzz targets to start from."""

import re
from collections.abc import Iterator
from pathlib import Path

import onnx
from onnx_cases import cases_folder

TESTS = Path(__file__).parents[1]
TARGETS = ["v1", "v2", "onnx", "plan", "checkpoint", "dictionary", "ctf", "readers", "config", "brainscript", "ndl"]
LARGEST = 40_000
Seeds = Iterator[tuple[str, bytes]]


def binary_target(data: bytes) -> str | None:
    if data.startswith((b"CNTKCKPT", "BVersion".encode("utf-16-le"))):
        return "checkpoint"
    if data.startswith("BCN".encode("utf-16-le")):
        return "v1"
    if data[8:12] == b"CNPL" or (data.startswith(b"\x08") and b"ai.cntk" in data):
        return "plan"
    if b"primitive_functions" in data:
        return "v2"
    return "onnx" if data.startswith(b"\x08") else None


def bundle(config: bytes, folder: Path) -> bytes:
    """The config, with the files of its folder that it names, and those that they name."""
    files = {file.name: file for file in sorted(folder.iterdir()) if file.is_file() and file.stat().st_size < LARGEST}
    whole = config
    while name := next((name for name in files if re.search(rb"\b%b\b" % re.escape(name).encode(), whole)), None):
        whole += b"\n=== %b\n%b" % (name.encode(), files.pop(name).read_bytes())
    return whole.replace(b"%b/" % bytes(folder), b"")


def config_seeds(path: Path) -> Seeds:
    config = path.read_bytes()
    yield "config", config
    if re.search(rb"NDLNetworkBuilder|editPath", config):
        yield "ndl", bundle(config, path.parent)
    elif b"SimpleNetworkBuilder" in config:  # with its data, it would spend the time on training
        yield "ndl", config
    elif b"BrainScriptNetworkBuilder" in config:
        yield "brainscript", bundle(config, path.parent) if b"Load" in config else config
    if reader := re.search(rb"reader = .*(?=\}\s*$)", config, re.DOTALL):
        sizes = b"; ".join(b"%b = %b" % found for found in re.findall(rb"(\w+) = Input [({](\d+)", config))
        text = bundle(b"inputs = { %b }\n%b" % (sizes, reader[0]), path.parent)
        yield "ctf" if b"CNTKTextFormat" in text else "readers", text


def seeds_in(folder: Path) -> Seeds:
    """From models, checkpoints and configs; and from files that are named after a target, as `ctf.ids`."""
    for path in sorted(folder.rglob("*")):
        if not path.is_file() or path.stat().st_size > LARGEST:
            continue
        data = path.read_bytes()
        if path.parent.name == "seeds":
            yield path.stem, data
        elif target := binary_target(data):
            yield target, data
            if target == "v2":
                yield "dictionary", data
        elif path.suffix == ".cntk":
            yield from config_seeds(path)


def onnx_seeds(every: int = 1) -> Seeds:
    """ONNX's tests of its operators, with all but the first input made constant, so that their numbers get changed."""
    for path in sorted(cases_folder().glob("node/*/model.onnx"))[::every]:
        model = onnx.load(path)
        for index, declared in list(enumerate(model.graph.input))[1:]:
            given = path.parent / f"test_data_set_0/input_{index}.pb"
            if given.exists() and declared.type.HasField("tensor_type"):
                model.graph.initializer.append(onnx.load_tensor(given))
        if model.ByteSize() < LARGEST:
            yield "onnx", model.SerializeToString()
