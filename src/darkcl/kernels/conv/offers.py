"""The kinds of convolution kernel, in the order in which they are asked."""

from darkcl.graph.core import Op
from darkcl.graph.windows import Conv
from darkcl.kernels.conv import blocked, plain, sliding, tensor_cores, tiled, videocore, winograd
from darkcl.kernels.launch import Offer

CONV_OFFERS: dict[type[Op], tuple[Offer, ...]] = {
    Conv: (sliding.offer, tensor_cores.offer, winograd.offer, blocked.offer, tiled.offer, videocore.offer, plain.offer),
}
