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
