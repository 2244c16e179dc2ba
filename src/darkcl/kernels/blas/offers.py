"""The BLAS kernels for each op, in order of preference."""

from darkcl.graph.core import Op
from darkcl.kernels.blas import matrices, products, vectors
from darkcl.kernels.blas.ops import Axpby, Product, Reduction
from darkcl.kernels.launch import Offer

BLAS_OFFERS: dict[type[Op], tuple[Offer, ...]] = {
    Product: (products.offer_matrix_vector, matrices.offer_matrices, products.offer_plain),
    Axpby: (vectors.offer_axpby,),
    Reduction: (vectors.offer_reduction,),
}
