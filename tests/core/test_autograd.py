import random
import threading
import weakref

import numpy as np
import pytest
import torch

import gradwell as gw
from tests.oracle import assert_matches


def leaf(*values):
    return gw.tensor(values, dtype=gw.float64, requires_grad=True)


def test_gradients_accumulate_and_share_memory_with_nothing():
    a, b, seed = leaf(1, 2), leaf(3, 4), gw.ones(2, dtype=gw.float64)
    for _ in range(2):
        (a + b).backward(seed)
    assert a.grad.tolist() == b.grad.tolist() == [2, 2] and seed.tolist() == [1, 1]


def test_a_gradient_has_the_strides_of_its_leaf():
    x = gw.ones(2, 3, 4, 5).contiguous(memory_format=gw.channels_last).requires_grad_()
    (x.contiguous() * 2).sum().backward()
    assert x.grad.stride() == x.stride()


def test_any_order():
    x = leaf(2)
    y, found = x**5, []
    for _ in range(5):
        (y,) = gw.autograd.grad(y, x, create_graph=True)
        found.append(y.item())
    assert found == [80, 160, 240, 240, 120]


def test_a_graph_100000_nodes_deep_runs_and_is_freed():
    x = leaf(1)
    y = x
    for _ in range(100_000):
        y = y * 1.00001
    y.backward()
    assert x.grad.item() == pytest.approx(1.00001**100_000)
    reference = weakref.ref(x)
    del x, y
    assert reference() is None


def test_backward_frees_what_was_saved_unless_told_to_retain_it():
    x = leaf(3)
    hidden = x * 2
    storage, y = weakref.ref(hidden.untyped_storage()), hidden * hidden
    del hidden
    y.backward(retain_graph=True)
    assert storage() is not None
    y.backward()
    assert storage() is None and x.grad.item() == 48
    with pytest.raises(RuntimeError, match="second time"):
        y.backward()


@pytest.mark.parametrize(
    "change", [lambda t: t.add_(1), lambda t: t.detach().zero_(), lambda t: t.view(1).zero_()]
)
def test_a_tensor_changed_after_it_was_saved_raises(change):
    hidden = leaf(3) * 2
    y = hidden * hidden
    change(hidden)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()


def test_writes_that_autograd_cannot_follow_raise():
    x = leaf(1, 2)
    with pytest.raises(RuntimeError, match="leaf Variable"):
        x.add_(1)
    with pytest.raises(RuntimeError, match="view of a leaf"):
        x.select(0, 0).zero_()
    y = x * 1
    with gw.no_grad():
        view = y.select(0, 0)
    with pytest.raises(RuntimeError, match="no_grad mode"):
        view.zero_()
    assert x.tolist() == y.tolist() == [1, 2]


def random_program(m, seed):
    """Views, views of views, and writes through any of them, on tensors with and without history."""
    choice, data = random.Random(seed), np.random.default_rng(seed)
    inputs = [m.from_numpy(data.uniform(0.5, 1.5, (4, 4))).requires_grad_() for _ in range(2)]
    pool = [inputs[0] * 1, (inputs[1] * 2).t(), m.ones(4, 4, dtype=m.float64)]
    for _ in range(10):
        x, kind = choice.choice(pool), choice.randrange(8)
        other = choice.choice(inputs).reshape(-1).narrow(0, 0, x.numel()).view(x.shape)
        if kind == 0 and x.ndim:
            pool.append(x.select(choice.randrange(x.ndim), -1))
        elif kind == 1 and x.ndim and x.shape[0] > 1:
            pool.append(x.narrow(0, 1, x.shape[0] - 1))
        elif kind == 2:
            pool.append(x.transpose(0, -1) if x.ndim > 1 else x.unsqueeze(0))
        elif kind == 3:
            x.mul_(other)
        elif kind == 4:
            x.add_(choice.choice(pool).sum() * 0.1)
        elif kind == 5:
            x.copy_(other * other)
        elif kind == 6:
            pool.append(x + other)
    loss = sum((each * each * weight).sum() for weight, each in enumerate(pool, 1))
    first = m.autograd.grad(loss, inputs, create_graph=True, materialize_grads=True)
    second = m.autograd.grad(
        sum((g * x).sum() for g, x in zip(first, inputs)), inputs, materialize_grads=True
    )
    return pool, first, second


