"""`gw.func` and `autograd.functional` against PyTorch's. Each case is written once, for either module."""

import numpy as np
import pytest
import torch

import gradwell as gw
from gradwell.core.trees import leaves_of, outline
from tests.oracle import assert_matches


def data(m, *shapes):
    generator = np.random.default_rng(0)
    return [m.tensor(generator.normal(size=shape), dtype=m.float32) for shape in shapes]


def layer(w, x):
    return (x @ w).tanh()


def loss(w, x):
    return (layer(w, x) * x[..., :2]).sum()


def cube(m):
    class Cube(m.autograd.Function):
        generate_vmap_rule = True

        @staticmethod
        def forward(x, scale):
            return x * x * x * scale

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(*inputs)

        @staticmethod
        def backward(ctx, grad):
            x, scale = ctx.saved_tensors
            return grad * 5 * x * x * scale, grad * x  # not the true ones, so it shows that these ran

    return Cube.apply


def on_host(m):
    class Double(m.autograd.Function):
        @staticmethod
        def forward(x):
            return m.from_numpy(x.detach().numpy() * 2)

        @staticmethod
        def setup_context(ctx, inputs, output):
            pass

        @staticmethod
        def backward(ctx, grad):
            return Double.apply(grad)

        @staticmethod
        def vmap(info, in_dims, x):
            return Double.apply(x), in_dims[0]

    return Double.apply


def in_place(x):
    y = x * 2
    y[1:] += y[:1].clone() * x[1:]
    return y.unsqueeze_(0).tanh_()


def tracked_outside(m, f, w, x):
    w.requires_grad_()
    per_example = f.vmap(f.grad(loss), (None, 0))(w, x)
    return per_example, m.autograd.grad(per_example.square().sum(), w)


def under_no_grad(m, f, w, x):
    with m.no_grad():
        return f.grad_and_value(loss)(w.requires_grad_(), x)


def batched_grads(m, f, w, x):
    y = layer(w.requires_grad_(), x[0])
    unused = m.ones(2, requires_grad=True)
    return m.autograd.grad(y, (w, unused), x[:, :2], is_grads_batched=True, allow_unused=True)


def pair(w, x):
    return layer(w, x), x.sum() * w


