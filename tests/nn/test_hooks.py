"""Hooks on calls and on gradients: each scenario runs in both frameworks, and must see the same."""

import pytest
import torch

import gradwell as gw
from gradwell import nn


def product(framework):
    class Product(framework.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = framework.nn.Parameter(framework.tensor(3.0))

        def forward(self, x, y=1):
            return x * y * self.weight

    return Product()


def plain(values):
    return [each if each is None else each.tolist() for each in values]


def forward_hooks(framework, module, log):
    module.register_forward_pre_hook(lambda _, args: args[0] + 1)
    module.register_forward_pre_hook(
        lambda _, args, kwargs: ((args[0] * 2,), {"y": 5}), prepend=True, with_kwargs=True
    )
    module.register_forward_hook(
        lambda _, args, kwargs, out: log.append((plain(args), kwargs)), with_kwargs=True
    )
    with module.register_forward_hook(lambda _, args, out: -out):
        log.append(module(framework.tensor(1.0)).item())
    log.append(module(framework.tensor(1.0)).item())


def a_hook_that_removes_itself(framework, module, log):
    handle = module.register_forward_hook(lambda *_: log.append(handle.remove()))
    module(1), module(1)


def hooks_after_an_error(framework, module, log):
    module.register_forward_hook(lambda *_: log.append("ordinary"))
    module.register_forward_hook(lambda _, args, out: log.append(out), always_call=True)
    with pytest.raises(TypeError):
        module(None)


def backward_hooks(framework, module, log):
    module.register_full_backward_pre_hook(lambda _, out: (out[0] * 2,))
    module.register_full_backward_hook(lambda _, into, out: (into[0] + 1, None))
    module.register_full_backward_hook(lambda _, into, out: log.append((plain(into), plain(out))))
    x = framework.tensor(5.0, requires_grad=True)
    (module(x * 1, framework.tensor(7.0)) + x).backward()
    log.append(plain([x.grad, module.weight.grad]))


def backward_hooks_when_no_input_needs_a_gradient(framework, module, log):
    module.register_full_backward_hook(lambda _, into, out: log.append((plain(into), plain(out))))
    module(framework.tensor(5.0), 2).backward()


@pytest.mark.filterwarnings("ignore:Full backward hook")
@pytest.mark.parametrize(
    "scenario",
    [
        forward_hooks,
        a_hook_that_removes_itself,
        hooks_after_an_error,
        backward_hooks,
        backward_hooks_when_no_input_needs_a_gradient,
    ],
)
def test_hooks_see_and_do_what_they_do_in_pytorch(scenario):
    logs = {gw: [], torch: []}
    for framework, log in logs.items():
        scenario(framework, product(framework), log)
    assert logs[gw] == logs[torch] != []


def test_a_write_that_a_backward_hook_would_hide_from_autograd_is_refused():
    layer = nn.ReLU(inplace=True)
    layer.register_full_backward_hook(lambda *_: None)
    with pytest.raises(RuntimeError, match="inplace"):
        layer(gw.ones(2, requires_grad=True) * 2)