def test_views_and_writes_match_pytorch_in_random_programs(sweep):
    count, refused = 2000 if sweep else 150, 0
    for seed in range(count):
        try:
            expected = random_program(torch, seed)
        except RuntimeError:  # it takes a view for a leaf if the base gained its history later
            refused += 1
            continue
        assert_matches(random_program(gw, seed), expected)
    assert refused < count / 5


def test_slices_of_one_tensor_share_one_gradient_buffer():
    from gradwell.core.dispatch import intercepting

    x = gw.ones(50, 8, requires_grad=True)
    loss, made = sum(row.sum() for row in x), []

    def count(call):
        result = call.run()
        made.append(result.numel())
        return result

    with intercepting(count):
        loss.backward()
    assert x.grad.tolist() == gw.ones(50, 8).tolist() and sum(made) < 20 * x.numel()


def test_no_grad_belongs_to_one_thread():
    x, seen = leaf(1), []
    with gw.no_grad():
        thread = threading.Thread(target=lambda: seen.append((x * 2).requires_grad))
        thread.start()
        thread.join()
        with gw.enable_grad():
            seen.append((x * 2).requires_grad)
        seen.append((x * 2).requires_grad)
    assert seen == [True, True, False]


def test_grad_modes_decorate_functions_and_generators():
    @gw.no_grad
    def generate():
        yield gw.is_grad_enabled()
        yield gw.is_grad_enabled()

    assert [(inside, gw.is_grad_enabled()) for inside in generate()] == [(False, True)] * 2
    assert gw.set_grad_enabled(False)(gw.is_grad_enabled)() is False and gw.is_grad_enabled()
    assert gw.inference_mode()(gw.is_grad_enabled)() is False


def test_hooks_see_and_replace_gradients_until_removed():
    x, seen = leaf(1, 2), []
    y = x * 3
    y.retain_grad()
    handle = y.register_hook(lambda grad: grad * 10)
    x.register_hook(seen.append)
    x.register_post_accumulate_grad_hook(lambda tensor: seen.append(tensor.grad.clone()))
    y.sum().backward()
    handle.remove()
    y.sum().backward()
    assert [each.tolist() for each in seen] == [[30, 30], [30, 30], [3, 3], [33, 33]]
    assert y.grad.tolist() == [11, 11]


def test_grad_reaches_only_its_inputs():
    a, b, unused = leaf(2), leaf(3), leaf(4)
    middle = a * b
    assert [each.item() for each in gw.autograd.grad(middle * middle, [middle, a], retain_graph=True)] == [
        12,
        36,
    ]
    assert a.grad is None and gw.autograd.grad(middle, unused, allow_unused=True) == (None,)
    with pytest.raises(RuntimeError, match="not have been used"):
        gw.autograd.grad(middle, unused)
    middle.backward(inputs=[b])
    assert a.grad is None and b.grad.item() == 2


def test_bad_backward_calls_raise():
    with pytest.raises(RuntimeError, match="does not require grad"):
        gw.ones(1).backward()
    with pytest.raises(RuntimeError, match="scalar outputs"):
        leaf(1, 2).backward()
    with pytest.raises(RuntimeError, match=r"\(3,\) and its output has \(2,\)"):
        leaf(1, 2).backward(gw.ones(3))


class Product(gw.autograd.Function):
    @staticmethod
    def forward(ctx, a, b, scale):
        product = a * b * scale
        ctx.save_for_backward(a, b, product)
        return product, a + b, "note"

    @staticmethod
    def backward(ctx, grad_product, grad_sum, _):
        a, b, product = ctx.saved_tensors
        return grad_product * product / a + grad_sum, grad_product * product / b + grad_sum, None


