"""What is particular to `vmap`: random draws, writes, the fallback, and models."""

import copy

import numpy as np
import pytest
import torch

import gradwell as gw
from gradwell.core.dispatch import apply, intercepting
from gradwell.core.primitive import Primitive
from gradwell.ops.rearranging import FLIP
from tests.oracle import assert_matches, to_gradwell

DRAWS = {
    "rand": lambda x: gw.rand(50),
    "in_place": lambda x: gw.empty(50).normal_(),
    "dropout": lambda x: gw.nn.functional.dropout(x),
    "shared_dropout": lambda x: gw.nn.functional.dropout(gw.ones(50)),
    "randperm": lambda x: gw.randperm(50),
}


def distinct_rows(tensor):
    return len(np.unique(tensor.reshape(-1, 50).numpy(), axis=0))


@pytest.mark.parametrize("name", DRAWS)
def test_draws_are_shared_or_different_as_asked(name):
    draw, x = DRAWS[name], gw.ones(2, 3, 50)
    assert distinct_rows(gw.vmap(draw, randomness="same", chunk_size=2)(x[0])) == 1
    assert distinct_rows(gw.vmap(draw, randomness="different")(x[0])) == 3
    for outer, inner, count in ("same", "different", 3), ("different", "same", 2), ("different",) * 2 + (6,):
        assert distinct_rows(gw.vmap(gw.vmap(draw, randomness=inner), randomness=outer)(x)) == count
    with pytest.raises(RuntimeError, match="randomness"):
        gw.vmap(draw)(x[0])


def test_each_examples_gradient_goes_through_its_own_dropout_mask():
    def dropped(x):
        y = gw.nn.functional.dropout(x)
        return y.sum(), y

    gradient, y = gw.vmap(gw.func.grad(dropped, has_aux=True), randomness="different")(gw.ones(3, 50))
    assert gw.equal(gradient, y) and distinct_rows(y) == 3


def test_a_tensor_made_inside_takes_a_value_for_each_example_and_its_views_follow():
    def fill(x, start):
        y = start * gw.tensor([1.0, 2.0, 3.0])
        tail, other = y[1:], gw.tensor([0.0, 1.0])
        y[2] = x
        other += x
        tail *= other
        return y

    x, start = gw.tensor([5.0, 7.0], requires_grad=True), gw.tensor(1.0, requires_grad=True)
    y = gw.vmap(fill, (0, None))(x, start)
    assert y.tolist() == [[1, 10, 30], [1, 14, 56]]
    assert [each.tolist() for each in gw.autograd.grad(y.sum(), (x, start))] == [[13, 17], 26]
    inside = gw.vmap(gw.func.grad(lambda *both: fill(*both).sum(), (0, 1)), (0, None))(x, start)
    assert [each.tolist() for each in inside] == [[13, 17], [11, 15]]


def test_a_primitive_without_a_rule_runs_for_each_example():
    reverse = Primitive("reverse", FLIP.infer, FLIP.lower, FLIP.derivatives)
    x = gw.arange(6.0).view(2, 3).requires_grad_()
    y = gw.vmap(lambda column: apply(reverse, (column,), ((0,),)), 1, 1)(x)
    assert y.tolist() == [[3, 4, 5], [0, 1, 2]]
    assert gw.autograd.grad(y, x, y)[0].tolist() == x.tolist()


def test_a_write_without_a_rule_can_save_its_result():
    def largest(x):
        return gw.zeros(2).scatter_reduce_(0, gw.tensor([0, 0, 1]), x, "amax")

    x = gw.tensor([[1.0, 2.0, 3.0], [5.0, 4.0, -1.0]])
    assert gw.func.grad(lambda x: gw.vmap(largest)(x).sum())(x).tolist() == [[0, 1, 1], [1, 0, 0]]


def test_0d_examples_are_promoted_as_0d_tensors():
    wide, narrow = gw.ones(2, dtype=gw.float64), gw.ones(2)
    assert gw.vmap(lambda x: x * narrow)(wide).dtype is gw.float32
    assert gw.vmap(lambda x: x * wide[0])(narrow).dtype is gw.float64


