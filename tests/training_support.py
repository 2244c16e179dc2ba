"""What the training tests share."""

import numpy as np

from darkcl.device.device import open_device
from darkcl.formats.cfg import read_cfg
from darkcl.formats.weights import WeightsFile
from darkcl.graph.core import Shape
from darkcl.layers.model import Model
from darkcl.training.learner import Learner


def learner_for(cfg, weights, most_boxes=0, half=False):
    model = Model(read_cfg(cfg), WeightsFile(weights))
    net = model.sections[0]
    shape = model.input_shape._replace(n=net.integer("batch") // net.integer("subdivisions", 1))
    return Learner(model, open_device(), shape, most_boxes, half)


def one_update(learner, x, truths):
    """On NCHW pictures. Gives the loss before it."""
    loss, (_, c, h, w) = 0, x.shape
    for part, part_truths in zip(*(np.split(each, learner.recipe.parts) for each in (x, truths)), strict=True):
        learner.device.write(learner.input, part)
        learner.begin(Shape(len(part), h, w, c), part_truths)
        loss += learner.finish()
    learner.update()
    return loss


def numbers(weights):
    """Of a weights file, or of its bytes."""
    return np.frombuffer(weights if isinstance(weights, bytes) else weights.read_bytes(), "<f4", offset=20)
