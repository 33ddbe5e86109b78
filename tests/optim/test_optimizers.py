"""The optimisers against PyTorch's, and their fused updates against their definitions."""

import copy
import pickle

import numpy as np
import pytest
import torch

import gradwell as gw
from gradwell.core.dispatch import apply, intercepting
from gradwell.runtime import kernel
from tests.oracle import assert_matches, to_gradwell

SHAPES = [(37, 3), (4100,), (), (0, 2)]
CONFIGURATIONS = [
    ("SGD", {}),
    ("SGD", {"weight_decay": 0.1, "maximize": True}),
    ("SGD", {"momentum": 0.9}),
    ("SGD", {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.8, "nesterov": True, "maximize": True, "foreach": True}),
    ("Adam", {}),
    ("Adam", {"betas": (0.0, 0.0), "eps": 0.1}),
    ("Adam", {"weight_decay": 0.1, "amsgrad": True, "betas": (0.4, 0.9)}),
    ("Adam", {"weight_decay": 0.1, "decoupled_weight_decay": True, "maximize": True}),
    ("AdamW", {}),
    ("AdamW", {"amsgrad": True, "weight_decay": 0}),
]
every_configuration = pytest.mark.parametrize(("name", "options"), CONFIGURATIONS, ids=str)


def make(module, name, options, dtype="float32"):
    generator = np.random.default_rng(0)
    arrays = [np.asarray(generator.normal(size=shape), dtype).T for shape in SHAPES]
    params = [module.from_numpy(array).requires_grad_() for array in arrays]
    groups = [{"params": params[:1]}, {"params": params[1:], "lr": 0.03}]
    return params, getattr(module.optim, name)(groups, lr=0.01, **options)


def train(module, params, optimizer, steps):
    """One parameter has no gradient at every third step, and the learning rate decays."""
    for step in steps:
        generator = np.random.default_rng(step)
        optimizer.zero_grad()
        for param in params[step % 3 == 0 :]:
            param.grad = module.from_numpy(np.asarray(generator.normal(size=param.shape))).to(param.dtype)
        optimizer.step()
        optimizer.param_groups[0]["lr"] *= 0.9


def assert_same_state(ours, theirs):
    assert ours["param_groups"] == theirs["param_groups"]
    assert ours["state"].keys() == theirs["state"].keys()
    for number, state in theirs["state"].items():
        assert list(ours["state"][number]) == list(state)
        assert_matches(list(ours["state"][number].values()), list(state.values()), strides=False)


@every_configuration
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_twenty_steps_match_pytorch(name, options, dtype):
    ours, theirs = (make(module, name, options, dtype) for module in (gw, torch))
    train(gw, *ours, range(20))
    train(torch, *theirs, range(20))
    assert_matches(ours[0], theirs[0], strides=True)
    assert_same_state(ours[1].state_dict(), theirs[1].state_dict())


@every_configuration
def test_state_made_early_changes_nothing_and_is_all_there_is(name, options):
    ours, theirs = (make(module, name, options) for module in (gw, torch))
    ours[1].initialize_state()
    made = [id(tensor) for state in ours[1].state.values() for tensor in state.values()]
    train(gw, *ours, range(4))
    train(torch, *theirs, range(4))
    assert_matches(ours[0], theirs[0])
    assert made == [id(tensor) for state in ours[1].state.values() for tensor in state.values()]


@every_configuration
def test_each_update_is_one_kernel_that_agrees_with_its_definition(name, options):
    updates = []

    def check(call):
        if call.primitive.name.endswith("_update"):
            updates.append(call)
            fused, defined = apply(call.primitive, call.operands), call.primitive.definition(*call.operands)
            for got, wanted in zip(
                *((x if isinstance(x, tuple) else [x]) for x in (fused, defined)), strict=True
            ):
                np.testing.assert_allclose(got.numpy(), wanted.numpy(), rtol=1e-10, atol=1e-13)
        return call.run()

    with intercepting(check):
        train(gw, *make(gw, name, options, "float64"), (1, 2))
    assert len(updates) == 2 * len(SHAPES)


@every_configuration
def test_training_goes_on_from_a_pytorch_checkpoint(name, options):
    params, theirs = make(torch, name, options)
    train(torch, params, theirs, range(4))
    saved = theirs.state_dict()
    saved["state"] = {
        number: {
            key: to_gradwell(tensor.double() if key != "step" else tensor) for key, tensor in state.items()
        }
        for number, state in saved["state"].items()
    }
    copies = [to_gradwell(param) for param in params]
    ours = getattr(gw.optim, name)([{"params": copies[:1]}, {"params": copies[1:]}])
    ours.load_state_dict(saved)
    train(gw, copies, ours, range(4, 8))
    train(torch, params, theirs, range(4, 8))
    assert_matches(copies, params)
    assert_same_state(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_trains_like_the_original(duplicate):
    original = make(gw, "AdamW", {})
    original[1].register_step_pre_hook(lambda *_: None)
    train(gw, *original, range(3))
    twin = duplicate(original)
    for each in (original, twin):
        train(gw, *each, range(3, 6))
    assert [param.tolist() for param in twin[0]] == [param.tolist() for param in original[0]]


def test_tensors_serve_as_hyperparameters():
    ours, theirs = (make(module, "AdamW", {}) for module in (gw, torch))
    for group in ours[1].param_groups:
        group.update(lr=gw.tensor([group["lr"]]), betas=(gw.tensor(0.9, dtype=gw.float64), 0.999))
    train(gw, *ours, range(4))
    train(torch, *theirs, range(4))
    assert_matches(ours[0], theirs[0])


def test_new_hyperparameters_compile_nothing():
    params, optimizer = make(gw, "AdamW", {})
    train(gw, params, optimizer, [1])
    loaded = len(kernel._loaded)
    optimizer.param_groups[0].update(lr=1, betas=(0.5, 0.6), eps=0, weight_decay=2)
    train(gw, params, optimizer, [2])
    assert len(kernel._loaded) == loaded


@pytest.mark.parametrize(("name", "options"), [("Adam", {"betas": (0.8, 0.8)}), ("SGD", {"momentum": 0.8})])
def test_idle_moments_decay_to_zero_and_not_to_subnormals(name, options):
    param = gw.ones(3, requires_grad=True)
    optimizer = getattr(gw.optim, name)([param], **options)
    param.grad = gw.ones(3)
    for _ in range(500):
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)
    assert all(moment.tolist() == [0, 0, 0] for moment in optimizer.state[param].values() if moment.ndim)