CASES = {
    "grad": lambda m, f, w, x: f.grad(loss, (0, 1))(w, x),
    "grad_of_nest": lambda m, f, w, x: f.grad(lambda p: loss(p["w"], p["x"][0]))({"w": w, "x": [x, x]}),
    "grad_with_aux": lambda m, f, w, x: f.grad_and_value(lambda w: (loss(w, x), [w * 2]), has_aux=True)(w),
    "grad_of_constant": lambda m, f, w, x: f.grad(lambda w: x.sum())(w),
    "nested_variables": lambda m, f, w, x: f.grad(lambda a: a * f.grad(lambda b: a * a + a * b)(a))(x[0, 0]),
    "vjp": lambda m, f, w, x: f.vjp(pair, w, x)[1]((x[:, :2], w)),
    "jvp": lambda m, f, w, x: f.jvp(pair, (w, x), (w.tanh(), x.tanh())),
    "jvp_of_jvp": lambda m, f, w, x: f.jvp(lambda w: f.jvp(lambda w: layer(w, x), (w,), (w,))[1], (w,), (w,)),
    "jvp_of_vmap": lambda m, f, w, x: f.jvp(f.vmap(loss, (None, 0)), (w, x), (w, x)),
    "jacrev": lambda m, f, w, x: f.jacrev(pair, (0, 1))(w, x),
    "jacrev_in_chunks": lambda m, f, w, x: f.jacrev(layer, chunk_size=3)(w, x),
    "jacfwd": lambda m, f, w, x: f.jacfwd(pair, (0, 1))(w, x),
    "jacfwd_with_aux": lambda m, f, w, x: f.jacfwd(pair, has_aux=True)(w, x),
    "hessian": lambda m, f, w, x: f.hessian(loss, (0, 1))(w, x),
    "jacrev_of_jacfwd": lambda m, f, w, x: f.jacrev(f.jacfwd(layer), 1)(w, x),
    "jacfwd_of_jacfwd": lambda m, f, w, x: f.jacfwd(f.jacfwd(loss, 1), 1)(w, x),
    "vmap_of_hessian": lambda m, f, w, x: f.vmap(f.hessian(loss, 1), (None, 0))(w, x),
    "hessian_of_vmap": lambda m, f, w, x: f.hessian(lambda x: f.vmap(loss, (None, 0))(w, x).sum())(x),
    "grad_vmap_grad": lambda m, f, w, x: f.grad(lambda w: loss(f.vmap(f.grad(loss), (None, 0))(w, x), x))(w),
    "nested_vmap": lambda m, f, w, x: f.vmap(f.vmap(m.dot, (1, None)), (None, 0), 1)(w, x),
    "nested_gradients": lambda m, f, w, x: f.vmap(
        f.vmap(f.grad(lambda a, b: a[0] * b[1] + a[1] * b[2] * b[0], (0, 1)), (0, None)), (None, 0)
    )(w, x),
    "vmap_of_nests": lambda m, f, w, x: f.vmap(
        lambda p, k: {"y": (layer(*p["a"]) * k, p["b"])}, ({"a": (None, 0), "b": 0},), {"y": (1, 0)}
    )({"a": (w, x), "b": x}, k=2),
    "vmap_in_chunks": lambda m, f, w, x: f.vmap(pair, (None, 0), -1, chunk_size=3)(w, x),
    "shared_result": lambda m, f, w, x: f.vmap(lambda x: (w, w), out_dims=(0, None))(x),
    "no_examples": lambda m, f, w, x: f.vmap(layer, (None, 0))(w, x[:0]),
    "index_of_each": lambda m, f, w, x: f.vmap(lambda row, at: row[at])(x, m.tensor([2, 0, 1, 1])),
    "in_place": lambda m, f, w, x: (f.vmap(f.jacrev(in_place))(x), f.jacrev(f.vmap(in_place))(x)),
    "writes_reach_the_input": lambda m, f, w, x: (f.vmap(lambda column: column.mul_(2), 1)(x), x),
    "function_inside": lambda m, f, w, x: f.vmap(f.grad(lambda x: cube(m)(x, w[:, 0]).sum()))(x),
    "function_outside": lambda m, f, w, x: f.grad(
        lambda x, s: f.vmap(f.vmap(cube(m), (0, None)), (0, None))(x, s).tanh().sum(), (0, 1)
    )(x, w[0, 0]),
    "function_with_rule": lambda m, f, w, x: f.vmap(f.jacrev(lambda x: on_host(m)(x).tanh()))(x),
    "tracked_outside": tracked_outside,
    "under_no_grad": under_no_grad,
    "batched_grads": batched_grads,
}
for options in [{}, {"create_graph": True}]:
    for name, call in {
        "jacobian": lambda a, w, x, **k: (
            a.jacobian(pair, (w, x), **k),
            a.jacobian(lambda w: layer(w, x), w),
        ),
        "vectorized": lambda a, w, x, **k: a.jacobian(layer, (w, x), vectorize=True, **k),
        "hessian": lambda a, w, x, **k: (a.hessian(loss, (w, x), **k), a.hessian(lambda w: loss(w, x), w)),
        "vjp": lambda a, w, x, **k: (a.vjp(pair, (w, x), (x[:, :2], w), **k), a.vjp(lambda w: loss(w, x), w)),
        "jvp": lambda a, w, x, **k: a.jvp(pair, (w, x), (w, x), strict=True, **k),
        "hvp": lambda a, w, x, **k: a.hvp(loss, (w, x), (w, x), **k),
        "vhp": lambda a, w, x, **k: a.vhp(lambda w: loss(w, x), w, w, **k),
    }.items():
        CASES[f"functional_{name}{'_with_graph' * bool(options)}"] = (
            lambda m, f, w, x, call=call, options=options: call(m.autograd.functional, w, x, **options)
        )
CASES["functional_forward"] = lambda m, f, w, x: m.autograd.functional.hessian(
    loss, (w, x), vectorize=True, outer_jacobian_strategy="forward-mode"
)[1][0].detach()  # only in this case does PyTorch keep a history without `create_graph`


