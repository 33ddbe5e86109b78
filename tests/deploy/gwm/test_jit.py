"""`jit.save` and `jit.load`, as PyTorch programs call them."""

import copy
import io

import pytest

import gradwell as gw
from gradwell.deploy import ExportError
from tests.deploy.gwm.documents import edited, saved
from tests.deploy.models import CASES, assert_matches_eager

MLP = CASES["mlp"]


def through_memory(model):
    gw.jit.save(model, stream := io.BytesIO())
    stream.seek(0)
    return gw.jit.load(stream).requires_grad_(False)


def shapes(model):
    return [each.shape for each in model.inputs]


@pytest.mark.parametrize("batch", [1, 30])
def test_a_traced_module_runs_at_other_batch_sizes(batch, tmp_path):
    model = MLP.model()
    copy.deepcopy(gw.jit.trace(model, gw.ones(batch, 30))).save(str(tmp_path / "model.pt"))
    again = gw.jit.load(tmp_path / "model.pt", map_location=gw.device("cpu")).eval()
    assert shapes(again) == [("input_0", 30)] and list(again.state_dict()) == list(model.state_dict())
    again.save(tmp_path / "again.pt")
    for each in (again, through_memory(again), gw.jit.load(tmp_path / "again.pt", "cpu")):
        assert_matches_eager([gw.no_grad(each)(*MLP.inputs(7))], model, MLP.inputs(7))
    gw.testing.assert_close(gw.load(tmp_path / "model.pt")["0.weight"], model[0].weight.detach())


def test_a_scripted_module_is_saved_once_it_has_shapes():
    scripted = gw.jit.script(model := MLP.model())
    with pytest.raises(ExportError, match=r"Call the scripted model once.*jit\.trace"):
        scripted.save(io.BytesIO())
    with gw.no_grad():
        scripted(gw.ones(7, 30))
    examples = gw.jit.script(model, example_inputs=[(gw.ones(2, 30),)])
    for each in (scripted, examples, gw.function(model, MLP.specs())):
        assert_matches_eager([through_memory(each)(*MLP.inputs(2))], model, MLP.inputs(2))


def test_sizes_stay_open_as_far_as_the_model_allows():
    def scaled(x, scale):
        return x * scale

    def by_width(x):
        return x * 2 if x.shape[1] > 2 else x

    def by_rows(x):
        return x * 2 if x.shape[0] > 2 else x

    given = {"scale": gw.ones(4, 1), "x": gw.ones(4, 3)}
    assert shapes(through_memory(gw.jit.trace(scaled, example_kwarg_inputs=given))) == [
        ("x_0", "x_1"),
        ("x_0", 1),
    ]
    assert shapes(through_memory(gw.jit.trace(by_width, (gw.ones(4, 3),)))) == [("x_0", 3)]
    assert shapes(through_memory(gw.jit.trace(by_rows, [gw.ones(4, 3)]))) == [(4, 3)]
    assert through_memory(gw.jit.trace(lambda x: x.squeeze(), gw.ones(1, 3))).outputs[0].shape == (3,)


def test_results_come_back_in_their_nest_and_deploy_gives_them_flat(tmp_path):
    def nesting(x):
        return x, ([x * 2], None), {"b": x * 3, 0: x * 4}

    gw.jit.trace(nesting, x := gw.ones(2)).save(tmp_path / "model.gwm")
    again = gw.jit.load(tmp_path / "model.gwm")
    for each in (again, through_memory(again), copy.deepcopy(again)):
        assert repr(each(x)) == repr(nesting(x))
    assert [each[0].item() for each in gw.deploy.load(tmp_path / "model.gwm")(x)] == [1, 2, 3, 4]


@pytest.mark.parametrize(
    "nesting", [{"tuple": ["output"] * 2}, {"list": []}, {"dict": ["output"], "keys": [[]]}, 3]
)
def test_a_nest_that_doesnt_fit_the_outputs_is_refused(nesting):
    contents = edited(saved(gw.neg, [gw.ones(2)]), lambda document: document.update(nesting=nesting))
    with pytest.raises(gw.deploy.ModelFileError, match="isn't valid"):
        gw.jit.load(io.BytesIO(contents))


def test_the_parameters_that_were_trained_still_are(tmp_path):
    model = MLP.model()
    model[0].bias.requires_grad_(False)
    gw.jit.trace(model, gw.ones(2, 30)).save(tmp_path / "model.pt")
    flags = [
        [x.requires_grad for x in each.parameters()] for each in (gw.jit.load(tmp_path / "model.pt"), model)
    ]
    assert flags[0] == flags[1]


def test_a_frozen_module_is_a_copy_that_can_be_saved():
    traced, arrays = gw.jit.trace(model := MLP.model(), gw.ones(2, 30)), MLP.inputs(7)
    for frozen in (gw.jit.freeze(traced), gw.jit.optimize_for_inference(traced)):
        assert_matches_eager([through_memory(frozen)(*arrays)], model, arrays)
        assert model[0].weight.requires_grad and not frozen[0].weight.requires_grad
    with pytest.raises(RuntimeError, match=r"eval\(\)"):
        gw.jit.freeze(traced.train())


def test_a_file_of_the_other_loader_is_named(tmp_path):
    gw.deploy.export(gw.neg, [gw.ones(2)], tmp_path / "model.onnx")
    with pytest.raises(gw.deploy.ModelFileError, match=r"ONNX model.*gw\.deploy\.load"):
        gw.jit.load(tmp_path / "model.onnx")
    with pytest.raises(ValueError, match=r"gw\.jit\.load"):
        gw.deploy.load(tmp_path / "model.pt")


def test_what_isnt_supported_says_so():
    traced = gw.jit.trace(gw.neg, gw.ones(2))
    with pytest.raises(TypeError, match="neither traced nor scripted"):
        gw.jit.save(MLP.model(), io.BytesIO())
    with pytest.raises(ExportError, match="takes tensors"):
        gw.jit.trace(lambda x, n: x * n, (gw.ones(2), 3)).save(io.BytesIO())
    with pytest.raises(NotImplementedError, match="_extra_files"):
        traced.save(io.BytesIO(), _extra_files={"notes": "text"})
    with pytest.raises(NotImplementedError, match="meta"):
        gw.jit.load(io.BytesIO(), map_location="meta")
    with pytest.raises(ExportError, match=r"model\.eval\(\)"):
        gw.jit.trace(gw.nn.Dropout(), gw.ones(2)).save(io.BytesIO())
