"""What PyTorch's databases leave out of the image operations: second derivatives, capture and rarer forms."""

import copy
import pickle

import pytest
import torch

import gradwell as gw
from tests.graph.compare import check
from tests.oracle import assert_matches, to_gradwell

IMAGE, VOLUME = (2, 4, 7, 19), (2, 4, 5, 6, 7)


def resize(size=None, **settings):
    return lambda F, x: F.interpolate(x, size, **settings)


# Each takes `nn.functional` and tensors of these shapes.
CASES = {
    "conv1d": (lambda F, x, w: F.conv1d(x, w, padding="same", dilation=3), (2, 3, 20), (4, 3, 4)),
    "conv3d": (lambda F, x, w: F.conv3d(x, w, None, (2, 1, 2), 1, (2, 1, 1), 2), VOLUME, (6, 2, 2, 3, 3)),
    "transposed": (lambda F, x, w, b: F.conv_transpose2d(x, w, b, 2, 1, 1, 2), IMAGE, (4, 3, 4, 3), (6,)),
    "transposed_past_stride": (
        lambda F, x, w: F.conv_transpose2d(x, w, None, 1, 0, 2, 1, 3),
        IMAGE,
        (4, 3, 2, 2),
    ),
    "transposed_one_pixel": (
        lambda F, x, w: F.conv_transpose2d(x, w, None, 3, 0, 2),
        (2, 4, 1, 1),
        (4, 3, 2, 2),
    ),
    "transposed3d": (lambda F, x, w: F.conv_transpose3d(x, w, None, 2, 1, 1, 2), VOLUME, (4, 1, 3, 2, 3)),
    "group_norm": (lambda F, x, w, b: F.group_norm(x, 2, w, b), IMAGE, (4,), (4,)),
    "group_norm_large": (lambda F, x: F.group_norm(x, 1), (1, 2, 70, 71)),
    "instance_norm": (lambda F, x, w: F.instance_norm(x, weight=w), IMAGE, (4,)),
    "rms_norm": (lambda F, x, w: F.rms_norm(x, w.shape, w), (40, 3, 37), (37,)),
    "nearest": (resize(scale_factor=2), IMAGE),
    "bilinear": (resize(scale_factor=(1.1, 2.3), mode="bilinear"), IMAGE),
    "bicubic": (resize((15, 8), mode="bicubic", align_corners=True), IMAGE),
    "bilinear_antialiased": (resize((3, 30), mode="bilinear", antialias=True), IMAGE),
    "bicubic_antialiased": (resize(scale_factor=(0.7, 0.3), mode="bicubic", antialias=True), IMAGE),
    "aligned_antialiased": (resize((4, 5), mode="bilinear", align_corners=True, antialias=True), IMAGE),
    "lanczos": (resize((9, 5), mode="lanczos", antialias=True), IMAGE),
    "trilinear": (resize((9, 2, 8), mode="trilinear"), VOLUME),
    "max_pool3d": (lambda F, x: F.max_pool3d(x, 3, 2, 1), VOLUME),
    "lp_pool": (lambda F, x: F.lp_pool2d(x, 2, 3, 2, True), IMAGE),
    "lp_pool_infinite": (lambda F, x: F.lp_pool2d(x, float("inf"), 2), IMAGE),
    "fold": (lambda F, x: F.fold(x, (4, 5), (2, 3), (2, 1), 1, (1, 2)), (2, 18, 12)),
    "unfold": (lambda F, x: F.unfold(x, 3, 2, 1, 2), IMAGE),
    "pixel_shuffle": (lambda F, x: F.pixel_shuffle(x, 2), IMAGE),
    "warp": (lambda F, x, theta: F.grid_sample(x, F.affine_grid(theta, (2, 4, 5, 6))), IMAGE, (2, 2, 3)),
    "warp_reflected": (
        lambda F, x, at: F.grid_sample(x, at * 2, padding_mode="reflection"),
        (2, 11, 4, 5),
        (2, 3, 9, 2),
    ),
    "affine_grid3d": (lambda F, theta: F.affine_grid(theta, (2, 1, 3, 1, 4), True), (2, 3, 4)),
}
every_case = pytest.mark.parametrize("name", CASES)
pytestmark = pytest.mark.filterwarnings("ignore")