def test_an_escaped_example_raises_when_used():
    escaped = []
    gw.vmap(lambda x: escaped.append(x) or x)(gw.ones(2, 3))
    assert "in vmap" in repr(escaped[0])
    for use in gw.neg, gw.Tensor.tolist, gw.t:
        with pytest.raises(RuntimeError, match="whole batch"):
            use(escaped[0])


def test_captured_functions_and_checkpoints_work_inside():
    x, square = gw.arange(6.0).view(2, 3), gw.function(lambda x: x * x)

    def checkpointed(x):
        return gw.utils.checkpoint.checkpoint(gw.square, x, use_reentrant=False)

    for function in square, checkpointed:
        assert gw.equal(gw.vmap(gw.func.grad(lambda x: function(x).sum()))(x), 2 * x)  # noqa: B023
        assert gw.equal(gw.func.grad(lambda x: gw.vmap(function)(x).sum())(x), 2 * x)  # noqa: B023
        assert gw.equal(gw.func.jacrev(function)(x[1]), 2 * x[1] * gw.eye(3))


def test_one_graph_serves_any_number_of_examples():
    slopes = gw.vmap(gw.func.grad(lambda x: (x * x)[1:].sum()))
    captured = gw.function(slopes, [gw.TensorSpec(("batch", 3), gw.float32)])
    for size in 2, 5:
        assert captured(gw.ones(size, 3)).tolist() == [[0, 2, 2]] * size
    assert captured.capture_count == 1


def test_a_captured_branch_inside_is_refused():
    def maybe_double(x, switch):
        return x * 2 if switch > 0 else x

    with pytest.raises(gw.CaptureError, match="inside vmap"):
        gw.function(gw.vmap(maybe_double, (0, None)))(gw.ones(2, 3), gw.ones(()))


def test_hooks_and_detaching_count_for_gradients_taken_inside_or_outside():
    def loss(x):
        y = x * 1
        y.register_hook(lambda grad: grad * 3)
        y.register_hook(lambda grad: grad * 5).remove()
        return (y + (x * 7).detach_()).sum()

    x = gw.ones(2, 3)
    assert gw.equal(gw.vmap(gw.func.grad(loss))(x), 3 * x)
    assert gw.equal(gw.func.grad(lambda x: gw.vmap(loss)(x).sum())(x), 3 * x)


def test_autocast_outside_applies_to_examples():
    x, w = gw.full((2, 3), 0.5), gw.ones(3, 3)
    with gw.autocast("cpu"):
        y = gw.vmap(lambda x: gw.einsum("i,ij->j", x @ w, w))(x)
    assert y.dtype is gw.bfloat16 and y.tolist() == [[4.5] * 3] * 2


def test_complex_gradients_match_pytorch():
    def gradients(m):
        x = m.tensor([[1 + 2j, 3 - 1j], [0.5j, 2]])
        loss = lambda x: (x * x[0]).real.sum()  # noqa: E731
        return m.vmap(m.func.grad(loss))(x), m.func.grad(lambda x: m.vmap(loss)(x).sum())(x)

    assert_matches(gradients(gw), gradients(torch))


def test_a_users_kernel_is_refused():
    @gw.kernel
    def double(x, out):
        for i in gw.parallel(x.shape[0]):
            out[i] = 2 * x[i]

    with pytest.raises(NotImplementedError, match="double"):
        gw.vmap(lambda x: double(x, gw.zeros(3)))(gw.ones(2, 3))


MODELS = {
    "mlp": (lambda nn: nn.Sequential(nn.Linear(5, 8), nn.LayerNorm(8), nn.ReLU(), nn.Linear(8, 3)), (5,)),
    "cnn": (
        lambda nn: nn.Sequential(
            nn.Conv2d(2, 4, 3), nn.MaxPool2d(2), nn.Conv2d(4, 2, 2, groups=2), nn.Flatten(), nn.Linear(8, 3)
        ),
        (2, 8, 8),
    ),
    "embedding": (lambda nn: nn.Sequential(nn.Embedding(7, 4, 0), nn.Flatten(), nn.Linear(20, 3)), (5,)),
}


