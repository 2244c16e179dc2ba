"""The weights that a run starts from."""

from dataclasses import replace
from itertools import accumulate

import numpy as np

from darkcl.errors import FormatError
from darkcl.frontends.darknet.model import DarknetModel
from darkcl.frontends.darknet.weights import Header, WeightsFile


def initial_weights(model: DarknetModel, given: WeightsFile | None, clear: bool, seed: int) -> bytes:
    """A whole weights file: the given layers, and Darknet's random initialization for the rest."""
    blobs, header, loaded = model.native.blobs, Header(), 0
    if given:
        loaded = numbers_in(given, model)
        header = given.header if given.header.transposed else Header(seen=given.header.seen)
    if clear or loaded < model.native.parameter_count:
        header = replace(header, seen=0)
    rng, arrays = np.random.default_rng(seed), []
    for blob in blobs:
        if blob.start < loaded:
            arrays.append(replace(blob, file=given).read())
        elif blob.role == "weights":
            arrays.append(rng.uniform(-1, 1, blob.count) * (2 / blob.fan_in) ** 0.5)
        else:
            arrays.append(blob.read())
    return b"".join([header.pack(), *(each.astype("<f4").tobytes() for each in arrays)])


def numbers_in(file: WeightsFile, model: DarknetModel) -> int:
    """How many of the model's numbers the file has. It may end after any layer, as the `*.conv.N` files do."""
    blobs = model.native.blobs
    ends = dict(zip((blob.layer for blob in blobs), accumulate(blob.count for blob in blobs), strict=True)).values()
    try:
        return file.require(model.native.parameter_count, model.origin, shorter=ends)
    except FormatError as error:
        advice = "To start from another model, keep the layers that both share with `darkcl partial`."
        raise FormatError(f"{error}. {advice}") from None
