"""The kernels for each op that only training uses."""

from darkcl.graph.autodiff.losses import DenseLoss, RegionLoss, YoloLoss
from darkcl.graph.core import Op
from darkcl.graph.ops.batch_norm import AffineGradient, Moments, Normalize, NormalizeGradient
from darkcl.graph.ops.training import Dropout, Interleave, LargestTap, LiveConv, PoolGradient, WeightGradient
from darkcl.kernels.launch import Offer
from darkcl.kernels.training import batch_norm, live_conv, losses, routing, weight_gradient, winograd_weights

TRAINING_OFFERS: dict[type[Op], tuple[Offer, ...]] = {
    LiveConv: (live_conv.offer,),
    WeightGradient: (winograd_weights.offer, weight_gradient.offer),
    Dropout: (routing.offer_dropout,),
    **dict.fromkeys((Moments, Normalize, AffineGradient, NormalizeGradient), (batch_norm.offer,)),
    **dict.fromkeys((LargestTap, PoolGradient, Interleave), (routing.offer,)),
    **dict.fromkeys((YoloLoss, RegionLoss, DenseLoss), (losses.offer,)),
}
