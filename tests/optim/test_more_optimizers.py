"""The optimisers beyond SGD and Adam, against PyTorch's."""

import numpy as np
import pytest
import torch

import gradwell as gw
from gradwell.core.dispatch import apply, intercepting
from tests.optim.test_optimizers import assert_same_state, train
from tests.oracle import assert_matches, to_numpy

PLAIN = ["Adadelta", "Adafactor", "Adagrad", "Adamax", "ASGD", "NAdam", "RAdam", "RMSprop", "Rprop"]
DECAY = {"weight_decay": 0.1, "maximize": True}
VARIED = [
    ("Adadelta", {"rho": 0.5, "eps": 0.01, **DECAY}),
    ("Adafactor", {"beta2_decay": -0.5, "eps": (0.5, 2.0), "d": 1.1, **DECAY}),
    ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.5, **DECAY}),
    ("Adamax", {"betas": (0.5, 0.8), "eps": 0.1, **DECAY}),
    ("ASGD", {"lambd": 0.5, "alpha": 0.6, "t0": 4, **DECAY}),
    ("NAdam", {"momentum_decay": 0.5, "eps": 0.1, **DECAY}),
    ("NAdam", {"decoupled_weight_decay": True, "weight_decay": 0.1}),
    ("RAdam", {"betas": (0.5, 0.9), "eps": 0.1, **DECAY}),
    ("RAdam", {"decoupled_weight_decay": True, "weight_decay": 0.1}),
    ("RMSprop", {"momentum": 0.9, "alpha": 0.8, **DECAY}),
    ("RMSprop", {"centered": True}),
    ("RMSprop", {"centered": True, "momentum": 0.5}),
    ("Rprop", {"etas": (0.3, 1.5), "step_sizes": (0.005, 0.04), "maximize": True}),
]
CONFIGURATIONS = [(name, {}) for name in PLAIN] + VARIED


def make(module, name, options, dtype="float32", shapes=((5, 3), (7,), (2, 3, 4))):
    generator = np.random.default_rng(0)
    params = [
        module.tensor(generator.normal(size=shape).astype(dtype), requires_grad=True) for shape in shapes
    ]
    groups = [{"params": params[:1]}, {"params": params[1:], "lr": 0.03}]
    return params, getattr(module.optim, name)(groups, lr=0.01, **options)


def follow(name, options, dtype):
    ours, theirs = (make(module, name, options, dtype) for module in (gw, torch))
    train(gw, *ours, range(20))
    train(torch, *theirs, range(20))
    assert_matches(ours[0], theirs[0])
    assert_same_state(ours[1].state_dict(), theirs[1].state_dict())


@pytest.mark.parametrize(("name", "options"), CONFIGURATIONS, ids=str)
def test_twenty_steps_match_pytorch(name, options):
    follow(name, options, "float32")


@pytest.mark.sampled(8)
@pytest.mark.parametrize(("name", "options"), CONFIGURATIONS, ids=str)
def test_in_float64_kernels_match_pytorch_and_their_definitions(name, options):
    def check(call):
        if call.primitive.name.endswith("_update"):
            defined = call.primitive.definition(*call.operands)
            gw.testing.assert_close(apply(call.primitive, call.operands), defined, rtol=1e-10, atol=1e-13)
        return call.run()

    with intercepting(check):
        follow(name, options, "float64")


@pytest.mark.sampled(5)
@pytest.mark.parametrize(("name", "options"), [*VARIED, ("Muon", {"ns_steps": 1})], ids=str)
def test_a_captured_step_is_one_graph_that_follows_the_eager_one(name, options):
    def run(wrap):
        params, optimizer = make(gw, name, options, shapes=[(3, 2), (3, 2)])

        @wrap
        def step(x):
            optimizer.zero_grad()
            (params[0] * params[1] * x).sin().sum().backward()
            optimizer.step()

        for index in range(8):
            step(gw.tensor(1.0 + index))
            optimizer.param_groups[0]["lr"] *= 0.9
        assert getattr(step, "capture_count", 1) <= 2  # the second makes the rate an input
        return params, optimizer.state_dict()["state"]

    gw.testing.assert_close(run(gw.function), run(lambda step: step))


