"""A module's members: registering, finding, listing and converting them."""

import copy
import pickle
import weakref

import pytest
import torch

import gradwell as gw
from gradwell import nn


def tree(framework=gw):
    """A model with a tied weight, a tied buffer, a repeated layer and an empty place."""
    layers = framework.nn
    model = layers.Module()
    model.scale = layers.Parameter(framework.ones(()))
    model.first, model.second = layers.Linear(2, 2), layers.Linear(2, 2, bias=False)
    model.second.weight = model.first.weight
    model.rest = layers.Sequential(model.first, layers.Identity())
    model.add_module("absent", None)
    model.register_buffer("count", framework.tensor(3))
    model.cache = layers.Buffer(framework.ones(2), persistent=False)
    model.first.register_buffer("mask", framework.ones(2))
    model.second.register_buffer("mask", model.first.mask)
    return model


def assert_tied(model):
    assert model.first.weight is model.second.weight and model.first.mask is model.second.mask
    assert isinstance(model.first.weight, nn.Parameter) and model.first.weight.requires_grad


@pytest.mark.parametrize(
    "listing",
    [
        "named_parameters()", "named_parameters('top', False)", "named_parameters(remove_duplicate=False)",
        "named_buffers()", "named_buffers(remove_duplicate=False)", "named_children()", "named_modules()",
        "named_modules(prefix='top', remove_duplicate=False)", "state_dict().items()",
    ],
)  # fmt: skip
def test_members_are_listed_as_pytorch_lists_them(listing):
    ours, theirs = (
        [name for name, _ in eval(f"model.{listing}", {"model": tree(each)})] for each in (gw, torch)
    )
    assert ours == theirs


def test_repr_and_the_order_of_apply_are_pytorchs():
    visits = {gw: [], torch: []}
    for framework, seen in visits.items():
        tree(framework).apply(lambda module, seen=seen: seen.append(repr(module)))
    assert visits[gw] == visits[torch]


@pytest.mark.parametrize(
    "mistake",
    [
        "m.scale = gw.ones(())", "m.first = 3", "m.count = 3", "m.register_buffer('a.b', None)",
        "m.register_buffer('scale', None)", "m.register_parameter('', None)", "m.register_parameter(1, None)",
        "m.add_module('x', 3)", "m.add_module('train', None)", "m.missing", "del m.missing",
        "m.get_submodule('first.weight')", "m.get_parameter('count')", "m.get_buffer('scale')",
        "m.to(gw.int64)", "m(1)", "m.to('meta').to('cpu')", "gw.nn.Module(1)", "m.train('no')",
        "gw.nn.Parameter(gw.tensor([1]))", "m.set_submodule('first.new', m, strict=True)",
        "object.__new__(gw.nn.Linear).weight = m.scale", "m.first.scale",
    ],
)  # fmt: skip
def test_mistakes_raise_pytorchs_class_of_error(mistake):
    with pytest.raises(Exception) as theirs:
        exec(mistake, {"m": tree(torch), "gw": torch})
    with pytest.raises(theirs.type):
        exec(mistake, {"m": tree(), "gw": gw})


def test_a_name_belongs_to_what_was_last_assigned():
    module = nn.Module()
    for value in (3, nn.Identity(), nn.Parameter(), nn.Parameter()):
        module.item = value
        assert module.item is value
    assert not module._modules and "item" not in vars(module)
    del module.item
    assert not hasattr(module, "item") and "item" not in dir(module)


def test_the_tables_can_be_written_directly():
    layer, other = nn.Linear(2, 1, bias=False), gw.ones(1, 2)
    layer._parameters["weight"] = other
    assert layer(gw.ones(2)).tolist() == [2]
    layer._buffers["weight"] = layer._parameters.pop("weight")
    assert layer.weight is other
    layer._buffers, layer._parameters = {}, {"new": other}
    assert layer.new is other and "new" in dir(layer) and not hasattr(layer, "weight")


def test_one_instances_members_are_invisible_to_its_class_and_to_subclasses():
    class Base(nn.Module):
        pass

    Base().weight = nn.Parameter()
    assert not hasattr(Base, "weight") and not hasattr(Base(), "weight") and "weight" not in dir(Base())

    class Mixin:
        weight = property(lambda self: self.doubled, lambda self, value: setattr(self, "doubled", 2 * value))

    class Mixed(Base, Mixin):
        pass

    Base().weight = nn.Parameter()
    mixed = Mixed()
    mixed.weight = 3
    assert mixed.weight == 6


