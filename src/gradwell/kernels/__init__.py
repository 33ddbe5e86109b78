"""Gradwell's own kernels, in the same language that users get. They see buffers and sizes, never tensors.

How a sum is split depends on shapes alone, never on `thread_count()`: that keeps results repeatable.
"""
