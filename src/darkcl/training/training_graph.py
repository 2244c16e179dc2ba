"""A model's forward and backward passes at one input shape, as one graph."""

from collections import Counter
from dataclasses import replace
from operator import mul

import numpy as np

from darkcl.errors import FormatError
from darkcl.frontends.darknet.model import DarknetModel, LoweredLayers
from darkcl.graph.activations import ACTIVATIONS
from darkcl.graph.autodiff.gradients import Backward, filters_last
from darkcl.graph.core import Graph, Node, Op, Shape, Tensor, literal
from darkcl.graph.expression import Pointwise, operand
from darkcl.graph.ops.batch_norm import Moments, Normalize
from darkcl.graph.ops.conv import Conv
from darkcl.graph.ops.flat import Join, Part
from darkcl.graph.ops.training import LiveConv
from darkcl.graph.passes.fusion import MOST_PLANAR_CHANNELS
from darkcl.graph.precision import Precision
from darkcl.runtime.placement import storage_types
from darkcl.training.layout import FilterParameters, Layout
from darkcl.training.objectives import Objectives

_ACTIVATION_OF: dict[Op, str] = {Pointwise(function(operand(0))): name for name, function in ACTIVATIONS.items()}


class TrainingGraph:
    """Its inputs are `input`, `trainable`, `seed`, `loss_scale` and those of `objectives`.

    Its outputs are `deltas`, laid out like `trainable`; `moments`, laid out like the rolling statistics; and `report`,
    which holds each objective's means in turn. A delta is Darknet's word for a negative gradient, summed over pictures.
    """

    def __init__(
        self,
        model: DarknetModel,
        layout: Layout,
        shape: Shape,
        max_boxes: int,
        precision: Precision,
        dense_loss: bool = False,
    ) -> None:
        self.lowered = lowered = model.lower_layers(shape, training=True)
        self.input, self.seed, self.loss_scale = lowered.input, lowered.seed, Tensor(Shape(1, 1, 1, 1))
        self.graph, self.trainable = Graph(), Tensor(layout.trainable.shape)
        self._layout, self._epsilon = layout, model.settings.epsilon
        self._variables: dict[Part, Tensor] = {}
        self._moments: dict[Part, Tensor] = {}
        stopped = self._forward(lowered, precision)

        self.objectives = Objectives(self.graph, lowered, max_boxes, dense_loss)
        if not self.objectives.each:
            raise FormatError(
                f"{model.origin} has no loss to train by: it must end in [yolo], [region], [softmax] or [cost]"
            )
        back = Backward(self.graph, self._variables.values(), precision.dtype)
        for each in self.objectives.each:
            scaled = precision.can_overflow
            back.send(each.source, back.formula(mul, each.delta, self.loss_scale) if scaled else each.delta)
        back.run(stopped)

        deltas = {part: back.gradient(each) for part, each in self._variables.items() if back.reached(each)}
        if not deltas:
            raise FormatError(f"{model.origin} has nothing to train: no gradient reaches any weights")
        self.deltas = self._joined(deltas, layout.trainable.shape)
        self.moments = self._joined(self._moments, layout.statistics.shape) if self._moments else None
        means = [each.means for each in self.objectives.each]
        *starts, size = np.cumsum([0, *(each.shape.size for each in means)]).tolist()
        self.report = self.graph.add(Join(tuple(starts), Shape(1, 1, 1, size)), *means)

    @property
    def nodes(self) -> list[Node]:
        return self.graph.nodes

    @property
    def outputs(self) -> list[Tensor]:
        return [self.deltas, self.report, *([self.moments] if self.moments else [])]

    def _joined(self, tensors: dict[Part, Tensor], whole: Shape) -> Tensor:
        return self.graph.add(Join(tuple(part.start for part in tensors), whole), *tensors.values())

    def _forward(self, lowered: LoweredLayers, precision: Precision) -> set[Node]:
        """Copy the graph, with batch norm split from the convolutions. Returns the nodes that stop gradients."""
        nodes, results = lowered.graph.nodes, [layer.tensor for layer in lowered.results]
        for tensor, dtype in storage_types(nodes, results, precision).items():
            tensor.dtype = dtype
        readers = Counter([*(layer.tensor for layer in lowered.layers), *(x for node in nodes for x in node.inputs)])
        stopped, done = set(), 0
        for index, (layer, section) in enumerate(zip(lowered.layers, self._layout.sections, strict=True)):
            own, first = nodes[done : layer.last_node], len(self.graph.nodes)
            while own:
                node = own.pop(0)
                filters = lowered.filters.get(node.output)
                if filters not in self._layout.by_filters:
                    self.graph.nodes.append(node)
                    continue
                activates = own and own[0].op in _ACTIVATION_OF and own[0].inputs == (node.output,)
                last = own.pop(0) if activates and readers[node.output] == 1 else node
                self._add_trainable_conv(node, self._layout.by_filters[filters], last)
            if index <= self._layout.stop or section.flag("onlyforward"):
                stopped.update(self.graph.nodes[first:])
            done = layer.last_node
        return stopped

    def _add_trainable_conv(self, conv: Node, parameters: FilterParameters, last: Node) -> None:
        assert isinstance(conv.op, Conv)
        self.graph.label, (x, weights, _), op = conv.label, conv.inputs, LiveConv(conv.op.window, conv.op.groups)
        if x is self.lowered.graph.nodes[0].output and x.shape.c <= MOST_PLANAR_CHANNELS and op.groups == 1:
            x = self.input
        sums = self.graph.add(op, x, self._variable(parameters.weights), filters_last(weights.shape))
        sums.dtype = last.output.dtype
        if parameters.moments:
            moments = self._moments[parameters.moments] = self.graph.add(Moments(), sums)
        else:
            moments = literal(np.repeat([[0], [1]], sums.shape.c, axis=1))
        normalize = Normalize(_ACTIVATION_OF.get(last.op, "linear"), self._epsilon if parameters.moments else 0.0)
        self.graph.nodes.append(replace(last, op=normalize, inputs=(sums, moments, self._variable(parameters.affine))))

    def _variable(self, part: Part) -> Tensor:
        if part not in self._variables:
            self._variables[part] = self.graph.add(part, self.trainable)
        return self._variables[part]