@pytest.mark.parametrize(("name", "options"), VARIED, ids=str)
def test_training_goes_on_from_a_saved_state(name, options, tmp_path):
    params, optimizer = make(gw, name, options)
    train(gw, params, optimizer, range(3))
    gw.save(optimizer.state_dict(), tmp_path / "state")
    copies = [param.detach().clone().requires_grad_() for param in params]
    resumed = getattr(gw.optim, name)([{"params": copies[:1]}, {"params": copies[1:]}])
    resumed.load_state_dict(gw.load(tmp_path / "state"))
    train(gw, params, optimizer, range(3, 6))
    train(gw, copies, resumed, range(3, 6))
    gw.testing.assert_close(copies, params, rtol=0, atol=0)


@pytest.mark.parametrize(
    "options", [{}, {"nesterov": False, "adjust_lr_fn": "match_rms_adamw", "ns_steps": 3}], ids=str
)
def test_muon_follows_pytorch(options):
    ours, theirs = (make(module, "Muon", options, shapes=[(5, 3), (3, 7)]) for module in (gw, torch))
    train(gw, *ours, range(20))
    train(torch, *theirs, range(20))
    assert_matches(ours[0], theirs[0])
    assert_same_state(ours[1].state_dict(), theirs[1].state_dict())


def test_steps_are_counted_in_float32_under_a_narrow_default():
    gw.set_default_dtype(gw.bfloat16)
    try:
        (state,) = gw.optim.Adagrad([gw.zeros(1)]).state.values()
    finally:
        gw.set_default_dtype(gw.float32)
    assert (state["step"].dtype, state["sum"].dtype) == (gw.float32, gw.bfloat16)


def rosenbrock(module, steps, **options):
    x, y = (module.tensor([start, 0.3], dtype=module.float64, requires_grad=True) for start in (-1.2, 1.0))
    optimizer, losses = module.optim.LBFGS([x, y], **options), []

    def closure():
        optimizer.zero_grad()
        loss = ((1 - x) ** 2 + 100 * (y - x * x) ** 2).sum()
        loss.backward()
        losses.append(loss.item())
        return loss

    for _ in range(steps):
        optimizer.step(closure)
    return losses, to_numpy(x), optimizer.state[x]


@pytest.mark.parametrize(
    "options",
    [
        {"lr": 0.1, "max_iter": 1},
        {"lr": 0.5, "max_iter": 2, "history_size": 3},
        {"line_search_fn": "strong_wolfe", "max_iter": 1, "max_eval": 20},
        {"line_search_fn": "strong_wolfe", "max_iter": 3, "lr": 0.01, "history_size": 4},
        {"line_search_fn": "strong_wolfe", "max_iter": 1, "max_eval": 8, "lr": 30},
    ],
    ids=str,
)
def test_lbfgs_tries_the_points_that_pytorchs_does(options):
    ours, theirs = (rosenbrock(module, 20, **options) for module in (gw, torch))
    np.testing.assert_allclose(ours[0], theirs[0], rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(ours[1], theirs[1], rtol=1e-6)
    assert ours[2].keys() == theirs[2].keys()
    assert all(ours[2][name] == theirs[2][name] for name in ("func_evals", "n_iter"))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {"lr": -1}) for name in [*PLAIN, "LBFGS"]),
        ("Adadelta", {"rho": 2}),
        ("Adafactor", {"d": 0.5}),
        ("NAdam", {"betas": (1, 0)}),
        ("Rprop", {"etas": (1.5, 2)}),
        ("Muon", {}),
    ],
    ids=str,
)
def test_bad_options_raise_what_pytorch_does(name, options):
    for module in gw, torch:
        with pytest.raises(ValueError):
            getattr(module.optim, name)([module.zeros(2, requires_grad=True)], **options)