def run(m, name):
    return CASES[name](m, m.func, *data(m, (3, 2), (4, 3)))


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")  # PyTorch's own
@pytest.mark.parametrize("name", CASES)
def test_agrees_with_pytorch(name):
    actual, expected = run(gw, name), run(torch, name)
    assert outline(actual) == outline(expected)
    assert_matches(leaves_of(actual), leaves_of(expected))
    if "graph" not in name:
        flags = [[getattr(x, "requires_grad", None) for x in leaves_of(each)] for each in (actual, expected)]
        assert flags[0] == flags[1]
    else:
        assert leaves_of(actual)[0].requires_grad


CAPTURED = [
    "grad_of_nest", "jvp", "jacfwd", "vmap_of_hessian", "grad_vmap_grad", "nested_gradients",
    "vmap_in_chunks", "index_of_each", "in_place", "function_outside", "functional_hvp",
]  # fmt: skip


@pytest.mark.sampled(3)
@pytest.mark.parametrize("name", CAPTURED)
def test_captured_transforms_give_what_eager_ones_give(name):
    case, transforms = CASES[name], gw.func
    captured = gw.function(lambda w, x: case(gw, transforms, w, x))
    for scale in 1, 0.5:
        w, x = (each * scale for each in data(gw, (3, 2), (4, 3)))
        expected = [torch.tensor(each.numpy(force=True)) for each in leaves_of(case(gw, transforms, w, x))]
        assert_matches(leaves_of(captured(w, x)), expected)
    assert captured.capture_count == 1


MISTAKES = {
    "sizes": lambda m, f, w, x: f.vmap(m.add)(w, x),
    "in_dims_structure": lambda m, f, w, x: f.vmap(m.add, (0, 0, 0))(x, x),
    "in_dim_range": lambda m, f, w, x: f.vmap(m.neg, 2)(x),
    "mapped_number": lambda m, f, w, x: f.vmap(m.add)(x, 1),
    "nothing_mapped": lambda m, f, w, x: f.vmap(m.neg, (None,))(x),
    "number_result": lambda m, f, w, x: f.vmap(lambda x: 1)(x),
    "mapped_result_shared": lambda m, f, w, x: f.vmap(m.neg, out_dims=None)(x),
    "item": lambda m, f, w, x: f.vmap(lambda x: x * x[0].item())(x),
    "branch": lambda m, f, w, x: f.vmap(lambda x: x if x[0] > 0 else -x)(x),
    "mask": lambda m, f, w, x: f.vmap(lambda x: x[x > 0])(x),
    "shared_target": lambda m, f, w, x: f.vmap(lambda x: w[:, 0].add_(x))(x),
    "random": lambda m, f, w, x: f.vmap(lambda x: x + m.rand(3))(x),
    "randomness": lambda m, f, w, x: f.vmap(m.neg, randomness="some"),
    "backward": lambda m, f, w, x: f.vmap(lambda x: loss(w, x).backward())(x.requires_grad_()),
    "vector_loss": lambda m, f, w, x: f.grad(layer)(w, x),
    "argnums": lambda m, f, w, x: f.grad(loss, 2)(w, x),
    "repeated_argnums": lambda m, f, w, x: f.grad(loss, (0, -2))(w, x),
    "integers": lambda m, f, w, x: f.grad(m.sum)(x.long()),
    "missing_aux": lambda m, f, w, x: f.grad(loss, has_aux=True)(w, x),
    "cotangents": lambda m, f, w, x: f.vjp(pair, w, x)[1](w),
    "tangent_shape": lambda m, f, w, x: f.jvp(m.neg, (w,), (x,)),
    "strict_jvp": lambda m, f, w, x: f.jvp(lambda _: x, (w,), (w,), strict=True),
    "strict_jacobian": lambda m, f, w, x: m.autograd.functional.jacobian(
        lambda w, x: -w, (w, x), strict=True
    ),
    "strict_hessian": lambda m, f, w, x: m.autograd.functional.hessian(m.sum, w, strict=True),
    "missing_vector": lambda m, f, w, x: m.autograd.functional.vjp(m.neg, w),
    "list_of_inputs": lambda m, f, w, x: m.autograd.functional.jacobian(layer, [w, x]),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", MISTAKES)
def test_mistakes_raise_what_pytorch_raises(name):
    with pytest.raises((RuntimeError, ValueError, TypeError)) as expected:
        MISTAKES[name](torch, torch.func, *data(torch, (3, 2), (4, 3)))
    with pytest.raises(expected.type):
        MISTAKES[name](gw, gw.func, *data(gw, (3, 2), (4, 3)))
