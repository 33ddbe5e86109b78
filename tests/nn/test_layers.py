"""Every layer against PyTorch's, with the same weights."""

import inspect
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing._internal.common_modules import module_db

import gradwell as gw
from gradwell import nn
from tests.nn.test_plain_layers import PLAIN, UNPOOLING
from tests.oracle import assert_matches, to_gradwell

MATRIX, SEQUENCE, IMAGE = (5, 4), (3, 4, 7), (2, 4, 6, 7)


def floats(*shapes):
    return lambda: [torch.randn(shape, requires_grad=True) for shape in shapes]


def scores_and_classes():
    return [torch.randn(MATRIX, requires_grad=True), torch.tensor([0, 3, 1, 1, 2])]


def probabilities():
    return [torch.rand(MATRIX, requires_grad=True), torch.rand(MATRIX)]


def indices():
    return [torch.tensor([[0, 5, 2], [2, 4, 5]])]


def with_state(shape, state):
    return lambda: [*floats(shape)(), tuple(floats(state, state)())]


ACTIVATIONS = """
    ReLU() ReLU6() LeakyReLU(0.2) PReLU() PReLU(4,0.1) Threshold(0.1,3.0) Hardtanh(-0.5,0.7) ELU(0.5)
    CELU(0.5) SELU() GELU() GELU('tanh') SiLU() Mish() Hardsigmoid() Hardswish() Sigmoid() LogSigmoid() Tanh()
    Softsign() Softplus(2.0,1.0) GLU() Softmax(0) LogSoftmax(dim=-1) Identity(3,unused=1)
    Dropout(0.0) Dropout(1.0)
"""

# How to build each layer, where `ones` is the framework's own, and its inputs.
LAYERS = [
    *[(source, floats(MATRIX)) for source in ACTIVATIONS.split()],
    ("Linear(7, 3)", floats(SEQUENCE)),
    ("Linear(4, 3, bias=False)", floats(MATRIX)),
    ("Flatten()", floats(IMAGE)),
    ("Unflatten(1, (2, -1))", floats(MATRIX)),
    ("Conv2d(4, 3, 3)", floats(IMAGE)),
    ("Conv2d(4, 6, (3, 2), 2, (1, 0), (1, 2), groups=2, bias=False)", floats(IMAGE[1:])),
    ("Conv2d(4, 3, 3, padding='same')", floats(IMAGE)),
    ("Conv2d(4, 3, (2, 3), padding='same', dilation=(1, 2), padding_mode='reflect')", floats(IMAGE)),
    ("Conv2d(4, 3, 3, padding=(1, 2), padding_mode='circular')", floats(IMAGE)),
    ("Conv2d(4, 3, 3, padding='valid', padding_mode='replicate')", floats(IMAGE)),
    ("MaxPool1d(2, ceil_mode=True)", floats(SEQUENCE)),
    ("MaxPool2d(3, 2, 1, return_indices=True)", floats(IMAGE)),
    ("AvgPool1d(3, 2, 1, count_include_pad=False)", floats(SEQUENCE)),
    ("AvgPool2d(2, ceil_mode=True, divisor_override=3)", floats(IMAGE)),
    ("AdaptiveAvgPool1d(3)", floats(SEQUENCE)),
    ("AdaptiveAvgPool2d((None, 2))", floats(IMAGE)),
    ("AdaptiveMaxPool1d(3, return_indices=True)", floats(SEQUENCE)),
    ("AdaptiveMaxPool2d(2)", floats(IMAGE)),
    ("BatchNorm1d(4)", floats(MATRIX)),
    ("BatchNorm1d(4, momentum=None, bias=False)", floats(SEQUENCE)),
    ("BatchNorm2d(4, 1e-3, 0.3, affine=False)", floats(IMAGE)),
    ("BatchNorm2d(4, track_running_stats=False)", floats(IMAGE)),
    ("LayerNorm(7)", floats(SEQUENCE)),
    ("LayerNorm([4, 7], 1e-3, bias=False)", floats(SEQUENCE)),
    ("LayerNorm(7, elementwise_affine=False)", floats(SEQUENCE)),
    ("Embedding(6, 3)", indices),
    ("Embedding(6, 3, padding_idx=-1)", indices),
    ("Embedding.from_pretrained(ones(6, 3), freeze=False)", indices),
    ("Dropout2d(1.0)", floats(IMAGE)),
    ("LSTM(7, 5)", floats(SEQUENCE)),
    ("LSTM(7, 5, 2, batch_first=True, bidirectional=True)", with_state(SEQUENCE, (4, 3, 5))),
    ("LSTM(4, 5, 2, bias=False, batch_first=True, dropout=1.0)", with_state(MATRIX, (2, 5))),
    ("LSTMCell(4, 3)", floats(MATRIX)),
    ("LSTMCell(4, 3, bias=False)", with_state((4,), (3,))),
    ("L1Loss(reduction='none')", floats(MATRIX, MATRIX)),
    ("MSELoss()", floats(MATRIX, MATRIX)),
    ("MSELoss(size_average=False)", floats(MATRIX, MATRIX)),
    ("SmoothL1Loss(beta=0.5)", floats(MATRIX, MATRIX)),
    ("HuberLoss('sum', 0.5)", floats(MATRIX, MATRIX)),
    ("PairwiseDistance(3.0, keepdim=True)", floats(MATRIX, MATRIX)),
    ("TripletMarginLoss(2.0, swap=True)", floats(MATRIX, MATRIX, MATRIX)),
    ("TripletMarginWithDistanceLoss(margin=2.0, reduction='none')", floats(MATRIX, MATRIX, MATRIX)),
    ("RReLU(0.25, 0.25)", floats(MATRIX)),
    ("EmbeddingBag.from_pretrained(ones(6, 3), False, padding_idx=2)", indices),
    ("CosineSimilarity(0)", floats(MATRIX, MATRIX)),
    ("NLLLoss(ones(4) * 2, ignore_index=1, reduction='sum')", scores_and_classes),
    (
        "CrossEntropyLoss(ones(4) * 2, ignore_index=1, reduction='sum', label_smoothing=0.1)",
        scores_and_classes,
    ),
    ("BCELoss(ones(4) * 2)", probabilities),
    ("BCEWithLogitsLoss(ones(4) * 2, pos_weight=ones(4) * 3)", probabilities),
    ("KLDivLoss(reduction='batchmean', log_target=True)", probabilities),
]
SOURCES = [source for source, _ in LAYERS]
WITH_WEIGHTS = [
    "Linear(3, 2",
    "Conv2d(1, 2, 3",
    "BatchNorm2d(2",
    "LayerNorm(2",
    "Embedding(3, 2, 0",
    "PReLU(2",
    "LSTM(2, 3",
    "LSTMCell(2, 3",
]