def twins(name):
    theirs, ours = MODELS[name][0](torch.nn), MODELS[name][0](gw.nn)
    ours.load_state_dict({key: to_gradwell(value) for key, value in theirs.state_dict().items()})
    return theirs, ours


def batch(name, size):
    shape = (size, *MODELS[name][1])
    return torch.randint(7, shape) if name == "embedding" else torch.randn(shape), torch.randint(3, (size,))


def per_example_gradients(m, model, x, y):
    def loss(parameters, x, y):
        return m.nn.functional.cross_entropy(m.func.functional_call(model, parameters, x[None]), y[None])

    parameters = {name: each.detach() for name, each in model.named_parameters()}
    return list(m.func.vmap(m.func.grad(loss), (None, 0, 0))(parameters, x, y).values())


@pytest.mark.parametrize("name", MODELS)
def test_per_example_gradients_match_pytorch_with_as_many_operations_for_any_batch(name):
    torch.manual_seed(0)
    (theirs, ours), counts = twins(name), []
    for size in 4, 9:
        x, y = batch(name, size)
        calls, expected = [], per_example_gradients(torch, theirs, x, y)
        with intercepting(lambda call: calls.append(call.primitive) or call.run()):  # noqa: B023
            actual = per_example_gradients(gw, ours, to_gradwell(x), to_gradwell(y))
        assert_matches(actual, expected)
        counts.append(len(calls))
    assert counts[0] == counts[1]


def test_per_example_gradients_can_be_captured():
    torch.manual_seed(0)
    theirs, ours = twins("embedding")
    captured = gw.function(lambda x, y: per_example_gradients(gw, ours, x, y))
    for _ in range(2):
        x, y = batch("embedding", 4)
        assert_matches(captured(to_gradwell(x), to_gradwell(y)), per_example_gradients(torch, theirs, x, y))
    assert captured.capture_count == 1


@pytest.mark.parametrize("name", MODELS)
def test_an_ensemble_matches_pytorch(name):
    torch.manual_seed(0)
    x, found = batch(name, 4)[0], []
    for m, models, x in zip((torch, gw), zip(*[twins(name) for _ in range(3)]), (x, to_gradwell(x))):  # noqa: B020
        state, base = m.func.stack_module_state(models), copy.deepcopy(models[0]).to("meta")
        y = m.vmap(lambda *state: m.func.functional_call(base, state, x, strict=True))(*state)  # noqa: B023
        y.square().sum().backward()
        found.append([y, *[each.grad for each in state[0].values()]])
    if name == "embedding":  # PyTorch's rule spares the padding row of the first model only
        found[0][1][:, 0] = 0
    assert_matches(found[1], found[0])


def test_functional_call_keeps_ties_and_restores_the_module():
    model = gw.nn.Sequential(gw.nn.Linear(1, 1, bias=False), gw.nn.Linear(1, 1, bias=False))
    weight = model[0].weight = model[1].weight = gw.nn.Parameter(gw.full((1, 1), 2.0))
    three, x, call = {"0.weight": gw.full((1, 1), 3.0)}, gw.ones(1), gw.func.functional_call
    assert call(model, three, x, strict=True).item() == 9
    assert call(model, three, x, tie_weights=False).item() == 6
    with pytest.raises(ValueError, match="tied"):
        call(model, {**three, "1.weight": gw.ones(1, 1)}, x)
    with pytest.raises(RuntimeError, match=r"Unexpected key.*other.*Missing key.*0\.weight"):
        call(model, {"other": x}, x, strict=True)
    with pytest.raises(RuntimeError, match="matmul"):
        call(model, three, gw.ones(2))
    assert model[0].weight is model[1].weight is weight