def test_a_subnormal_square_counts_where_eps_is_too_small_to_hide_it():
    param = gw.zeros(1, requires_grad=True)
    param.grad = gw.full((1,), 1e-18)
    gw.optim.Adam([param], lr=1, eps=0).step()
    assert param.item() == pytest.approx(-1, rel=1e-4)


def test_a_subclass_gets_closures_and_hooks_once_a_step():
    class Doubled(gw.optim.SGD):
        def step(self, closure=None):
            super().step(closure)
            return super().step(closure)

    def closure():
        optimizer.zero_grad()
        loss = (x * x).sum()
        loss.backward()
        return loss

    x, events = gw.ones(1, requires_grad=True), []
    optimizer = Doubled([x], lr=0.25)
    optimizer.register_step_pre_hook(lambda _, args, kwargs: (args, {"closure": closure}))
    with optimizer.register_step_post_hook(lambda *_: events.append(x.item())), gw.no_grad():
        assert optimizer.step().item() == 0.25
    optimizer.step()
    assert (events, x.item()) == ([0.25], 0.0625)


def test_a_users_optimizer_saves_and_loads_its_own_state():
    class Counting(gw.optim.Optimizer):
        def __init__(self, params):
            super().__init__(params, {"by": 2})

        @gw.no_grad()
        def step(self):
            for param in self.param_groups[0]["params"]:
                self.state[param].setdefault("past", []).append(param.add_(self.defaults["by"]).clone())

    first, second = (
        Counting([("x", gw.zeros(1, dtype=d, requires_grad=True))]) for d in (gw.float32, gw.float64)
    )
    first.step()
    first.register_state_dict_post_hook(lambda _, saved: saved | {"order": saved["order"] + "b"})
    first.register_state_dict_post_hook(lambda _, saved: saved | {"order": "a"}, prepend=True)
    saved = first.state_dict()
    assert (saved["order"], saved["param_groups"]) == ("ab", [{"param_names": ["x"], "by": 2, "params": [0]}])
    second.load_state_dict(saved)
    (past,) = second.state[second.param_groups[0]["params"][0]]["past"]
    assert (past.tolist(), past.dtype) == ([2], gw.float64)


BAD_CALLS = [
    lambda m, x: m.optim.SGD(x),
    lambda m, x: m.optim.SGD([]),
    lambda m, x: m.optim.SGD([1.0]),
    lambda m, x: m.optim.SGD([x * 2]),
    lambda m, x: m.optim.SGD([{"params": {x}}]),
    lambda m, x: m.optim.SGD([{"params": x}, {"params": x}]),
    lambda m, x: m.optim.SGD([("x", x), m.zeros(1)]),
    lambda m, x: m.optim.SGD([x], lr=-1),
    lambda m, x: m.optim.SGD([x], lr=m.ones(2)),
    lambda m, x: m.optim.SGD([x], momentum=-1),
    lambda m, x: m.optim.SGD([x], nesterov=True),
    lambda m, x: m.optim.Adam([x], eps=-1),
    lambda m, x: m.optim.Adam([x], betas=(0.9, 1.0)),
    lambda m, x: m.optim.AdamW([x], weight_decay=-1),
    lambda m, x: m.optim.AdamW([x], fused=True, foreach=True),
    lambda m, x: m.optim.Adam([x]).load_state_dict(m.optim.Adam([x, m.zeros(1)]).state_dict()),
]


@pytest.mark.parametrize("call", BAD_CALLS)
def test_bad_arguments_raise_what_pytorch_does(call):
    with pytest.raises((TypeError, ValueError, RuntimeError)) as expected:
        call(torch, torch.zeros(2, requires_grad=True))
    with pytest.raises(expected.type):
        call(gw, gw.zeros(2, requires_grad=True))


def test_a_differentiable_step_is_refused():
    with pytest.raises(NotImplementedError, match="differentiable"):
        gw.optim.Adam([gw.zeros(1)], differentiable=True)


def test_the_state_of_another_kind_of_optimizer_is_refused():
    params = [gw.ones(2, requires_grad=True)]
    adam, sgd = gw.optim.Adam(params), gw.optim.SGD(params, lr=0.1)
    for loader, saver in (adam, sgd), (sgd, adam):
        with pytest.raises(KeyError, match="another kind"):
            loader.load_state_dict(saver.state_dict())
    assert adam.param_groups[0]["lr"] == 0.001