def test_a_function_has_first_and_second_derivatives():
    inputs = leaf(1, 2), leaf(3, 5), 2.0
    assert gw.autograd.gradcheck(Product.apply, inputs) and gw.autograd.gradgradcheck(Product.apply, inputs)


def function(forward, backward):
    return type(
        "Custom",
        (gw.autograd.Function,),
        {"forward": staticmethod(forward), "backward": staticmethod(backward)},
    )


def test_a_function_may_return_its_input_or_change_it():
    x = leaf(1, 2)
    function(lambda ctx, x: x, lambda ctx, grad: -grad).apply(x).sum().backward()
    assert x.is_leaf and x.grad.tolist() == [-1, -1]

    def triple(ctx, x):
        ctx.mark_dirty(x)
        return x.mul_(3)

    y = x * 1
    function(triple, lambda ctx, grad: grad * 3).apply(y.select(0, 1))
    assert y.tolist() == [1, 6] and gw.autograd.grad(y.sum(), x)[0].tolist() == [1, 3]


@pytest.mark.parametrize(
    ("backward", "message"),
    [
        (lambda ctx, grad: (grad, grad), "number of gradients"),
        (lambda ctx, grad: gw.ones(3), "invalid gradient"),
    ],
)
def test_a_wrong_backward_raises(backward, message):
    with pytest.raises(RuntimeError, match=message):
        function(lambda ctx, x: x * 2, backward).apply(leaf(1, 2)).sum().backward()


def test_once_differentiable_refuses_a_second_derivative():
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    backward = gw.autograd.function.once_differentiable(lambda ctx, grad: grad * 2 * ctx.saved_tensors[0])
    x = leaf(3)
    (slope,) = gw.autograd.grad(function(forward, backward).apply(x), x, create_graph=True)
    assert slope.item() == 6
    with pytest.raises(RuntimeError, match="once_differentiable"):
        slope.backward()


def test_gradcheck_catches_a_wrong_gradient():
    wrong = function(lambda ctx, x: x * 2, lambda ctx, grad: grad * 2.1).apply
    assert not gw.autograd.gradcheck(wrong, leaf(1, 2), raise_exception=False)
    with pytest.raises(gw.autograd.GradcheckError, match="input 0"):
        gw.autograd.gradcheck(wrong, leaf(1, 2))


def test_new_data_between_forward_and_backward_gives_the_right_gradient_or_raises():
    w = leaf(1, 2, 3)
    y = (w * w).sum()
    w.data = w.data + 10
    y.backward()
    assert w.grad.tolist() == [2, 4, 6]
    x = gw.zeros(64, requires_grad=True)
    last = x[63]
    x.data = gw.zeros(2)
    with pytest.raises(RuntimeError, match=r"other `\.data`"):
        last.backward()


def test_reshaping_in_place_keeps_views_and_saved_tensors_right():
    def program(m):
        w, x = m.tensor([1.0, 2.0, 3.0], requires_grad=True), m.zeros(3)
        view = x[:2]
        x.unsqueeze_(0).add_(w).t_().mul_(3)
        return m.autograd.grad((view * w[:2]).sum(), w)

    assert_matches(program(gw), program(torch))
    w = gw.ones(2, 2, requires_grad=True)
    y = w * w
    with gw.no_grad():
        w.t_()
    with pytest.raises(RuntimeError, match="inplace"):
        y.sum().backward()


def test_a_view_from_no_grad_refuses_a_base_that_gained_history():
    base = gw.zeros(2, dtype=gw.float64)
    with gw.no_grad():
        view = base.view(2)
    base.add_(leaf(1, 2))
    with pytest.raises(RuntimeError, match="no_grad mode"):
        view * 2


def test_a_leaf_is_finished_as_soon_as_its_last_user_has_run():
    early, late, order = leaf(1), leaf(2), []
    hidden = early * 3
    for name, tensor in ("hidden", hidden), ("early", early), ("late", late):
        tensor.register_hook(lambda _, name=name: order.append(name))
    (hidden * late).backward()
    assert order == ["late", "hidden", "early"]
