import functools
import io

import pytest

import gradwell as gw
from gradwell import nn
from gradwell.deploy.freezing import freeze
from tests.deploy.models import CASES, assert_matches_eager


class Wrapped(gw.deploy.Model):
    def __init__(self, module, specs):
        frozen = freeze(module, specs)
        super().__init__(frozen.inputs, frozen.outputs, frozen.returns_tuple)
        self.module = module.requires_grad_(False)

    def compute(self, *tensors):
        results = self.module(*tensors)
        return results if self.returns_tuple else [results]


@pytest.mark.parametrize("name", ["mlp", "lstm"])
def test_a_frozen_graph_serves_every_size(name):
    case = CASES[name]
    model = Wrapped(case.model(), case.specs())
    for batch in (1, 7):
        results = model(x=case.inputs(batch, batch)[0])
        assert_matches_eager(
            results if model.returns_tuple else [results], model.module, case.inputs(batch, batch)
        )


def test_specs_get_names_and_weights_keep_theirs():
    frozen = freeze(nn.Sequential(nn.Linear(3, 2), nn.Flatten(0)), [gw.TensorSpec((None, 3))])
    assert frozen.inputs == (gw.TensorSpec(("input_0", 3), name="input"),)
    assert frozen.outputs == (gw.TensorSpec(("2*input_0",), name="output0"),)
    assert sorted(frozen.weight_names.values()) == ["0.bias", "0.weight"]


def test_a_changed_weight_is_seen():
    case = CASES["mlp"]
    model, arrays = Wrapped(case.model(), case.specs()), case.inputs(7)
    model(*arrays)
    model.module[0].weight.mul_(2)
    assert_matches_eager([model(*arrays)], model.module, arrays)


def test_a_model_that_writes_its_input_gets_a_copy():
    frozen = freeze(nn.ReLU(inplace=True), [gw.ones(2)])
    assert not any(
        node.overwritten and node.overwritten[0] is frozen.body.inputs[0] for node in frozen.body.nodes
    )


@pytest.mark.parametrize("layer", [nn.BatchNorm1d(3), nn.Dropout()])
def test_a_model_in_training_mode_is_refused(layer):
    with pytest.raises(gw.deploy.ExportError, match=r"model\.eval\(\)"):
        freeze(layer, [gw.ones(4, 3)])


@pytest.mark.parametrize("suffix", [".gwm", ".onnx", ".tflite"])
@pytest.mark.parametrize(
    ("model", "words"),
    [
        (lambda x: sum(x.unbind()), "only if the size 'batch' is 8"),
        (lambda x: x + gw.ones(8), "only if the size 'batch' is 8"),
        (lambda x: sum(x[::2].unbind()), "Give 'batch' a fixed size"),
    ],
)
def test_a_named_size_that_the_model_fixes_is_refused_at_its_line(model, words, suffix, tmp_path):
    with pytest.raises(gw.deploy.ExportError, match=rf"py:{model.__code__.co_firstlineno} .*{words}"):
        gw.deploy.export(model, [gw.TensorSpec(("batch",))], tmp_path / f"model{suffix}")
    assert not any(tmp_path.iterdir())


class Remembering(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.register_buffer("total", gw.zeros(2))
        vars(self).update(step=step, last=None, older=None, calls=0)

    def forward(self, x):
        return self.step(self, x)


def summing(self, x):
    self.total = self.total + x
    return self.total


def continuing(self, x):
    self.last = x * 2 if self.last is None else self.last + x
    return self.last


def delaying(self, x):
    result = x if self.older is None else self.older
    self.older, self.last = self.last, x * 2
    return result


def counting(self, x):
    self.calls += 1
    return x * self.calls


def caching(self, x):
    if self.last is None:
        self.last = x * 2
    return x + self.last


def showing(self, x):
    self.last = self.shown = x * 2
    return x + self.last


@pytest.mark.parametrize("step", [summing, continuing, delaying, counting, caching])
def test_state_in_an_attribute_is_refused_and_left_as_it_was(step):
    total = (model := Remembering(step)).total
    with pytest.raises(
        gw.deploy.ExportError, match=rf"`{step.__name__}`: This assigns `model\..*keeps no state"
    ):
        freeze(model, [gw.ones(2)])
    assert model.total is total and (model.last, model.older, model.calls) == (None, None, 0)


@pytest.mark.parametrize(("step", "calls"), [(showing, 0), (showing, 1), (caching, 1)])
def test_a_stored_tensor_that_is_no_state_is_exported_and_left_as_it_was(step, calls, tmp_path):
    model, x = Remembering(step), gw.ones(2)
    for _ in range(calls):
        model(x)
    last = model.last
    gw.deploy.export(model, [x], tmp_path / "model.gwm")
    assert model.last is last and hasattr(model, "shown") == (step is showing and calls == 1)
    gw.testing.assert_close(gw.deploy.load(tmp_path / "model.gwm")(x * 3), model(x * 3))


def test_a_file_that_cant_be_written_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"model\.onnx'$"):
        gw.onnx.export(gw.neg, gw.ones(2), tmp_path / "absent" / "model.onnx")


@pytest.mark.parametrize(
    "export",
    [
        lambda model, x: gw.onnx.export(model, x),
        lambda model, x: gw.jit.trace(model, x).save(io.BytesIO()),
        lambda model, x: freeze(gw.compile(model), [x]),
        lambda model, x: freeze(model.forward, [x]),
        lambda model, x: freeze(lambda x: model(x), [x]),
        lambda model, x: freeze(functools.partial(model), [x]),
    ],
)
def test_state_is_noticed_behind_each_way_to_export(export):
    with pytest.raises(gw.deploy.ExportError, match=r"assigns `.*last`"):
        export(model := Remembering(continuing), gw.ones(2))
    assert model.last is None
