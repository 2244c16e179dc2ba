"""Darknet's tools for weights files, and its count of operations. None needs a device."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from darkcl.errors import FormatError, UsageError
from darkcl.formats.files import StrPath, refuse_overwriting, replacing
from darkcl.frontends.darknet.builder import Layer
from darkcl.frontends.darknet.model import DarknetModel
from darkcl.frontends.darknet.weights import Header, WeightsFile

_CHUNK = 1 << 22  # Numbers held at once.
_MATRIX_LAYERS = ("connected", "rnn", "gru", "lstm")


def write_partial(model: DarknetModel, weights: StrPath, out: StrPath, layers: int) -> None:
    """Write the weights of the first `layers` layers, with `seen` at 0. The source may itself be partial."""
    if layers > len(model.native.layers):
        raise UsageError(f"{model.origin} has {len(model.native.layers)} layers, so {layers} cannot be kept")
    counts = [0] * len(model.native.layers)
    for blob in model.native.blobs:
        counts[blob.layer] += blob.count
    ends = list(accumulate(counts))
    source = WeightsFile(weights)
    source.require(ends[-1], model.origin, shorter=ends[layers - 1 :])
    _write_mean(model, [source], ends[layers - 1], out, seen=0)


def write_average(model: DarknetModel, weights: Sequence[StrPath], out: StrPath) -> None:
    sources = [WeightsFile(path) for path in weights]
    for source in sources:
        source.require(model.native.parameter_count, model.origin)
        if source.header.transposed != sources[0].header.transposed:
            raise FormatError(f"{source.origin} and {sources[0].origin} store [connected] weights in different orders")
    _write_mean(model, sources, model.native.parameter_count, out, sources[0].header.seen)


def _write_mean(model: DarknetModel, sources: Sequence[WeightsFile], count: int, out: StrPath, seen: int) -> None:
    refuse_overwriting([out], [*model.paths, *(source.path for source in sources)])
    with replacing(out) as file:
        file.write(replace(_version(model, sources[0].header), seen=seen).pack())
        for start in range(0, count, _CHUNK):
            total = np.full(min(_CHUNK, count - start), -0.0)  # Adding to -0.0 changes no bit.
            for source in sources:
                total += source.read(start, len(total))
                if not np.isfinite(total).all():
                    raise FormatError(f"{source.origin} holds NaN or infinite values: its training diverged")
            file.write((total / len(sources)).astype("<f4").tobytes())


def _version(model: DarknetModel, source: Header) -> Header:
    """The header to write: the dialect's, unless the source's version is what tells how its numbers are ordered."""
    if source.transposed or any(layer.type in ("gru", "lstm") for layer in model.native.layers):
        return source
    return Header(revision=0) if model.dialect == "pjreddie" else Header()


def count_operations(model: DarknetModel) -> int:
    """Multiplications and additions for one picture, in the layers that Darknet's `ops` counts."""
    layers = model.native.layers
    matrices = [blob for blob in model.native.blobs if layers[blob.layer].type in _MATRIX_LAYERS]
    in_matrices = sum(2 * blob.count for blob in matrices if blob.role == "weights")
    return in_matrices + sum(_convolution_operations(layer) for layer in layers if layer.type == "convolutional")


def _convolution_operations(convolution: Layer) -> int:
    """Darknet's table of layers counts 32 XNOR operations as one, and its `ops` does not."""
    return convolution.operations * (32 if convolution.section and convolution.section.flag("xnor") else 1)
