"""The lowering that ONNX and LiteRT share: from a frozen graph to plain tensor operations.

A frozen graph has buffers, strided windows on them, and writes. Those formats have neither, so this package
rebuilds the graph from values that never change. Read it in this order:

    values.py       the graph that is built, and what a format says about itself
    sizes.py        what can be proved about named sizes
    builder.py      makes values, shares equal ones, and folds constants
    rearranging.py  transpose, reshape, slice, join and expand, which cancel as they are made
    windows.py      a `Ref` as those operations, read or written
    formulas.py, reductions.py, indexing.py, layers.py      a rule for each primitive
    lowering.py     the walk over a frozen graph

An operation in lower case means what NumPy means by it. Each format then translates those into its own,
whose names have capitals.
"""
