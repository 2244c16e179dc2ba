"""The kernels for each op that only arrays of any rank and type need."""

from darkcl.graph.core import Op
from darkcl.graph.ops.conv import ExactConv
from darkcl.graph.ops.selection import Suppress, TopK
from darkcl.graph.ops.strided import Strided
from darkcl.kernels.arrays import selection, strided
from darkcl.kernels.conv import blocked, plain, sliding, tiled, videocore
from darkcl.kernels.launch import Offer

ARRAY_OFFERS: dict[type[Op], tuple[Offer, ...]] = {
    Strided: (strided.offer,),
    TopK: (selection.offer_top_k,),
    Suppress: (selection.offer_suppress,),
    ExactConv: (sliding.offer, blocked.offer, tiled.offer, videocore.offer, plain.offer),
}
