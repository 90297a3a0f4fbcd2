"""Standing in for the package onnxruntime."""

import importlib.machinery
import importlib.util
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

VERSION = "1.23.0"

#: Where programs look for its classes and exceptions.
INNER_MODULES = (
    "capi",
    "capi._pybind_state",
    "capi.onnxruntime_inference_collection",
    "capi.onnxruntime_pybind11_state",
)


def _add_module(name: str, contents: dict[str, Any], folders: list[str]) -> None:
    spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
    spec.submodule_search_locations = folders
    module: ModuleType = importlib.util.module_from_spec(spec)
    vars(module).update(contents)
    sys.modules[name] = module
    parent, _, own = name.rpartition(".")
    setattr(sys.modules[parent], own, module)


def _add_distribution() -> None:
    """For libraries that ask which version is installed. A real one is found first."""
    from importlib import metadata

    class Distribution(metadata.Distribution):
        def read_text(self, filename: str) -> str | None:
            return f"Name: onnxruntime\nVersion: {VERSION}\n" if filename == "METADATA" else None

        def locate_file(self, path: Any) -> Any:
            return path

    class Finder(metadata.DistributionFinder):
        def find_spec(self, *_: Any) -> None:
            return None

        def find_distributions(self, context: Any = None) -> Iterator[Distribution]:
            if context is not None and context.name == "onnxruntime":
                yield Distribution()

    sys.meta_path.append(Finder())


def install() -> None:
    """Makes `import onnxruntime` give this module, in this process. Call it before anything imports that.

    If ONNX Runtime is installed, its tools in plain Python, such as onnxruntime.quantization, can still be imported.
    """
    ours = sys.modules[__package__]
    if sys.modules.get("onnxruntime") is ours:
        return
    if "onnxruntime" in sys.modules:
        raise RuntimeError("onnxruntime has been imported already; call install() before the library that imports it")
    if theirs := importlib.util.find_spec("onnxruntime"):
        ours.__path__.extend(theirs.submodule_search_locations or [])
    sys.modules["onnxruntime"] = ours
    public = {name: value for name, value in (vars(ours.errors) | vars(ours)).items() if not name.startswith("_")}
    for name in INNER_MODULES:
        _add_module(f"onnxruntime.{name}", public, [])
    _add_distribution()
