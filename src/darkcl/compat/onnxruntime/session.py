"""InferenceSession. It runs on an OpenCL device, whichever of ONNX Runtime's providers a program asks for."""

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from darkcl.compat.onnxruntime.errors import Fail, InvalidArgument, InvalidProtobuf, NoSuchFile, translated_errors
from darkcl.compat.onnxruntime.options import RunOptions, SessionOptions
from darkcl.compat.onnxruntime.values import IOBinding, OrtValue, type_name
from darkcl.device.device import open_device
from darkcl.errors import DarkclError
from darkcl.formats.text import StrPath, excerpt
from darkcl.frontends.onnx.file import OnnxFile
from darkcl.frontends.onnx.reader import Signature
from darkcl.graph.core import Array
from darkcl.graph.precision import Precision
from darkcl.inference.tensors import TensorRunner, run_tensors

PROVIDER = "OpenCLExecutionProvider"

Providers = Sequence[str | tuple[str, Mapping[str, Any]]] | None
ProviderOptions = Sequence[Mapping[str, Any]] | None


def get_available_providers() -> list[str]:
    """The CPU's is listed because many programs insist on it."""
    return [PROVIDER, "CPUExecutionProvider"]


def get_device() -> str:
    return "GPU" if open_device().target.kind == "GPU" else "CPU"


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    custom_metadata_map: dict[str, str]
    description: str
    domain: str
    graph_description: str
    graph_name: str
    producer_name: str
    version: int


def _described(signatures: Sequence[Signature]) -> list[NodeArg]:
    return [NodeArg(each.name, type_name(each.dtype), list(each.shape or ())) for each in signatures]


class InferenceSession:
    """The options of "OpenCLExecutionProvider" are `device_id`, an index or part of a name, and `precision`."""

    def __init__(
        self,
        path_or_bytes: StrPath | bytes,
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: ProviderOptions = None,
        **kwargs: object,
    ) -> None:
        if not isinstance(path_or_bytes, str | os.PathLike | bytes):
            raise TypeError(f"a model is a path or bytes, not {type(path_or_bytes).__name__}")
        exists = isinstance(path_or_bytes, bytes) or os.path.exists(path_or_bytes)  # noqa: PTH110 (it never raises)
        with translated_errors(InvalidProtobuf if exists else NoSuchFile):
            self._file = OnnxFile(path_or_bytes)
        # Libraries read ONNX Runtime's private attributes: these two, `_providers` and `_provider_options`.
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._sess_options = sess_options or SessionOptions()
        self._types = {each.name: each.dtype for each in (*self._file.inputs, *self._file.optional_inputs)}
        self.set_providers(providers, provider_options)

    def set_providers(self, providers: Providers = None, provider_options: ProviderOptions = None) -> None:
        named = [(each, {}) if isinstance(each, str) else each for each in providers or ()]
        named += [(name, options) for (name, _), options in zip(named, provider_options or (), strict=False)]
        own = {key: value for name, options in named if name == PROVIDER for key, value in options.items()}
        if unknown := own.keys() - {"device_id", "precision"}:
            raise InvalidArgument(f"{PROVIDER} has the options device_id and precision, not {excerpt(min(unknown))}")
        with translated_errors(Fail):
            precision = Precision.named(own.get("precision", "fp32"))
            self._runner = TensorRunner(self._file, open_device(own.get("device_id")), precision)
        self._providers, self._provider_options = self.get_providers(), self.get_provider_options()

    def get_providers(self) -> list[str]:
        return get_available_providers()

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        own = {"device_id": str(self._runner.device.index), "precision": self._runner.precision.value}
        return {name: own if name == PROVIDER else {} for name in self.get_providers()}

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_inputs(self) -> list[NodeArg]:
        return _described(self._file.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return _described(self._file.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return _described(self._file.optional_inputs)

    def get_modelmeta(self) -> ModelMetadata:
        file = self._file
        texts = file.description, file.domain, file.graph_description, file.graph_name, file.producer
        return ModelMetadata(dict(file.metadata), *texts, file.version)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Array]:
        outputs = [each.name for each in self._file.outputs]
        wanted = list(output_names or outputs)
        if unknown := [name for name in wanted if name not in outputs]:
            raise InvalidArgument(f"{self._file.origin} has no output {unknown[0]!r}; it gives {', '.join(outputs)}")
        if run_options and run_options.terminate:
            raise Fail("the run was stopped by RunOptions.terminate")
        inputs = {name: self._array(name, values) for name, values in input_feed.items()}
        with translated_errors(Fail):
            return run_tensors(self._runner, self._file, inputs, wanted)

    def _array(self, name: str, values: Any) -> Array:
        """A list takes the input's type. An array must have it already."""
        values, dtype = values.numpy() if isinstance(values, OrtValue) else values, self._types.get(name)
        try:
            array = np.asarray(values, dtype if isinstance(values, list | tuple) else None)
        except (TypeError, ValueError, OverflowError) as error:
            raise InvalidArgument(f"the input {name!r} is no {type_name(dtype)}: {error}") from None
        if dtype is not None and array.dtype != dtype:
            raise InvalidArgument(f"the input {name!r} must be a {type_name(dtype)}, not a {type_name(array.dtype)}")
        return array

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return [OrtValue(each) for each in self.run(output_names, input_dict_ort_values, run_options)]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Array], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """`callback` gets the outputs, `user_data`, and an error's message or an empty one."""

        def work() -> None:
            try:
                results, message = self.run(output_names, input_feed, run_options), ""
            except DarkclError as error:
                results, message = [], str(error)
            callback(results, user_data, message)

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if not iobinding.outputs:
            raise InvalidArgument("no output is bound")
        results, iobinding.results = self.run(list(iobinding.outputs), iobinding.inputs, run_options), []
        for bound, values in zip(iobinding.outputs.values(), results, strict=True):
            if bound:
                bound.update_inplace(values)
            iobinding.results.append(bound or OrtValue(values))

    def end_profiling(self) -> str:
        """No profile is written; `darkcl bench` times each layer."""
        return ""

    def disable_fallback(self) -> None:
        """There is no other provider to fall back on."""

    enable_fallback = disable_fallback
