"""Feeding a model. `gradwell.utils.data` exports all of this under PyTorch's names.

`datasets` hold examples, `samplers` order them, `collation` joins them into batches, and `loader` puts the
three together. With workers, `pool` runs the processes, `worker` is what each does, and `transport` carries
batches and exceptions back.
"""
