"""Whole modules, and the other objects that a caller lists."""

import argparse
import enum
import io
import pickle
from collections import defaultdict, namedtuple
from dataclasses import dataclass
from pathlib import PurePosixPath

import pytest
import safetensors.numpy

import gradwell as gw
from gradwell import nn
from gradwell.serialization import (
    CheckpointError,
    add_safe_globals,
    clear_safe_globals,
    get_safe_globals,
    safe_globals,
)
from tests.serialization.test_bad_files import load, rewritten
from tests.serialization.test_round_trip import round_trip, saved

Point = namedtuple("Point", "x y")
Colour = enum.Enum("Colour", "RED BLUE")


@dataclass(frozen=True, slots=True)
class Config:
    width: int


class Model(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.config, self.activation = config, nn.functional.relu
        self.encoder = nn.Embedding(5, config.width)
        self.blocks = nn.ModuleList([nn.Linear(config.width, config.width)] * 2)
        self.decoder = nn.Linear(config.width, 5)
        self.decoder.weight = self.encoder.weight
        self.register_buffer("scale", gw.tensor(2.0), persistent=False)
        self.blocks[0].owners = [self]

    def forward(self, tokens):
        return self.decoder(self.activation(self.blocks[1](self.encoder(tokens)))) * self.scale


def doubled(module, inputs, output):
    return output * 2


def test_a_users_model_comes_back_with_its_ties_and_its_mode():
    model, tokens = Model(Config(3)).eval(), gw.tensor([1, 4])
    with safe_globals([Model, Config, nn.Linear, nn.functional.relu]):
        loaded = round_trip(model)
    assert type(loaded) is Model and loaded.config == Config(3) and not loaded.decoder.training
    assert loaded(tokens).tolist() == model(tokens).tolist()
    assert loaded.decoder.weight is loaded.encoder.weight and loaded.blocks[0] is loaded.blocks[1]
    assert loaded.blocks[0].owners[0] is loaded and list(loaded.state_dict()) == list(model.state_dict())


def test_gradwells_layers_need_no_listing():
    model = nn.Sequential(
        nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.LSTM(2, 2), nn.ParameterList([gw.ones(1)])
    )
    assert repr(round_trip(model)) == repr(round_trip(gw.compile(model))) == repr(model)
    assert safetensors.numpy.load(saved(model)).keys() == model.state_dict().keys()


def test_a_class_is_refused_by_name_until_it_is_listed():
    contents = saved(Model(Config(2)))
    with safe_globals([Model]), pytest.raises(pickle.UnpicklingError, match=r"test_modules\.Config"):
        load(contents)
    with pytest.raises(CheckpointError, match=r"test_modules\.Model.*safe_globals"):
        gw.load(io.BytesIO(contents), weights_only=False)
    add_safe_globals([Model, Config])
    try:
        with safe_globals([Model]):
            pass
        assert get_safe_globals() == [Model, Config] and load(contents).config.width == 2
    finally:
        clear_safe_globals()
    assert get_safe_globals() == []


def test_a_class_can_be_listed_under_its_old_name():
    with safe_globals([(Point, f"{__name__}.Config")]):
        assert round_trip(Config) is Point


def test_hooks_come_back_and_new_ones_do_not_replace_them():
    model = nn.Identity()
    taken = model.register_forward_hook(doubled).id
    model._forward_hooks = {taken + step: doubled for step in (1, 2)}  # as another process numbered them
    with safe_globals([doubled]):
        loaded = round_trip(model)
    loaded.register_forward_hook(doubled)
    assert loaded(1) == 8


@pytest.mark.parametrize(
    "value",
    [argparse.Namespace(a=[1]), Point(1, 2), Colour.BLUE, PurePosixPath("a/b"), defaultdict(list, a=[1])],
    ids=lambda value: type(value).__name__,
)
def test_other_objects(value):
    with safe_globals([type(value), list]):
        loaded = round_trip(value)
    assert loaded == value and type(loaded) is type(value)


@pytest.mark.parametrize(
    "name",
    [
        "os.getcwd",
        "gradwell.save",
        "gradwell.Tensor",
        "gradwell.nn.Parameter",
        "gradwell.nn.modules.module.Any",
    ],
)
def test_only_layers_and_operations_are_found_without_a_listing(name):
    with pytest.raises(CheckpointError, match=name):
        load(rewritten(lambda document: document.update(root={"type": "global", "name": name})))


@pytest.mark.parametrize("name", ["gradwell.nn.functional.relu", "gradwell.nn.Identity"])
def test_nothing_is_called_without_a_listing(name):
    node = {"type": "object", "id": 0, "class": name, "call": True, "arguments": []}
    with pytest.raises(CheckpointError, match="can't make"):
        load(rewritten(lambda document: document.update(root=node)))
