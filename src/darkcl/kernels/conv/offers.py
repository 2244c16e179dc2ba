"""The convolution kernels for each op, in order of preference."""

from collections.abc import Iterator

from darkcl.device.target import Target
from darkcl.graph.core import Op
from darkcl.graph.ops.conv import Bottleneck, Conv, PooledConv, SeparableConv
from darkcl.kernels.chain import kernel as chain
from darkcl.kernels.chain.op import Chain
from darkcl.kernels.conv import (
    blocked,
    blocked_half,
    bottleneck,
    dot_products,
    plain,
    separable,
    sliced,
    sliding,
    sub_groups,
    tensor_cores,
    tensor_pipeline,
    tensor_stem,
    tiled,
    videocore,
    winograd,
    winograd_fused,
)
from darkcl.kernels.launch import Offer, Site, Variant


def _offer_bf16(site: Site[Conv], target: Target) -> Iterator[Variant[Conv]]:
    """Without AMX, BF16's products are at most twice as fast as floats, and Winograd's method may save more."""
    if site.inputs[0].dtype == "bfloat16" and (
        "amx-bf16" in target.instructions or not winograd.saves_half(site, target)
    ):
        yield from dot_products.offer(site, target)


_FIRST = (tensor_stem.offer, sliding.offer)
_NARROW = (tensor_pipeline.offer_faster, tensor_cores.offer, tensor_pipeline.offer_slower, _offer_bf16)
_WINOGRAD = (winograd_fused.offer_faster, winograd.offer_faster)
_SLOWER_WINOGRAD = (winograd.offer_slower, winograd_fused.offer_slower)
_DIRECT = (blocked.offer, blocked_half.offer, sliced.offer_faster, tiled.offer, sliced.offer_slower, videocore.offer)

# Only Conv has a baseline. Where a merged op has no variant that works, its parts run one by one.
CONV_OFFERS: dict[type[Op], tuple[Offer, ...]] = {
    Conv: (*_FIRST, *_NARROW, *_WINOGRAD, *_DIRECT, sub_groups.offer, *_SLOWER_WINOGRAD, plain.offer),
    PooledConv: (*_FIRST, *_WINOGRAD, *_SLOWER_WINOGRAD),
    SeparableConv: (separable.offer,),
    Bottleneck: (bottleneck.offer,),
    Chain: (chain.offer,),
}
