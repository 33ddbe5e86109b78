"""State dicts."""

import pytest

import gradwell as gw
from gradwell import nn
from tests.nn.test_module import assert_tied, tree


def values(model):
    return {key: tensor.tolist() for key, tensor in model.state_dict().items()}


def test_a_state_dict_shares_memory_and_has_no_history():
    layer = nn.Linear(2, 2)
    weight = layer.state_dict()["weight"]
    assert weight.data_ptr() == layer.weight.data_ptr() and not weight.requires_grad
    assert layer.state_dict(prefix="p.", keep_vars=True)["p.weight"] is layer.weight


def test_loading_copies_into_the_same_parameters_in_their_dtype():
    source, target = tree(), tree().double()
    weight = target.first.weight
    assert repr(target.load_state_dict(source.state_dict())) == "<All keys matched successfully>"
    assert values(target) == values(source) and target.first.weight is weight and weight.dtype is gw.float64
    assert_tied(target)


def test_assigning_fills_a_meta_model_and_keeps_its_ties(tmp_path):
    source, target = tree(), tree().to("meta")
    gw.save(source.state_dict(), tmp_path / "state")
    state = gw.load(tmp_path / "state")
    with pytest.warns(UserWarning, match="assign=True"):
        target.load_state_dict(state)
    target.load_state_dict(state, assign=True)
    assert values(target) == values(source) and target.scale.data_ptr() == state["scale"].data_ptr()
    assert_tied(target)
    assert "assign_to_params_buffers" not in state._metadata[""]


def test_assigning_one_of_two_tied_keys_fills_both():
    model = tree().to("meta")
    model.load_state_dict({"second.weight": gw.ones(2, 2)}, strict=False, assign=True)
    assert model.first.weight.tolist() == [[1, 1], [1, 1]]


def test_one_error_lists_every_problem():
    model = nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 1))
    state = {"0.weight": gw.ones(2, 2), "0.bias": [1], "0.extra": gw.ones(1), "9.weight": gw.ones(1)}
    with pytest.raises(RuntimeError) as error:
        model.load_state_dict(state)
    assert str(error.value).split("\n\t")[1:] == [
        'Missing key(s) in state_dict: "1.weight", "1.bias".',
        'Unexpected key(s) in state_dict: "9.weight", "0.extra".',
        "size mismatch for 0.weight: the checkpoint has shape (2, 2), and the model has (3, 2).",
        '"0.bias" must be a tensor, and the checkpoint has a list.',
    ]
    with pytest.raises(RuntimeError, match="size mismatch"):
        model.load_state_dict(state, strict=False)


def test_without_strict_the_odd_keys_are_returned():
    state = {"weight": gw.ones(1, 1), "weight.part": 1, "other": 2}
    keys = nn.Linear(1, 1).load_state_dict(state, strict=False)
    assert (keys.missing_keys, keys.unexpected_keys) == (["bias"], ["weight.part", "other"])


def test_a_subclass_can_read_its_older_checkpoints():
    class Renamed(nn.Linear):
        _version = 2

        def _load_from_state_dict(self, state, prefix, metadata, *others):
            if metadata.get("version", 1) < 2:
                state[prefix + "weight"] = state.pop(prefix + "kernel")
            super()._load_from_state_dict(state, prefix, metadata, *others)

    model, old = nn.Sequential(Renamed(1, 1, bias=False)), {"0.kernel": gw.full((1, 1), 5.0)}
    model.load_state_dict(old)
    model.load_state_dict(model.state_dict())
    assert values(model) == {"0.weight": [[5]]} and list(old) == ["0.kernel"]


def test_extra_state_travels_with_the_tensors():
    class Counting(nn.Module):
        steps = 0

        def get_extra_state(self):
            return self.steps

        def set_extra_state(self, state):
            self.steps = state

    module = Counting()
    module.load_state_dict({"_extra_state": 4})
    assert module.state_dict() == {"_extra_state": 4}


def test_hooks_can_rename_keys_both_ways_and_forgive_missing_ones():
    def rename(state, old, new):
        state[new] = state.pop(old)

    layer, prefixes = nn.Linear(1, 1), []
    layer.register_state_dict_pre_hook(lambda module, prefix, keep_vars: prefixes.append(prefix))
    layer.register_state_dict_post_hook(lambda module, state, prefix, _: rename(state, "0.weight", "0.w"))
    layer.register_load_state_dict_pre_hook(lambda module, state, *_: rename(state, "0.w", "0.weight"))
    layer.register_load_state_dict_post_hook(lambda module, keys: keys.missing_keys.clear())
    model = nn.Sequential(layer)
    assert list(model.state_dict()) == ["0.bias", "0.w"] and prefixes == ["0."]
    model.load_state_dict({"0.w": gw.full((1, 1), 2.0)})
    assert layer.weight.item() == 2
