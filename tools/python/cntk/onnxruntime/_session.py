import copy
import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cntk import _native
from cntk.onnxruntime import errors
from cntk.onnxruntime._binding import IOBinding
from cntk.onnxruntime._interface import NodeArg, interface_of
from cntk.onnxruntime._options import RunOptions, SessionOptions, refusal
from cntk.onnxruntime._providers import CPU, PRECISIONS, Provider, Providers, choose
from cntk.onnxruntime._values import OrtValue, value_of


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """An ONNX model, a CNTK model or a plan, compiled for one device. Any number of threads may run it at once."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        for name in kwargs.keys() - {"disabled_optimizers", "enable_fallback"}:
            raise refusal(name)
        self._sess_options = copy.deepcopy(sess_options) or SessionOptions()
        self._sess_options._check()
        self._model_path: str | None = None
        self._opened: tuple[str, os.stat_result] | None = None
        if isinstance(path_or_bytes, str | os.PathLike):
            self._model_path = os.fspath(path_or_bytes)
            if self._sess_options._side_files:
                raise refusal("add_external_initializers_from_files_in_memory", "give the model as bytes too")
            self._source = _native.inference.Source(self._model_path)
            self._opened = os.path.abspath(self._model_path), os.stat(self._model_path)
        elif isinstance(path_or_bytes, bytes | bytearray | memoryview):
            self._source = _native.inference.Source(bytes(path_or_bytes), self._sess_options._side_files)
        else:
            raise TypeError(f"a model is a path or bytes, not {type(path_or_bytes).__name__}")
        self.set_providers(providers, provider_options)

    def set_providers(
        self, providers: Providers | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        """Compiles the model again, for the first of these that the machine has."""
        self._compile(choose(providers, provider_options))

    def _compile(self, provider: Provider) -> None:
        self._check_file()
        threads = self._sess_options.intra_op_num_threads
        engine = _native.inference.Engine(self._source, provider.device, provider.precision, threads)
        if provider.precision and engine.precision != PRECISIONS[provider.precision]:
            message = f"{provider.device} has no {provider.precision}, so products are computed in {engine.precision}"
            warnings.warn(message, stacklevel=4)
        self._provider, self._interface = provider, interface_of(engine)
        self._run_plainly = engine.run if self._interface.is_plain else None

    def _check_file(self) -> None:
        """The file stays mapped, so it may be deleted or replaced, but not written to."""
        if self._opened is None or not os.path.exists(self._opened[0]):
            return
        then, now = self._opened[1], os.stat(self._opened[0])
        if os.path.samestat(then, now) and (then.st_size, then.st_mtime_ns) != (now.st_size, now.st_mtime_ns):
            raise errors.InvalidProtobuf(f"{self._model_path} has been written to since the session was made")

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """The outputs that are named, or with None all, as new arrays. Those of a KV cache are read-only."""
        feed = input_feed if isinstance(input_feed, dict) else dict(input_feed)
        if self._run_plainly:
            return self._run_plainly(output_names, feed, run_options._stop if run_options else None, ())
        return self._interface.run(output_names or [port.name for port in self.get_outputs()], feed, run_options, {})

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return [value_of(each) for each in self.run(output_names, input_dict_ort_values, run_options)]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Calls `callback(results, user_data, error)` on another thread. The error is empty if there was none."""

        def work() -> None:
            try:
                results, message = self.run(output_names, input_feed, run_options), ""
            except Exception as error:
                results, message = [], str(error)
            callback(results, user_data, message)

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if iobinding._session is not self:
            raise errors.InvalidArgument("the binding belongs to another session")
        iobinding._run(self._interface, run_options)

    def _with_sizes(self, ports: list[NodeArg]) -> list[NodeArg]:
        sizes: Mapping[Any, int] = self._sess_options._sizes
        return [replace(port, shape=[sizes.get(size, size) for size in port.shape]) for port in ports]

    def get_inputs(self) -> list[NodeArg]:
        return self._with_sizes(self._interface.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return self._with_sizes(self._interface.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._with_sizes(self._interface.defaults)

    def get_modelmeta(self) -> ModelMetadata:
        file = self._interface.engine.signature
        return ModelMetadata(
            file.producer,
            file.graph_name,
            file.domain,
            file.description,
            file.graph_description,
            file.version,
            file.metadata,
        )

    def get_providers(self) -> list[str]:
        """The first runs the whole model."""
        return list(self.get_provider_options())

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        if self._provider.name == CPU:
            return {CPU: dict(self._provider.options)}
        return {self._provider.name: {"device_id": "0"} | self._provider.options, CPU: {}}

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def disable_fallback(self) -> None:
        """A session never falls back to another provider."""

    def __getstate__(self) -> dict[str, Any]:
        """It holds the model's files, so that it opens on any machine."""
        self._check_file()
        own = {"_opened", "_source", "_interface", "_run_plainly"}
        return {name: value for name, value in vars(self).items() if name not in own} | {
            "_files": self._source.contents()
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _opened=None)
        self._source = _native.inference.Source(*vars(self).pop("_files"))
        self._compile(self._provider)
