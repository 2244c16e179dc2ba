"""A model as the named layers that OpenCV 4 would make of its files. `darkcl.dnn` sees every format through this."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Protocol, TypeAlias

from darkcl.device.device import Device
from darkcl.formats.text import StrPath
from darkcl.frontends.darknet.opencv_layers import DarknetLayers
from darkcl.graph.core import Array
from darkcl.graph.precision import Precision
from darkcl.inference.forward import forward
from darkcl.inference.runner import Runner

if TYPE_CHECKING:  # Importing the ONNX front end would slow the start of a Darknet model.
    from darkcl.frontends.onnx.opencv_layers import OnnxLayers

# Each has `origin`, `inputs`, `layers` in running order, `outputs`, `picture_size`, `check_input` and `shapes`.
NamedLayers: TypeAlias = "DarknetLayers | OnnxLayers"
Forward = Callable[[Mapping[str, Array], Sequence[str]], list[Array]]  # From inputs and layers' names to their outputs.


class NamedLayer(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def type(self) -> str:
        """OpenCV's, such as "Convolution". A "Region" gives (batch, boxes, 5 + classes)."""

    @property
    def inputs(self) -> Sequence[str]:
        """The names of the layers, or of the model's inputs, that it reads."""

    @property
    def nms(self) -> float:
        """The IoU above which OpenCV suppresses the boxes of this "Region". 0 suppresses none."""

    def weights(self) -> list[Array]:
        """In OpenCV's order and shapes."""


def open_darknet(cfg: StrPath | bytes, weights: StrPath | bytes | None) -> NamedLayers:
    """Each is a path, or the file's contents. Without weights, they are random."""
    return DarknetLayers(cfg, weights)


def open_onnx(file: StrPath | bytes) -> NamedLayers:
    from darkcl.frontends.onnx.opencv_layers import OnnxLayers

    return OnnxLayers(file)


def forward_on(device: Device, precision: Precision, source: NamedLayers) -> Forward:
    """Its inputs and outputs are float32. It keeps the device's plans from one call to the next."""
    if isinstance(source, DarknetLayers):
        runner = Runner(source.model, device, precision)
        return lambda inputs, names: forward(runner, next(iter(inputs.values())), source.lowering(names))

    from darkcl.frontends.onnx.opencv_layers import as_mat
    from darkcl.inference.tensors import TensorRunner, run_tensors

    runner = TensorRunner(source.file, device, precision)
    return lambda inputs, names: [
        as_mat(each) for each in run_tensors(runner, source.file, source.typed(inputs), source.values(names))
    ]