pytestmark = pytest.mark.filterwarnings("ignore:size_average")


def build(source, framework=gw):
    return eval(source, {**vars(framework.nn), "ones": framework.ones, "gw": framework})


def converted(value):
    return to_gradwell(value) if torch.is_tensor(value) else type(value)(map(converted, value))


def flattened(value):
    return (
        [leaf for each in value for leaf in flattened(each)] if isinstance(value, tuple | list) else [value]
    )


def test_every_layer_is_compared_with_pytorchs():
    layers = {
        name for name, each in vars(nn).items() if isinstance(each, type) and issubclass(each, nn.Module)
    }
    # `m` is each library in turn, so a layer that is built from it is compared with PyTorch's.
    texts = [path.read_text() for path in Path(__file__).parent.glob("test_*.py")]
    built = {name for text in texts for name in re.findall(r"\bm\.nn\.(\w+)\(", text)}
    listed = {re.match(r"\w+", source)[0] for source in SOURCES} | {name for name, *_ in PLAIN + UNPOOLING}
    untested = layers - built - listed - {info.module_cls.__name__ for info in module_db}
    assert not untested - {"DataParallel", "Module", "RNNBase", "RNNCellBase", *nn.modules.container.__all__}


@pytest.mark.parametrize(("source", "make_inputs"), LAYERS, ids=SOURCES)
def test_results_gradients_and_state_match_in_training_and_after(source, make_inputs):
    torch.manual_seed(0)
    theirs, ours = build(source, torch), build(source)
    for parameter in theirs.parameters():
        torch.nn.init.uniform_(parameter, -1, 1)
    ours.load_state_dict({key: to_gradwell(each) for key, each in theirs.state_dict().items()})
    for training in (True, True, False):
        their_inputs = make_inputs()
        our_inputs = converted(their_inputs)
        expected, actual = theirs.train(training)(*their_inputs), ours.train(training)(*our_inputs)
        assert_matches(actual, expected)
        seeds = [torch.randn_like(each) for each in flattened(expected) if each.requires_grad]
        torch.autograd.backward([each for each in flattened(expected) if each.requires_grad], seeds)
        gw.autograd.backward([each for each in flattened(actual) if each.requires_grad], converted(seeds))
        assert_matches(
            [each.grad for each in (*flattened(our_inputs), *ours.parameters())],
            [each.grad for each in (*flattened(their_inputs), *theirs.parameters())],
        )
        assert_matches(list(ours.state_dict().items()), list(theirs.state_dict().items()))


