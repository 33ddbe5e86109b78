"""`Tensor`, dispatch and autograd. `ops` adds the operations, and attaches them to `Tensor` as methods.

Reading order: `layout.py`, `tensor.py`, `primitive.py`, `dispatch.py`, `autograd/`.
"""