def operands(name):
    torch.manual_seed(0)
    return [torch.randn(shape, requires_grad=True) for shape in CASES[name][1:]]


def with_derivatives(m, name, inputs, order):
    """The result, the gradients of a loss, and those of a penalty on these."""
    result = CASES[name][0](m.nn.functional, *inputs)
    first = m.autograd.grad(result.sin().sum(), inputs, create_graph=order > 1)
    if order == 1:
        return result, first
    return result, first, m.autograd.grad(sum(each.sin().mean() for each in first), inputs)


@pytest.mark.sampled(4)
@every_case
def test_values_and_two_derivatives_match_pytorch(name):
    theirs = [each.detach().double().requires_grad_() for each in operands(name)]
    ours = list(map(to_gradwell, theirs))
    for order in 1, 2:  # a backward pass that builds no graph takes the fused kernels
        assert_matches(with_derivatives(gw, name, ours, order), with_derivatives(torch, name, theirs, order))


@pytest.mark.sampled(9)
@every_case
def test_capture_matches_eager(name):
    call = CASES[name][0]
    check(lambda *inputs: call(gw.nn.functional, *inputs), tuple(map(to_gradwell, operands(name))))


@pytest.mark.parametrize("name", ["bilinear", "group_norm", "transposed", "pixel_shuffle"])
def test_channels_stay_last(name):
    x, *others = operands(name)
    theirs = [x.contiguous(memory_format=torch.channels_last), *others]
    call = CASES[name][0]
    assert_matches(
        call(gw.nn.functional, *map(to_gradwell, theirs)), call(torch.nn.functional, *theirs), True
    )


@pytest.mark.parametrize("given", [1, 2, 3])
def test_channels_last_group_norm_has_pytorchs_gradients(given):
    x, *others = (each.detach() for each in operands("group_norm")[:given])
    theirs = [x.contiguous(memory_format=torch.channels_last), *others]
    found = []
    for m, tensors in (gw, [*map(to_gradwell, theirs)]), (torch, theirs):
        result = m.nn.functional.group_norm(
            tensors[0].requires_grad_(), 2, *(t.requires_grad_() for t in tensors[1:])
        )
        found.append([result, *m.autograd.grad(result.sin().sum(), tensors)])
    for mine, wanted in zip(*found, strict=True):
        torch.testing.assert_close(torch.from_dlpack(mine.detach()), wanted, rtol=1e-4, atol=1e-5)


@pytest.mark.sampled(2)
def test_a_captured_decoder_matches_eager():
    """It has enough channels for the graph to keep its images channels-last."""
    nn = gw.nn
    gw.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(16, 16, 1),
        nn.ConvTranspose2d(16, 16, 4, 2, 1),
        nn.SiLU(),
        nn.GroupNorm(4, 16),
        nn.Upsample(scale_factor=2),
        nn.Conv2d(16, 16, 1),
    )
    check(lambda x: model(x), (gw.randn(2, 16, 4, 4, requires_grad=True),))


def test_one_graph_upsamples_every_size():
    signature = [gw.TensorSpec(("batch", 2, "height", "width"), gw.float32)]
    calls = [(gw.rand(2, 2, 3, 4),), (gw.rand(3, 2, 6, 5),)]
    check(lambda x: gw.nn.functional.interpolate(x, scale_factor=2), *calls, input_signature=signature)


