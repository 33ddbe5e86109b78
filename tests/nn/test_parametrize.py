import copy
import importlib
import pickle

import pytest
import torch

import gradwell as gw
from gradwell import nn
from gradwell.core import hooks
from gradwell.nn.utils import parametrizations, parametrize
from tests.nn.twins import check, noise, twins
from tests.oracle import assert_matches

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

NORMS = {
    "old weight": lambda m: m.nn.utils.weight_norm(m.nn.Linear(5, 3)),
    "old whole weight": lambda m: m.nn.utils.weight_norm(m.nn.Linear(5, 3), dim=None),
    "old spectral": lambda m: m.nn.utils.spectral_norm(m.nn.Linear(5, 3), n_power_iterations=2),
    "weight": lambda m: m.nn.utils.parametrizations.weight_norm(m.nn.Linear(5, 3), dim=1),
    "spectral": lambda m: m.nn.utils.parametrizations.spectral_norm(m.nn.Linear(5, 3)),
}


def twice(m, layer, x):
    return layer(x), layer(2 * x)


@pytest.mark.parametrize("kind", NORMS)
def test_norms_agree_over_two_calls(kind):
    check(NORMS[kind], twice, (4, 5))


@pytest.mark.parametrize(
    "kind",
    [
        "old spectral",
        *(
            pytest.param(each, marks=pytest.mark.sampled(1000))
            for each in ("old weight", "weight", "spectral")
        ),
    ],
)
def test_a_captured_step_follows_pytorch(kind):
    losses = []
    for m, layer in zip((gw, torch), twins(NORMS[kind])):
        optimizer = m.optim.SGD(layer.parameters(), 0.1)

        def step(x, layer=layer, optimizer=optimizer):
            optimizer.zero_grad()
            loss = layer(x).square().mean()
            loss.backward()
            optimizer.step()
            return loss.detach()

        run = gw.function(step) if m is gw else step
        losses.append([run(noise(m, 4, 5)) for _ in range(3)])
        assert m is torch or run.capture_count == 1
    assert_matches(*losses)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
@pytest.mark.parametrize("kind", NORMS)
def test_copies_work_and_stand_alone(kind, duplicate):
    model, x = nn.DataParallel(NORMS[kind](gw)), noise(gw, 4, 5)
    model(x)
    twin = duplicate(model.eval())
    expected = model(x)
    for parameter in model.parameters():
        nn.init.ones_(parameter)
    assert gw.equal(twin(x), expected) and not gw.equal(model(x), expected)
    assert all(key.startswith("module.") for key in twin.state_dict())


@pytest.mark.parametrize("kind", NORMS)
def test_removal_keeps_the_value(kind):
    layer, x = NORMS[kind](gw).eval(), noise(gw, 4, 5)
    expected = layer(x)
    old = nn.utils.remove_spectral_norm if "spectral" in kind else nn.utils.remove_weight_norm
    (old if "old" in kind else parametrize.remove_parametrizations)(layer, "weight")
    assert list(layer.state_dict()) == ["bias", "weight"] and gw.equal(layer.train()(x), expected)


def test_a_new_spectral_norm_is_initialised_through_its_weight():
    layer = NORMS["old spectral"](gw)
    layer.weight.data.fill_(2)
    assert layer.weight_orig.tolist() == [[2] * 5] * 3


def test_old_weight_norm_checkpoints_load_into_the_new():
    old, new = NORMS["old weight"](gw), parametrizations.weight_norm(nn.Linear(5, 3))
    new.load_state_dict(old.state_dict())
    assert gw.equal(new.weight, old.weight)


class Doubled(nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return 2 * x

    def right_inverse(self, x):
        return x / 2


def test_steps_chain_invert_and_cache():
    layer, last = nn.Linear(1, 1), Doubled()
    parameter = layer.weight
    for step in (Doubled(), last):
        parametrize.register_parametrization(layer, "weight", step)
    layer.weight = gw.tensor([[8.0]])
    assert (layer.weight.item(), parameter.item()) == (8, 2)
    before = last.calls
    with parametrize.cached():
        assert layer.weight is layer.weight
    assert last.calls == before + 1
    other = parametrize.transfer_parametrizations_and_params(layer, nn.Linear(1, 1))
    parametrize.remove_parametrizations(layer, "weight", leave_parametrized=False)
    assert layer.weight is parameter and (parameter.item(), other.weight.item()) == (2, 8)


def test_a_step_that_changes_the_shape_is_refused():
    with pytest.raises(ValueError, match="unsafe=True"):
        parametrize.register_parametrization(nn.Linear(2, 2), "weight", nn.Flatten(0))


def test_a_new_hook_leaves_an_unpickled_one_in_place(monkeypatch):
    layer = NORMS["old spectral"](gw)
    monkeypatch.setattr(hooks, "_ids", iter(range(*layer._forward_pre_hooks, 2**62)))
    layer.register_forward_pre_hook(print)
    assert len(layer._forward_pre_hooks) == 2


@pytest.mark.parametrize(
    ("outputs", "kind", "trivialized"),
    [
        (3, None, True),
        *(
            pytest.param(*case, marks=pytest.mark.sampled(1000))
            for case in [(5, None, True), (7, "cayley", False), (7, None, False)]
        ),
    ],
)
def test_orthogonal_weights_agree_and_can_be_assigned(outputs, kind, trivialized):
    def make(m):
        layer = m.nn.Linear(5, outputs)
        return m.nn.utils.parametrizations.orthogonal(layer, "weight", kind, use_trivialization=trivialized)

    check(make, twice, (4, 5))
    if kind is None:
        layer = make(gw)
        layer.weight = wanted = nn.init.orthogonal_(gw.empty(outputs, 5))
        assert gw.allclose(layer.weight, wanted, atol=1e-5)


def test_layers_are_in_pytorchs_modules():
    for name, layer in vars(torch.nn).items():
        if name.startswith("Lazy"):  # these are all in `lazy`
            continue
        if isinstance(layer, type) and issubclass(layer, torch.nn.Module) and hasattr(nn, name):
            home = importlib.import_module(layer.__module__.replace("torch", "gradwell"))
            assert getattr(home, name) is getattr(nn, name)


def test_a_wrappers_prefix_is_taken_off():
    layer = nn.Linear(1, 1)
    state = nn.DataParallel(layer).state_dict()
    nn.modules.utils.consume_prefix_in_state_dict_if_present(state, "module.")
    assert list(state) == ["weight", "bias"] and list(state._metadata) == [""]


def test_a_graph_keeps_nothing_from_a_cache_around_it():
    layer = parametrize.register_parametrization(nn.Linear(1, 1, bias=False), "weight", nn.ReLU())
    run = gw.function(lambda x: layer(x))
    with parametrize.cached():
        layer(gw.ones(1)), run(gw.ones(1))
    nn.init.constant_(layer.parametrizations.weight.original, 3)
    assert run(gw.ones(1)).item() == 3
