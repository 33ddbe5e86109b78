"""Runs one piece of code on PyTorch and on Gradwell, with the same weights and inputs."""

import numpy as np
import torch

import gradwell as gw
from tests.oracle import assert_matches, to_gradwell


def twins(make):
    """`make(library)` for Gradwell and for PyTorch, with PyTorch's initial state in both."""
    torch.manual_seed(0)
    ours, theirs = make(gw), make(torch)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict({key: to_gradwell(each) for key, each in theirs.state_dict().items()})
    return ours, theirs


def noise(library, *shape):
    values = np.random.default_rng(shape).standard_normal(shape, np.float32)
    return library.from_numpy(np.asarray(values))


def flattened(results):
    if isinstance(results, tuple | list):
        return [tensor for each in results for tensor in flattened(each)]
    return [] if results is None else [results]


def with_gradients(library, results, inputs):
    results = flattened(results)
    loss = sum((each * noise(library, *each.shape)).sum() for each in results if each.requires_grad)
    return [*results, *library.autograd.grad(loss, inputs, materialize_grads=True)]


def check(make, call, *shapes, captured=False):
    """`call(library, module, *inputs)` agrees, as do the gradients of the inputs and the parameters."""
    found = []
    for library, module in zip((gw, torch), twins(make)):
        inputs = [noise(library, *shape).requires_grad_() for shape in shapes]

        def run(*inputs, library=library, module=module):
            return call(library, module, *inputs)

        results = (gw.function(run) if captured and library is gw else run)(*inputs)
        found.append(with_gradients(library, results, [*inputs, *module.parameters()]))
        found[-1] += module.buffers()
    assert_matches(*found)