@pytest.mark.parametrize(
    "name, arguments",
    [
        ("ConvTranspose2d", (4, 6, 3, 2, 1, 1, 2, False)),
        ("Conv1d", (4, 6, 3, 1, "same", 2, 1, True, "circular")),
        ("GroupNorm", (2, 4)),
        ("RMSNorm", (4,)),
        ("InstanceNorm1d", (4,)),
        ("LocalResponseNorm", (3,)),
        ("Upsample", (None, 2)),
        ("ZeroPad2d", (1,)),
        ("ConstantPad1d", (1, 2.0)),
        ("MaxUnpool2d", (2,)),
        ("LPPool1d", (2, 3)),
        ("Fold", (4, 2)),
        ("LazyConv2d", (4, 3)),
    ],
)
def test_layers_print_as_pytorchs_do(name, arguments):
    assert repr(getattr(gw.nn, name)(*arguments)) == repr(getattr(torch.nn, name)(*arguments))


def test_a_transposed_convolution_reaches_the_size_that_is_asked_for():
    layer, x = gw.nn.ConvTranspose2d(1, 1, 3, 2, 1), gw.ones(1, 1, 4, 4)
    assert layer(x, output_size=(8, 7)).shape == (1, 1, 8, 7)
    with pytest.raises(ValueError, match="output_size"):
        layer(x, output_size=(9, 7))


def test_alpha_dropout_keeps_the_mean_and_the_variance():
    gw.manual_seed(0)
    result = gw.nn.AlphaDropout(0.3)(gw.randn(100_000)).numpy()
    assert abs(result.mean()) < 0.02 and abs(result.std() - 1) < 0.02
    assert (result == sorted(result)[15_000]).mean() == pytest.approx(0.3, abs=0.01)


@pytest.mark.parametrize("count, leading", [(1, (40,)), (1, (5, 8)), (3, (40,)), (3, (5, 8))])
def test_channels_drop_whole(count, leading):
    gw.manual_seed(0)
    result = getattr(gw.nn, f"Dropout{count}d")()(gw.ones(*leading, *[2] * count)).numpy().reshape(40, -1)
    assert (result == result[:, :1]).all() and set(result[:, 0]) == {0, 2}


def lazy_model():
    return gw.nn.Sequential(gw.nn.LazyConv1d(4, 3), gw.nn.LazyBatchNorm1d(), gw.nn.LazyLinear(2))


def test_lazy_layers_become_ordinary_and_keep_their_parameters():
    model = lazy_model()
    parameters = list(model.parameters())
    assert model(gw.rand(2, 3, 7)).shape == (2, 4, 2)
    assert repr(model) == repr(
        gw.nn.Sequential(gw.nn.Conv1d(3, 4, 3), gw.nn.BatchNorm1d(4), gw.nn.Linear(5, 2))
    )
    assert all(a is b and type(a) is gw.nn.Parameter for a, b in zip(parameters, model.parameters()))


@pytest.mark.parametrize("twin", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_of_a_lazy_model_takes_its_shapes_from_a_state_dict(twin):
    trained, x = lazy_model(), gw.rand(2, 3, 7)
    fresh = twin(trained)
    trained(x)
    fresh.load_state_dict(trained.state_dict())
    assert gw.equal(fresh.eval()(x), trained.eval()(x)) and repr(fresh) == repr(trained)


def test_a_lazy_layer_must_run_before_it_is_captured():
    layer, x = gw.nn.LazyLinear(2), gw.ones(3)
    with pytest.raises(gw.CaptureError, match="Call the model once"):
        gw.function(lambda x: layer(x))(x)
    assert gw.allclose(layer(x), gw.function(lambda x: layer(x))(x))


def test_a_factor_places_the_pixels_even_if_the_size_stays():
    """PyTorch's backward pass disregards such a factor, so finite differences judge the gradient."""
    x, call = torch.randn(1, 1, 7, dtype=torch.float64, requires_grad=True), resize(scale_factor=1.1)
    assert_matches(call(gw.nn.functional, to_gradwell(x)), call(torch.nn.functional, x))
    assert gw.autograd.gradcheck(lambda x: call(gw.nn.functional, x), (to_gradwell(x),))
