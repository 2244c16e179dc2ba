"""The kinds of BLAS kernel, in the order in which they are asked."""

from darkcl.graph.core import Op
from darkcl.kernels.blas import matrices, products, vectors
from darkcl.kernels.blas.ops import Blend, Fold, Product
from darkcl.kernels.launch import Offer

BLAS_OFFERS: dict[type[Op], tuple[Offer, ...]] = {
    Product: (products.offer_thin, matrices.offer_matrices, products.offer_plain),
    Blend: (vectors.offer_blend,),
    Fold: (vectors.offer_fold,),
}
