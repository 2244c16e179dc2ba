"""The BLAS kernels for each op, in order of preference."""

from darkcl.graph.core import Op
from darkcl.kernels.blas import matrices, products, rotations, structured, vectors
from darkcl.kernels.blas.ops import Axpby, Product, Reduction
from darkcl.kernels.blas.rotation_ops import Givens, ModifiedGivens, Rotation
from darkcl.kernels.blas.structured_ops import Expansion, Substitution, TriangleUpdate
from darkcl.kernels.launch import Offer

BLAS_OFFERS: dict[type[Op], tuple[Offer, ...]] = {
    Product: (products.offer_matrix_vector, matrices.offer_matrices, products.offer_plain),
    Axpby: (vectors.offer_axpby,),
    Reduction: (vectors.offer_reduction,),
    Expansion: (structured.offer_expansion,),
    TriangleUpdate: (structured.offer_update,),
    Substitution: (structured.offer_substitution,),
    Rotation: (rotations.offer_rotation,),
    Givens: (rotations.offer_generator,),
    ModifiedGivens: (rotations.offer_generator,),
}