def test_a_subclass_can_intercept_reads_of_members():
    class Intercepting(nn.Module):
        def __getattr__(self, name):
            return [super().__getattr__(name)]

    module = Intercepting()
    module.weight = nn.Parameter()
    assert isinstance(module.weight, list)


def test_an_error_inside_a_property_is_not_disguised():
    class Broken(nn.Module):
        size = property(lambda self: self.misspelt)

    with pytest.raises(AttributeError, match="misspelt"):
        _ = Broken().size


def test_assignment_goes_through_register_parameter():
    class OnMeta(nn.Linear):
        def register_parameter(self, name, param):
            super().register_parameter(name, nn.Parameter(param.to("meta")))

    assert [each.is_meta for each in OnMeta(2, 2).parameters()] == [True, True]


def test_paths_find_and_replace_members():
    model = tree()
    assert model.get_submodule("") is model and model.get_submodule("rest.0") is model.first
    assert model.get_parameter("rest.0.bias") is model.first.bias and model.get_buffer("count") is model.count
    model.set_submodule("rest.1", replacement := nn.Flatten())
    assert model.rest[1] is replacement


@pytest.mark.parametrize(
    ("conversion", "floats", "integers", "device"),
    [
        ("double()", gw.float64, gw.int64, "cpu"),
        ("double().float().cpu()", gw.float32, gw.int64, "cpu"),
        ("type(gw.float64)", gw.float64, gw.float64, "cpu"),
        ("to('meta', gw.float64)", gw.float64, gw.int64, "meta"),
        ("to('meta').to_empty(device='cpu')", gw.float32, gw.int64, "cpu"),
    ],
)
def test_conversions_keep_parameters_ties_and_gradients(conversion, floats, integers, device):
    model = tree()
    weight = model.first.weight
    weight.grad = gw.ones(2, 2)
    assert eval(f"model.{conversion}") is model and model.first.weight is weight
    assert_tied(model)
    for tensor in (weight, weight.grad, model.cache, model.first.mask):
        assert (tensor.dtype, tensor.device.type) == (floats, device)
    assert model.count.dtype is integers


def test_channels_last_reorders_only_four_dimensions():
    layer = nn.Conv2d(3, 2, 2)
    before = layer.weight.tolist()
    layer.to(memory_format=gw.channels_last)
    assert layer.weight.stride() == (12, 1, 6, 3) and layer.weight.tolist() == before


def test_modes_freezing_and_clearing_reach_every_member():
    model = tree()
    assert not any(each.training for each in model.eval().modules())
    model.first(gw.ones(2)).backward(gw.ones(2))
    grad = model.first.bias.grad
    model.zero_grad(set_to_none=False)
    assert model.first.bias.grad is grad and grad.tolist() == [0, 0]
    model.zero_grad()
    assert all(
        each.grad is None and not each.requires_grad for each in model.requires_grad_(False).parameters()
    )


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_has_its_own_memory_and_the_same_ties(duplicate):
    model = tree()
    twin = duplicate(model)
    assert_tied(twin)
    assert twin.rest[0] is twin.first and list(twin.state_dict()) == list(model.state_dict())
    assert twin.first.weight.tolist() == model.first.weight.tolist()
    assert twin.first.weight.data_ptr() != model.first.weight.data_ptr()


def test_a_model_is_freed_without_the_cycle_collector():
    weight = weakref.ref(tree().double().first.weight)
    assert weight() is None


def test_parameter_shares_memory_and_can_be_subclassed():
    class Tagged(nn.Parameter):
        def __new__(cls, data, tag):
            made = super().__new__(cls, data)
            made.tag = tag
            return made

    data = gw.ones(2)
    tagged = copy.deepcopy(Tagged(data, "x"))
    assert type(tagged) is Tagged and tagged.tag == "x" and type(tagged * 2) is gw.Tensor
    assert nn.Parameter(data).data_ptr() == data.data_ptr() and not data.requires_grad
    assert repr(nn.Parameter(data)) == repr(torch.nn.Parameter(torch.ones(2)))