@pytest.mark.parametrize("source", SOURCES)
def test_repr_and_signature_are_pytorchs(source):
    def signature(layer):
        return [(each.name, each.default) for each in inspect.signature(type(layer)).parameters.values()]

    ours, theirs = build(source), build(source, torch)
    assert repr(ours) == repr(theirs)
    if not source.startswith("LSTM("):  # PyTorch's takes *args
        deprecated = [("min_value", None), ("max_value", None)]
        assert signature(ours) == [each for each in signature(theirs) if each not in deprecated]


@pytest.mark.parametrize(
    "source",
    [
        "Linear(400, 3000)",
        "Conv2d(8, 3000, 3, groups=2)",
        "Embedding(300, 30, 2)",
        "LSTMCell(2, 600)",
        "BatchNorm1d(3)",
        "LayerNorm(3)",
        "PReLU(3)",
    ],
)
def test_initial_weights_have_pytorchs_distribution(source):
    gw.manual_seed(0)
    torch.manual_seed(0)
    for ours, theirs in zip(
        build(source).state_dict().values(), build(source, torch).state_dict().values(), strict=True
    ):
        quantiles = [np.quantile(each.numpy(), [0.05, 0.25, 0.5, 0.75, 0.95]) for each in (ours, theirs)]
        np.testing.assert_allclose(*quantiles, atol=0.1 * np.abs(quantiles[1]).max())


@pytest.mark.parametrize("start", WITH_WEIGHTS)
def test_layers_obey_every_way_to_choose_a_device_and_a_dtype(start):
    told = build(start + ", device='meta', dtype=gw.float64)")
    gw.set_default_dtype(gw.float64)
    try:
        with gw.device("meta"):
            by_default = build(start + ")")
    finally:
        gw.set_default_dtype(gw.float32)
    for layer in (told, by_default):
        for key, tensor in layer.state_dict().items():
            assert tensor.is_meta and tensor.dtype is (
                gw.int64 if key == "num_batches_tracked" else gw.float64
            )


@pytest.mark.parametrize(
    "source",
    [
        "Conv2d(3, 4, 1, groups=2)", "Conv2d(1, 1, 3, 2, 'same')", "Conv2d(1, 1, 3, padding='full')",
        "Conv2d(1, 1, 3, padding_mode='mirror')", "Dropout(1.5)", "Embedding(3, 2, padding_idx=3)",
        "Hardtanh(1, 0)", "Unflatten(0, 4)", "Linear(-1, 2)", "Linear(2.5, 2)", "LSTM(2, 0)",
        "LSTM(2, 2, dropout=2)", "BatchNorm2d(3)(ones(2, 3))", "BatchNorm1d(3)(ones(1, 3))",
        "LSTM(2, 3)(ones(2))", "LSTM(2, 3)(ones(4, 1, 5))",
        "LSTM(2, 3)(ones(4, 2, 2), (ones(1, 1, 3), ones(1, 1, 3)))", "LSTMCell(2, 3)(ones(1, 1, 2))",
    ],
)  # fmt: skip
def test_mistakes_raise_pytorchs_class_of_error(source):
    with pytest.raises(Exception) as theirs:
        build(source, torch)
    with pytest.raises(theirs.type):
        build(source)


@pytest.mark.parametrize(
    ("source", "argument"),
    [
        ("EmbeddingBag(2, 3, scale_grad_by_freq=True)", "scale_grad_by_freq"),
        ("Embedding(2, 3, sparse=True)", "sparse"),
    ],
)
def test_unsupported_arguments_are_named(source, argument):
    with pytest.raises(NotImplementedError, match=argument):
        build(source)


@pytest.mark.parametrize(
    "source", ["ReLU(True)", "LeakyReLU(0.5, True)", "Threshold(0.0, 2.0, True)", "SiLU(True)"]
)
def test_inplace_layers_write_over_their_input(source):
    theirs = torch.tensor([-1.0, 1.0])
    ours = to_gradwell(theirs)
    assert build(source)(ours) is ours and repr(build(source)) == repr(build(source, torch))
    assert_matches(ours, build(source, torch)(theirs))


def test_batch_norm_loads_a_state_dict_from_before_it_counted_batches():
    state = dict(nn.BatchNorm1d(2).state_dict())
    del state["num_batches_tracked"]
    assert nn.BatchNorm1d(2).load_state_dict(state) == ([], [])


@pytest.mark.parametrize("source", ["Softmax()", "LogSoftmax()"])
@pytest.mark.parametrize("shape", [(4,), MATRIX, SEQUENCE, IMAGE], ids=str)
def test_softmax_without_a_dim_warns_and_picks_pytorchs(source, shape):
    theirs = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    with pytest.warns(UserWarning, match="Implicit"):
        expected = build(source, torch)(theirs)
    with pytest.warns(UserWarning, match="Implicit") as caught:
        assert_matches(build(source)(to_gradwell(theirs)), expected)
    assert caught[0].filename == __file__
