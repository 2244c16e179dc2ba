"""Awkward sites for the kernels that only rare layers need."""

from kernel_cases import site, view

from darkcl.graph.ops.trees import SAMPLE_PARENTS, SAMPLE_STARTS, Descend, PathProducts

CASES = {
    "tree paths": site(PathProducts(SAMPLE_PARENTS, SAMPLE_STARTS), view(0, (2, 2, 3, 11), 3), offset=5),
    "tree descent": site(Descend(SAMPLE_PARENTS, 0.5, compound=False), view(0, (2, 3, 5, 32), 1), offset=2),
    "tree descent, compound": site(Descend(SAMPLE_PARENTS, 0.5, compound=True), view(0, (2, 3, 5, 32))),
}
