"""An export takes the sizes that its model takes, or says when it is made that it can't."""

import itertools
import math
import re

import numpy as np
import pytest

import gradwell as gw
import gradwell.nn.functional as F
from gradwell.deploy import ExportError
from gradwell.deploy.freezing import freeze
from gradwell.deploy.native.decisions import Choice
from gradwell.deploy.native.header import header_text
from gradwell.deploy.native.valid_sizes import ValidSizes
from gradwell.graph.symbols import substitute
from tests.deploy.libraries import Library, spec
from tests.deploy.models import assert_matches_eager

SIDES = 1, 2, 3, 8, 13, 300


def skip_connection(x):
    """As in a U-Net, where an odd side comes back one short."""
    up = F.interpolate(F.avg_pool2d(x, 2), scale_factor=2)
    down, across = x.size(2) - up.size(2), x.size(3) - up.size(3)
    return x + F.pad(up, [across // 2, across - across // 2, down // 2, down - down // 2])


def padding(mode):
    return lambda x: F.pad(x, (0, -x.size(3) % 4, x.size(2) % 3 - 1, 0), mode)


def outer_index(x):
    return x[0, 0][gw.arange(x.size(2))[:, None], gw.arange(x.size(3))]


# Each takes images of two channels.
MODELS = {
    "max_pool": lambda x: F.max_pool2d(x, 2, padding=1),
    "rounded_up": lambda x: F.avg_pool2d(x, 2, padding=1, ceil_mode=True),
    "global_pool": lambda x: F.adaptive_avg_pool2d(x, 1),
    "whole_window": lambda x: F.avg_pool2d(x, x.shape[2:]),
    "pool_to_sizes": lambda x: F.adaptive_avg_pool2d(x, (x.size(3), x.size(2))),
    "conv_transpose": lambda x: F.conv_transpose2d(x, x.new_ones(2, 2, 4, 4), stride=2),
    "var": lambda x: x[0, 0].var(0, correction=0.5) + x[0, 0].diagonal().sum(),
    "slice": lambda x: x[0, 0, :, 20:].T.contiguous(),
    "skip_connection": skip_connection,
    "pad_or_crop": lambda x: F.pad(x, ((10 - x.size(3)) // 2, (11 - x.size(3)) // 2), value=3),
    "pad_to_blocks": lambda x: F.pad(x, (0, math.ceil(x.size(3) / 8) * 8 - x.size(3))),
    **{mode: padding(mode) for mode in ("reflect", "replicate", "circular")},
    "floor": lambda x: x[..., math.floor(x.size(3) / 3) :],
    "halve": lambda x: F.interpolate(x, scale_factor=0.5, mode="bilinear"),
    "stretch": lambda x: F.interpolate(x, scale_factor=1.3),
    "chunk": lambda x: x.chunk(2, 3)[1],
    "tensor_split": lambda x: x.tensor_split(3, 3),
    "narrow_from_end": lambda x: x.narrow(3, -x.size(2), x.size(2)),
    "narrow_middle": lambda x: x.narrow(3, x.size(3) // 2, x.size(2) // 2),
    "topk": lambda x: x.topk(min(10, x.size(3))),
    "linspace": lambda x: x * gw.linspace(0, 1 / x.size(2), x.size(3), device=x.device),
    "outer_index": outer_index,
}
IMAGES = [spec(1, 2, "height", "width")]


def accepts(frozen, valid, sizes):
    values = {symbol.serial: size for symbol, size in zip(frozen.sizes.values(), sizes)}
    for tree in valid.trees:
        while isinstance(tree, Choice):
            tree = tree.then if substitute(tree.condition, values) else tree.otherwise
        if not tree.value:
            return False
    return True


def works_eagerly(model, sizes):
    try:
        model(gw.empty(1, 2, *sizes, device="meta"))
    except (RuntimeError, IndexError):
        return False
    return True


@pytest.mark.parametrize("name", MODELS)
def test_an_export_takes_just_the_sizes_that_eager_code_takes(name):
    valid = ValidSizes(frozen := freeze(MODELS[name], IMAGES))
    for sizes in itertools.product(SIDES, repeat=2):
        assert accepts(frozen, valid, sizes) == works_eagerly(MODELS[name], sizes), sizes


@pytest.mark.parametrize("name", MODELS)
def test_it_gives_what_eager_code_gives_for_them(name, tmp_path, sweep):
    if not sweep and name not in ("pad_or_crop", "narrow_from_end", "tensor_split"):
        pytest.skip("it runs only in a sweep")
    library, generator = Library(MODELS[name], IMAGES, tmp_path), np.random.default_rng(0)
    for sizes in itertools.product(SIDES, repeat=2):
        if works_eagerly(MODELS[name], sizes):
            x = generator.standard_normal((1, 2, *sizes), np.float32)
            assert_matches_eager(library(x), MODELS[name], [x])


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (lambda x: gw.stack(x.unbind(0)[::-1]), "only if the size 'n' is 8"),
        (lambda x: x.split(3), "only if the sizes give 3, as they did in the capture. Give 'n' a fixed"),
        (lambda x: x[: round(x.size(0) * 0.3)], "needs the value of `n * 0.3`"),
    ],
)
def test_a_line_that_holds_a_size_to_its_example_stops_the_export(model, words, tmp_path):
    with pytest.raises(ExportError, match=f"py:{model.__code__.co_firstlineno} .*{re.escape(words)}"):
        gw.deploy.export(model, [spec("n", 3)], tmp_path / "model.o")
    assert not list(tmp_path.iterdir())


def test_a_count_of_pieces_that_holds_down_to_1_only_limits_the_size():
    valid = ValidSizes(frozen := freeze(lambda x: x.split(512), [spec("n")]))
    assert [accepts(frozen, valid, [n]) for n in (1, 512, 513)] == [True, True, False]


def test_unnamed_sizes_that_have_to_be_equal_are_checked_at_each_call():
    valid = ValidSizes(frozen := freeze(lambda x, y: x + y, [spec(None, 3), spec(None, 3)]))
    assert [accepts(frozen, valid, sizes) for sizes in [(1, 1), (5, 5), (5, 6)]] == [True, True, False]


def test_the_header_states_each_limit_by_itself():
    frozen = freeze(lambda x: F.interpolate(x, (7, 7)), IMAGES)
    text = header_text(frozen, ValidSizes(frozen), "model", "wasm32")
    assert re.findall("refused if (.*)\\.", text) == ["2147483647 < height", "2147483647 < width"]
