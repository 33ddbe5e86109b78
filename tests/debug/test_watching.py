"""`watch` and `summary`."""

from collections import OrderedDict

import pytest

import gradwell as gw
from gradwell import nn


def make_model():
    encoder = nn.Sequential(nn.Linear(4, 4), nn.ReLU())
    return nn.Sequential(OrderedDict(encoder=encoder, head=nn.Linear(4, 2)))


@pytest.mark.parametrize("wrap", [lambda model: model, gw.compile], ids=["eager", "compiled"])
def test_watch_gives_the_outputs_of_matching_modules(wrap):
    model, x, seen = make_model(), gw.ones(3, 4), {}
    called = wrap(model)
    with gw.debug.watch("encoder.*", on_tensor=seen.__setitem__):
        called(x)
    assert list(seen) == ["encoder.0", "encoder.1"]
    assert seen["encoder.0"].tolist() == model.encoder[0](x).tolist()
    assert seen["encoder.1"].tolist() == model.encoder(x).tolist()


def test_watch_gives_gradients_and_takes_names_from_a_model():
    model, seen = make_model(), []
    with gw.debug.watch("encoder.1", on_gradient=lambda *pair: seen.append(pair) or 0, model=model):
        model.encoder(gw.ones(3, 4)).sum().backward()
    assert [(name, gradient.tolist()) for name, gradient in seen] == [("encoder.1", [[1.0] * 4] * 3)]


def test_a_pattern_that_matches_nothing_gets_a_warning():
    with pytest.warns(UserWarning, match="'decoder.*encoder.0"), gw.debug.watch("decoder.*"):
        make_model()(gw.ones(3, 4))


def test_summary_counts_shared_parameters_once_and_leaves_the_model_alone():
    model = make_model()
    model.encoder.append(nn.Dropout()).append(model.encoder[0])
    model.head.requires_grad_(False)
    model.add_module("[red]x\n", nn.Identity())
    state = gw.get_rng_state()
    assert str(gw.debug.summary(model, gw.ones(3, 4))).splitlines() == [
        "Layer        Type        Output            Parameters",
        "(model)      Sequential  [3, 2]                    30",
        "encoder      Sequential  [3, 4]                    20",
        "  encoder.0  Linear      [3, 4] (2 calls)          20",
        "  encoder.1  ReLU        [3, 4]                     0",
        "  encoder.2  Dropout     [3, 4]                     0",
        "head         Linear      [3, 2]                    10",
        "[red]x\\n     Identity    [3, 2]                     0",
        "30 parameters, 20 trainable, 120 B with the buffers",
    ]
    assert model.training and gw.equal(state, gw.get_rng_state())


def test_summary_needs_no_data():
    with gw.device("meta"):
        model = nn.Sequential(nn.Sequential(nn.LazyLinear(10**6)))
    assert gw.debug.summary(model).parameters == 0
    found = gw.debug.summary(model, gw.empty(2, 10**6, device="meta"), depth=1)
    assert [(each.name, each.output_shapes) for each in found.layers] == [
        (x, ((2, 10**6),)) for x in ("", "0")
    ]
    assert found.parameters == 10**12 + 10**6


def test_arguments_of_other_tools_are_named():
    with pytest.raises(TypeError, match="model="), gw.debug.watch(make_model()):
        pass
    with pytest.raises(TypeError, match="example inputs"):
        gw.debug.summary(make_model(), (3, 4))
