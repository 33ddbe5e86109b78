"""`gw.vec` and `gw.mat`. One source is inlined into kernels, and runs as plain Python outside them.

Reading order: `values.py`, `decompositions.py`.
"""

from gradwell.compiler.small.values import MAX_SIZE, Mat, ShapeError, Small, Vec, elementwise, shape_of

__all__ = ["MAX_SIZE", "Mat", "ShapeError", "Small", "Vec", "elementwise", "shape_of"]
